//! One node, killed under load.

use skidway_test_kit::Node;

use crate::load::Load;

const PARTITIONS: i32 = 7;

fn kill_repeatedly(write_caching: &str) {
    let mut node = Node::isolated().started();
    let configs = [("write.caching", write_caching), ("internal.segment.bytes", "300000")];
    let mut client = node.create_topic(PARTITIONS, &configs);
    let load = Load::start(&client, PARTITIONS);
    for (shards, records) in [(1, 40), (3, 1), (2, 100), (4, 10), (1, 60), (3, 25)] {
        load.advance(records);
        node.kill();
        node.change("--shards", shards);
        node.start();
    }
    load.advance(10);
    let written = load.stop();
    written.assert_kept(&mut client);

    node.kill();
    node.change("--shards", 2);
    node.start();
    written.assert_kept(&mut client);
}

#[test]
fn flushed_records_survive_kills_and_changes_of_shards() {
    kill_repeatedly("false");
}

#[test]
fn unflushed_records_survive_kills_and_changes_of_shards() {
    kill_repeatedly("true");
}

#[test]
fn records_survive_kills_during_recovery() {
    let mut node = Node::isolated().started();
    let mut client = node.create_topic(PARTITIONS, &[]);
    let load = Load::start(&client, PARTITIONS);
    load.advance(100);
    for round in 0..12 {
        node.kill();
        node.change("--shards", 1 + round % 3);
        node.spawn();
        // The delay only varies where the kill lands: recovery must survive it anywhere.
        std::thread::sleep(std::time::Duration::from_millis(round * round));
    }
    node.await_ready();
    load.stop().assert_kept(&mut client);
}

#[test]
fn a_clean_stop_under_load_keeps_every_record() {
    let mut node = Node::isolated().started();
    let mut client = node.create_topic(PARTITIONS, &[("write.caching", "true")]);
    let load = Load::start(&client, PARTITIONS);
    for shards in [3, 1] {
        load.advance(30);
        node.stop();
        node.change("--shards", shards);
        node.start();
    }
    load.stop().assert_kept(&mut client);
}
