//! A leader that has been replaced, and does not know it yet.

use std::time::Duration;

use skidway_protocol::ResponseError::{self, *};
use skidway_protocol::messages::{FindCoordinatorRequest, GroupId, HeartbeatRequest};
use skidway_records::Producer;
use skidway_simulator::{ClientError, Cluster, NodeId, Offset};

use crate::{ONE, ORDERS, orders, send_sequence, trio_with};

fn cluster() -> Cluster {
    trio_with(|spec| spec.set("offsets.topic.num.partitions", 1), orders())
}

fn send(
    cluster: &Cluster,
    node: NodeId,
    batch: (Producer, i32),
) -> Result<Offset, Option<ResponseError>> {
    cluster.block_on(send_sequence(cluster, node, batch)).map_err(|error| error.code())
}

fn fetch(cluster: &Cluster, node: NodeId, offset: i64) -> Option<ResponseError> {
    let fetched = cluster.client().fetch(node, ORDERS, Offset(offset));
    cluster.block_on(fetched).unwrap_err().code()
}

fn new_producer(cluster: &Cluster) -> Producer {
    cluster.block_on(cluster.client().new_producer(ONE)).unwrap()
}

/// Keeps `node` from running, and from hearing of it, until others have taken over.
pub(crate) fn depose(cluster: &Cluster, node: NodeId) {
    cluster.machine(node).pause();
    cluster.isolate(node);
    cluster.run_for(Duration::from_secs(4));
}

/// A leader that has just woken up, and the producer of which it has missed a batch.
fn stale_leader(cluster: &Cluster) -> (NodeId, Producer) {
    let (old, producer) = (cluster.leader_of(ORDERS), new_producer(cluster));
    send(cluster, old, (producer, 0)).unwrap();
    depose(cluster, old);
    send(cluster, cluster.leader_of(ORDERS), (producer, 1)).unwrap();
    cluster.machine(old).resume();
    (old, producer)
}

#[test]
fn a_deposed_leader_does_not_call_the_next_sequence_out_of_order() {
    let cluster = cluster();
    let (old, producer) = stale_leader(&cluster);
    let refusal = send(&cluster, old, (producer, 2)).unwrap_err();
    assert!(refusal.is_some_and(|it| it.is_retriable()), "{refusal:?}");
    let new = cluster.leader_of(ORDERS);
    assert_eq!(send(&cluster, new, (producer, 2)), Ok(Offset(2)));
}

#[test]
fn a_deposed_leader_does_not_call_its_successors_offsets_out_of_range() {
    let cluster = cluster();
    let (old, _) = stale_leader(&cluster);
    assert_eq!(fetch(&cluster, old, 2), Some(NotLeaderOrFollower));
}

#[test]
fn a_deposed_coordinator_does_not_tell_a_member_that_it_is_unknown() {
    let cluster = cluster();
    let find = FindCoordinatorRequest::default().with_key("shop".into());
    let old = NodeId(cluster.call(NodeId(1), 3, &find).unwrap().node_id.0);
    let request = HeartbeatRequest::default()
        .with_group_id(GroupId("shop".into()))
        .with_member_id("newcomer".into());
    let heartbeat = || {
        let reply = cluster.call(old, 4, &request).unwrap();
        ClientError::check(reply.error_code, None).map_err(|error| error.code())
    };
    cluster.settle();
    cluster.run_for(Duration::from_secs(1));
    assert_eq!(heartbeat(), Err(Some(UnknownMemberId)));

    depose(&cluster, old);
    cluster.machine(old).resume();
    assert_eq!(heartbeat(), Err(Some(NotCoordinator)));
}

#[test]
fn a_leader_refuses_for_good_with_any_number_of_followers() {
    let topic = orders().replicas(2).config("min.insync.replicas", 1);
    let mut cluster = Cluster::with_brokers(4, 7).with_topic(topic);
    let (leader, producer) = (cluster.leader_of(ORDERS), new_producer(&cluster));
    send(&cluster, leader, (producer, 0)).unwrap();
    let refusals = |cluster: &Cluster| {
        let sent = send(cluster, leader, (producer, 5));
        (sent.unwrap_err(), fetch(cluster, leader, 9))
    };
    let expected = (Some(OutOfOrderSequenceNumber), Some(OffsetOutOfRange));
    assert_eq!(refusals(&cluster), expected, "its follower confirms");

    let replicas = cluster.partition(ORDERS).replicas;
    cluster.crash(replicas.into_iter().find(|&it| it != leader).unwrap());
    cluster.settle();
    assert_eq!(refusals(&cluster), expected, "the controller confirms");
}

#[test]
fn followers_confirm_their_leader_while_there_is_no_controller() {
    let cluster = crate::no_majority::cluster_without_a_majority();
    let leader = cluster.leader_of(ORDERS);
    assert_eq!(fetch(&cluster, leader, 9), Some(OffsetOutOfRange));
}
