//! `group`, and `consume --group`.

use std::fs::File;

use anyhow::ensure;
use serde_json::json;
use skidway_client::{Admin, Producer, Record, TopicPartition};
use skidway_protocol::messages::{ConsumerGroupHeartbeatRequest, GroupId, TopicName};
use skidway_test_kit::client::now;
use skidway_test_kit::{Node, eventually};

use super::{numbers, skidway};

fn node_with_ten_records() -> Node {
    let node = Node::isolated().with("--set", "offsets.topic.num.partitions=2").started();
    skidway(&node, "topic create t -c retention.ms=-1").text();
    let timed = (0..10).map(|it| format!("{{\"value\":{it},\"timestamp\":{}}}\n", it * 1000));
    skidway(&node, "produce t --json").fed(String::from_iter(timed)).text();
    node
}

#[test]
fn a_group_resumes_after_the_last_record_that_was_printed() {
    let node = &node_with_ten_records();
    for protocol in ["classic", "consumer"] {
        let consume =
            format!("consume t -g {protocol} --group-protocol {protocol} --from-beginning");
        assert_eq!(skidway(node, &format!("{consume} -n 3")).text(), numbers(0..3));
        let full = File::options().write(true).open("/dev/full").unwrap();
        skidway(node, &consume).with(|it| it.stdout(full)).fails(1, &["cannot write"]);
        assert_eq!(skidway(node, &format!("{consume} -n 4")).text(), numbers(3..7));
    }
    let expected = [
        "GROUP STATE PROTOCOL MEMBERS LAG TOPICS",
        "classic Empty classic 0 3 t",
        "consumer Empty consumer 0 3 t",
    ];
    assert_eq!(skidway(node, "group list").rows(), expected);
    assert_eq!(skidway(node, "consume t -g consumer -e").text(), numbers(7..10));
    assert_eq!(skidway(node, "group list").json()[1]["lag"], 0);

    // A new group starts at the end, and keeps that place.
    assert_eq!(skidway(node, "consume t -g new -e").text(), "");
    skidway(node, "produce t").fed("10\n").text();
    assert_eq!(skidway(node, "consume t -g new -e").text(), "10\n");
}

#[test]
fn a_group_with_a_member_is_described_but_neither_reset_nor_deleted() {
    let node = &node_with_ten_records();
    let member = skidway(node, "consume t -g billing --from-beginning --follow").start();
    let described = eventually(|| {
        member.await_output("9\n");
        let described = skidway(node, "group describe billing").json();
        ensure!(described["lag"] == 0, "{described}");
        Ok(described)
    });
    assert_eq!(described["state"], "Stable");
    assert_eq!(described["members"][0]["client_id"], "skidway-cli");
    assert_eq!(described["partitions"][0]["member"], described["members"][0]["id"]);
    assert_eq!(skidway(node, "group describe billing").rows().last().unwrap(), "t 0 10 10 0 1 0s");
    skidway(node, "group reset billing --to-beginning").fails(1, &["still has 1 member"]);
    skidway(node, "group delete billing").fails(1, &["still has 1 member"]);

    assert_eq!(member.interrupt().code, Some(0));
    skidway(node, "group delete biling").fails(1, &["did you mean \"billing\""]);
    assert_eq!(skidway(node, "group delete billing").text(), "Deleted group billing.\n");
    skidway(node, "group describe billing").fails(1, &["no group \"billing\""]);
}

#[test]
fn a_reset_moves_offsets_within_the_log() {
    let node = &node_with_ten_records();
    skidway(node, "group reset g --to-end").fails(1, &["no group \"g\""]);
    skidway(node, "group reset g -t t --to-end --to-offset 1").fails(2, &["--to-offset"]);
    for (flags, expected) in [
        ("-t t -p 0 --to-offset 4", 4),
        ("--to-end --dry-run", 4),
        ("--shift-by -3", 1),
        ("--shift-by 30", 10),
        ("--to-time @6500", 7),
        ("--to-time 2026-01-01", 10),
        ("--to-beginning", 0),
    ] {
        skidway(node, &format!("group reset g {flags}")).text();
        let described = skidway(node, "group describe g").json();
        assert_eq!(described["partitions"][0]["committed"], expected, "{flags}");
        assert_eq!(described["lag"], 10 - expected);
    }
    let reset = skidway(node, "group reset g --to-offset 8").json();
    assert_eq!(reset["offsets"], json!([{ "topic": "t", "partition": 0, "from": 0, "to": 8 }]));
    assert_eq!(skidway(node, "consume t -g g -e").text(), numbers(8..10));
}

