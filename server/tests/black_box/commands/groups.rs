//! `group`, and `consume --group`.

use std::fs::File;

use anyhow::ensure;
use serde_json::json;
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
    assert_eq!(skidway(node, "group describe billing").rows().last().unwrap(), "t 0 10 10 0 1");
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
