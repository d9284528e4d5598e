//! What a producer stores, and where.

use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;
use skidway_client::producer::{Acks, Delivery, Keyless, Receipt};
use skidway_client::{ErrorKind, Producer, ProducerBuilder, Record};

use crate::cluster::{fresh_name, shared};
use crate::reading::{numbers, read, read_texts};
use crate::{HANG_TIMEOUT, unless_hung};

const FOR_EVER: Duration = Duration::from_secs(3600);

fn builder() -> ProducerBuilder {
    Producer::builder(&shared().bootstrap())
}

fn lingering() -> ProducerBuilder {
    builder().linger(FOR_EVER).delivery_timeout(2 * FOR_EVER)
}

async fn deliver(producer: &Producer, record: Record<'_>) -> skidway_client::Result<Receipt> {
    unless_hung(producer.send(record).await?).await
}

async fn send_all(producer: &Producer, topic: &str, values: &[String]) -> Vec<Delivery> {
    let mut deliveries = Vec::new();
    for value in values {
        deliveries.push(producer.send(Record::to(topic).value(value)).await.unwrap());
    }
    deliveries
}

#[tokio::test]
async fn every_part_of_a_record_is_stored_and_null_is_not_empty() {
    let topic = shared().topic(2);
    let producer = builder().build().unwrap();
    let full = Record::to(&topic)
        .partition(1)
        .timestamp(1234)
        .key(&[0, 255])
        .value("paid")
        .header("a", "1")
        .headers([("a", None), ("b", Some(&b""[..]))]);
    let empty = Record::to(&topic).partition(1).key("").value("");
    let first = deliver(&producer, full).await.unwrap();
    let second = deliver(&producer, empty).await.unwrap();
    deliver(&producer, Record::to(&topic).partition(1)).await.unwrap();
    assert_eq!((first.partition, first.offset, first.timestamp), (1, Some(0), 1234));
    assert_eq!(second.offset, Some(1));

    let stored = read(shared(), &topic, 3).await;
    let bytes = |bytes: &[u8]| Some(bytes.to_vec());
    let parts = Vec::from_iter(stored.iter().map(|it| (it.key.clone(), it.value.clone())));
    let expected = [(bytes(&[0, 255]), bytes(b"paid")), (bytes(b""), bytes(b"")), (None, None)];
    assert_eq!(parts, expected);
    let (a, b) = (b"a".to_vec(), b"b".to_vec());
    assert_eq!(stored[0].headers, [(a.clone(), bytes(b"1")), (a, None), (b, bytes(b""))]);
    assert_eq!(stored[0].timestamp, Some(1234));
    assert_eq!(stored[1].timestamp, Some(second.timestamp));
}

#[tokio::test]
async fn a_receipt_has_the_brokers_time_if_the_topic_keeps_that() {
    let topic = shared().topic_with(1, &[("message.timestamp.type", "LogAppendTime")]);
    let producer = builder().build().unwrap();
    let receipt = deliver(&producer, Record::to(&topic).timestamp(5)).await.unwrap();
    assert_ne!(receipt.timestamp, 5);
    assert_eq!(read(shared(), &topic, 1).await[0].timestamp, Some(receipt.timestamp));
}

#[tokio::test]
async fn records_keep_their_order_at_every_level_of_acknowledgement() {
    for acks in [Acks::All, Acks::Leader, Acks::None] {
        let (topic, values) = (shared().topic(1), numbers(3000));
        let producer = builder().acks(acks).batch_size(1000).build().unwrap();
        let receipts = unless_hung(try_join_all(send_all(&producer, &topic, &values).await)).await;
        for (receipt, offset) in receipts.unwrap().iter().zip(0..) {
            assert_eq!(receipt.offset, (acks != Acks::None).then_some(offset));
        }
        assert_eq!(read_texts(shared(), &topic, values.len()).await, values);
    }
}

#[tokio::test]
#[cfg(all(feature = "gzip", feature = "lz4", feature = "snappy", feature = "zstd"))]
async fn every_codec_round_trips_and_shrinks_the_batch() {
    use skidway_client::producer::Compression::*;
    // Only a compressed record passes this limit.
    let topic = shared().topic_with(1, &[("max.message.bytes", "20000")]);
    let value = "a line that repeats ".repeat(5000);
    for compression in [Gzip, Snappy, Lz4, Zstd] {
        let producer = builder().compression(compression).build().unwrap();
        deliver(&producer, Record::to(&topic).value(&value)).await.unwrap();
    }
    assert_eq!(read_texts(shared(), &topic, 4).await, [value.as_str(); 4]);
}

