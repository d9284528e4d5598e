//! A cluster whose controller quorum has lost its majority.

use std::time::Duration;

use skidway_protocol::ResponseError;
use skidway_simulator::{Acks, ClientError, Cluster, NewTopic, NodeId};

use crate::{ORDERS, orders};

/// Three brokers, and one of three controllers.
pub(crate) fn cluster_without_a_majority() -> Cluster {
    let mut cluster = crate::with_controllers(&[4, 5, 6], orders());
    cluster.lose_power(NodeId(4));
    cluster.crash(NodeId(5));
    cluster.run_for(Duration::from_secs(40));
    cluster
}

#[test]
fn a_leader_with_a_whole_isr_keeps_serving() {
    let cluster = cluster_without_a_majority();
    let offset = cluster.produce(ORDERS, "paid", Acks::All).unwrap();
    assert_eq!(cluster.read(ORDERS, offset), "paid");
}

#[test]
fn a_change_of_metadata_fails_with_the_cause_until_the_majority_is_back() {
    let mut cluster = cluster_without_a_majority();
    let refunds = NewTopic::named("refunds");
    let Err(ClientError::Refused(error, message)) = cluster.create_topic(refunds.clone()) else {
        panic!("the broker must answer, and refuse");
    };
    assert_eq!(error, ResponseError::RequestTimedOut);
    assert!(message.contains("majority"), "{message}");

    cluster.restart(NodeId(5));
    cluster.quorum();
    cluster.create_topic(refunds).unwrap();
}
