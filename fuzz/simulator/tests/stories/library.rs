//! The client library, in stories of its own and under the seeded faults.

use std::cell::RefCell;
use std::time::Duration;

use fastrand::Rng;
use futures::future::join_all;
use skidway_client::consumer::{Assignor, Event, GroupProtocol, OffsetReset, Seek};
use skidway_client::{
    Admin, Consumer, ConsumerBuilder, ErrorKind, Producer, ProducerBuilder, Record, TopicPartition,
};
use skidway_simulator::{Acks, Cluster, Counts, Program, Size, run_library};

use crate::{MINUTE, ONE, ORDERS, orders, program, with_orders};

fn builder(cluster: &Cluster, program: &Program) -> ConsumerBuilder {
    Consumer::builder(&Program::bootstrap(&cluster.ids()))
        .executor(program.executor())
        .offset_reset(OffsetReset::Earliest)
}

fn partition() -> TopicPartition {
    TopicPartition::new(ORDERS.0, ORDERS.1)
}

/// A consumer of the partition that starts at `start`.
fn assigned(builder: ConsumerBuilder, start: Seek) -> Consumer {
    let consumer = builder.build().unwrap();
    consumer.assign([(partition(), start)]).unwrap();
    consumer
}

fn produce(cluster: &Cluster, values: &[&str]) {
    for value in values {
        cluster.produce(ORDERS, value, Acks::All).unwrap();
    }
}

fn poll(cluster: &Cluster, consumer: &Consumer) -> skidway_client::Result<Event> {
    let polled = cluster.block_on(consumer.poll_timeout(MINUTE));
    polled.map(|event| event.expect("an event within a minute"))
}

fn read(cluster: &Cluster, consumer: &Consumer, count: usize) -> Vec<String> {
    let mut values = Vec::new();
    while values.len() < count {
        if let Event::Records(records) = poll(cluster, consumer).unwrap() {
            let text = |value: &[u8]| String::from_utf8_lossy(value).into_owned();
            values.extend(records.iter().filter_map(|it| it.value().map(text)));
        }
    }
    values
}

#[test]
fn its_producers_and_consumers_lose_and_repeat_nothing() {
    let mut counts = Counts::default();
    for (seed, size) in (0..8).zip([Size::OneNode, Size::Cluster].into_iter().cycle()) {
        let report = run_library(seed, size, None);
        assert_eq!(report.result, Ok(()), "seed {seed} of {size:?}");
        counts.merge(&report.counts);
    }
    assert!(counts.get("client: records read") > 500, "{counts}");
    assert!(counts.get("client: assignments") > 0, "{counts}");
}

#[test]
fn a_seed_replays_exactly() {
    let run = || run_library(100, Size::OneNode, None);
    assert_eq!(run(), run());
}

#[test]
fn a_consumer_notices_that_records_it_read_were_replaced() {
    let mut cluster =
        Cluster::with_brokers(1, 7).with_topic(orders().config("write.caching", true));
    produce(&cluster, &["flushed"]);
    cluster.run_for(Duration::from_secs(2));
    let program = program(&cluster);
    let consumers = [OffsetReset::Latest, OffsetReset::Fail]
        .map(|reset| assigned(builder(&cluster, &program).offset_reset(reset), Seek::Beginning));
    produce(&cluster, &["cached"]);
    for consumer in &consumers {
        assert_eq!(read(&cluster, consumer, 2), ["flushed", "cached"]);
        consumer.pause(&partition()).unwrap();
    }

    // By the time they look again, the log is longer than it was, so no offset is out of range.
    crate::durability::cut_power(&mut cluster, &[ONE]);
    produce(&cluster, &["new", "newer"]);
    consumers.iter().for_each(|it| it.resume(&partition()).unwrap());

    let [following, failing] = &consumers;
    let event = poll(&cluster, following).unwrap();
    let is_right = matches!(event, Event::Truncated { offset: 1, previous: 2, .. });
    assert!(is_right, "{event:?}");
    assert_eq!(read(&cluster, following, 2), ["new", "newer"]);
    let error = poll(&cluster, failing).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Truncated);
    failing.seek(&partition(), Seek::Offset(2)).unwrap();
    assert_eq!(read(&cluster, failing, 1), ["newer"]);
}

#[test]
fn a_topic_that_is_made_again_is_read_anew() {
    let cluster = Cluster::with_brokers(1, 7);
    let id = cluster.create_topic(orders()).unwrap();
    let program = program(&cluster);
    let consumer = assigned(builder(&cluster, &program), Seek::Beginning);
    produce(&cluster, &["old"]);
    assert_eq!(read(&cluster, &consumer, 1), ["old"]);

    cluster.block_on(cluster.client().delete_topic(ONE, id)).unwrap();
    cluster.create_topic(orders()).unwrap();
    produce(&cluster, &["new", "newer"]);
    assert_eq!(read(&cluster, &consumer, 2), ["new", "newer"]);
}

