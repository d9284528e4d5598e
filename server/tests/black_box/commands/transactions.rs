//! `transaction`.

use anyhow::ensure;
use serde_json::json;
use skidway_client::{Producer, Record};
use skidway_protocol::StrBytes;
use skidway_records::{BatchBuilder, ProducerEpoch, ProducerId, Sequence, Timestamp};
use skidway_test_kit::client::{Connection, now, produce_request};
use skidway_test_kit::{Node, eventually};

use super::skidway;

/// Writes what a request of the old protocol is if it arrives an hour after its transaction.
fn write_late(node: &Node, producer_id: i64) {
    let mut batch = BatchBuilder::new();
    batch.push(Timestamp(now().0 - 3_600_000), None, Some(b"hung"), &[]);
    let producer =
        skidway_records::Producer { id: ProducerId(producer_id), epoch: ProducerEpoch(0) };
    let batch = batch.producer(producer, Sequence(0)).transactional().finish();
    let request = produce_request([(0, batch.bytes().clone())])
        .with_transactional_id(Some(StrBytes::from_static_str("gone").into()));
    let reply = Connection::open(node.address()).unwrap().call(9, &request).unwrap();
    assert_eq!(reply.responses[0].partition_responses[0].error_code, 0);
}

#[test]
fn an_open_transaction_is_aborted_by_its_id_and_a_hanging_one_in_its_partition() {
    // With verification, no client could make a transaction hang.
    let node = Node::isolated()
        .with("--set", "transaction.partition.verification.enable=false")
        .with("--set", "transaction.state.log.num.partitions=2")
        .started();
    let run = |line: &str| skidway(&node, line);
    let mut orders = node.create_topic(1, &[]);
    assert_eq!(run("transaction list").json(), json!([]));
    orders.write(0, b"before");
    write_late(&node, 777_777);
    orders.write(0, b"after");
    let builder = Producer::builder(&node.address().to_string()).transactional_id("payments");
    let producer =
        builder.transaction_timeout(std::time::Duration::from_mins(10)).build_blocking().unwrap();
    producer.begin_transaction().unwrap();
    producer.send(Record::to("orders").value("open")).unwrap();
    producer.flush().unwrap();
    orders.write(0, b"last");

    assert_eq!(run("transaction list --open").json()[0]["transactional_id"], "payments");
    let described = run("transaction describe payments").json();
    assert_eq!(described["state"], "Ongoing");
    assert_eq!(described["partitions"], json!([{ "topic": "orders", "partition": 0 }]));
    run("transaction abort paymnets").fails(1, &["did you mean \"payments\""]);
    let hanging = run("transaction find-hanging --older-than 1ms").rows();
    assert!(hanging.len() == 2 && hanging[1].starts_with("orders 0 1 777777 "), "{hanging:?}");
    assert_eq!(run("transaction find-hanging --older-than 2h").json(), json!([]));

    let abort_at =
        |offset| run(&format!("transaction abort -t orders -p 0 --start-offset {offset}"));
    let await_committed = |wanted: &str| {
        eventually(|| {
            let read = run("consume orders --from-beginning --read-committed").text();
            ensure!(read == wanted, "{read:?}");
            Ok(())
        });
    };
    abort_at(2).fails(1, &["no open transaction at offset 2"]);
    abort_at(3).fails(1, &["does not hang", "\"payments\""]);
    await_committed("before\n");
    abort_at(1).text();
    await_committed("before\nafter\n");
    assert_eq!(run("transaction abort payments").json()["fenced"], true);
    await_committed("before\nafter\nlast\n");
    assert!(producer.commit_transaction().is_err());
    assert_eq!(run("transaction abort payments").json()["fenced"], false);
    assert_eq!(run("transaction list --open").json(), json!([]));
}
