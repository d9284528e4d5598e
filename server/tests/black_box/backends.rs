//! The portable back end, buffered files, and how a node chooses them.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

use skidway_test_kit::Node;
use skidway_test_kit::system::{IO_URING_CALLS, refuse_calls};

use crate::footprint::limit;
use crate::load::Load;

fn block_io_uring(command: &mut Command) {
    // SAFETY: it only makes system calls.
    unsafe { command.pre_exec(|| refuse_calls(&IO_URING_CALLS, libc::EPERM)) };
}

/// As on ext3, and on NFS before version 4.2.
fn refuse_fallocate(command: &mut Command) {
    // SAFETY: it only makes system calls.
    unsafe { command.pre_exec(|| refuse_calls(&[libc::SYS_fallocate], libc::EOPNOTSUPP)) };
}

fn limit_locked_memory(command: &mut Command) {
    limit(command, libc::RLIMIT_MEMLOCK, 0);
}

#[test]
fn a_node_without_io_uring_says_so_once_and_serves() {
    for withhold in [block_io_uring, limit_locked_memory] {
        let mut node = Node::isolated().with("--io", "auto");
        node.start_with(withhold);
        let cause = node.await_line("I/O through the portable back end, since ");
        assert!(cause.contains("io_uring"), "{cause}");
        assert_eq!(node.log().matches("I/O through").count(), 1);
        assert!(!node.log().contains("WARN"));
        assert!(node.metrics().unwrap().contains("skidway_io_threads{backend=\"portable\"} 3\n"));
        assert_eq!(node.create_topic(1, &[]).write(0, b"a"), 0);
        node.stop();

        node.change("--io", "uring");
        node.spawn_with(withhold);
        node.assert_refuses(&[&cause, "--io auto"]);
    }
}

#[test]
fn a_file_system_without_fallocate_gets_buffered_io() {
    let mut node = Node::isolated();
    node.start_with(refuse_fallocate);
    node.await_line("using buffered I/O and flushes");
    let series = format!("skidway_disk_direct_io{{directory={:?}}} 0\n", node.data_dir());
    assert!(node.metrics().unwrap().contains(&series));
}

#[test]
fn records_survive_kills_with_another_back_end_at_each_start() {
    const PARTITIONS: i32 = 7;
    let ways: [fn(&mut Command); 4] = [
        block_io_uring,
        refuse_fallocate,
        |_| {},
        |command| {
            block_io_uring(command);
            refuse_fallocate(command);
        },
    ];
    for write_caching in ["false", "true"] {
        let mut node = Node::isolated().with("--io", "auto").started();
        let configs = [("write.caching", write_caching), ("internal.segment.bytes", "300000")];
        let mut client = node.create_topic(PARTITIONS, &configs);
        let load = Load::start(&client, PARTITIONS);
        for way in [0, 2, 1, 3, 2, 0, 3, 0] {
            load.advance(30);
            node.kill();
            node.start_with(ways[way]);
        }
        load.advance(10);
        load.stop().assert_kept(&mut client);
    }
}
