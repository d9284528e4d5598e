//! `config`, `topic trim`, `topic alter --replicas` and `cluster elect`.

use anyhow::ensure;
use serde_json::{Value, json};
use skidway_test_kit::{Cluster, Node, eventually};

use super::cluster::{assert_unthrottled, await_status, cluster_in, column};
use super::{numbers, skidway};

/// A command may ask any broker, and each hears of a change at its own time.
fn await_rows(node: &Node, line: &str, wanted: &[&str]) {
    eventually(|| {
        let rows = skidway(node, line).rows();
        ensure!(rows.get(1..).unwrap_or_default() == wanted, "{rows:?}");
        Ok(())
    });
}

fn await_replicas(node: &Node, count: usize) -> Vec<Vec<i64>> {
    eventually(|| {
        let topic = skidway(node, "topic describe t").json();
        let ids = |it: &Value| serde_json::from_value::<Vec<i64>>(it.clone()).unwrap();
        let partitions = topic["partitions"].as_array().unwrap().iter();
        let is_whole =
            |it: &Value| ids(&it["replicas"]).len() == count && ids(&it["in_sync"]).len() == count;
        ensure!(partitions.clone().all(is_whole), "{topic}");
        Ok(partitions.map(|it| ids(&it["replicas"])).collect())
    })
}

#[test]
fn a_trim_deletes_just_the_records_before_its_cut() {
    let node = Node::isolated().started();
    let run = |line: &str| skidway(&node, line);
    run("topic create t -p 2").text();
    let day = 86_400_000;
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let record =
        |n: i64| json!({ "partition": n % 2, "timestamp": now - day + n * 1000, "value": n });
    run("produce t --json")
        .fed(String::from_iter((0..20).map(|n| format!("{}\n", record(n)))))
        .text();
    let starts = || {
        let topic = run("topic describe t").json();
        [0, 1].map(|index| topic["partitions"][index]["start_offset"].as_i64().unwrap())
    };

    run("topic trim t").fails(2, &["--before-offset"]);
    run("topic trim t --before-offset 11").fails(2, &["t-0 ends at offset 10"]);
    run("topic trim t --all -p 2").fails(2, &["no partition 2"]);
    assert_eq!(run("topic trim t --all --dry-run").json()["offsets"], 20);
    assert_eq!(starts(), [0, 0]);
    let trimmed = run("topic trim t -p 1 --before-offset 2").text();
    assert!(trimmed.ends_with("Deleted up to 2 records from 1 partition of t.\n"), "{trimmed}");
    assert_eq!(starts(), [0, 2]);
    run(&format!("topic trim t --before-time @{}", now - day + 7000)).text();
    assert_eq!(starts(), [4, 3]);
    assert_eq!(run("topic trim t --before-time 3days").json()["offsets"], 0);
    assert_eq!(run("consume t -p 1 --from-beginning -n 1").text(), "7\n");
    run("topic trim t --all").text();
    assert_eq!(starts(), [10, 10]);

    run("topic create c -c cleanup.policy=compact").text();
    run("topic trim c --all").fails(1, &["only compacted", "compact,delete"]);
}

