//! `cluster`.

use anyhow::ensure;
use serde_json::{Value, json};
use skidway_test_kit::{Cluster, Node, eventually};

use super::{numbers, skidway};

/// Brokers in these racks. The first is the only voter, and none is fenced for being slow.
pub(super) fn cluster_in(racks: &[&str]) -> Cluster {
    let mut roles = vec!["broker"; racks.len()];
    roles[0] = Cluster::COMBINED;
    let mut cluster = Cluster::isolated(&roles);
    for (id, rack) in (1..).zip(racks) {
        cluster.node(id).change("--set", format!("broker.rack={rack}"));
        cluster.node(id).change("--set", "broker.session.timeout.ms=100000");
    }
    let mut cluster = cluster.started();
    await_status(cluster.node(1), |it| column(it, "state") == json!(vec!["up"; racks.len()]));
    cluster
}

pub(super) fn await_status(node: &Node, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(|| {
        let status = skidway(node, "cluster status").json();
        ensure!(holds(&status), "{status}");
        Ok(status)
    })
}

/// One field of every broker.
pub(super) fn column(status: &Value, name: &str) -> Value {
    status["brokers"].as_array().unwrap().iter().map(|it| it[name].clone()).collect()
}

pub(super) fn assert_unthrottled(node: &Node) {
    assert_eq!(skidway(node, "cluster unthrottle").json(), json!({ "unthrottled": [] }));
}

#[test]
fn status_tells_a_healthy_cluster_from_one_that_lost_a_broker() {
    let mut cluster = cluster_in(&["a", "b"]);
    skidway(cluster.node(1), "topic create both -r 2").text();
    skidway(cluster.node(1), "topic create each -r 1 -p 2").text();
    // A command may ask either broker, and the second hears of a change a little later.
    let status = await_status(cluster.node(1), |it| column(it, "replicas") == json!([2, 2]));
    skidway(cluster.node(1), "cluster status --check").text();
    assert_eq!(status["controller"], json!(1));
    assert_eq!(status["partitions"], json!([]));
    assert_eq!(column(&status, "rack"), json!(["a", "b"]));
    assert_eq!(column(&status, "replicas"), json!([2, 2]));

    cluster.node(2).stop();
    let node = cluster.node(1);
    let problems =
        json!(["broker 2 is down", "1 offline partition", "1 under-replicated partition"]);
    await_status(node, |status| status["problems"] == problems);
    let shown = skidway(node, "cluster status --check").fails(4, &["broker 2 is down"]).stdout;
    assert!(String::from_utf8(shown).unwrap().contains("  offline\n"));
    assert!(skidway(node, "topic list").rows().contains(&"each 2 1 1 offline".into()));
    assert!(skidway(node, "topic describe each").text().contains("1 offline"));
    skidway(node, "cluster drain 2").fails(1, &["has no leader to copy it from"]);
}

#[test]
fn a_new_cluster_is_at_the_newest_version_and_names_the_release_of_every_node() {
    let mut cluster = Cluster::isolated(&["controller", "broker"]);
    for id in [1, 2] {
        cluster.node(id).change("--set", "cluster.upgrade.automatic=false");
    }
    let mut cluster = cluster.started();
    let (node, release) = (cluster.node(2), env!("CARGO_PKG_VERSION"));
    let nodes = json!([{ "id": 1, "release": release }, { "id": 2, "release": release }]);
    let status = await_status(node, |status| status["nodes"] == nodes);
    assert_eq!(status["version"], 2);
    assert_eq!(column(&status, "release"), json!([release]));
    let shown = skidway(node, "cluster status").text();
    assert!(shown.contains(&format!("{release} on nodes 1, 2\n")), "{shown}");
    let upgraded = skidway(node, "cluster upgrade").text();
    assert_eq!(upgraded, "The cluster is at version 2 already.\n");
}

#[test]
fn a_drain_and_a_rebalance_keep_every_record_and_every_rack() {
    let mut cluster = cluster_in(&["a", "b", "b"]);
    let node = cluster.node(1);
    skidway(node, "topic create t -p 6 -r 2").text();
    skidway(node, "produce t --round-robin").fed(numbers(0..600)).text();
    let replicas = || column(&skidway(node, "cluster status").json(), "replicas");
    assert_eq!(replicas(), json!([6, 3, 3]));

    skidway(node, "cluster drain 2 3").fails(1, &["has 2 replicas", "add a broker"]);
    skidway(node, "cluster drain 9").fails(1, &["no broker 9", "1,2,3"]);
    let plan = skidway(node, "cluster drain 3 --dry-run").json();
    assert_eq!(plan["moves"].as_array().unwrap().len(), 3);
    assert_eq!(replicas(), json!([6, 3, 3]));

    let drained = skidway(node, "cluster drain 3 --parallel 2").text();
    let summary = "Moved 3 partitions. No replica is left on broker 3.\n";
    assert!(drained.ends_with(summary), "{drained}");
    assert_eq!(replicas(), json!([6, 6, 0]));
    assert_unthrottled(node);

    skidway(node, "cluster rebalance").text();
    assert_eq!(replicas(), json!([6, 3, 3]));
    await_status(node, |status| column(status, "leaders") == json!([2, 2, 2]));
    assert_eq!(skidway(node, "cluster rebalance").json()["moves"], json!([]));
    assert_unthrottled(node);

    let mut records = skidway(node, "consume t --from-beginning").rows();
    records.sort_by_key(|it| it.parse::<usize>().unwrap());
    assert_eq!(records.join("\n") + "\n", numbers(0..600));
}

