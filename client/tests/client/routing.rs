//! Shard-aware routing, as Skidway's counters see it.

use skidway_client::{Producer, Record};

use crate::cluster::{Cluster, is_skidway};
use crate::patiently;
use crate::reading::read;

async fn send_to_each(producer: &Producer, topic: &str) {
    for partition in 0..8 {
        producer
            .try_send(Record::to(topic).partition(partition))
            .unwrap();
    }
    patiently(producer.flush()).await.unwrap();
}

#[tokio::test]
async fn shard_aware_traffic_crosses_no_core() {
    if !is_skidway() {
        return;
    }
    let mut cluster = Cluster::start(1, &[]);
    let crossings = |cluster: &Cluster| cluster.nodes[0].shard_crossings();
    let topic = cluster.topic(8);
    let producer = Producer::builder(&cluster.bootstrap()).build().unwrap();
    // A broker that is slow to name the owners is sent records anyway, so a busy machine may see
    // crossings at first. They end once the owners are known, and again after a restart.
    for _life in 0..2 {
        let settled = async {
            loop {
                let before = crossings(&cluster);
                for _ in 0..5 {
                    send_to_each(&producer, &topic).await;
                }
                read(&cluster, &topic, 40).await;
                if crossings(&cluster) == before {
                    return;
                }
            }
        };
        patiently(settled).await;
        cluster.restart(1);
    }

    let before = crossings(&cluster)[0];
    let unaware = Producer::builder(&cluster.bootstrap()).shard_aware(false);
    send_to_each(&unaware.build().unwrap(), &topic).await;
    assert_eq!(crossings(&cluster)[0] - before, 4);
}
