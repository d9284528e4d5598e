//! Opening a data directory, and what it says of the last run.

use std::path::Path;

use skidway_host::document::Format;
use skidway_storage::{DataDir, OpenError};

use crate::node::{LARGE, Node, ROOT, SMALL, partition, seconds};

fn refusal(node: &Node) -> OpenError {
    node.wait(DataDir::open(&node.machine.host(), Path::new(ROOT), 1)).err().unwrap()
}

#[test]
fn a_second_process_is_kept_out() {
    assert!(matches!(refusal(&Node::new(1)), OpenError::Locked(_)));
}

#[test]
fn a_directory_of_kafka_is_not_touched() {
    let node = Node::stopped(2);
    node.disk().write("/data/meta.properties", b"version=1");
    assert!(matches!(refusal(&node), OpenError::Kafka(_)));
    assert_eq!(node.disk().files().len(), 1);
}

#[test]
fn a_newer_format_is_refused() {
    for (path, magic) in [("/data/status.a", b"SKIDDATA"), ("/data/checkpoints/0.a", b"SKIDCKPT")] {
        let mut node = Node::new(3);
        node.stop();
        node.disk().write(path, &Format { magic: *magic, version: 99 }.encode(b""));
        assert!(matches!(refusal(&node), OpenError::Newer { found: 99, .. }));
    }
}

#[test]
fn the_id_lasts_until_the_disk_is_wiped() {
    let mut node = Node::new(4);
    let id = node.directory().id();
    assert!(node.directory().is_new());
    node.reboot();
    assert_eq!((node.directory().id(), node.directory().is_new()), (id, false));
    node.kill();
    node.disk().wipe();
    node.start();
    assert_ne!(node.directory().id(), id);
}

#[test]
fn only_a_power_loss_while_running_puts_written_data_in_doubt() {
    let (mut node, _) = Node::with_records(5, 1, SMALL);
    node.kill();
    node.start();
    assert!(node.directory().is_intact());
    node.produce(&node.log(0), 1, SMALL);
    node.stop();
    node.reboot();
    assert!(node.directory().is_intact());
    node.produce(&node.log(0), 1, SMALL);
    node.reboot();
    assert!(!node.directory().is_intact());
}

#[test]
fn a_disk_that_is_mounted_again_puts_written_data_in_doubt() {
    let (mut node, _) = Node::with_records(10, 1, SMALL);
    node.disk().cut_off(ROOT, skidway_sim::Outage::Errors);
    node.kill();
    node.disk().reconnect();
    node.start();
    assert!(!node.directory().is_intact());
}

#[test]
fn a_crash_is_remembered_over_a_clean_stop_until_it_is_acknowledged() {
    let (mut node, _) = Node::with_records(11, 1, SMALL);
    node.kill();
    for _ in 0..2 {
        node.start();
        assert!(!node.directory().stopped_cleanly());
        node.stop();
    }
    node.start();
    node.acknowledge();
    node.restart();
    assert!(node.directory().stopped_cleanly());
}

#[test]
fn a_loss_is_reported_until_it_is_acknowledged() {
    let (mut node, _) = Node::with_records(6, 2, LARGE);
    node.lose_power(skidway_sim::PowerLoss::KeepAll);
    node.disk().shorten(&node.segments()[0], 4000);
    for _ in 0..2 {
        node.start();
        assert!(!node.directory().is_intact());
        assert_eq!(node.directory().lost(), [partition(0)]);
        node.stop();
    }
    node.start();
    node.acknowledge();
    node.reboot();
    assert!(node.directory().is_intact() && node.directory().lost().is_empty());
}

#[test]
fn an_unknown_partition_is_set_aside_with_its_records() {
    let (mut node, batches) = Node::with_records(7, 3, SMALL);
    node.reboot();
    assert_eq!(node.directory().partitions(), [partition(0)]);
    node.wait(node.store(0).set_aside(partition(0)));
    node.sim.run_for(seconds(5));
    node.reboot();
    assert_eq!(node.directory().partitions(), []);
    let kept = node.disk().read(&node.files("set-aside", ".log")[0]);
    assert_eq!(kept.unwrap(), crate::node::join(&batches));
}

#[test]
fn a_partition_that_no_shard_opens_stays_as_it_is() {
    let (mut node, batches) = Node::with_records(8, 3, SMALL);
    for _ in 0..2 {
        node.reboot();
        node.produce(&node.log(1), 1, SMALL);
    }
    assert_eq!(node.contents(0), batches);
}

#[test]
fn logs_are_rebuilt_from_their_segments_when_every_checkpoint_is_gone() {
    let (mut node, batches) = Node::with_records(9, 20, LARGE);
    node.stop();
    for file in node.files("checkpoints", "") {
        node.disk().remove(file);
    }
    node.start();
    assert_eq!(node.directory().lost(), [partition(0)]);
    assert_eq!(node.contents(0), batches);
}