#[test]
fn the_balancer_moves_what_a_drain_moved_once_the_cordon_is_lifted() {
    let mut cluster = cluster_in(&["a", "a"]);
    let node = cluster.node(1);
    let run = |command: &str| skidway(node, command).text();
    run("topic create t -p 6 -r 1");
    run("config set cordoned.log.dirs=* --broker 2");
    let pace = "balancer.delay.ms=0 balancer.interval.ms=100 balancer.disk.limit.percent=100";
    run(&format!("config set {pace}"));
    run("cluster drain 2");
    await_status(node, |it| column(it, "replicas") == json!([6, 0]));
    run("config unset cordoned.log.dirs --broker 2");
    await_status(node, |it| column(it, "leaders") == json!([3, 3]));
}

#[test]
fn an_interrupted_drain_undoes_its_throttled_move_and_a_killed_one_can_be_tidied_up() {
    let mut cluster = cluster_in(&["a", "a"]);
    let node = cluster.node(1);
    let configs = "-c max.message.bytes=40000 -c leader.replication.throttled.replicas=7:7";
    skidway(node, &format!("topic create t -r 1 {configs}")).text();
    // At the throttle, this takes far longer than the test may.
    skidway(node, "produce t").fed(format!("{}\n", "x".repeat(30_000)).repeat(250)).text();
    let describe = || skidway(node, "topic describe t").json();
    let before = describe();
    let drain = format!("cluster drain {} --throttle 32KiB", before["partitions"][0]["leader"]);
    let is_moving = |status: &Value| status["partitions"][0]["state"] == "moving";

    let draining = skidway(node, &drain).start();
    assert_eq!(await_status(node, is_moving)["healthy"], true);
    eventually(|| {
        let finished = skidway(node, "cluster rebalance").run();
        ensure!(finished.ended_with(1, &["moving 1 partition already"]), "{finished:?}");
        Ok(())
    });
    let finished = draining.interrupt();
    assert!(finished.ended_with(130, &["0 of 1 partition"]), "{finished:?}");
    let after = describe();
    assert_eq!(after["partitions"][0]["replicas"], before["partitions"][0]["replicas"]);
    assert_eq!(after["configs"], before["configs"]);
    assert_eq!(skidway(node, "cluster unthrottle").json()["unthrottled"], json!(["topic \"t\""]));

    let draining = skidway(node, &drain).start();
    await_status(node, is_moving);
    drop(draining);
    let cleared = skidway(node, "cluster unthrottle").text();
    assert_eq!(cleared, "Removed the throttles of broker 1, broker 2, topic \"t\".\n");
    await_status(node, |status| status["partitions"] == json!([]));
    assert_ne!(describe()["partitions"][0]["replicas"], before["partitions"][0]["replicas"]);
}

#[test]
fn status_warns_of_partitions_that_share_a_rack_until_they_are_spread() {
    let mut cluster = cluster_in(&["a", "a", "b"]);
    // With its rack down, the topic can only meet its minimum within the other.
    cluster.node(3).kill();
    await_status(cluster.node(1), |it| column(it, "state")[2] == "down");
    skidway(cluster.node(1), "topic create t -r 2 -c min.insync.replicas=2").text();
    let warning = "1 partition with replicas doubled up in one rack";
    let status = skidway(cluster.node(1), "cluster status").json();
    assert_eq!(status["warnings"], json!([warning]));
    assert_eq!(status["partitions"][0]["state"], "shares-rack");
    assert!(skidway(cluster.node(1), "cluster status").text().contains(warning));

    // A broker is given replicas once it has been up for two session timeouts.
    cluster.node(1).stop();
    cluster.node(1).change("--set", "broker.session.timeout.ms=1500");
    cluster.node(3).spawn();
    cluster.node(1).start();
    await_status(cluster.node(1), |it| {
        it["warnings"] == json!([]) && it["partitions"] == json!([])
    });
}
