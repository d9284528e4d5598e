//! What a partition does for transactions: whom it lets in, and what it shows to whom.

use std::time::Duration;

use futures::future::join;
use skidway_protocol::messages::describe_producers_request::TopicRequest;
use skidway_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use skidway_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use skidway_protocol::messages::{
    DescribeProducersRequest, ListOffsetsRequest, WriteTxnMarkersRequest,
};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_records::{BatchBuilder, Outcome, Sequence, Timestamp};
use skidway_simulator::{
    Acks, Cluster, Coordinator, NewTopic, NodeId, NodeSpec, Offset, Protocol,
    TransactionalProducer, topic_name,
};

use crate::{MINUTE, ORDERS, orders};

fn start(brokers: i32, topic: NewTopic, verifies: bool) -> Cluster {
    let voters = Vec::from_iter(1..=brokers);
    let spec = |&id| {
        NodeSpec::member(id, &voters)
            .set("transaction.state.log.num.partitions", 1)
            .set("transaction.partition.verification.enable", verifies)
    };
    Cluster::with_nodes(voters.iter().map(spec), 7).with_topic(topic)
}

/// A producer that has its id, and its coordinator.
fn begin(cluster: &Cluster, protocol: Protocol) -> (TransactionalProducer, NodeId) {
    let (client, id) = (cluster.client(), StrBytes::from("till"));
    let init = async || {
        let node = client.coordinator(NodeId(1), Coordinator::Transaction, &id).await?;
        let producer = client.init_transactions(node, &id, MINUTE, None).await;
        producer.map(|producer| (producer, node))
    };
    let (producer, node) = cluster.eventually(|| cluster.block_on(init())).unwrap();
    (TransactionalProducer { id, producer, protocol }, node)
}

/// Sends each value in a request of its own, without waiting in between.
fn write(
    cluster: &Cluster,
    by: &TransactionalProducer,
    first: i32,
    values: &[&str],
) -> Vec<Result<i64, ResponseError>> {
    let batches = (first..).zip(values).map(|(sequence, value)| {
        let mut batch =
            BatchBuilder::new().producer(by.producer, Sequence(sequence)).transactional();
        batch.push(Timestamp(-1), None, Some(value.as_bytes()), &[]);
        batch.finish()
    });
    let (leader, batches) = (cluster.leader_of(ORDERS), Vec::from_iter(batches));
    let answers = cluster.block_on(cluster.client().produce_in(leader, by, ORDERS, &batches));
    let answers = answers.unwrap().into_iter();
    answers.map(|it| it.map(|offset| offset.0).map_err(|error| error.code().unwrap())).collect()
}

fn end(cluster: &Cluster, node: NodeId, by: &mut TransactionalProducer, outcome: Outcome) {
    let ended = cluster.client().end_transaction(node, by, outcome);
    by.producer = cluster.block_on(ended).unwrap();
}

/// What `node` shows once no transaction is open.
fn committed(cluster: &Cluster, node: NodeId) -> Vec<String> {
    cluster.run_for(Duration::from_secs(1));
    let read = cluster.client().read_committed(node, ORDERS, Offset(0));
    let read = cluster.block_on(read).unwrap();
    assert_eq!(read.stable, read.end);
    read.values.into_iter().map(|(_, value)| value).collect()
}

fn latest(cluster: &Cluster, isolation_level: i8) -> i64 {
    let partition = ListOffsetsPartition::default().with_timestamp(-1);
    let topic = ListOffsetsTopic::default()
        .with_name(topic_name(ORDERS.0))
        .with_partitions(vec![partition]);
    let request = ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_isolation_level(isolation_level)
        .with_topics(vec![topic]);
    let reply = cluster.call(cluster.leader_of(ORDERS), 7, &request).unwrap();
    reply.topics[0].partitions[0].offset
}

#[test]
fn a_long_poll_at_a_follower_waits_behind_an_open_transaction_and_wakes_at_its_commit() {
    let cluster = start(3, orders(), true);
    let (writer, coordinator) = begin(&cluster, Protocol::Bumping);
    assert_eq!(write(&cluster, &writer, 0, &["paid"]), [Ok(0)]);
    cluster.produce(ORDERS, "plain", Acks::All).unwrap();
    assert_eq!([latest(&cluster, 0), latest(&cluster, 1)], [2, 0]);

    let (client, sim) = (cluster.client(), cluster.sim());
    let follower = NodeId(cluster.leader_of(ORDERS).0 % 3 + 1);
    let poll = client.fetch_committed(follower, ORDERS, Offset(0), (1 << 20, MINUTE));
    let commit = async {
        client.host().sleep(Duration::from_secs(1)).await;
        client.end_transaction(coordinator, &writer, Outcome::Commit).await
    };
    let (read, ended) = sim.block_on(join(poll, commit));
    ended.unwrap();
    let expected = [(Offset(0), "paid".into()), (Offset(1), "plain".into())];
    assert_eq!(read.unwrap().values, expected);
    assert_eq!(latest(&cluster, 1), 3);
}

