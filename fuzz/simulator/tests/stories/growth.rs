//! A cluster that starts as one node.

use std::time::Duration;

use skidway_simulator::{Acks, NodeId, NodeSpec};

use crate::{ORDERS, with_orders};

#[test]
fn one_node_grows_into_three_that_can_do_without_it() {
    let mut cluster = with_orders(1);
    cluster.produce(ORDERS, "alone", Acks::All).unwrap();

    cluster.shut_down(NodeId(1));
    for id in [2, 1, 3] {
        cluster.add(NodeSpec::member(id, &[1, 2, 3]));
    }
    cluster.run_for(Duration::from_secs(10));
    cluster.settle();
    assert_eq!(cluster.quorum().1, cluster.ids());
    assert_eq!(cluster.partition(ORDERS).isr, cluster.ids());

    cluster.wipe(NodeId(1));
    cluster.settle();
    cluster.produce(ORDERS, "together", Acks::All).unwrap();
    assert_eq!(cluster.read_all(ORDERS), ["alone", "together"]);
}
