//! Coming from Kafka with its `server.properties`, and reading the log.

use std::fs;

use serde_json::Value;
use skidway_test_kit::{Node, files_under};

use crate::commands::Skidway;

/// The keys of a combined KRaft node, as Kafka 4 is usually set up on one machine.
fn kraft_node(node: &Node) -> String {
    let (clients, peers) = (node.address(), node.peer_address());
    format!(
        "process.roles=broker,controller
         node.id=5
         controller.quorum.bootstrap.servers={peers}
         listeners=PLAINTEXT://{clients},CONTROLLER://{peers}
         inter.broker.listener.name=PLAINTEXT
         advertised.listeners=PLAINTEXT://{clients},CONTROLLER://{peers}
         controller.listener.names=CONTROLLER
         listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,\\
             SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
         num.network.threads=3
         socket.send.buffer.bytes=102400
         socket.request.max.bytes=104857600
         log.dirs={}
         num.partitions=1
         num.recovery.threads.per.data.dir=1
         offsets.topic.replication.factor=1
         share.coordinator.state.topic.replication.factor=1
         transaction.state.log.replication.factor=1
         transaction.state.log.min.isr=1
         log.retention.hours=168
         log.segment.bytes=1073741824
         log.retention.check.interval.ms=300000
        ",
        node.data_dir().display()
    )
}

fn check(node: &Node, text: &str) -> Skidway {
    let file = node.directory().join("server.properties");
    fs::write(&file, text).unwrap();
    Skidway::new("serve --check --config").with(|it| it.arg(file))
}

#[test]
fn a_kraft_nodes_file_passes_the_check_and_starts_a_node() {
    let node = Node::isolated();
    assert!(check(&node, &kraft_node(&node)).text().contains("num.network.threads"));
    assert!(!node.data_dir().exists());

    let file = node.directory().join("server.properties");
    let node = node.with("--config", file.display()).started();
    let mut client = node.client();
    assert_eq!(client.metadata().unwrap().brokers[0].node_id, 5);
    client.create(1, 1, &[]);
    assert_eq!(client.write(0, b"first"), 0);
}

#[test]
fn every_key_that_needs_attention_is_listed_and_kafkas_data_is_left_alone() {
    let mut node = Node::isolated();
    fs::create_dir(node.data_dir()).unwrap();
    fs::write(node.data_dir().join("meta.properties"), "version=1").unwrap();
    let dir = node.data_dir();
    let state = || (files_under(&dir), dir.metadata().unwrap().modified().unwrap());
    let before = state();

    let more = "ssl.keystore.location=/etc/kafka/node.jks\nzookeeper.connect=zk\nnum.partitions=0";
    let said = check(&node, &(kraft_node(&node) + more)).fails(2, &[]).stderr;
    let expected = [
        ("4 settings", "need attention"),
        ("line 13:", "Apache Kafka"),
        ("line 23:", "no listener uses TLS"),
        ("line 24:", "zookeeper.connect"),
        ("line 25:", "at least 1"),
    ];
    assert_eq!(said.lines().count(), expected.len(), "{said}");
    for (line, (place, words)) in said.lines().zip(expected) {
        assert!(line.contains(place) && line.contains(words), "{said}");
    }

    for data_dir in [dir.clone(), dir.join("skidway")] {
        node.change("--data-dir", data_dir.display());
        node.assert_refuses_to_start(&["Apache Kafka", "--data-dir"]);
    }
    assert_eq!(state(), before);
}

#[test]
fn two_listeners_on_one_port_fail_the_check_and_the_start() {
    let mut node = Node::isolated();
    let http = format!("http=0.0.0.0:{}", node.peer_address().port());
    check(&node, &(kraft_node(&node) + &http)).fails(2, &["peer port", "HTTP port"]);

    node.change("--http", node.address());
    node.assert_refuses_to_start(&["cannot share port"]);
    assert!(!node.data_dir().exists());
}

#[test]
fn a_json_log_is_json_to_its_last_line() {
    let first = Node::isolated().with("--log-format", "json").started();
    let mut second = Node::isolated().with("--log-format", "json");
    second.change("--listen", first.address());
    second.spawn();
    assert_eq!(second.await_exit().code(), Some(1));
    first.await_line("serving");
    let entries = |node: &Node| -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap();
        node.log().lines().map(parse).collect()
    };
    assert!(entries(&first).iter().any(|it| it["message"] == "serving"));
    let last = entries(&second).pop().unwrap();
    assert_eq!(last["level"], "ERROR");
    assert!(last["message"].as_str().unwrap().contains("in use"));
}
