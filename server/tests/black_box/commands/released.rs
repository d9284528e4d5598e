//! The data directories of each release open whole.
//!
//! `interop/upgrade/make_sample.py` made the samples: a node with two directories, killed.

use std::fs;
use std::path::Path;
use std::process::Command;

use skidway_host::document::Format;
use skidway_test_kit::Node;

use super::skidway;
use crate::security::with_acls;

fn node_of(release: &str) -> Node {
    let node = Node::isolated();
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/black_box/released");
    let mut unpack = Command::new("tar");
    unpack.args(["--extract", "--no-same-owner", "--file"]);
    unpack.arg(samples.join(format!("{release}.tar.gz")));
    assert!(unpack.current_dir(node.directory()).status().unwrap().success());
    let directories = format!("{0}/data,{0}/second", node.directory().display());
    with_acls(node)
        .with("--data-dir", directories)
        .with("--set", "offsets.retention.minutes=2000000000")
}

fn assert_whole(node: &Node) {
    let read = |line: &str| skidway(node, &format!("consume {line} --from-beginning")).rows();
    let mut orders = Vec::from_iter((0..1000).map(|number| format!("order-{number}")));
    orders.push("only-in-the-journal".into());
    assert_eq!(read("orders"), orders);
    assert_eq!(read("payments").len(), 303);
    assert_eq!(read("payments --read-committed"), ["committed"]);
    let large = skidway(node, "consume large --offset 35").text();
    assert!(large == "5".repeat(70_000) + "\n");

    let shows = |line: &str, word: &str| {
        let shown = skidway(node, line).text();
        assert!(shown.split_whitespace().any(|it| it == word), "{shown}");
    };
    shows("group describe billing", "600");
    shows("topic describe orders", "4096");
    shows("user list", "alice");
    shows("acl list alice", "billing");
    assert_eq!(skidway(node, "cluster status").json()["version"], 2);
}

fn version_of_status(node: &Node, copy: &str) -> u32 {
    let (magic, version) = (*b"SKIDDATA", 0);
    let contents = fs::read(node.directory().join(copy)).unwrap();
    Format { magic, version }.decode(contents.into()).unwrap().version
}

#[test]
fn the_files_of_the_first_release_are_read_and_migrated() {
    let mut node = node_of("0.1.0").started();
    assert_whole(&node);
    node.kill();
    for copy in ["data/status.a", "data/status.b", "second/status.a"] {
        assert_eq!(version_of_status(&node, copy), 2);
    }
    assert_whole(&node.started());
}

#[test]
fn a_migration_that_tore_its_first_write_is_done_again() {
    let node = node_of("0.1.0");
    for torn in ["data/status.a", "second/status.a", "data/checkpoints/base.a"] {
        fs::write(node.directory().join(torn), [0; 4096]).unwrap();
    }
    assert_whole(&node.started());
}
