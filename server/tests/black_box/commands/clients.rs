//! `skidway clients`, and the metrics of clients and of errors.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use base64::prelude::*;
use bytes::BytesMut;
use serde_json::{Value, json};
use skidway_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use skidway_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use skidway_protocol::messages::{AlterClientQuotasRequest, ListOffsetsRequest, MetadataRequest};
use skidway_protocol::{ApiRequest, encode_request};
use skidway_security::Mechanism;
use skidway_security::acl::Operation::Describe;
use skidway_security::acl::ResourceType;
use skidway_test_kit::client::{
    Connection, PRODUCE_VERSION, batch_of, fetch_request, produce_request, shard_request,
    topic_name,
};
use skidway_test_kit::http::exchange;
use skidway_test_kit::samples::grant;
use skidway_test_kit::{Cluster, Node, eventually, wait_until};

use super::{skidway, skidway_at};
use crate::security::{PASSWORD, second_listener, with_acls, with_listener};

/// A connection with a client id of its own, which counts its bytes.
pub(super) struct Named {
    connection: Connection,
    client_id: String,
    sent: usize,
    received: usize,
}

impl Named {
    pub(super) fn open(address: SocketAddr, client_id: &str) -> Self {
        let connection = Connection::open(address).unwrap();
        Self { connection, client_id: client_id.into(), sent: 0, received: 0 }
    }

    pub(super) fn call(&mut self, version: i16, request: &impl ApiRequest) {
        let mut frame = BytesMut::new();
        encode_request(&mut frame, version, 1, Some(&self.client_id), request).unwrap();
        self.connection.send_bytes(&frame).unwrap();
        self.sent += frame.len();
        self.received += 4 + self.connection.expect_frame().unwrap().len();
    }

    pub(super) fn ask_for_metadata(&mut self, times: usize) {
        (0..times).for_each(|_| self.call(1, &MetadataRequest::default()));
    }

    fn produce(&mut self, partitions: &[i32], bytes: usize) {
        let batch = batch_of(&vec![7; bytes]).finish().bytes().clone();
        let batches = partitions.iter().map(|&it| (it, batch.clone()));
        self.call(PRODUCE_VERSION, &produce_request(batches));
    }
}

fn clients(node: &Node, flags: &str) -> Vec<Value> {
    let report = skidway(node, format!("clients {flags}").trim()).json();
    report["clients"].as_array().unwrap().clone()
}

/// These fields of each client.
fn fields(clients: &[Value], names: &[&str]) -> Value {
    let row = |client: &Value| Value::from_iter(names.iter().map(|&name| client[name].clone()));
    clients.iter().map(row).collect()
}

fn await_metrics(node: &Node, lines: &[&str]) {
    eventually(|| {
        let page = node.metrics()?;
        for line in lines {
            ensure!(page.lines().any(|it| it == *line), "no {line} in {page}");
        }
        Ok(())
    });
}

