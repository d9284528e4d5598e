//! An operator's day on a secured cluster under load, with only `skidway` and the console.

mod applications;
mod secured_cluster;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use skidway_test_kit::eventually;

use self::applications::{Order, hammer, member, shop};
use self::secured_cluster::SecuredCluster;

const PARTITIONS: i32 = 8;

#[test]
fn an_operator_finds_causes_and_reshapes_a_busy_cluster_without_losing_a_record() {
    let mut cluster = SecuredCluster::start();
    cluster.run(&format!("topic create orders --partitions {PARTITIONS} --replicas 3"));
    cluster.run("acl add shop --producer --topic orders");
    cluster.run("acl add billing --consumer --topic orders --group billing");
    cluster.run("acl add intern --operation delete --topic invoices");
    cluster.await_permissions();
    let shop = shop(&cluster);

    throttle_the_hammering_client(&cluster);
    let reader = member(&cluster, "billing-1", false);
    find_the_member_that_lags(&cluster);
    find_who_deleted_a_topic(&cluster);
    shop.advance();
    add_a_broker(&mut cluster);
    shop.advance();
    retire_a_voter(&mut cluster);
    shop.advance();

    let mut acknowledged = shop.stop();
    let mut kept =
        Vec::from_iter(cluster.run("consume orders --from-beginning --json").lines().map(order));
    acknowledged.sort();
    kept.sort();
    assert!(kept == acknowledged, "{} of {} records are kept", kept.len(), acknowledged.len());
    eventually(|| {
        let group = cluster.json("group describe billing");
        ensure!(group["lag"] == 0, "the group does not catch up: {group}");
        Ok(())
    });
    reader.stop();
}

fn order(line: &str) -> Order {
    let record: Value = serde_json::from_str(line).unwrap();
    let number = |name: &str| record[name].as_i64().unwrap();
    (number("partition"), number("offset"), record["value"].as_str().unwrap().into())
}

fn rows(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn throttle_the_hammering_client(cluster: &SecuredCluster) {
    let hammer = hammer(cluster);
    let culprit = eventually(|| {
        let busiest = cluster.json("clients --sort requests")["clients"][0].take();
        ensure!(busiest["client_id"] == "dashboard", "the busiest is {busiest}");
        Ok(busiest)
    });
    assert_eq!((&culprit["user"], &culprit["throttled_ms"]), (&json!("User:intern"), &json!(0)));
    let rate = culprit["request_rate"].as_f64().unwrap();

    cluster.run("quota set --client-id dashboard --request-percent 0.01");
    eventually(|| {
        let clients = cluster.console(2, "/api/clients")?;
        let mut throttled = rows(&clients["clients"]["rows"]).filter(|it| it["throttled_ms"] != 0);
        let client = throttled.next().with_context(|| format!("nobody is held back: {clients}"))?;
        assert_eq!((&client["client_id"], throttled.next()), (&json!("dashboard"), None));
        ensure!(
            client["request_rate"].as_f64().unwrap() < rate / 4.0,
            "it is not slowed: {client}"
        );
        Ok(())
    });
    assert_eq!(cluster.ask_console(2, "intern", "/api/clients").unwrap().0, 403);
    hammer.stop();
}

fn find_the_member_that_lags(cluster: &SecuredCluster) {
    let stuck = member(cluster, "billing-2", true);
    let blames_it = |members: &Value| {
        let lag_of = |client_id: &str| {
            let member = rows(members).find(|it| it["client_id"] == client_id);
            member
                .and_then(|it| it["lag"].as_u64())
                .with_context(|| format!("{client_id}: {members}"))
        };
        ensure!(lag_of("billing-2")? > 40 + 4 * lag_of("billing-1")?, "{members}");
        Ok(())
    };
    let group = eventually(|| {
        let group = cluster.json("group describe billing");
        blames_it(&group["members"]).map(|()| group)
    });
    assert!(group["behind_ms"].as_u64().unwrap() > 0, "{group}");
    assert!(group["last_rebalance"]["cause"].as_str().unwrap().contains("billing-"), "{group}");
    for node in 1..=3 {
        eventually(|| blames_it(&cluster.console(node, "/api/group?id=billing")?["member_list"]));
    }
    stuck.stop();
}

fn find_who_deleted_a_topic(cluster: &SecuredCluster) {
    cluster.run("topic create invoices");
    cluster.command_as("intern", "topic delete invoices").text();
    let events = cluster.json("events --audit invoices");
    let is_deletion = |it: &&Value| it["message"] == "audit: delete topic";
    let [deletion] = Vec::from_iter(rows(&events["events"]).filter(is_deletion))[..] else {
        panic!("{events}");
    };
    let fields = ["principal", "client_id", "outcome"].map(|name| &deletion["fields"][name]);
    assert_eq!(fields, ["User:intern", "skidway-cli", "succeeded"]);
    for node in 1..=3 {
        eventually(|| {
            let events = cluster.console(node, "/api/events?filter=invoices&audit=true")?;
            let deletion =
                rows(&events["events"]["rows"]).find(is_deletion).context("no deletion")?;
            ensure!(deletion.to_string().contains("User:intern"), "{deletion}");
            Ok(())
        });
    }
}

/// How many of the partitions of `orders` have an in-sync replica on `broker`.
fn in_sync_on(cluster: &SecuredCluster, broker: i32) -> usize {
    let topic = cluster.json("topic describe orders");
    rows(&topic["partitions"]).filter(|it| rows(&it["in_sync"]).any(|id| id == broker)).count()
}

fn add_a_broker(cluster: &mut SecuredCluster) {
    cluster.run("config set balancer.delay.ms=500 balancer.interval.ms=100");
    // However full this machine's disk is.
    cluster.run("config set balancer.disk.limit.percent=100");
    cluster.add_node(4);
    // An even share is 6.
    eventually(|| {
        let held = in_sync_on(cluster, 4);
        ensure!(held >= 5, "broker 4 has {held} replicas");
        Ok(())
    });
    eventually(|| {
        let broker = cluster.console(1, "/api/brokers/4")?;
        let bytes = rows(&broker["shards"]).filter_map(|it| it["log_bytes"].as_u64());
        ensure!(bytes.sum::<u64>() > 0, "{broker}");
        Ok(())
    });
}

/// It retires the active controller, which is the hardest.
fn retire_a_voter(cluster: &mut SecuredCluster) {
    let retired = cluster.json("cluster status")["controller"].as_i64().unwrap() as i32;
    cluster.run(&format!("cluster decommission {retired} --yes"));
    cluster.cluster.node(retired).kill();
    let left = Vec::from_iter((1..=4).filter(|&id| id != retired));
    let status = eventually(|| {
        let checked = cluster.command_as("admin", "cluster status --check --json").run();
        ensure!(checked.code == Some(0), "{}", checked.stderr);
        Ok(serde_json::from_slice::<Value>(&checked.stdout)?)
    });
    let ids = |list: &str| Vec::from_iter(rows(&status[list]).map(|it| it["id"].clone()));
    assert_eq!(
        (json!(ids("voters")), json!(ids("brokers"))),
        (json!(left), json!(left)),
        "{status}"
    );
    assert!(left.iter().all(|&id| in_sync_on(cluster, id) == PARTITIONS as usize));
}
