//! Requests that make sense only one after another.

use skidway_protocol::StrBytes;
use skidway_protocol::messages::*;
use skidway_records::{BatchBuilder, Producer, ProducerEpoch, ProducerId, Sequence};

use super::session::{Session, name};
use crate::batches::fill;

pub(super) const CONVERSATIONS: [fn(&mut Session); 4] =
    [records, classic_group, consumer_group, transaction];

fn produce(session: &mut Session, id: Option<TransactionalId>, batch: BatchBuilder) {
    let records = Some(fill(batch).finish().into_bytes());
    let partition = produce_request::PartitionProduceData::default().with_records(records);
    let topic = produce_request::TopicProduceData::default()
        .with_name(name())
        .with_partition_data(vec![partition]);
    let request = ProduceRequest::default()
        .with_transactional_id(id)
        .with_acks(-1)
        .with_timeout_ms(1000)
        .with_topic_data(vec![topic]);
    session.ask(12, &request, |it| it.responses[0].partition_responses[0].error_code);
}

/// Opens a fetch session, and goes on in it.
fn fetch(session: &mut Session) {
    let partition = fetch_request::FetchPartition::default().with_partition_max_bytes(1000);
    let topic = fetch_request::FetchTopic::default()
        .with_topic_id(session.topic)
        .with_partitions(vec![partition]);
    let request = FetchRequest::default()
        .with_isolation_level(1)
        .with_session_epoch(0)
        .with_topics(vec![topic]);
    let id = session.ask(17, &request, |it| it.error_code).session_id;
    let next = request.with_session_id(id).with_session_epoch(1);
    session.ask(17, &next, |it| it.error_code);
}

fn records(session: &mut Session) {
    produce(session, None, BatchBuilder::new());
    fetch(session);
    let partition = list_offsets_request::ListOffsetsPartition::default().with_timestamp(1100);
    let topic = list_offsets_request::ListOffsetsTopic::default()
        .with_name(name())
        .with_partitions(vec![partition]);
    let list = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
    session.ask(8, &list, |it| it.topics[0].partitions[0].error_code);
}

fn commit(session: &mut Session, member: StrBytes, generation: i32) {
    let topic = offset_commit_request::OffsetCommitRequestTopic::default()
        .with_name(name())
        .with_partitions(vec![Default::default()]);
    let request = OffsetCommitRequest::default()
        .with_group_id(name())
        .with_member_id(member)
        .with_generation_id_or_member_epoch(generation)
        .with_topics(vec![topic]);
    session.ask(9, &request, |it| it.topics[0].partitions[0].error_code);
}

fn classic_group(session: &mut Session) {
    let subscription = b"\0\0\0\0\0\x01\0\x01a\xff\xff\xff\xff";
    let protocol = join_group_request::JoinGroupRequestProtocol::default()
        .with_name(name())
        .with_metadata(subscription[..].into());
    let join = JoinGroupRequest::default()
        .with_group_id(name())
        .with_group_instance_id(Some(name()))
        .with_session_timeout_ms(10_000)
        .with_rebalance_timeout_ms(100)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![protocol]);
    let joined = session.ask(9, &join, |it| it.error_code);
    let sync = SyncGroupRequest::default()
        .with_group_id(name())
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id);
    session.ask(4, &sync, |it| it.error_code);
    commit(session, joined.member_id, joined.generation_id);
    let topic = offset_delete_request::OffsetDeleteRequestTopic::default()
        .with_name(name())
        .with_partitions(vec![Default::default()]);
    let delete = OffsetDeleteRequest::default().with_group_id(name()).with_topics(vec![topic]);
    session.ask(0, &delete, |it| it.error_code);
}

fn consumer_group(session: &mut Session) {
    let enter = |member: &'static str| {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(name())
            .with_member_id(member.into())
            .with_rebalance_timeout_ms(100)
            .with_topic_partitions(Some(Vec::new()))
    };
    let by_name = enter("a").with_subscribed_topic_names(Some(vec![name()]));
    let epoch = session.ask(1, &by_name, |it| it.error_code).member_epoch;
    commit(session, name(), epoch);
    let by_pattern = enter("b").with_subscribed_topic_regex(Some("a|[b-c]+".into()));
    session.ask(1, &by_pattern, |it| it.error_code);
    let held = consumer_group_heartbeat_request::TopicPartitions::default()
        .with_topic_id(session.topic)
        .with_partitions(vec![0, 1]);
    let beat = by_name.with_member_epoch(epoch).with_topic_partitions(Some(vec![held]));
    session.ask(1, &beat, |it| it.error_code);
}

fn transaction(session: &mut Session) {
    let init = InitProducerIdRequest::default()
        .with_transactional_id(Some(name()))
        .with_transaction_timeout_ms(1000);
    let given = session.ask(5, &init, |it| it.error_code);
    let (id, epoch) = (given.producer_id, given.producer_epoch);
    let producer = Producer { id: ProducerId(id.0), epoch: ProducerEpoch(epoch) };
    let batch = BatchBuilder::new().producer(producer, Sequence(0));
    produce(session, Some(name()), batch.transactional());
    let topic = txn_offset_commit_request::TxnOffsetCommitRequestTopic::default()
        .with_name(name())
        .with_partitions(vec![Default::default()]);
    let offsets = TxnOffsetCommitRequest::default()
        .with_transactional_id(name())
        .with_group_id(name())
        .with_producer_id(id)
        .with_producer_epoch(epoch)
        .with_topics(vec![topic]);
    session.ask(5, &offsets, |it| it.topics[0].partitions[0].error_code);
    let end = EndTxnRequest::default()
        .with_transactional_id(name())
        .with_producer_id(id)
        .with_producer_epoch(epoch);
    session.ask(5, &end, |it| it.error_code);
    fetch(session);
}
