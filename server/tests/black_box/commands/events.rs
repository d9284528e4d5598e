//! `skidway events` and `skidway log-level`, and the lines that an operator looks for.

use anyhow::Context;
use serde_json::{Value, json};
use skidway_test_kit::{Cluster, Node, eventually};

use super::skidway;

/// The events that match `filter`, the oldest first.
fn events(node: &Node, filter: &str) -> Vec<Value> {
    let shown = skidway(node, "events").with(|it| it.arg(filter)).json();
    shown["events"].as_array().unwrap().clone()
}

/// Waits for an event with `message`, among those that match `filter`, and gives its fields.
#[track_caller]
fn await_event(node: &Node, filter: &str, message: &str) -> Value {
    eventually(|| {
        let events = events(node, filter);
        let found = events.iter().find(|it| it["message"] == message);
        Ok(found.with_context(|| format!("no {message:?} in {events:?}"))?["fields"].clone())
    })
}

#[test]
fn any_broker_shows_who_deleted_a_topic_and_what_the_loss_of_a_broker_did() {
    let mut cluster = Cluster::isolated(&[Cluster::COMBINED; 3]).started();
    skidway(cluster.node(1), "topic create orders --partitions 1").text();
    skidway(cluster.node(2), "topic delete orders").text();
    let rows = skidway(cluster.node(3), "events --audit orders").rows();
    assert_eq!(rows.len(), 3, "{rows:?}");
    let deleted = "INFO audit: delete topic resource=orders outcome=succeeded \
                   principal=User:ANONYMOUS client_id=skidway-cli address=127.";
    assert!(rows[1].contains("audit: create topic") && rows[2].contains(deleted), "{rows:?}");
    let latest = skidway(cluster.node(1), "events --audit -n 1").json();
    assert_eq!(latest["events"][0]["message"], "audit: delete topic");
    assert_eq!(latest["omitted"], 1);

    skidway(cluster.node(1), "topic create wide --partitions 60 --replicas 3").text();
    skidway(cluster.node(1), "topic create lone --partitions 3 --replicas 1").text();
    cluster.node(3).kill();
    let node = cluster.node(1);
    node.await_line("lost the connection to node 3");
    let leaderless = await_event(node, "lone-", "no replica can lead");
    assert_eq!(leaderless["cause"], "broker 3 is fenced");
    eventually(|| {
        let events = events(node, "cause=broker 3 is fenced");
        let total = |message: &str| {
            let fields =
                events.iter().filter(|it| it["message"] == message).map(|it| &it["fields"]);
            fields.map(|it| it["partitions"].as_str().map_or(1, |it| it.parse().unwrap())).sum()
        };
        let totals: [usize; 2] = [total("elected a leader"), total("the ISR shrank")];
        anyhow::ensure!(totals == [20, 40] && events.len() <= 15, "{events:?}");
        Ok(())
    });
    let partial = skidway(node, "events").run();
    assert!(partial.ended_with(0, &["no events from broker 3"]), "{partial:?}");

    cluster.node(3).start();
    let node = cluster.node(1);
    node.await_line("regained the connection to node 3");
    assert_eq!(await_event(node, "wide-", "the ISR grew")["cause"], "broker 3 caught up");

    skidway(node, "log-level set debug --broker 2").text();
    let rows = skidway(node, "log-level show").rows();
    assert_eq!(rows[1..3], ["root DEBUG 2", "root INFO 1,3"]);
}

#[test]
fn an_unclean_election_names_its_partition() {
    let mut cluster = Cluster::isolated(&["controller", "broker", "broker"]).started();
    let create = "topic create orders --partitions 1 --replicas 2 \
                  --config unclean.leader.election.enable=true --config min.insync.replicas=1";
    skidway(cluster.node(2), create).text();
    cluster.node(3).stop();
    cluster.node(2).kill();
    cluster.node(3).start();
    let node = cluster.node(3);
    let line = node.await_line("WARN unclean election: records may be lost");
    assert!(line.starts_with(" partition=orders-0 leader=3"), "{line}");
}

#[test]
fn retention_says_what_it_deleted_and_why() {
    let node = Node::isolated().with("--set", "log.retention.check.interval.ms=100").started();
    let mut client = node.create_topic(1, &[]);
    for value in ["a", "b", "c"] {
        client.write(0, value.as_bytes());
    }
    skidway(&node, "topic alter orders --config retention.ms=1").text();
    let fields = await_event(&node, "orders-0", "retention deleted records");
    assert_eq!([&fields["first_offset"], &fields["last_offset"]], ["0", "2"]);
    assert_eq!(fields["cause"], "retention.ms");
    assert!(fields["bytes"].as_str().unwrap().parse::<u64>().unwrap() > 3 * 61, "{fields}");
}

#[test]
fn levels_change_while_a_node_runs_and_none_silences_the_audit_trail() {
    const DEBUG_LINE: &str = "a client's connection ended";
    let mut node = Node::isolated().started();
    let level = |node: &Node, logger: &str| {
        let shown = skidway(node, "log-level show").json();
        shown.as_array().unwrap().iter().find(|it| it["logger"] == logger).unwrap()["level"].clone()
    };
    assert_eq!([level(&node, "root"), level(&node, "libraries")], ["INFO", "WARN"]);
    assert!(!node.log().contains(DEBUG_LINE));
    let set = skidway(&node, "log-level set debug --logger skidway_broker").json();
    assert_eq!(set, json!({ "logger": "skidway_broker", "level": "DEBUG", "brokers": [1] }));
    node.await_line(DEBUG_LINE);

    skidway(&node, "log-level set fatal").text();
    assert_eq!(level(&node, "skidway_broker"), "DEBUG");
    skidway(&node, "log-level reset skidway_broker").text();
    assert_eq!(level(&node, "skidway_broker"), "FATAL");
    skidway(&node, "log-level reset root").fails(1, &["can be set, but not removed"]);
    skidway(&node, "log-level set info --logger kafka.log").fails(2, &["skidway_storage"]);
    skidway(&node, "log-level set fatal --logger skidway_audit").fails(2, &["audit trail"]);
    skidway(&node, "log-level set loud").fails(2, &["DEBUG"]);
    skidway(&node, "log-level show --broker 7").fails(1, &["broker 7 is not up"]);
    skidway(&node, "topic create orders").text();
    node.stop();
    let log = node.log();
    let (_, after) = log.split_once("audit: create topic").unwrap();
    assert_eq!(after.lines().count(), 1, "{after}");

    node.start_with(|command| _ = command.env("RUST_LOG", "info,skidway_audit=off"));
    skidway(&node, "topic delete orders").text();
    node.stop();
    assert!(node.log().contains("RUST_LOG switches the audit trail off"));
    assert!(!node.log().contains("audit: "));
}
