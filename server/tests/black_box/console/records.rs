//! `/api/records`.

use serde_json::{Value, json};
use skidway_protocol::messages::WriteTxnMarkersRequest;
use skidway_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use skidway_records::{
    BatchBuilder, Codec, Codecs, Header, Producer, ProducerEpoch, ProducerId, Sequence, Timestamp,
};
use skidway_test_kit::client::{
    PRODUCE_VERSION, TopicClient, batch_of, check, now, produce_request, topic_name,
};
use skidway_test_kit::http::get_json;
use skidway_test_kit::{Node, eventually};

use super::{await_json, column};

fn page(node: &Node, query: &str) -> Value {
    eventually(|| get_json(node.http_address(), &format!("/api/records?topic=orders&{query}")))
}

/// The offsets on all pages, from the oldest on or from the newest back.
fn walk(node: &Node, query: &str, is_backward: bool) -> Vec<i64> {
    let (mut offsets, mut place) =
        (Vec::new(), if is_backward { "" } else { "offset=0" }.to_owned());
    loop {
        let page = page(node, &format!("{query}&{place}"));
        let found: Vec<i64> = serde_json::from_value(column(&page["records"], "offset")).unwrap();
        let at = if is_backward { 0 } else { offsets.len() };
        offsets.splice(at..at, found);
        place = match (is_backward, page["has_older"] == true, page["has_newer"] == true) {
            (true, true, _) => format!("before={}", page["before"].as_str().unwrap()),
            (false, _, true) => format!("offset={}", page["next"].as_str().unwrap()),
            _ => return offsets,
        };
    }
}

#[test]
fn paging_and_searching_give_each_record_once_whatever_its_batch() {
    let node = Node::isolated().started();
    let mut client = node.create_topic(1, &[]);
    let (mut random, mut end, began) = (fastrand::Rng::with_seed(1), 0, now().0);
    let codecs = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
    for codec in codecs.into_iter().cycle().take(25) {
        // Some batches are larger than one read, and some have more records than a page.
        let (mut batch, size) = (BatchBuilder::new(), *random.choice(&[1, 300, 9000]).unwrap());
        for _ in 0..random.usize(1..20) {
            let mut value = format!("#{}#", end % 10).into_bytes();
            value.extend((0..size).map(|_| random.alphabetic() as u8));
            batch.push(Timestamp(began + end), None, Some(&value), &[]);
            end += 1;
        }
        client.produce(0, &batch.compress(codec.into(), &mut Codecs::default()));
    }
    for is_backward in [false, true] {
        assert_eq!(walk(&node, "limit=7", is_backward), Vec::from_iter(0..end));
        let threes = Vec::from_iter((3..end).step_by(10));
        assert_eq!(walk(&node, "limit=4&filter=%233%23", is_backward), threes);
    }
    let offsets = |query: &str| column(&page(&node, query)["records"], "offset");
    assert_eq!(offsets(&format!("limit=2&time={}", began + 77)), json!([77, 78]));
    assert_eq!(offsets("limit=2&time=2000-01-01T00:00:00Z"), json!([0, 1]));
    assert_eq!(offsets(&format!("time={}", began + end)), json!([]));
    assert_eq!(offsets("offset=1000000"), json!([]));
}

#[test]
fn paging_crosses_the_gaps_that_compaction_leaves() {
    let node = Node::isolated().with("--set", "log.cleaner.backoff.ms=10").started();
    let configs =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let mut client = node.create_topic(1, &configs);
    let mut write = |keys: &[&str], later| {
        let mut batch = BatchBuilder::new();
        for key in keys {
            batch.push(Timestamp(now().0 + later), Some(key.as_bytes()), Some(b"x"), &[]);
        }
        client.produce(0, &batch.finish());
    };
    write(&["a", "b"], -60_000);
    (0..3).for_each(|_| write(&["often"; 2000], -60_000));
    write(&["c"], -60_000);
    // Its time closes the segment before it.
    write(&["d"], 0);
    let kept = [0, 1, 6001, 6002, 6003];
    await_json(
        &node,
        "/api/records?topic=orders",
        |it| column(&it["records"], "offset"),
        json!(kept),
    );
    for is_backward in [false, true] {
        assert_eq!(walk(&node, "limit=2", is_backward), kept);
    }
}