#[test]
fn heartbeats_keep_a_slow_program_in_its_group_until_its_time_is_up() {
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        let cluster = with_orders(1);
        produce(&cluster, &["first", "second", "third"]);
        let program = program(&cluster);
        let builder = builder(&cluster, &program).group("slow").group_protocol(protocol);
        let builder = builder.max_poll_records(1).max_poll_interval(2 * MINUTE);
        let consumer = builder.build().unwrap();
        consumer.subscribe(["orders"]).unwrap();
        assert_eq!(read(&cluster, &consumer, 1), ["first"]);

        cluster.run_for(2 * MINUTE - Duration::from_secs(1));
        assert!(matches!(poll(&cluster, &consumer), Ok(Event::Records(_))));
        cluster.run_for(2 * MINUTE + Duration::from_secs(1));
        assert!(matches!(poll(&cluster, &consumer), Ok(Event::Lost(_))));
        // The record that it had in hand was never committed.
        assert_eq!(read(&cluster, &consumer, 2), ["second", "third"]);
    }
}

fn committed(cluster: &Cluster, program: &Program, group: &str) -> Option<i64> {
    let (consumer, partitions) = (builder(cluster, program).group(group), [partition()]);
    let offsets = cluster.block_on(consumer.build().unwrap().committed(&partitions));
    offsets.unwrap().get(&partition())
}

/// A consumer with automatic commits that has two records in hand.
fn holding_two(cluster: &Cluster, program: &Program) -> Consumer {
    cluster.create_topic(orders()).unwrap();
    produce(cluster, &["first", "second"]);
    let consumer = assigned(builder(cluster, program).group("readers"), Seek::Committed);
    assert_eq!(read(cluster, &consumer, 2), ["first", "second"]);
    consumer
}

#[test]
fn an_automatic_commit_never_takes_back_the_programs_own() {
    let cluster = Cluster::with_brokers(1, 7);
    let program = program(&cluster);
    let consumer = holding_two(&cluster, &program);
    cluster.block_on(consumer.commit()).unwrap();
    cluster.run_for(MINUTE);
    drop(consumer);
    cluster.run_for(MINUTE);
    assert_eq!(committed(&cluster, &program, "readers"), Some(2));
}

#[test]
fn commits_that_are_still_queued_are_neither_overtaken_nor_overlooked() {
    let cluster = Cluster::with_brokers(1, 7);
    let program = program(&cluster);
    let consumer = holding_two(&cluster, &program);
    drop(consumer.commit());
    consumer.seek(&partition(), Seek::Committed).unwrap();
    produce(&cluster, &["third"]);
    assert_eq!(read(&cluster, &consumer, 1), ["third"]);

    drop(consumer.commit());
    consumer.seek(&partition(), Seek::Offset(2)).unwrap();
    cluster.block_on(consumer.close()).unwrap();
    assert_eq!(committed(&cluster, &program, "readers"), Some(2));
}

#[test]
fn a_static_leader_notices_partitions_that_were_added_while_it_was_away() {
    let cluster = with_orders(1);
    for count in 1..=2 {
        let program = program(&cluster);
        let builder = builder(&cluster, &program).group("readers");
        let consumer = builder.instance_id("only").build().unwrap();
        consumer.subscribe(["orders"]).unwrap();
        while consumer.assignment().len() < count {
            poll(&cluster, &consumer).unwrap();
        }
        grow(&cluster, &program, count as i32 + 1);
    }
}

fn grow(cluster: &Cluster, program: &Program, partitions: i32) {
    let admin = Admin::builder(&Program::bootstrap(&cluster.ids())).executor(program.executor());
    let admin = admin.build().unwrap();
    cluster.block_on(admin.grow_topic("orders", partitions)).unwrap();
}

fn producer(cluster: &Cluster, program: &Program) -> ProducerBuilder {
    Producer::builder(&Program::bootstrap(&cluster.ids())).executor(program.executor())
}

#[test]
fn sends_that_are_awaited_together_keep_their_order() {
    let cluster = with_orders(1);
    let program = program(&cluster);
    let values = Vec::from_iter((0..100).map(|it| vec![0; 1 + it % 7 * 2000]));
    for buffer in [1 << 20, 30_000] {
        let producer = producer(&cluster, &program).buffer_memory(buffer).build().unwrap();
        let send = async |value| producer.send(Record::to("orders").value(value)).await?.await;
        let receipts = cluster.block_on(join_all(values.iter().map(send)));
        let offsets = Vec::from_iter(receipts.into_iter().map(|it| it.unwrap().offset));
        assert!(offsets.is_sorted(), "{offsets:?}");
    }
}

