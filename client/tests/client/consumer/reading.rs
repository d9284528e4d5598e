//! Partitions that the program assigns.

use std::time::Duration;

use futures::FutureExt;
use skidway_client::consumer::{Event, Isolation, OffsetReset, Offsets, Seek};
use skidway_client::producer::Compression;
use skidway_client::{Commit, ErrorKind};
use skidway_test_kit::client::Topic;

use super::*;

fn assign(consumer: &Consumer, topic: &str, partitions: Range<i32>, start: Seek) {
    let starts = partitions.map(|index| (partition(topic, index), start));
    consumer.assign(starts).unwrap();
}

async fn end(consumer: &Consumer) -> i64 {
    match poll(consumer).await {
        Event::End { offset, .. } => offset,
        other => panic!("{other:?} came before the end"),
    }
}

#[tokio::test]
async fn every_part_of_a_record_comes_back_in_every_codec() {
    use Compression::*;
    let cluster = cluster::shared();
    let topic = cluster.topic(1);
    let consumer = builder(cluster).connect().await.unwrap();
    assign(&consumer, &topic, 0..1, Seek::Beginning);
    let large: Vec<u8> = (0..200_000_u32).map(|it| (it / 7) as u8).collect();
    for codec in [None, Gzip, Snappy, Lz4, Zstd] {
        let producer = Producer::builder(&cluster.bootstrap()).compression(codec);
        let producer = producer.build().unwrap();
        let record = Record::to(&topic).key(b"").value(&large).timestamp(time_of(3));
        let record = record.header("a", b"1").header("a", b"2");
        unless_hung(producer.send(record).await.unwrap()).await.unwrap();

        let Event::Records(records) = poll(&consumer).await else {
            panic!("only records are due");
        };
        let record = records.iter().next().unwrap();
        assert_eq!((record.topic(), record.partition()), (&*topic, 0));
        assert_eq!(record.key(), Some(&b""[..]));
        assert_eq!(record.value(), Some(&large[..]), "{codec:?}");
        assert_eq!(record.timestamp(), Some(time_of(3)));
        assert_eq!(record.headers().count(), 2);
        assert_eq!(record.header("a"), Some(&b"2"[..]));
    }
}

#[tokio::test]
async fn the_smallest_limits_slow_reading_but_starve_no_partition() {
    let (topic, builder) = filled(4, 0..50).await;
    fill(cluster::shared(), &topic, 0..4, 50..100).await;
    let builder = builder.fetch_max_bytes(1).max_partition_fetch_bytes(1);
    let consumer = builder.prefetch_bytes(1).max_poll_records(7).build().unwrap();
    assign(&consumer, &topic, 0..4, Seek::Beginning);
    let mut all = Vec::new();
    while all.len() < 400 {
        let polled = reads(&poll(&consumer).await);
        assert!((1..=7).contains(&polled.len()));
        all.extend(polled);
    }
    all.sort_by_key(|read| read.0);
    assert_eq!(all, expected(0..4, 0..100));
}

#[tokio::test]
async fn a_seek_goes_to_an_offset_a_time_or_either_end() {
    let (topic, builder) = filled(1, 0..20).await;
    let consumer = builder.max_poll_records(1).report_ends(true).build().unwrap();
    let only = partition(&topic, 0);
    assign(&consumer, &topic, 0..1, Seek::Offset(7));
    assert_eq!(read(&consumer, 2).await, expected(0..1, 7..9));
    for (to, first) in
        [(Seek::Offset(3), 3), (Seek::Time(time_of(12) - 1), 12), (Seek::Beginning, 0)]
    {
        consumer.seek(&only, to).unwrap();
        assert_eq!(read(&consumer, 1).await, expected(0..1, first..first + 1));
        assert_eq!(consumer.position(&only), Some(first + 1));
    }
    for to in [Seek::End, Seek::Time(time_of(99)), Seek::Offset(20)] {
        consumer.seek(&only, to).unwrap();
        assert_eq!(end(&consumer).await, 20);
    }
    fill(cluster::shared(), &topic, 0..1, 20..21).await;
    assert_eq!(reads(&poll(&consumer).await), expected(0..1, 20..21));
    assert_eq!(end(&consumer).await, 21);

    let both = [only.clone(), only.clone()];
    let first = consumer.beginning_offsets(&both).await.unwrap();
    let ends = consumer.end_offsets(&both).await.unwrap();
    assert_eq!((first.get(&only), ends.get(&only)), (Some(0), Some(21)));
}