#[test]
fn binary_data_tombstones_and_what_is_too_large_are_told_apart() {
    let node = Node::isolated().started();
    let mut client = node.create_topic(1, &[]);
    let mut batch = BatchBuilder::new();
    let headers = [Header { key: b"trace", value: Some(b"7") }, Header { key: b"", value: None }];
    batch.push(now(), Some(b"\0\0\0\x07"), Some("<é>".as_bytes()), &headers);
    batch.push(now(), Some(b"gone"), None, &[]);
    batch.push(now(), None, Some(&[b'x'; 500_000]), &[headers[0]; 10_000]);
    client.produce(0, &batch.finish());
    let inflating = batch_of(&vec![b'x'; 9 << 20]);
    client.produce(0, &inflating.compress(Codec::Zstd.into(), &mut Codecs::default()));
    client.write(0, b"after");

    let listed = page(&node, "offset=0");
    assert!(listed.to_string().len() < 10_000);
    let [first, tombstone, large, unreadable, after] = &listed["records"].as_array().unwrap()[..]
    else {
        panic!("{listed}")
    };
    assert_eq!(
        (&first["key"]["hex"], &first["value"]["text"]),
        (&json!("00000007"), &json!("<é>"))
    );
    assert_eq!(
        (&first["headers"][0][1]["text"], &first["headers"][1][1]),
        (&json!("7"), &json!(null))
    );
    assert_eq!((&tombstone["key"]["text"], &tombstone["value"]), (&json!("gone"), &json!(null)));
    let headers = large["headers"].as_array().unwrap().len() as u64;
    assert_eq!(headers + large["omitted_headers"].as_u64().unwrap(), 10_000);
    assert_eq!(large["value"]["size"], 500_000);
    assert_eq!(unreadable["kind"], "unreadable");
    assert!(unreadable["problem"].as_str().unwrap().contains("more than 8 MiB"));
    assert_eq!(after["value"]["text"], "after");

    let alone = page(&node, "offset=2&limit=1");
    assert_eq!(alone["records"][0]["value"]["shown"], 192 << 10);
}

fn write_in_transaction(client: &mut TopicClient, producer: i64, sequence: i32) {
    let producer = Producer { id: ProducerId(producer), epoch: ProducerEpoch(0) };
    let batch = batch_of(b"paid").producer(producer, Sequence(sequence)).transactional().finish();
    let mut request = produce_request([(0, batch.into_bytes())]);
    request.transactional_id = Some(topic_name().0.into());
    let response = client.ask_any(PRODUCE_VERSION, &request).unwrap();
    check(response.responses[0].partition_responses[0].error_code).unwrap();
}

fn end_transaction(client: &mut TopicClient, producer: i64, commits: bool) {
    let topic = WritableTxnMarkerTopic::default().with_name(topic_name());
    let marker = WritableTxnMarker::default()
        .with_producer_id(producer.into())
        .with_transaction_result(commits)
        .with_topics(vec![topic.with_partition_indexes(vec![0])]);
    let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
    let response = client.ask_any(1, &request).unwrap();
    check(response.markers[0].topics[0].partitions[0].error_code).unwrap();
}

#[test]
fn markers_and_aborted_and_open_transactions_are_not_passed_off_as_data() {
    let unverified = "transaction.partition.verification.enable=false";
    let node = Node::isolated().with("--set", unverified).started();
    let mut client = node.create_topic(1, &[]);
    write_in_transaction(&mut client, 1, 0);
    write_in_transaction(&mut client, 2, 0);
    end_transaction(&mut client, 1, false);
    end_transaction(&mut client, 2, true);
    write_in_transaction(&mut client, 1, 1);
    end_transaction(&mut client, 1, true);
    write_in_transaction(&mut client, 1, 2);
    client.write(0, b"plain");
    let kinds = json!([
        "aborted",
        "data",
        "abort_marker",
        "commit_marker",
        "data",
        "commit_marker",
        "pending",
        "data"
    ]);
    for path in ["/api/records?topic=orders", "/api/records?topic=orders&offset=0"] {
        let page = await_json(&node, path, |it| column(&it["records"], "kind"), kinds.clone());
        assert_eq!(page["records"][2]["value"], Value::Null);
    }
}