#[test]
fn a_flush_does_not_hide_a_failure_from_another_clone() {
    let cluster = Cluster::with_brokers(1, 7);
    let program = program(&cluster);
    let builder = producer(&cluster, &program).auto_create_topics(false);
    let first = builder.build().unwrap();
    let second = first.clone();
    second.try_send(Record::to("missing").value("")).unwrap();
    let flush = |producer: &Producer| cluster.block_on(producer.flush()).is_ok();
    let outcomes = [flush(&first), flush(&second.clone()), flush(&second)];
    assert_eq!(outcomes, [false, true, false]);
    assert!(flush(&first) && flush(&second));
}

#[test]
fn a_producer_that_was_idle_counts_the_partitions_again() {
    let cluster = with_orders(1);
    let program = program(&cluster);
    let producer = producer(&cluster, &program).build().unwrap();
    let send = async |index| {
        let record = Record::to("orders").partition(index).value("");
        producer.send(record).await?.await
    };
    cluster.block_on(send(0)).unwrap();
    cluster.run_for(16 * MINUTE);
    grow(&cluster, &program, 2);
    assert_eq!(cluster.block_on(send(1)).unwrap().partition, 1);
}

#[test]
fn a_program_that_does_not_poll_is_sent_a_bounded_amount() {
    let cluster = with_orders(1);
    let value = "x".repeat(10_000);
    produce(&cluster, &[value.as_str(); 20]);
    let (program, received) = (program(&cluster), std::rc::Rc::new(RefCell::new(0)));
    let counter = received.clone();
    program.garble(move |bytes| *counter.borrow_mut() += bytes.len());
    let builder = builder(&cluster, &program).max_partition_fetch_bytes(15_000);
    let consumer = assigned(builder, Seek::Beginning);
    cluster.run_for(MINUTE);
    assert!((20_000..45_000).contains(&received.take()), "two replies");
    assert_eq!(read(&cluster, &consumer, 20).len(), 20);
}

#[test]
fn garbled_replies_never_panic_a_consumer_or_change_a_record() {
    let cluster = Cluster::with_brokers(1, 7).with_topic(orders().partitions(2));
    produce(&cluster, &["intact"; 5]);
    let (mut errors, mut records) = (0, 0);
    for seed in 0..150 {
        let (program, mut rng) = (program(&cluster), Rng::with_seed(seed));
        let (noise, odds) = (RefCell::new(rng.fork()), rng.u32(3..20));
        program.garble(move |bytes| {
            let mut rng = noise.borrow_mut();
            // Nearly any other length or correlation id only closes the connection.
            if bytes.len() > 8 && rng.u32(..odds) == 0 {
                let (start, byte) = (rng.usize(8..bytes.len()), rng.u8(..));
                let fill = [0, 1, 0x7f, 0xff, byte][rng.usize(..5)];
                let run = bytes[start..].iter_mut().take(1 << rng.usize(..4));
                run.for_each(|byte| *byte = fill);
            }
        });
        let builder = builder(&cluster, &program).group(format!("group-{seed}"));
        let builder = match seed % 3 {
            0 => builder,
            1 => builder.assignors([Assignor::CooperativeSticky]),
            _ => builder.group_protocol(GroupProtocol::Consumer),
        };
        let builder = builder.heartbeat_interval(Duration::from_millis(200));
        let consumer = builder.report_ends(true).build().unwrap();
        consumer.subscribe(["orders"]).unwrap();
        for _ in 0..20 {
            let polled = consumer.poll_timeout(Duration::from_millis(150));
            match cluster.block_on(polled) {
                Ok(Some(Event::Records(polled))) => {
                    assert!(polled.iter().all(|it| it.value() == Some(b"intact")));
                    records += polled.len();
                    drop(consumer.commit());
                    _ = consumer.seek(&partition(), Seek::Time(0));
                }
                Ok(_) => {}
                Err(_) => errors += 1,
            }
        }
        _ = cluster.block_on(consumer.close());
    }
    assert!(errors > 20 && records > 500, "{errors} errors, {records} records");
}

#[test]
fn a_commit_after_the_transaction_timed_out_is_fenced_in_both_generations() {
    for second_generation in [false, true] {
        let cluster = with_orders(1);
        let program = program(&cluster);
        let builder = producer(&cluster, &program).transactional_id("slow");
        let builder = builder.transaction_timeout(MINUTE).__second_generation(second_generation);
        let producer = cluster.block_on(builder.connect()).unwrap();
        cluster.block_on(async {
            producer.begin_transaction().await.unwrap();
            producer.send(Record::to("orders").value("late")).await.unwrap().await.unwrap();
        });
        cluster.run_for(2 * MINUTE);
        let error = cluster.block_on(producer.commit_transaction()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Fenced, "{error}");
    }
}