#[tokio::test]
async fn an_offset_out_of_range_is_reset_or_reported() {
    let (topic, builder) = filled(1, 0..5).await;
    let with = |reset, start| {
        let builder = builder.clone().offset_reset(reset).report_ends(true);
        let consumer = builder.build().unwrap();
        assign(&consumer, &topic, 0..1, start);
        consumer
    };
    for start in [Seek::Offset(99), Seek::Committed] {
        let earliest = with(OffsetReset::Earliest, start);
        assert_eq!(read(&earliest, 5).await, expected(0..1, 0..5));
        assert_eq!(end(&with(OffsetReset::Latest, start)).await, 5);

        let failing = with(OffsetReset::Fail, start);
        let error = unless_hung(failing.poll()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OffsetOutOfRange);
        assert!(error.to_string().contains(&topic), "{error}");
        assign(&failing, &topic, 0..1, Seek::Offset(4));
        assert_eq!(read(&failing, 1).await, expected(0..1, 4..5));
    }
}

#[tokio::test]
async fn a_paused_partition_gives_nothing_and_holds_up_no_other() {
    let (topic, builder) = filled(2, 0..10).await;
    let builder = builder.max_poll_records(1).prefetch_bytes(1);
    let consumer = builder.shard_aware(false).build().unwrap();
    assign(&consumer, &topic, 0..2, Seek::Beginning);
    let (paused, ..) = read(&consumer, 1).await[0];
    let other = 1 - paused..2 - paused;
    consumer.pause(&partition(&topic, paused)).unwrap();
    fill(cluster::shared(), &topic, 0..2, 10..20).await;
    assert_eq!(read(&consumer, 20).await, expected(other, 0..20));
    consumer.resume(&partition(&topic, paused)).unwrap();
    let rest = expected(paused..paused + 1, 1..20);
    assert_eq!(read(&consumer, 19).await, rest);
}

#[tokio::test]
async fn polls_that_are_dropped_lose_nothing() {
    let (topic, builder) = filled(3, 0..100).await;
    let consumer = builder.max_poll_records(9).build().unwrap();
    assign(&consumer, &topic, 0..3, Seek::Beginning);
    let mut all = Vec::new();
    unless_hung(async {
        while all.len() < 300 {
            let at_once = consumer.poll().now_or_never().map(Result::unwrap);
            let soon = consumer.poll_timeout(Duration::from_micros(50)).await;
            all.extend(at_once.iter().chain(&soon.unwrap()).flat_map(reads));
        }
    })
    .await;
    all.sort_by_key(|read| read.0);
    assert_eq!(all, expected(0..3, 0..100));
}

#[tokio::test]
async fn commits_keep_their_order_and_their_metadata() {
    let (topic, builder) = filled(2, 0..10).await;
    let builder = builder.group(cluster::fresh_name()).auto_commit(None);
    let consumer = builder.clone().build().unwrap();
    let both = [partition(&topic, 0), partition(&topic, 1)];
    let mut commit = Commit::new(0);
    commit.metadata = "née".to_owned();
    for offset in 1..=6 {
        commit.offset = offset;
        let offsets = Offsets::from_iter([(both[0].clone(), commit.clone())]);
        drop(consumer.commit_offsets(&offsets));
    }
    unless_hung(consumer.close()).await.unwrap();

    let consumer = builder.build().unwrap();
    let committed = consumer.committed(&both).await.unwrap();
    assert_eq!(Vec::from_iter(committed), [(both[0].clone(), commit)]);
    assign(&consumer, &topic, 0..2, Seek::Committed);
    let rest = [expected(0..1, 6..10), expected(1..2, 0..10)].concat();
    assert_eq!(read(&consumer, 14).await, rest);
}

#[tokio::test]
async fn only_a_poll_or_closing_lets_records_be_committed_automatically() {
    let (topic, builder) = filled(1, 0..10).await;
    let builder = builder.group(cluster::fresh_name()).max_poll_records(1);
    let builder = builder.auto_commit(Some(Duration::from_millis(10)));
    let consumer = builder.clone().build().unwrap();
    assign(&consumer, &topic, 0..1, Seek::Committed);
    read(&consumer, 3).await;
    let (observer, only) = (builder.build().unwrap(), [partition(&topic, 0)]);
    let committed = async || observer.committed(&only).await.unwrap().get(&only[0]);
    unless_hung(async { while committed().await < Some(2) {} }).await;
    assert_eq!(committed().await, Some(2));
    unless_hung(consumer.close()).await.unwrap();
    assert_eq!(committed().await, Some(3));
}

