//! `skidway quota`, and what its quotas do to the other commands.

use anyhow::ensure;
use serde_json::json;
use skidway_test_kit::client::Connection;
use skidway_test_kit::{Node, eventually};

use super::{Skidway, skidway};

#[test]
fn quotas_are_set_listed_and_removed() {
    let node = Node::isolated().started();
    let quota = |line: &str| skidway(&node, &format!("quota {line}"));
    assert_eq!(
        quota("set --for-user User:billing --produce 10MiB --request-percent 12.5%").text(),
        "Set the quota of user \"billing\": producer_byte_rate 10.00 MiB/s, request_percentage 12.5%.\n"
    );
    quota("set --for-user billing --consume 1KiB/s").text();
    quota("set --default-user --client-id a\x1b[2J --mutations 0.5").text();
    quota("set --ip ::ffff:10.0.0.7 --connections 20").text();
    assert_eq!(
        quota("set --default-ip --connections 1000").json(),
        json!({ "entity": { "ip": null }, "limits": { "connection_creation_rate": 1000 } })
    );
    assert_eq!(
        quota("list").rows()[1..],
        [
            "<default> a\\x1b[2J - - - - 0.5/s -",
            "billing - - 10.00 MiB/s 1.00 KiB/s 12.5% - -",
            "- - <default> - - - - 1000/s",
            "- - 10.0.0.7 - - - - 20/s",
        ]
    );

    let removed = quota("remove --for-user billing --consume --mutations").json();
    assert_eq!(removed["removed"], json!(["consumer_byte_rate"]));
    let limits = json!({ "producer_byte_rate": 10 << 20, "request_percentage": 12.5 });
    assert_eq!(
        quota("list --for-user billing").json(),
        json!([{ "entity": { "user": "billing" }, "limits": limits }])
    );
    quota("remove --for-user billing").text();
    quota("remove --ip 10.0.0.7").text();
    quota("remove --default-user").fails(1, &["the default user has no such quota"]);
    quota("remove --default-user --if-exists").text();
    assert_eq!(quota("list").rows().len(), 3);
}

#[test]
fn a_quota_that_makes_no_sense_is_refused_before_connecting() {
    for (line, word) in [
        ("--produce 1MiB", "--for-user"),
        ("--client-id a", "--produce"),
        ("--client-id * --produce 1MiB", "--default-client-id"),
        ("--client-id a --request-percent 0", "above 0"),
        ("--client-id a --mutations NaN", "above 0"),
        ("--client-id a --connections 5", "IP address"),
        ("--client-id a --default-ip --connections 5", "IP address"),
        ("--default-ip --connections 1.5", "whole number"),
        ("--ip broker.example.com --connections 5", "IP address"),
    ] {
        Skidway::new(&format!("quota set {line} --bootstrap 127.0.0.1:0")).fails(2, &[word]);
    }
}

#[test]
fn a_client_that_hammers_with_metadata_is_throttled() {
    let node = Node::isolated().started();
    skidway(&node, "quota set --default-user --request-percent 0.05").text();
    let mut hammer = Connection::open(node.address()).unwrap();
    // The fixed time of so few requests is within the burst, so only measured time can exceed it.
    let wait = (0..2000).map(|_| hammer.metadata().unwrap().throttle_time_ms).find(|&it| it > 0);
    assert!(matches!(wait, Some(1..=1000)), "{wait:?}");
    eventually(|| {
        ensure!(node.counter("skidway_throttled_milliseconds_total") > 0);
        Ok(())
    });
}

#[test]
fn a_command_waits_for_its_quota_of_mutations_unless_that_outlasts_its_timeout() {
    let node = Node::isolated().with("--set", "controller.quota.window.num=1").started();
    skidway(&node, "quota set --client-id skidway-cli --mutations 4").text();
    skidway(&node, "topic create first --partitions 10").text();
    skidway(&node, "topic create second").text();

    skidway(&node, "quota set --client-id skidway-cli --mutations 0.0001").text();
    skidway(&node, "topic delete second").text();
    skidway(&node, "topic delete first").fails(3, &["controller_mutation_rate", "must wait"]);
    skidway(&node, "quota remove --client-id skidway-cli").text();
    skidway(&node, "topic delete first").text();
}