#[test]
fn configs_cordons_and_the_replication_factor_change_while_the_cluster_runs() {
    let mut cluster = cluster_in(&["a", "b", "b"]);
    let node = cluster.node(1);
    let run = |line: &str| skidway(node, line);
    run("config set log.retension.ms=1").fails(1, &["did you mean log.retention.ms"]);
    run("config unset log.retension.ms").fails(2, &["did you mean log.retention.ms"]);
    run("config set log.retention.ms=1 --broker 9").fails(1, &["no broker 9", "1,2,3"]);
    run("config set log.retention.ms=7200000 --broker 2").text();
    run("config set log.retention.ms=3600000").fails(0, &["broker 2 keeps its own value"]);
    let (default, own) =
        ("log.retention.ms all cluster 3600000", "log.retention.ms 2 broker 7200000");
    await_rows(node, "config show", &[default, own]);
    await_rows(
        node,
        "config show log.retention.ms --broker 3",
        &["log.retention.ms 3 cluster 3600000"],
    );
    assert!(run("config show --broker 3").rows().contains(&"broker.rack 3 start-up b".into()));
    run("config unset log.retention.ms --broker 2").text();
    run("config unset log.retention.ms").text();
    await_rows(node, "config show", &[]);

    run("topic create t -p 4 -r 1").text();
    run("produce t --round-robin").fed(numbers(0..200)).text();
    let before = await_replicas(node, 1);
    run("topic alter t -r 4").fails(1, &["too few brokers", "4 replicas"]);
    run("topic alter t -p 9 --dry-run").fails(2, &["--replicas"]);
    assert_eq!(run("topic alter t -r 2 --dry-run").json()["moves"].as_array().unwrap().len(), 4);

    run("config set cordoned.log.dirs=* --broker 3").text();
    await_status(node, |it| column(it, "cordoned") == json!([false, false, true]));
    assert!(run("cluster status").text().contains(" cordoned "));
    assert_eq!(run("topic alter t -r 2").json()["replicas"], 2);
    for (old, new) in before.iter().zip(await_replicas(node, 2)) {
        assert!(new[0] == old[0] && new[1] != 3 && new.contains(&1), "{old:?} became {new:?}");
    }
    run("cluster rebalance --dry-run").fails(0, &["broker 3 is cordoned"]);
    run("cluster drain 2 1").fails(1, &["add a broker"]);
    run("config unset cordoned.log.dirs --broker 3").text();
    await_status(node, |it| column(it, "cordoned") == json!([false, false, false]));

    run("topic alter t -r 3 -p 5 -c min.insync.replicas=3").text();
    assert_eq!(await_replicas(node, 3).len(), 5);
    run("topic alter t -r 2").fails(1, &["min.insync.replicas of t is 3"]);
    run("topic alter t -r 2 -c min.insync.replicas=2").fails(0, &["no acks=all writes while"]);
    assert!(await_replicas(node, 2).iter().all(|it| it.contains(&1)), "each keeps both racks");
    assert_unthrottled(node);
    assert_eq!(run("consume t --from-beginning").rows().len(), 200);
}

#[test]
fn elections_restore_preferred_leaders_and_lose_records_only_when_told_to() {
    let mut cluster = Cluster::isolated(&["controller", "broker", "broker"]);
    for id in 1..=3 {
        cluster.node(id).change("--set", "auto.leader.rebalance.enable=false");
        cluster.node(id).change("--set", "broker.session.timeout.ms=100000");
    }
    let mut cluster = cluster.started();
    await_status(cluster.node(2), |it| column(it, "state") == json!(["up", "up"]));
    skidway(cluster.node(2), "topic create t -r 2").text();
    let [first, second] = await_replicas(cluster.node(2), 2)[0][..] else { unreachable!() };
    let (first, second) = (first as i32, second as i32);
    skidway(cluster.node(first), "produce t").fed("kept\n").text();

    cluster.node(first).stop();
    skidway(cluster.node(second), "cluster elect").fails(1, &["not in sync in 1 partition"]);
    cluster.node(first).start();
    await_replicas(cluster.node(second), 2);
    eventually(|| {
        let finished = skidway(cluster.node(second), "cluster elect -t t -p 0").run();
        ensure!(finished.stdout.ends_with(b"Elected a leader in 1 partition.\n"), "{finished:?}");
        Ok(())
    });
    await_status(cluster.node(second), |it| it["brokers"][first as usize - 2]["leaders"] == 1);

    cluster.node(second).stop();
    skidway(cluster.node(first), "produce t").fed("lost\n").text();
    cluster.node(first).stop();
    cluster.node(second).spawn();
    let node = cluster.node(second);
    eventually(|| {
        let finished = skidway(node, "cluster elect --unclean --dry-run --json").run();
        let due = &serde_json::from_slice::<Value>(&finished.stdout)?["partitions"][0];
        ensure!(
            due["candidates"] == json!([second]) && due["waits_for"] == json!([first]),
            "{due}"
        );
        Ok(())
    });
    let loss = format!("only broker {first} holds are lost");
    skidway(node, "cluster elect --unclean").fails(1, &[&loss, "not confirmed", "--yes"]);
    skidway(node, "cluster elect --unclean").fed("y\n").text();
    assert_eq!(skidway(node, "consume t --from-beginning").text(), "kept\n");
}
