//! Starting and stopping, and each reason for which a node refuses to start.

use std::fs;
use std::net::{SocketAddr, TcpListener};

use skidway_host::document::Format;
use skidway_test_kit::client::TopicClient;
use skidway_test_kit::http::get;
use skidway_test_kit::system::Signal;
use skidway_test_kit::{Node, files_under};

use crate::footprint::limit;

#[test]
fn the_first_lines_say_where_the_node_really_is() {
    let mut node = Node::isolated().with("--listen", "127.0.0.1:0").with("--http", "127.0.0.1:0");
    node.spawn();
    node.await_line("serving");
    let bound = |whom| -> SocketAddr {
        node.await_line(&format!("listening for {whom} on ")).parse().unwrap()
    };
    assert_eq!(get(bound("HTTP"), "/health/live").unwrap().0, 200);
    let broker = &TopicClient::new(vec![bound("clients")]).metadata().unwrap().brokers[0];
    assert_eq!(broker.port, i32::from(bound("clients").port()));
    assert_eq!(node.await_line("data in "), format!("{:?}", node.data_dir()));
    node.await_line("2 shards on CPU");
    node.stop();
}

#[test]
fn a_kafka_file_starts_a_node_with_one_warning() {
    let node = Node::isolated();
    let file = node.directory().join("server.properties");
    let text =
        "\u{feff}# Ours\r\nnode.id = 7\r\nnum.io.threads=8\r\nnum.network.\\\r\n  threads=3\r\n";
    fs::write(&file, text).unwrap();
    let node = node.with("--config", file.display()).started();
    assert_eq!(node.client().metadata().unwrap().brokers[0].node_id, 7);
    assert_eq!(node.log().matches("WARN").count(), 1);
    node.await_line("num.io.threads, num.network.threads");
}

#[test]
fn a_wrong_setting_stops_the_node_before_it_touches_the_disk() {
    for (flag, value, cure) in [
        ("--set", "log.retension.ms=1", "log.retention.ms"),
        ("--set", "sasl.kerberos.service.name=x", "security setting"),
        ("--set", "ssl.keystore.location=x", "no listener uses TLS"),
        ("--config", "no-such-file", "no-such-file"),
        ("--shards", "0", "at least 1"),
        ("--cpus", "1023", "choose among"),
        ("--memory", "1000TiB", "give less"),
        ("--voters", "1@a.invalid:1,2@b.invalid:1", "--advertise"),
        ("--io", "epoll", "auto, uring, portable"),
    ] {
        let mut node = Node::isolated().with(flag, value);
        node.assert_refuses_to_start(&[cure]);
        assert_eq!(node.await_exit().code(), Some(2));
        assert!(!node.data_dir().exists());
    }
}

#[test]
fn a_busy_port_is_named_with_its_flag() {
    for flag in ["--listen", "--http", "--peer-listen"] {
        let holder = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = holder.local_addr().unwrap().to_string();
        Node::isolated().with(flag, &address).assert_refuses_to_start(&[&address, "in use", flag]);
    }
}

#[test]
fn a_second_node_can_share_neither_the_port_nor_the_data() {
    let first = Node::isolated().started();
    first.create_topic(1, &[]);
    Node::isolated().with("--listen", first.address()).assert_refuses_to_start(&["in use"]);
    let data = first.data_dir().display().to_string();
    Node::isolated().with("--data-dir", &data).assert_refuses_to_start(&[&data, "another"]);
    assert_eq!(first.client().write(0, b"unharmed"), 0);
}

#[test]
fn a_data_directory_that_cannot_be_written_is_refused() {
    let mut node = Node::isolated();
    fs::write(node.data_dir(), "a file").unwrap();
    node.assert_refuses_to_start(&["cannot write", "--data-dir"]);
}

#[test]
fn a_file_system_in_memory_is_refused() {
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut node = Node::isolated().with("--data-dir", memory.path().display());
    node.assert_refuses_to_start(&["in memory", "--data-dir", "--ephemeral"]);
}

#[test]
fn too_few_open_files_are_refused() {
    for most in (8..64).step_by(4) {
        let mut node = Node::isolated();
        node.spawn_with(|command| limit(command, libc::RLIMIT_NOFILE, most));
        node.assert_refuses(&["open files", "ulimit -n"]);
    }
}

#[test]
fn the_data_of_another_node_is_refused() {
    let mut node = Node::isolated().started();
    node.stop();
    node.with("--node-id", 2).assert_refuses_to_start(&["--node-id 1"]);
}

#[test]
fn data_in_a_newer_format_is_refused_and_left_alone() {
    let mut node = Node::isolated().started();
    node.create_topic(1, &[]).write(0, b"kept");
    node.stop();
    let mut changed = Vec::new();
    for path in files_under(&node.data_dir()) {
        let ours = fs::read(&path).unwrap();
        let newer = ours.first_chunk().map(|&magic| Format { magic, version: 999 });
        if let Some(newer) =
            newer.and_then(|it| Some(it.encode(&it.decode(ours.clone().into())?.body)))
        {
            fs::write(&path, &newer).unwrap();
            changed.push((path, ours, newer));
        }
    }
    node.assert_refuses_to_start(&["version 999", "newer Skidway"]);
    for (path, ours, newer) in changed {
        assert_eq!(fs::read(&path).unwrap(), newer);
        fs::write(path, ours).unwrap();
    }
    assert_eq!(node.started().client().read(0, 1), [b"kept"]);
}

#[test]
fn a_signal_during_start_up_stops_the_node_cleanly() {
    let mut node = Node::isolated();
    node.spawn();
    node.await_line("Skidway ");
    node.signal(Signal::Terminate);
    assert!(node.await_exit().success());
    node.start();
}