#[tokio::test]
async fn keys_go_where_javas_producer_puts_them() {
    let topic = shared().topic(7);
    let producer = builder().build().unwrap();
    // Java hashes these to 1568318961 and -602502765, and drops the sign bit.
    for (key, partition) in [("order-17", 1_568_318_961 % 7), ("customer/12345", 1_544_980_883 % 7)]
    {
        let receipt = deliver(&producer, Record::to(&topic).key(key)).await.unwrap();
        assert_eq!(receipt.partition, partition);
    }
}

#[tokio::test]
async fn keyless_records_are_spread_by_batch_or_strictly_in_turn() {
    let topic = shared().topic(3);
    for (keyless, batches) in [(Keyless::ByBatch, 3..=12), (Keyless::RoundRobin, 300..=300)] {
        let producer = lingering().keyless(keyless).batch_size(1000).build().unwrap();
        let deliveries = send_all(&producer, &topic, &numbers(300)).await;
        unless_hung(producer.flush()).await.unwrap();
        let receipts = try_join_all(deliveries).now_or_never().unwrap().unwrap();
        let runs = Vec::from_iter(receipts.chunk_by(|a, b| a.partition == b.partition));
        assert!(batches.contains(&runs.len()), "{keyless:?}: {}", runs.len());
        assert!(runs.windows(2).all(|it| it[1][0].partition == (it[0][0].partition + 1) % 3));
    }
}

#[tokio::test]
async fn a_batch_lingers_until_it_is_full_flushed_or_due() {
    let topic = shared().topic(1);
    let producer = lingering().batch_size(1000).build().unwrap();
    let (small, large) = (Record::to(&topic), Record::to(&topic).value(&[0; 1000]));
    let waiting = producer.send(small.clone()).await.unwrap();

    let brief = builder().linger(Duration::from_millis(50)).build().unwrap();
    assert_eq!(deliver(&brief, small.clone()).await.unwrap().offset, Some(0));
    assert_eq!(deliver(&producer, large).await.unwrap().offset, Some(2));
    assert_eq!(waiting.await.unwrap().offset, Some(1));

    let flushed = producer.send(small).await.unwrap();
    unless_hung(producer.flush()).await.unwrap();
    assert_eq!(flushed.now_or_never().unwrap().unwrap().offset, Some(3));
}

#[tokio::test]
async fn a_full_buffer_refuses_one_send_and_delays_the_other() {
    let topic = shared().topic(1);
    let producer = lingering().buffer_memory(2000).build().unwrap();
    let mut sent = numbers(1000);
    let refused = |value: &String| producer.try_send(Record::to(&topic).value(value)).err();
    let (taken, error) =
        sent.iter().enumerate().find_map(|(index, value)| Some((index, refused(value)?))).unwrap();
    assert!(error.kind() == ErrorKind::BufferFull && error.is_retriable());

    let dropped = producer.send(Record::to(&topic).value("cancelled"));
    assert!(dropped.now_or_never().is_none());
    sent.truncate(taken + 500);
    unless_hung(send_all(&producer, &topic, &sent[taken..])).await;
    unless_hung(producer.close()).await.unwrap();
    assert_eq!(read_texts(shared(), &topic, sent.len()).await, sent);
}

#[tokio::test]
async fn a_batch_too_large_for_its_topic_is_split_and_only_a_large_record_fails() {
    let topic = shared().topic_with(1, &[("max.message.bytes", "3000")]);
    let producer = lingering().build().unwrap();
    let mut values = numbers(2000);
    values[700] = "x".repeat(4000);
    let deliveries = send_all(&producer, &topic, &values).await;
    let error = unless_hung(producer.flush()).await.unwrap_err();
    assert!(error.to_string().starts_with("a record was not delivered"), "{error}");
    producer.flush().await.unwrap();

    let mut offsets = 0..;
    for (index, delivery) in deliveries.into_iter().enumerate() {
        match delivery.await {
            Ok(receipt) => assert_eq!(receipt.offset, offsets.next()),
            Err(error) => assert_eq!((index, error.kind()), (700, ErrorKind::TooLarge)),
        }
    }
    values.remove(700);
    assert_eq!(read_texts(shared(), &topic, values.len()).await, values);
}

