//! Shard-aware routing, as Skidway's counters see it.

use skidway_client::consumer::{Event, Seek};
use skidway_client::{Consumer, Producer, Record};

use crate::cluster::{Cluster, is_skidway};
use crate::unless_hung;

async fn send_to_each(producer: &Producer, topic: &str) {
    for partition in 0..8 {
        producer.try_send(Record::to(topic).partition(partition)).unwrap();
    }
    unless_hung(producer.flush()).await.unwrap();
}

/// Writes a record to each partition, and reads them all.
async fn round_trip(producer: &Producer, consumer: &Consumer, topic: &str) {
    send_to_each(producer, topic).await;
    let mut count = 0;
    while count < 8 {
        if let Event::Records(records) = unless_hung(consumer.poll()).await.unwrap() {
            count += records.iter().count();
        }
    }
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
    let consumer = Consumer::builder(&cluster.bootstrap()).build().unwrap();
    let partitions = consumer.partitions(&topic).await.unwrap();
    let starts = partitions.into_iter().map(|it| (it, Seek::Beginning));
    consumer.assign(starts).unwrap();
    for _ in ["first start", "restart"] {
        let crosses_shards = async |rounds| {
            let before = crossings(&cluster);
            for _ in 0..rounds {
                round_trip(&producer, &consumer, &topic).await;
            }
            crossings(&cluster) != before
        };
        // Clients do not hold traffic back until they know each partition's shard, so wait for
        // that. It takes two rounds to tell, since a fetch may be waiting from before the first.
        unless_hung(async { while crosses_shards(2).await {} }).await;
        assert!(!crosses_shards(5).await);
        cluster.restart(1);
    }

    let before = crossings(&cluster)[0];
    let unaware = Producer::builder(&cluster.bootstrap()).shard_aware(false);
    send_to_each(&unaware.build().unwrap(), &topic).await;
    assert_eq!(crossings(&cluster)[0] - before, 4);
}
