//! Each row of the table of durability guarantees, under the worst fault that it survives.

use std::time::Duration;

use skidway_sim::PowerLoss;
use skidway_simulator::{Acks, Cluster, NodeId};

use crate::{ORDERS, orders};

fn cluster_with_orders(brokers: i32, write_caching: bool) -> Cluster {
    Cluster::with_brokers(brokers, 7).with_topic(orders().config("write.caching", write_caching))
}

pub(crate) fn cut_power(cluster: &mut Cluster, nodes: &[NodeId]) {
    for &node in nodes {
        cluster.machine(node).lose_power_with(PowerLoss::LoseAll);
        cluster.restart(node);
    }
    cluster.settle();
}

#[test]
fn a_flushed_record_survives_power_loss_on_every_node() {
    let mut cluster = cluster_with_orders(3, false);
    let offset = cluster.produce(ORDERS, "paid", Acks::All).unwrap();
    let all = cluster.ids();
    cut_power(&mut cluster, &all);
    assert_eq!(cluster.read(ORDERS, offset), "paid");
}

#[test]
fn a_cached_record_survives_power_loss_on_all_but_one_replica() {
    for spared in 0..3 {
        let mut cluster = cluster_with_orders(3, true);
        let offset = cluster.produce(ORDERS, "paid", Acks::All).unwrap();
        let mut others = cluster.ids();
        others.remove(spared);
        cut_power(&mut cluster, &others);
        assert_eq!(cluster.read(ORDERS, offset), "paid");
    }
}

#[test]
fn a_record_that_only_its_leader_wrote_survives_a_crash() {
    let mut cluster = cluster_with_orders(1, true);
    let offset = cluster.produce(ORDERS, "paid", Acks::Leader).unwrap();
    cluster.restart(NodeId(1));
    cluster.settle();
    assert_eq!(cluster.read(ORDERS, offset), "paid");
}

#[test]
fn a_cached_record_is_flushed_within_a_second() {
    let mut cluster = cluster_with_orders(1, true);
    let offset = cluster.produce(ORDERS, "paid", Acks::All).unwrap();
    cluster.run_for(Duration::from_millis(1050));
    cut_power(&mut cluster, &[NodeId(1)]);
    assert_eq!(cluster.read(ORDERS, offset), "paid");
}
