//! The console's routes under `/api/`. Its page is tested in a browser, by the interop suite `console`.

mod records;

use anyhow::ensure;
use serde_json::{Value, json};
use skidway_test_kit::client::TopicClient;
use skidway_test_kit::http::{get, get_json};
use skidway_test_kit::{Cluster, Node, eventually};

/// One field of each item of a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array().into_iter().flatten().map(|it| it[field].clone()).collect()
}

/// Waits until what `pick` takes from a route is `expected`, and gives the whole response.
fn await_json(node: &Node, path: &str, pick: impl Fn(&Value) -> Value, expected: Value) -> Value {
    eventually(|| {
        let body = get_json(node.http_address(), path)?;
        ensure!(pick(&body) == expected, "{path} gave {body}");
        Ok(body)
    })
}

#[test]
fn any_node_shows_the_whole_cluster_and_names_a_broker_that_does_not_answer() {
    let mut cluster = Cluster::isolated(&["controller", "broker", "broker"]);
    // A frozen broker stays registered, so that it is asked and has to be given up on.
    cluster.nodes.iter_mut().for_each(|it| it.change("--set", "broker.session.timeout.ms=600000"));
    let mut cluster = cluster.started();
    let mut client = TopicClient::new(cluster.addresses.clone());
    client.create(2, 1, &[("retention.ms", "123456")]);
    for partition in [0, 1, 1] {
        client.write(partition, b"paid");
    }
    let groups = ["a", "b", "c", "d"];
    groups.iter().for_each(|group| client.commit(group, 1, 0));

    for node in &cluster.nodes {
        let shards = |it: &Value| column(&column(&it["brokers"], "load"), "shards");
        let overview = await_json(node, "/api/cluster", shards, json!([2, 2]));
        assert_eq!((&overview["controller"], &overview["voters"][0]["id"]), (&json!(1), &json!(1)));
        let ends = |it: &Value| column(&column(&it["partitions"]["rows"], "log"), "end");
        await_json(node, "/api/topic?name=orders", ends, json!([1, 2]));
        let lags = |it: &Value| column(&it["groups"]["rows"], "lag");
        let listed = await_json(node, "/api/groups", lags, json!([2, 2, 2, 2]));
        let coordinators = column(&listed["groups"]["rows"], "coordinator");
        assert!([2, 3].iter().all(|id| coordinators.as_array().unwrap().contains(&json!(id))));
        let partitions = |it: &Value| column(&it["records"], "partition");
        await_json(node, "/api/records?topic=orders&offset=0", partitions, json!([0, 1, 1]));
    }

    let controller = &cluster.nodes[0];
    let first_lag = |it: &Value| it["partitions"]["rows"][0]["lag"].clone();
    await_json(controller, "/api/group?id=a", first_lag, json!(2));
    let readers = |it: &Value| column(&it["groups"], "id");
    await_json(controller, "/api/topic?name=orders", readers, json!(groups));
    let own_configs = |it: &Value| {
        let all = it["configs"].as_array().into_iter().flatten();
        all.filter(|it| it["source"] == "topic").map(|it| it["value"].clone()).collect()
    };
    await_json(controller, "/api/topic?name=orders", own_configs, json!(["123456"]));
    let disks = |it: &Value| column(&it["load"]["disks"], "path");
    await_json(controller, "/api/brokers/3", disks, json!([cluster.nodes[2].data_dir()]));
    let has_clients = |it: &Value| json!(it["clients"]["total"] != 0 && it["silent"] == json!([]));
    await_json(controller, "/api/clients", has_clients, json!(true));
    let is_audited = |it: &Value| it["events"]["rows"][0]["is_audit"].clone();
    await_json(controller, "/api/events?filter=orders&audit=true", is_audited, json!(true));
    let sources = |it: &Value| column(&it["events"]["rows"], "node");
    let started = format!("/api/events?filter={}", controller.http_address());
    await_json(controller, &started, sources, json!([1]));

    cluster.nodes[2].freeze();
    for path in ["cluster", "topics", "topic?name=orders", "groups", "clients", "events"] {
        let silent = |it: &Value| column(&it["silent"], "broker");
        await_json(&cluster.nodes[1], &format!("/api/{path}"), silent, json!([3]));
    }
    let counts =
        |it: &Value| json!(["logs", "unread"].map(|list| it[list].as_array().map(Vec::len)));
    await_json(&cluster.nodes[1], "/api/records?topic=orders", counts, json!([1, 1]));
}

#[test]
fn lists_come_in_pages_and_a_wrong_request_is_told_why() {
    let node = Node::isolated().started();
    node.create_topic(30, &[]);
    let indexes = |it: &Value| column(&it["partitions"]["rows"], "partition");
    await_json(&node, "/api/topic?name=orders&limit=4&page=1", indexes, json!([4, 5, 6, 7]));
    await_json(&node, "/api/topic?name=orders&limit=4&page=99", indexes, json!([28, 29]));
    await_json(&node, "/api/topic?name=orders&affected=true", indexes, json!([]));
    let names = |it: &Value| column(&it["topics"]["rows"], "name");
    await_json(&node, "/api/topics?filter=RDE", names, json!(["orders"]));
    await_json(&node, "/api/topics?filter=x", names, json!([]));
    await_json(&node, "/api/topics?order=traffic", names, json!(["orders"]));

    let long_filter = format!("groups?filter={}", "x".repeat(1025));
    for (route, status, words) in [
        ("nothing", 404, "no such route"),
        ("brokers/7", 404, "no such broker"),
        ("topic", 400, "name is missing"),
        ("topic?name=other", 404, "no such topic"),
        ("group?id=other", 404, "no such group"),
        ("topics?page=-1", 400, "page must be a whole number"),
        ("topics?limit=501", 400, "from 1 to 500"),
        ("clients?order=size", 400, "`requests`"),
        ("events?audit=yes", 400, "true or false"),
        (&long_filter, 400, "at most 1024 bytes"),
        ("records?topic=orders&partition=30", 404, "partitions 0 to 29"),
        ("records?topic=orders&offset=1&time=1", 400, "only one of"),
        ("records?topic=orders&offset=1,2", 400, "one for each partition"),
        ("records?topic=orders&time=noon", 400, "milliseconds since 1970"),
    ] {
        let (found, body) = get(node.http_address(), &format!("/api/{route}")).unwrap();
        assert!(found == status && body.contains(words), "{route} gave {found}: {body}");
    }
}
