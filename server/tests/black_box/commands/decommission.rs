//! `cluster decommission` and `voter`.

use anyhow::ensure;
use serde_json::{Value, json};
use skidway_test_kit::{Cluster, Node, eventually};

use super::cluster::{assert_unthrottled, await_status, cluster_in, column};
use super::{numbers, skidway};

fn voters(node: &Node) -> Vec<i64> {
    let listed = skidway(node, "voter list").json();
    let voters = listed.as_array().unwrap().iter().filter(|it| it["role"] == "voter");
    voters.map(|it| it["id"].as_i64().unwrap()).collect()
}

fn await_health(node: &Node, brokers: &[i32]) -> Value {
    await_status(node, |it| it["healthy"] == true && column(it, "id") == json!(brokers))
}

#[test]
fn the_active_controller_and_a_dead_voter_are_retired_and_stay_out() {
    let mut cluster = Cluster::isolated(&[Cluster::COMBINED; 3]);
    cluster.nodes.push(Node::isolated().member(4, Cluster::COMBINED, &cluster.voters));
    for node in &mut cluster.nodes {
        node.change("--set", "offsets.topic.num.partitions=2");
        node.change("--set", "offsets.topic.replication.factor=2");
    }
    let mut cluster = cluster.started();
    await_health(cluster.node(4), &[1, 2, 3, 4]);
    let at = cluster.node(4).address();
    let run = |line: &str| super::skidway_at(at, line);
    run("topic create t -p 4 -r 2").text();
    run("produce t --round-robin").fed(numbers(0..100)).text();
    run("consume t --group g --from-beginning --until-end").text();
    run("voter add 9").fails(1, &["no node with that id", "controller role"]);
    run("voter remove 9").fails(1, &["no voter 9"]);
    run("cluster decommission 9 --yes").fails(1, &["no node 9"]);

    let first = await_health(cluster.node(4), &[1, 2, 3, 4])["controller"].as_i64().unwrap() as i32;
    let rest = Vec::from_iter((1..=4).filter(|&id| id != first));
    let retire = format!("cluster decommission {first}");
    run(&format!("{retire} --no-replacement --dry-run")).fails(0, &["the quorum gets weaker"]);
    let shown = run(&retire).fails(1, &["not confirmed", "--yes"]).stdout;
    assert!(String::from_utf8(shown).unwrap().contains("Make node 4 a voter."));
    assert_eq!(voters(cluster.node(4)), [1, 2, 3]);
    // Through the node that goes.
    let done = skidway(cluster.node(first), &format!("{retire} --yes")).json();
    assert_eq!((&done["decommissioned"], &done["voters"]), (&json!(true), &json!(rest)));
    await_health(cluster.node(4), &rest);
    assert_eq!(json!(voters(cluster.node(4))), json!(rest));
    assert_unthrottled(cluster.node(4));
    eventually(|| {
        let log = cluster.node(first).log();
        ensure!(log.contains("this node has been decommissioned"), "{log}");
        Ok(())
    });
    cluster.node(first).stop();
    cluster.node(first).assert_refuses_to_start(&["was decommissioned", "--cancel"]);
    assert!(run(&format!("{retire} --yes")).text().contains("has no part in the cluster"));

    let second = rest[0];
    cluster.node(second).kill();
    await_status(cluster.node(4), |it| {
        column(it, "state")[0] == "down" && it["controller"] != second
    });
    run(&format!("cluster decommission {second} --yes")).fails(0, &["the quorum gets weaker"]);
    await_health(cluster.node(4), &rest[1..]);
    cluster.node(second).assert_refuses_to_start(&["was decommissioned"]);
    run("cluster decommission 4 --yes").fails(1, &["has 2 replicas", "add a broker"]);
    assert_eq!(run("consume t --from-beginning").rows().len(), 100);
    assert_eq!(run("consume t --group g --from-beginning --until-end").text(), "");

    assert_eq!(run(&format!("{retire} --cancel")).json()["registered"], false);
    cluster.node(first).start();
    assert_eq!(json!(voters(cluster.node(4))), json!(rest[1..]));
    eventually(|| {
        let finished = run(&format!("voter add {first}")).run();
        ensure!(finished.code == Some(0), "{finished:?}");
        Ok(())
    });
    assert_eq!(voters(cluster.node(4)).len(), 3);
    assert_eq!(run("voter remove 4").json()["voters"].as_array().unwrap().len(), 2);
    assert!(!voters(cluster.node(4)).contains(&4));
}

#[test]
fn a_decommission_can_be_interrupted_called_off_killed_and_finished() {
    let mut cluster = cluster_in(&["a", "b"]);
    let node = cluster.node(1);
    let run = |line: &str| skidway(node, line);
    run("topic create t -r 1 -p 2 -c max.message.bytes=40000").text();
    // At the throttle, this takes far longer than the test may.
    run("produce t --round-robin").fed(format!("{}\n", "x".repeat(30_000)).repeat(500)).text();
    run("cluster decommission 1 --yes").fails(1, &["the only voter"]);
    run("cluster decommission 1 --replacement 2 --yes").fails(1, &["lacks the controller role"]);
    let slowly = "cluster decommission 2 --yes --throttle 32KiB";
    let is_moving = |status: &Value| status["partitions"][0]["state"] == "moving";

    let retiring = run(slowly).start();
    await_status(node, |it| is_moving(it) && column(it, "cordoned") == json!([false, true]));
    run("topic create wide -r 2").fails(2, &["cordoned"]);
    let finished = retiring.interrupt();
    assert!(finished.ended_with(130, &["run this again", "--cancel"]), "{finished:?}");
    run("cluster decommission 2 --cancel").text();
    let status = await_status(node, |it| it["partitions"] == json!([]));
    assert_eq!(
        (column(&status, "cordoned"), column(&status, "replicas")),
        (json!([false, false]), json!([1, 1]))
    );

    let retiring = run(slowly).start();
    await_status(node, is_moving);
    drop(retiring);
    let finished = run("cluster decommission 2 --yes").text();
    assert!(finished.contains("It may be stopped now"), "{finished}");
    await_health(node, &[1]);
    assert_eq!(run("consume t --from-beginning").rows().len(), 500);
}