#[tokio::test]
async fn records_that_cannot_be_sent_are_refused_with_the_cause() {
    let topic = shared().topic_with(2, &[("cleanup.policy", "compact")]);
    let builder = builder().auto_create_topics(false).max_request_size(2000);
    let producer = builder.unknown_topic_timeout(Duration::from_millis(200)).build().unwrap();
    let missing = fresh_name();
    for (record, kind, words) in [
        (Record::to(&topic).partition(2), ErrorKind::NotFound, "has 2 partitions"),
        (Record::to(&topic).partition(2), ErrorKind::NotFound, "has 2 partitions"),
        (Record::to(&topic).partition(-1), ErrorKind::InvalidInput, "negative"),
        (Record::to(&topic).timestamp(-1), ErrorKind::InvalidInput, "negative"),
        (Record::to(&topic).value(&[0; 2000]), ErrorKind::TooLarge, "max_request_size"),
        (Record::to(&topic).value("no key"), ErrorKind::InvalidInput, "key"),
        (Record::to("a b"), ErrorKind::InvalidInput, "no topic's name"),
        (Record::to(&missing), ErrorKind::NotFound, &missing),
    ] {
        let error = deliver(&producer, record).await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    }
    for partition in 0..2 {
        let record = Record::to(&topic).key("k").partition(partition);
        assert_eq!(deliver(&producer, record).await.unwrap().offset, Some(0));
    }
    let error = producer.partition_count(&missing).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_missing_topic_is_created() {
    let (producer, topic) =
        (builder().unknown_topic_timeout(HANG_TIMEOUT).build().unwrap(), fresh_name());
    assert_eq!(deliver(&producer, Record::to(&topic)).await.unwrap().offset, Some(0));
    assert_eq!(producer.partition_count(&topic).await.unwrap(), 1);
}

#[tokio::test]
async fn closing_or_dropping_sends_what_is_buffered() {
    let topic = shared().topic(1);
    let producer = lingering().build().unwrap();
    let delivery = producer.send(Record::to(&topic)).await.unwrap();
    unless_hung(producer.clone().close()).await.unwrap();
    assert_eq!(delivery.now_or_never().unwrap().unwrap().offset, Some(0));
    assert_eq!(producer.try_send(Record::to(&topic)).unwrap_err().kind(), ErrorKind::Closed);

    let delivery = lingering().build().unwrap().try_send(Record::to(&topic)).unwrap();
    assert_eq!(unless_hung(delivery).await.unwrap().offset, Some(1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn clones_on_many_threads_each_keep_their_order() {
    let (topic, producer) = (shared().topic(4), builder().buffer_memory(20_000).build().unwrap());
    let tasks = (0..4).map(|partition| {
        let (producer, topic) = (producer.clone(), topic.clone());
        tokio::spawn(async move {
            for value in numbers(2000) {
                producer.send(Record::to(&topic).partition(partition).value(&value)).await?;
            }
            producer.flush().await
        })
    });
    for outcome in unless_hung(try_join_all(tasks)).await.unwrap() {
        outcome.unwrap();
    }
    assert_eq!(read_texts(shared(), &topic, 8000).await, vec![numbers(2000); 4].concat());
}

#[test]
fn settings_that_conflict_are_refused() {
    let builder = || Producer::builder("127.0.0.1:24999");
    for (builder, words) in [
        (builder().idempotent(true).acks(Acks::Leader), "Acks::All"),
        (builder().transactional_id("t").max_in_flight(6), "max_in_flight"),
        (builder().transactional_id("t").idempotent(false), "need idempotence"),
        (builder().transactional_id(""), "transactional_id"),
        (builder().linger(FOR_EVER), "delivery_timeout"),
        (builder().compression_level(3), "compression_level"),
        (builder().request_timeout(Duration::ZERO), "request_timeout"),
        (builder(), "no tokio runtime"),
    ] {
        let error = builder.build().unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}
