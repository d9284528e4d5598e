//! Transactions, in both generations of the protocol.

use futures::FutureExt;
use skidway_client::{
    Commit, Consumer, ErrorKind, GroupMetadata, Producer, Record, TopicPartition,
};

use crate::cluster::{fresh_name, shared};
use crate::reading::read_texts;
use crate::{HANG_TIMEOUT, unless_hung};

async fn producer(id: &str, second_generation: bool) -> Producer {
    let builder = Producer::builder(&shared().bootstrap()).transactional_id(id);
    let builder = builder.__second_generation(second_generation).max_block(HANG_TIMEOUT);
    builder.connect().await.unwrap()
}

/// Begins a transaction, and sends `value` to both partitions of `topic`.
async fn begin_with(producer: &Producer, topic: &str, value: &str) {
    producer.begin_transaction().await.unwrap();
    for partition in 0..2 {
        let record = Record::to(topic).partition(partition).value(value);
        producer.send(record).await.unwrap();
    }
}

macro_rules! in_both_generations {
    ($($story:ident),*) => {$(
        mod $story {
            #[tokio::test]
            async fn first_generation() {
                crate::unless_hung(super::$story(false)).await;
            }

            #[tokio::test]
            async fn second_generation() {
                crate::unless_hung(super::$story(true)).await;
            }
        }
    )*};
}

in_both_generations!(
    only_committed_records_are_read,
    offsets_stand_or_fall_with_their_transaction,
    a_failed_record_forces_an_abort,
    a_successor_fences_and_aborts,
    a_dropped_commit_goes_on
);

async fn only_committed_records_are_read(second: bool) {
    let (topic, producer) = (shared().topic(2), producer(&fresh_name(), second).await);
    for value in ["a", "flushed and aborted", "b", "aborted at once", "c"] {
        begin_with(&producer, &topic, value).await;
        if value.starts_with("flushed") {
            producer.flush().await.unwrap();
        }
        if value.contains("aborted") {
            producer.abort_transaction().await.unwrap()
        } else {
            producer.commit_transaction().await.unwrap()
        }
        producer.begin_transaction().await.unwrap();
        producer.commit_transaction().await.unwrap();
    }
    begin_with(&producer, &topic, "left open").await;
    producer.flush().await.unwrap();
    producer.close().await.unwrap();
    assert_eq!(read_texts(shared(), &topic, 6).await, ["a", "b", "c", "a", "b", "c"]);
}

async fn offsets_stand_or_fall_with_their_transaction(second: bool) {
    let (topic, producer) = (shared().topic(1), producer(&fresh_name(), second).await);
    let (group, partition) = (GroupMetadata::new(fresh_name()), TopicPartition::new(topic, 0));
    for (offset, commit) in [(5, true), (9, false)] {
        producer.begin_transaction().await.unwrap();
        let offsets = [(partition.clone(), Commit::new(offset))];
        producer.send_offsets(&group, offsets).await.unwrap();
        if commit {
            producer.commit_transaction().await.unwrap()
        } else {
            producer.abort_transaction().await.unwrap()
        }
    }
    let consumer = Consumer::builder(&shared().bootstrap()).group(group.group_id());
    let committed = consumer.build().unwrap().committed(std::slice::from_ref(&partition)).await;
    assert_eq!(committed.unwrap().get(&partition), Some(5));
}

async fn a_failed_record_forces_an_abort(second: bool) {
    let topic = shared().topic_with(2, &[("max.message.bytes", "1000")]);
    let producer = producer(&fresh_name(), second).await;
    begin_with(&producer, &topic, "doomed").await;
    producer.send(Record::to(&topic).partition(0).value(&[0; 2000])).await.unwrap();
    let error = producer.commit_transaction().await.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::MustAbort, Some(10)));
    assert_eq!(producer.try_send(Record::to(&topic)).unwrap_err().kind(), ErrorKind::MustAbort);
    producer.abort_transaction().await.unwrap();

    begin_with(&producer, &topic, "again").await;
    producer.commit_transaction().await.unwrap();
    assert_eq!(read_texts(shared(), &topic, 2).await, ["again"; 2]);
}

async fn a_successor_fences_and_aborts(second: bool) {
    let (topic, id) = (shared().topic(2), fresh_name());
    let old = producer(&id, second).await;
    begin_with(&old, &topic, "old").await;
    old.flush().await.unwrap();

    let new = producer(&id, second).await;
    begin_with(&new, &topic, "new").await;
    new.commit_transaction().await.unwrap();
    assert_eq!(old.commit_transaction().await.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(old.begin_transaction().await.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(read_texts(shared(), &topic, 2).await, ["new"; 2]);
}

async fn a_dropped_commit_goes_on(second: bool) {
    let (topic, producer) = (shared().topic(2), producer(&fresh_name(), second).await);
    begin_with(&producer, &topic, "kept").await;
    assert!(producer.commit_transaction().now_or_never().is_none());
    assert_eq!(producer.abort_transaction().await.unwrap_err().kind(), ErrorKind::InvalidState);
    assert_eq!(read_texts(shared(), &topic, 2).await, ["kept"; 2]);
    producer.commit_transaction().await.unwrap();
    assert_eq!(producer.abort_transaction().await.unwrap_err().kind(), ErrorKind::InvalidState);
}

#[tokio::test]
async fn calls_out_of_order_are_refused() {
    let plain = Producer::builder(&shared().bootstrap()).build().unwrap();
    let producer = unless_hung(producer(&fresh_name(), true)).await;
    let mut errors = vec![
        plain.begin_transaction().await.unwrap_err(),
        producer.try_send(Record::to("unused")).unwrap_err(),
        producer.commit_transaction().await.unwrap_err(),
    ];
    producer.begin_transaction().await.unwrap();
    errors.push(producer.begin_transaction().await.unwrap_err());
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::InvalidState, "{error}");
    }
}