#[test]
fn every_request_and_byte_is_counted_across_a_move_between_shards_and_after_the_close() {
    let node = Node::isolated().with("--shards", 2).started();
    node.create_topic(1, &[]).write(0, b"first");
    let mut client = Named::open(node.address(), "billing");
    for shard in [0, 1, 0] {
        client.call(3, &shard_request(Some(shard)));
        client.produce(&[0], 1000);
        client.call(11, &fetch_request(0, 0));
    }
    assert!(node.counter("skidway_moved_connections_total") >= 2);
    let names = ["client_id", "user", "software", "connections", "opened_connections"];
    let listed = clients(&node, "--filter bill");
    assert_eq!(fields(&listed, &names), json!([["billing", "User:ANONYMOUS", "test 1", 1, 1]]));
    let Named { sent, received, .. } = client;
    let counts = fields(&listed, &["requests", "bytes_in", "bytes_out", "errors"]);
    assert_eq!(counts, json!([[9, sent, received, 0]]));
    assert!(listed[0]["address"].as_str().unwrap().starts_with("127."));

    drop(client);
    let series = |name: &str, value: usize| {
        format!(r#"skidway_client_{name}{{client_id="billing",user="User:ANONYMOUS"}} {value}"#)
    };
    let expected = [
        series("connections", 0),
        series("requests_total", 9),
        series("received_bytes_total", sent),
        series("sent_bytes_total", received),
    ];
    await_metrics(&node, &expected.each_ref().map(String::as_str));
}

#[test]
fn clients_that_hammer_with_short_connections_or_with_bytes_come_first_among_many() {
    let node = Node::isolated().with("--shards", 1).started();
    node.create_topic(1, &[]).write(0, b"first");
    let mut quiet =
        Vec::from_iter((0..150).map(|it| Named::open(node.address(), &format!("app-quiet-{it}"))));
    quiet.iter_mut().for_each(|it| it.ask_for_metadata(1));
    let mut bulk = Named::open(node.address(), "app-bulk");
    let (mut rounds, ids) = (0, |flags| fields(&clients(&node, flags), &["client_id"]));
    // Only what is recent counts, and the machine may be slow.
    eventually(|| {
        rounds += 1;
        (0..100).for_each(|_| Named::open(node.address(), "app-hammer").ask_for_metadata(1));
        (0..4).for_each(|_| bulk.produce(&[0], 900_000));
        ensure!(ids("--filter app- -n 2") == json!([["app-bulk"], ["app-hammer"]]));
        ensure!(ids("--filter app- -n 1 --sort requests") == json!([["app-hammer"]]));
        Ok(())
    });
    let counts = ["connections", "opened_connections", "requests"];
    let expected = json!([[0, 100 * rounds, 100 * rounds]]);
    wait_until("all have closed", || {
        fields(&clients(&node, "--filter hammer"), &counts) == expected
    });

    let by_user = clients(&node, "--filter app-quiet --by user");
    assert_eq!(fields(&by_user, &["client_id", "user"]), json!([["", "User:ANONYMOUS"]]));
    assert_eq!(fields(&by_user, &counts), json!([[150, 150, 150]]));
    assert_eq!(skidway(&node, "clients --filter app- -n 2").json()["omitted"], 150);
    eventually(|| {
        let page = node.metrics()?;
        ensure!(page.matches("\nskidway_client_requests_total{").count() == 100);
        ensure!(page.contains("app-hammer") && node.counter("skidway_clients_omitted") >= 52);
        Ok(())
    });
}

#[test]
fn errors_are_counted_by_api_and_code_and_by_client_wherever_a_reply_has_them() {
    let node = Node::isolated().started();
    node.create_topic(1, &[]).write(0, b"first");
    let mut client = Named::open(node.address(), "lost");
    client.produce(&[0, 5, 6], 10);
    client.call(11, &fetch_request(0, 99));
    client.call(11, &fetch_request(0, 0).with_session_id(77).with_session_epoch(1));
    let partitions = [7, 8].map(|it| ListOffsetsPartition::default().with_partition_index(it));
    let topic = ListOffsetsTopic::default().with_name(topic_name());
    let topics = vec![topic.with_partitions(partitions.into())];
    client.call(1, &ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics));
    let series = |api: &str, error: &str, count: u32| {
        format!(r#"skidway_request_errors_total{{api="{api}",error="{error}"}} {count}"#)
    };
    let expected = [
        series("Produce", "UNKNOWN_TOPIC_OR_PARTITION", 2),
        series("Fetch", "OFFSET_OUT_OF_RANGE", 1),
        series("Fetch", "FETCH_SESSION_ID_NOT_FOUND", 1),
        series("ListOffsets", "UNKNOWN_TOPIC_OR_PARTITION", 2),
    ];
    await_metrics(&node, &expected.each_ref().map(String::as_str));
    let worst = clients(&node, "--sort errors --filter lost");
    assert_eq!(fields(&worst, &["requests", "errors"]), json!([[4, 6]]));
}

#[test]
fn a_throttled_client_shows_for_how_long_it_was_held() {
    let node = Node::isolated().started();
    let entity = EntityData::default().with_entity_type("client-id".into());
    let entity = entity.with_entity_name(Some("greedy".into()));
    let quota = OpData::default().with_key("producer_byte_rate".into()).with_value(1000.0);
    let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![quota]);
    let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
    node.create_topic(1, &[]).ask_any(1, &request).unwrap();
    let mut client = Named::open(node.address(), "greedy");
    client.produce(&[0], 500_000);
    let first = &clients(&node, "--sort throttled")[0];
    assert!(first["client_id"] == "greedy" && first["throttled_ms"].as_u64() > Some(0), "{first}");
}

