//! `serve --ephemeral`.

use std::fs;
use std::path::{Path, PathBuf};

use skidway_test_kit::Node;
use skidway_test_kit::system::Signal;

fn started_in(temporary: &Path) -> Node {
    let flags = ["--data-dir", "--shards", "--memory", "--set"];
    let mut node = flags.into_iter().fold(Node::isolated(), Node::without);
    node.start_with(|command| _ = command.arg("--ephemeral").env("TMPDIR", temporary));
    node
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn an_ephemeral_node_serves_from_memory_says_that_it_keeps_nothing_and_leaves_nothing() {
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    for signal in [Signal::Terminate, Signal::HangUp] {
        let mut node = started_in(memory.path());
        node.await_line("keeps nothing");
        let mut client = node.create_topic(1, &[]);
        assert_eq!(client.write(0, b"gone"), 0);
        assert_eq!(client.read(0, 1), [b"gone"]);
        assert_eq!(entries(memory.path()).len(), 1);
        node.signal(signal);
        assert!(node.await_exit().success());
        assert_eq!(entries(memory.path()), [""; 0].map(PathBuf::from));
    }
}

#[test]
fn a_start_removes_the_files_of_killed_nodes_but_not_of_running_ones() {
    let temporary = tempfile::tempdir().unwrap();
    let mut running = started_in(temporary.path());
    let own = entries(temporary.path());
    started_in(temporary.path()).kill();
    assert_eq!(entries(temporary.path()).len(), 2);
    started_in(temporary.path()).stop();
    assert_eq!(entries(temporary.path()), own);
    running.stop();
}

#[test]
fn a_data_directory_that_is_given_keeps_what_it_had() {
    let mut node = Node::isolated().started();
    node.create_topic(1, &[]).write(0, b"kept");
    node.stop();
    let before = entries(&node.data_dir()).len();
    node.start_with(|command| _ = command.arg("--ephemeral"));
    assert_eq!(node.create_topic(1, &[]).write(0, b"gone"), 0);
    node.stop();
    assert_eq!(entries(&node.data_dir()).len(), before);
    assert_eq!(node.started().client().read(0, 1), [b"kept"]);
}