#[test]
fn pipelined_batches_keep_their_order_while_the_first_waits_for_the_coordinator() {
    let cluster = start(3, orders(), true);
    let (mut writer, coordinator) = begin(&cluster, Protocol::Bumping);
    assert_eq!(write(&cluster, &writer, 0, &["a", "b", "c", "d"]), [0, 1, 2, 3].map(Ok));
    end(&cluster, coordinator, &mut writer, Outcome::Abort);
    // These come while the marker of the abort is still on its way.
    assert_eq!(write(&cluster, &writer, 0, &["e", "f"]), [5, 6].map(Ok));
    end(&cluster, coordinator, &mut writer, Outcome::Commit);
    for node in cluster.ids() {
        assert_eq!(committed(&cluster, node), ["e", "f"]);
    }
}

#[test]
fn a_batch_outside_a_transaction_is_refused_and_opens_none() {
    let cluster = start(1, orders(), true);
    let (mut writer, node) = begin(&cluster, Protocol::Old);
    let refused = [Err(ResponseError::TransactionAbortable)];
    assert_eq!(write(&cluster, &writer, 0, &["early"]), refused);
    let added = cluster.client().add_to_transaction(node, &writer, &[ORDERS]);
    cluster.block_on(added).unwrap();
    assert_eq!(write(&cluster, &writer, 0, &["paid"]), [Ok(0)]);
    end(&cluster, node, &mut writer, Outcome::Commit);
    assert_eq!(committed(&cluster, node), ["paid"]);
    assert_eq!(write(&cluster, &writer, 1, &["late"]), refused);
    assert_eq!(committed(&cluster, node), ["paid"]);
}

#[test]
fn a_transaction_survives_power_loss_everywhere_even_with_write_caching() {
    let topic = orders().config("write.caching", true);
    let mut cluster = start(3, topic.config("flush.ms", 600_000), true);
    let (mut writer, coordinator) = begin(&cluster, Protocol::Bumping);
    assert_eq!(write(&cluster, &writer, 0, &["a", "b", "c"]), [0, 1, 2].map(Ok));
    end(&cluster, coordinator, &mut writer, Outcome::Commit);
    for node in cluster.ids() {
        cluster.lose_power(node);
    }
    for node in cluster.ids() {
        cluster.restart(node);
    }
    cluster.settle();
    assert_eq!(committed(&cluster, cluster.leader_of(ORDERS)), ["a", "b", "c"]);
}

#[test]
fn an_operator_finds_a_hung_transaction_and_aborts_it() {
    let cluster = start(1, orders(), false);
    let (writer, node) = begin(&cluster, Protocol::Old);
    assert_eq!(write(&cluster, &writer, 0, &["never added"]), [Ok(0)]);
    cluster.produce(ORDERS, "plain", Acks::All).unwrap();
    cluster.run_for(2 * MINUTE);
    assert_eq!(latest(&cluster, 1), 0);

    let topic =
        TopicRequest::default().with_name(topic_name(ORDERS.0)).with_partition_indexes(vec![0]);
    let request = DescribeProducersRequest::default().with_topics(vec![topic]);
    let reply = cluster.call(node, 0, &request).unwrap();
    let hung = &reply.topics[0].partitions[0].active_producers[0];
    assert_eq!(hung.current_txn_start_offset, 0);
    let topic = WritableTxnMarkerTopic::default()
        .with_name(topic_name(ORDERS.0))
        .with_partition_indexes(vec![0; 100]);
    let marker = WritableTxnMarker::default()
        .with_producer_id(hung.producer_id)
        .with_producer_epoch(hung.producer_epoch as i16)
        .with_topics(vec![topic]);
    let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
    let reply = cluster.call(node, 1, &request).unwrap();
    assert_eq!(reply.markers[0].topics[0].partitions[0].error_code, 0);
    assert_eq!(committed(&cluster, node), ["plain"]);
    assert_eq!(latest(&cluster, 1), 3, "one marker was written");
}
