//! What a node takes from its machine.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::ensure;
use skidway_protocol::messages::FetchRequest;
use skidway_records::{Codecs, Compression};
use skidway_test_kit::client::{
    Connection, PRODUCE_VERSION, TopicClient, batch_of, check, fetch_request, produce_request,
    records_in,
};
use skidway_test_kit::system::os_result;
use skidway_test_kit::{Node, eventually};

const PARTITIONS: i32 = 10_000;

/// Sets a limit, such as `RLIMIT_NOFILE`, that the process can't raise again.
#[allow(unsafe_code)]
pub(crate) fn limit(command: &mut Command, resource: libc::__rlimit_resource_t, most: u64) {
    let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
    // SAFETY: the pointer is to a live value.
    let set = move || os_result(unsafe { libc::setrlimit(resource, &limit) });
    // SAFETY: `set` makes one system call; it neither allocates nor locks.
    unsafe { command.pre_exec(set) };
}

#[test]
fn an_idle_node_takes_under_64_mb() {
    let node = Node::isolated().with("--memory", "1GiB").started();
    node.create_topic(1, &[]).write(0, b"one");
    // This build's code is 80 MB, of which the kernel maps what it likes. A release's is under 40.
    let peak = node.peak_data_memory();
    assert!(peak <= 12, "it took {peak} MiB beside its code");
}

/// How many MiB `load` adds to the peak memory of a node whose topic has 32 partitions.
fn growth(shards: usize, load: impl FnOnce(&Node)) -> usize {
    let node = Node::isolated().with("--memory", "256MiB").with("--shards", shards).started();
    let mut client = node.create_topic(32, &[]);
    (0..32).for_each(|index| _ = client.write(index, b"one"));
    let before = node.peak_memory();
    load(&node);
    node.peak_memory() - before
}

#[test]
fn waiting_fetches_take_little_memory_on_any_number_of_shards() {
    const CONSUMERS: usize = 300;
    let one = |index| fetch_request(index, 1).topics.remove(0).partitions;
    let mut request = fetch_request(0, 1).with_min_bytes(1).with_max_wait_ms(60_000);
    request.topics[0].partitions = (0..32).flat_map(one).collect();
    for shards in [1, 8, 64] {
        let grown = growth(shards, |node| {
            let mut consumers = [(); CONSUMERS].map(|()| Connection::open(node.address()).unwrap());
            let sent = consumers.each_mut().map(|it| it.send(12, &request).unwrap());
            eventually(|| {
                ensure!(node.counter("skidway_fetch_requests_total") == CONSUMERS as u64);
                Ok(())
            });
            node.client().write(31, b"two");
            for (consumer, id) in consumers.iter_mut().zip(sent) {
                let mut reply = consumer.receive::<FetchRequest>(12, id).unwrap();
                let last = reply.responses[0].partitions.remove(31);
                assert_eq!(records_in(last.records.unwrap()), [(1, b"two".to_vec())]);
            }
        });
        assert!(grown < 24 + shards / 2, "{grown} MiB on {shards} shards");
    }
}

#[test]
fn batches_that_inflate_on_every_shard_at_once_take_the_memory_of_one() {
    let bomb = batch_of(&vec![0; 30 << 20]).compress(Compression::Zstd(1), &mut Codecs::default());
    let request = produce_request((0..32).map(|index| (index, bomb.bytes().clone())));
    for shards in [1, 8, 64] {
        let grown = growth(shards, |node| {
            let reply = node.client().ask_any(PRODUCE_VERSION, &request).unwrap();
            check(reply.responses[0].partition_responses[0].error_code).unwrap();
        });
        assert!(grown < 80 + 2 * shards, "{grown} MiB on {shards} shards");
    }
}

fn write_to_every_partition(client: &mut TopicClient) {
    let batch = |index: i32| batch_of(&index.to_be_bytes()).finish().into_bytes();
    for first in (0..PARTITIONS).step_by(500) {
        let mut left = Vec::from_iter(first..first + 500);
        eventually(|| {
            let request = produce_request(left.iter().map(|&index| (index, batch(index))));
            let response = client.ask_any(PRODUCE_VERSION, &request)?;
            let results = &response.responses[0].partition_responses;
            let failed = || results.iter().filter(|it| it.error_code != 0);
            left = failed().map(|it| it.index).collect();
            failed().try_for_each(|it| check(it.error_code))
        });
    }
}

fn read_from_every_partition(client: &mut TopicClient) {
    for first in (0..PARTITIONS).step_by(500) {
        let one = |index| fetch_request(index, 0).topics.remove(0).partitions;
        let mut request = fetch_request(first, 0);
        request.topics[0].partitions = (first..first + 500).flat_map(one).collect();
        eventually(|| {
            let mut response = client.ask_any(12, &request)?;
            let partitions = response.responses.remove(0).partitions;
            assert_eq!(partitions.len(), 500);
            for data in partitions {
                check(data.error_code)?;
                let written = (0, data.partition_index.to_be_bytes().into());
                ensure!(records_in(data.records.unwrap()).first() == Some(&written));
            }
            Ok(())
        });
    }
}

#[test]
fn ten_thousand_partitions_fit_in_the_memory_budget_and_1024_open_files() {
    let mut node = Node::isolated().with("--memory", "256MiB");
    let few_files = |command: &mut Command| limit(command, libc::RLIMIT_NOFILE, 1024);
    let assert_within_limits = |node: &mut Node| {
        let peak = node.peak_memory();
        eprintln!("peak memory: {peak} MiB");
        assert!(peak < 256, "it took {peak} MiB");
        assert!(!node.log().contains("Too many open files"));
    };
    node.start_with(few_files);
    let mut client = node.create_topic(PARTITIONS, &[]);
    write_to_every_partition(&mut client);
    assert_within_limits(&mut node);

    node.kill();
    node.start_with(few_files);
    read_from_every_partition(&mut client);
    assert_within_limits(&mut node);
    node.stop();
}