#[test]
fn the_member_that_makes_a_group_lag_stands_out_and_the_last_rebalance_has_a_cause() {
    let node = &node_with_ten_records();
    skidway(node, "topic create u").text();
    skidway(node, "produce u").fed("one\n").text();
    skidway(node, "group reset billing -t t --to-offset 4").text();
    let reader = "consume u -g billing --group-protocol consumer --from-beginning --follow";
    let reader = skidway(node, reader).start();
    reader.await_output("one\n");
    let join = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(GroupId("billing".into()))
        .with_member_id("stuck".into())
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_names(Some(vec![TopicName("t".into())]))
        .with_topic_partitions(Some(Vec::new()));
    assert_eq!(node.client().ask_any(1, &join).unwrap().error_code, 0);
    let before = now().0;
    let described = eventually(|| {
        let described = skidway(node, "group describe billing").json();
        ensure!(described["partitions"][1]["lag"] == 0, "{described}");
        Ok(described)
    });
    // The first unread record is from 4 seconds into 1970.
    let behind = described["behind_ms"].as_i64().unwrap();
    assert!((before..=now().0).contains(&(behind + 4000)), "{described}");
    let ages = [0, 1].map(|index| &described["partitions"][index]["behind_ms"]);
    assert_eq!(ages, [behind, 0]);
    let stuck = described["members"].as_array().unwrap().iter().find(|it| it["id"] == "stuck");
    assert_eq!(stuck.map(|it| [&it["lag"], &it["behind_ms"]]).unwrap(), [6, behind]);
    let cause = described["last_rebalance"]["cause"].as_str().unwrap();
    assert!(cause.starts_with("member \"stuck\" (client") && cause.ends_with("joined"), "{cause}");
    assert_eq!(described["rebalances"], 2);

    let rows = skidway(node, "group describe billing").rows();
    let has =
        |start: &str, end: &str| rows.iter().any(|it| it.starts_with(start) && it.ends_with(end));
    assert!(has("Most lag member 1", "has 100% of the lag") && has("1 ", " stuck"), "{rows:#?}");
    assert!(
        has("Cause ", cause) && has("t 0 4 10 6 1 ", "h") && has("u 0 1 1 0 2", "0s"),
        "{rows:#?}"
    );
    eventually(|| {
        ensure!(node.log().contains(&format!("a group is rebalancing: {cause} group=billing")));
        let metrics = node.metrics()?;
        ensure!(
            metrics.contains("partition_lag{group=\"billing\",topic=\"t\",partition=\"0\"} 6\n")
        );
        ensure!(metrics.contains("skidway_group_rebalances_started_total{group=\"billing\"} 2\n"));
        Ok(())
    });
}

#[test]
fn the_time_at_an_offset_is_that_of_the_next_record_and_never_of_a_marker() {
    let node = &node_with_ten_records();
    let (bootstrap, t) = (&node.address().to_string(), TopicPartition::new("t", 0));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let producer =
            Producer::builder(bootstrap).transactional_id("once").connect().await.unwrap();
        producer.begin_transaction().await.unwrap();
        producer.send(Record::to("t").value("10")).await.unwrap();
        producer.commit_transaction().await.unwrap();
    });
    let admin = Admin::builder(bootstrap).build_blocking().unwrap();
    eventually(|| {
        ensure!(admin.end_offsets([t.clone()])[&t].clone()? == 12);
        Ok(())
    });
    admin.delete_records([(t.clone(), 3)]).remove(&t).unwrap().unwrap();
    let time_at = |offset| admin.record_times([(t.clone(), offset)]).remove(&t).unwrap().unwrap();
    assert_eq!([0, 7, 11, 12, 99].map(time_at), [Some(3000), Some(7000), None, None, None]);

    skidway(node, "group reset g -t t --to-offset 11").text();
    let described = skidway(node, "group describe g").json();
    assert_eq!([&described["lag"], &described["behind_ms"]], [1, 0]);
}