#[tokio::test]
async fn read_committed_hides_aborted_records_and_stops_at_an_open_transaction() {
    let cluster = cluster::shared();
    let topic = cluster.topic(1);
    let producer = Producer::builder(&cluster.bootstrap()).transactional_id(&topic);
    let producer = producer.build().unwrap();
    for value in ["kept", "aborted", "kept too", "aborted too", "open"] {
        unless_hung(producer.begin_transaction()).await.unwrap();
        let delivery = producer.send(Record::to(&topic).value(value)).await;
        unless_hung(delivery.unwrap()).await.unwrap();
        match value {
            "kept" | "kept too" => producer.commit_transaction().await.unwrap(),
            "open" => {}
            _ => producer.abort_transaction().await.unwrap(),
        }
    }
    assert_eq!(read_to_end(builder(cluster), &topic).await.len(), 5);
    let committed = builder(cluster).isolation(Isolation::ReadCommitted);
    let values = read_to_end(committed, &topic).await;
    assert_eq!(values, ["kept", "kept too"]);
}

#[tokio::test]
async fn reading_and_committing_go_on_when_each_node_dies_in_turn() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.topic(3);
    let consumer = builder(&cluster).group("survivors").build().unwrap();
    assign(&consumer, &topic, 0..3, Seek::Committed);
    fill(&cluster, &topic, 0..3, 0..10).await;
    assert_eq!(read(&consumer, 30).await, expected(0..3, 0..10));
    unless_hung(consumer.commit()).await.unwrap();
    for node in 1..=2 {
        let numbers = i64::from(node) * 10..i64::from(node) * 10 + 10;
        cluster.node(node).kill();
        fill(&cluster, &topic, 0..3, numbers.clone()).await;
        assert_eq!(read(&consumer, 30).await, expected(0..3, numbers));
        cluster.node(node).spawn();
        unless_hung(consumer.commit()).await.unwrap();
        let replicated = Topic::new(&topic, 3, 3);
        cluster.admin().wait_until_in_sync(&replicated).unwrap();
    }
    let committed = consumer.committed(&consumer.assignment()).await.unwrap();
    assert_eq!(committed, consumer.positions());
}

#[tokio::test]
async fn misuse_is_refused_with_a_reason() {
    let (topic, builder) = filled(1, 0..0).await;
    let kind = |outcome: skidway_client::Result<()>| outcome.unwrap_err().kind();
    for wrong in [
        builder.clone().group(""),
        builder.clone().max_poll_records(0),
        builder.clone().assignors([]),
        builder.clone().instance_id("no group"),
        builder.clone().fetch_max_bytes(usize::MAX),
        builder.clone().session_timeout(Duration::from_millis(1)),
    ] {
        assert_eq!(kind(wrong.build().map(drop)), ErrorKind::InvalidInput);
    }
    let (consumer, only) = (builder.build().unwrap(), partition(&topic, 0));
    assert_eq!(kind(consumer.subscribe([&topic])), ErrorKind::InvalidState);
    assert_eq!(kind(consumer.commit().await), ErrorKind::InvalidState);
    assert_eq!(kind(consumer.pause(&only)), ErrorKind::InvalidState);
    let negative = consumer.assign([(only.clone(), Seek::Offset(-1))]);
    assert_eq!(kind(negative), ErrorKind::InvalidInput);
    let missing = consumer.partitions("missing").await.map(drop);
    assert_eq!(kind(missing), ErrorKind::NotFound);

    assign(&consumer, "not a name", 0..1, Seek::End);
    let polled = unless_hung(consumer.poll()).await.map(drop);
    assert_eq!(kind(polled), ErrorKind::InvalidInput);
    consumer.unassign(&consumer.assignment()).unwrap();
    assert_eq!(consumer.assignment(), []);
    unless_hung(consumer.close()).await.unwrap();
    assert_eq!(kind(consumer.poll().await.map(drop)), ErrorKind::Closed);
}

#[test]
fn a_consumer_outlives_its_runtime_with_errors_and_a_blocking_one_needs_none() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (topic, builder) = runtime.block_on(filled(1, 0..1));
    let orphan = runtime.block_on(builder.clone().connect()).unwrap();
    drop(runtime);
    let polled = orphan.poll().now_or_never().unwrap();
    assert_eq!(polled.unwrap_err().kind(), ErrorKind::Closed);

    let consumer = builder.group(&topic).build_blocking().unwrap();
    consumer.subscribe([&topic]).unwrap();
    let next = || consumer.poll_timeout(crate::HANG_TIMEOUT).unwrap().unwrap();
    assert!(matches!(next(), Event::Assigned(_)));
    assert_eq!(reads(&next()), expected(0..1, 0..1));
    consumer.close().unwrap();
}
