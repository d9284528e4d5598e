//! `inspect`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use skidway_test_kit::{Node, files_under};

use super::Skidway;
use crate::damage::{VALUE, flip};

/// Ten batches fill a segment.
fn node_with_records(count: usize) -> Node {
    let node = Node::isolated().started();
    let mut client = node.create_topic(2, &[("internal.segment.bytes", "42000")]);
    for index in 0..count {
        client.write(0, &[7; 4000]);
        client.write(1, &[index as u8]);
    }
    node
}

fn inspect(dir: &Path) -> Skidway {
    Skidway::new("inspect").with(|it| it.arg(dir))
}

fn contents(node: &Node) -> Vec<(Vec<u8>, PathBuf)> {
    let files = files_under(&node.data_dir()).into_iter();
    files.map(|path| (fs::read(&path).unwrap(), path)).collect()
}

fn findings_of_damage(node: &Node) -> Value {
    let finished = inspect(&node.data_dir()).with(|it| it.arg("--json")).fails(4, &["is damaged"]);
    serde_json::from_slice(&finished.stdout).unwrap()
}

#[test]
fn a_sound_directory_is_described_and_left_as_it_was_however_its_node_stopped() {
    let mut node = node_with_records(25);
    inspect(&node.data_dir()).fails(1, &["a node is running"]);
    node.kill();
    for is_clean in [false, true] {
        let before = contents(&node);
        let found = inspect(&node.data_dir()).json();
        assert_eq!(found["clean_stop"], is_clean);
        assert_eq!(found["sound"], true);
        assert_eq!(found["node"], 1);
        for partition in 0..2 {
            assert_eq!(found["partitions"][partition]["end_offset"], 25, "{found}");
        }
        assert!(contents(&node) == before);
        node.start();
        node.stop();
    }
    let summary = inspect(&node.data_dir()).rows().pop().unwrap();
    assert_eq!(summary, "Found no damage in 2 partitions.");
}

#[test]
fn each_damaged_file_is_named_with_what_is_lost() {
    let mut node = node_with_records(25);
    node.stop();
    let spoil = |name: &str| fs::write(node.data_dir().join(name), [1; 8192]).unwrap();
    spoil("checkpoints/base.a");
    let warned = inspect(&node.data_dir()).text();
    assert!(warned.contains("warning: checkpoints/base.a: "), "{warned}");

    let segments = node.segments();
    assert_eq!(flip(&segments[0], 3, VALUE), 3);
    fs::remove_file(&segments[1]).unwrap();
    let found = findings_of_damage(&node);
    let lost =
        json!([{ "start_offset": 3, "end_offset": 4 }, { "start_offset": 10, "end_offset": 20 }]);
    assert_eq!(found["partitions"][0]["damage"], lost);
    assert_eq!(found["partitions"][1]["state"], "ok");
    assert!(segments[0].ends_with(found["findings"][0]["file"].as_str().unwrap()));

    spoil("metadata/head");
    assert_eq!(findings_of_damage(&node)["findings"][0]["file"], "metadata/head");
}

#[test]
fn another_directory_is_not_mistaken_for_a_sound_one() {
    let node = Node::isolated();
    inspect(&node.data_dir()).fails(1, &["No such file"]);
    inspect(node.directory()).fails(2, &["not a data directory"]);
    fs::write(node.directory().join("meta.properties"), "version=1").unwrap();
    inspect(node.directory()).fails(2, &["Apache Kafka"]);
}