#[test]
fn a_client_is_listed_under_its_user_and_only_to_those_who_may_describe_the_cluster() {
    let node = with_acls(with_listener(Node::isolated(), "SASL_PLAINTEXT")).started();
    let mut alice = Connection::open(second_listener(&node)).unwrap();
    alice.log_in(1, Mechanism::ALL[1], "alice", PASSWORD).unwrap();
    // The requests of the login are hers too.
    let listed = clients(&node, "--filter alice");
    assert_eq!(fields(&listed, &["user", "requests"]), json!([["User:alice", 3]]));

    let as_bob = || {
        skidway_at(second_listener(&node), "clients --user bob")
            .with(|it| it.env("SKIDWAY_CLIENT_PASSWORD", PASSWORD))
    };
    let scrape = |login: &str| {
        let request = format!("GET /metrics HTTP/1.1\r\nConnection: close\r\n{login}\r\n");
        exchange(node.http_address(), request.as_bytes()).unwrap().1
    };
    let bob =
        format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(format!("bob:{PASSWORD}")));
    as_bob().fails(1, &["Describe on the cluster"]);
    assert!(!scrape("").contains("client_id=") && !scrape(&bob).contains("client_id="));

    let permission = grant("User:bob", "", &[(Describe, ResourceType::Cluster)]);
    node.client().ask_any(3, &permission).unwrap();
    assert!(as_bob().text().contains("User:alice"));
    wait_until("bob sees her", || scrape(&bob).contains("User:alice"));
}

#[test]
fn a_client_id_stays_short_and_stays_text() {
    let node = Node::isolated().started();
    let client_id = format!("odd\x1b[2J\n\"{}", "é".repeat(10_000));
    Named::open(node.address(), &client_id).ask_for_metadata(1);
    let listed = eventually(|| clients(&node, "--filter odd").pop().context("not yet"));
    let listed = listed["client_id"].as_str().unwrap();
    assert!(listed.len() <= 255 && client_id.starts_with(listed.strip_suffix('…').unwrap()));
    let table = skidway(&node, "clients --filter odd").rows();
    assert!(table.len() == 2 && table[1].starts_with(r#"odd\x1b[2J\n"é"#), "{table:?}");
    wait_until("it has metrics", || node.metrics().unwrap().contains("odd\u{fffd}[2J\u{fffd}\\\""));
}

#[test]
fn a_client_is_added_up_over_the_brokers_and_one_that_is_down_is_named() {
    let mut cluster = Cluster::isolated(&[Cluster::COMBINED, "broker", "broker"]).started();
    let _open = [1, 2, 3].map(|id| {
        let mut client = Named::open(cluster.node(id).address(), "everywhere");
        client.ask_for_metadata(id as usize);
        client
    });
    let listed = |cluster: &mut Cluster, flags: &str| {
        let clients =
            clients(cluster.node(1), &format!("--filter everywhere --by client-id{flags}"));
        fields(&clients, &["requests", "brokers"])
    };
    wait_until("all are listed", || listed(&mut cluster, "") == json!([[6, [1, 2, 3]]]));
    assert_eq!(listed(&mut cluster, " --broker 1,3"), json!([[4, [1, 3]]]));
    let shares = listed(&mut cluster, " --per-broker --sort connections");
    assert_eq!(shares, json!([[1, [1]], [2, [2]], [3, [3]]]));
    skidway(cluster.node(1), "clients --broker 9").fails(1, &["no broker 9", "1,2,3"]);

    cluster.node(3).stop();
    let finished = skidway(cluster.node(1), "clients --json").run();
    assert!(finished.ended_with(0, &["no clients from broker 3"]), "{finished:?}");
    let report: Value = serde_json::from_slice(&finished.stdout).unwrap();
    assert_eq!(report["unanswered"][0]["broker"], 3);
    skidway(cluster.node(1), "clients --broker 3").fails(3, &["broker 3"]);
}
