use serde_json::json;
use skidway_test_kit::Node;

use super::skidway;

#[test]
fn a_topic_is_created_listed_described_altered_and_deleted() {
    let node = &Node::isolated().started();
    assert_eq!(skidway(node, "topic list").json(), json!([]));
    let created = skidway(node, "topic create orders -p 2 -c retention.ms=5000000").text();
    assert_eq!(created, "Created topic orders with 2 partitions and 1 replica.\n");
    skidway(node, "produce orders -p 1").fed("a\nb\n").text();
    let listed = skidway(node, "topic list").rows();
    assert_eq!(listed, ["TOPIC PARTITIONS REPLICAS HEALTH", "orders 2 1 ok"]);
    let described = skidway(node, "topic describe orders").rows();
    for row in ["0 1 1 1 0 0", "1 1 1 1 0 2", "retention.ms topic 5000000"] {
        assert!(described.contains(&row.into()), "{described:?}");
    }

    let alter = "topic alter orders -p 3 -c cleanup.policy=compact --unset retention.ms";
    assert_eq!(skidway(node, alter).json()["partitions"], 3);
    let described = skidway(node, "topic describe orders").json();
    assert_eq!(described["configs"], json!({ "cleanup.policy": "compact" }));
    assert_eq!(described["partitions"][1]["end_offset"], 2);
    let all = skidway(node, "topic describe orders --all").json();
    assert_eq!(all["configs"]["retention.ms"], "604800000");

    assert_eq!(skidway(node, "topic delete orders").text(), "Deleted topic orders.\n");
    assert_eq!(skidway(node, "topic delete orders --if-exists").json(), json!({ "deleted": [] }));
    assert_eq!(skidway(node, "topic list").text(), "");
}

#[test]
fn a_mistake_is_named_and_changes_nothing() {
    let node = &Node::isolated().started();
    skidway(node, "topic create orders -p 2").text();
    skidway(node, "topic create orders").fails(1, &["exists already"]);
    assert_eq!(skidway(node, "topic create orders --if-not-exists").json()["created"], false);
    skidway(node, "topic create a/b").fails(2, &["a/b"]);
    skidway(node, "topic create wide -r 3").fails(2, &["wide"]);
    skidway(node, "topic describe odrers").fails(1, &["did you mean \"orders\""]);
    skidway(node, "topic alter orders").fails(2, &["--partitions"]);
    skidway(node, "topic alter orders -p 1 -c retention.ms=1").fails(2, &["has 2 partitions"]);
    skidway(node, "topic alter orders -p 9 -c retention.sm=1").fails(2, &["retention.sm"]);
    skidway(node, "topic delete orders payments").fails(1, &["no topic \"payments\""]);

    let described = skidway(node, "topic describe orders").json();
    assert_eq!(described["partitions"].as_array().unwrap().len(), 2);
    assert_eq!(described["configs"], json!({}));
    assert_eq!(skidway(node, "topic list").rows().len(), 2);
}
