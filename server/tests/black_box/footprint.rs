//! What a node takes from its machine.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::ensure;
use skidway_test_kit::client::{
    PRODUCE_VERSION, TopicClient, batch_of, check, fetch_request, produce_request, records_in,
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
    let peak = node.peak_memory();
    assert!(peak << 20 < 64_000_000, "it took {peak} MiB");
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
