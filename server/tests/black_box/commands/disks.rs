//! `skidway disk`, and the moves between data directories that it asks for.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use anyhow::ensure;
use serde_json::json;
use skidway_test_kit::{Node, eventually, files_under};

use super::skidway;

#[test]
fn the_only_replica_moves_between_disks_under_load_and_is_whole_after_a_kill() {
    let mut node = Node::isolated();
    let dirs = [node.data_dir(), node.directory().join("second")];
    let [main, second] = dirs.each_ref().map(|it| it.to_str().unwrap());
    let start = |node: &mut Node| node.start_with(|it| _ = it.args(["--data-dir", second]));
    start(&mut node);
    let mut client = node.create_topic(1, &[("segment.bytes", "1048576")]);
    let topic = skidway_test_kit::client::topic_name().to_string();
    let value = |number: usize| format!("{number:20000}").into_bytes();
    (0..150).for_each(|number| _ = client.write(0, &value(number)));

    let is_done = AtomicBool::new(false);
    let count = thread::scope(|scope| {
        let produce = scope.spawn(|| {
            let numbers = (150..1000).take_while(|_| !is_done.load(Relaxed));
            150 + numbers.map(|it| assert_eq!(client.write(0, &value(it)), it as i64)).count()
        });
        for path in [second, main, second] {
            let said = skidway(&node, &format!("disk move {topic} --to {path}")).text();
            assert!(said.contains(&format!("has 1 replica of {topic} in {path}")), "{said}");
        }
        is_done.store(true, Relaxed);
        produce.join().unwrap()
    });
    node.await_line(&format!("moved {topic}-0 to {second:?}"));
    node.kill();
    start(&mut node);
    assert_eq!(client.read(0, count), Vec::from_iter((0..count).map(value)));
    eventually(|| {
        ensure!(
            files_under(&dirs[0].join("logs")).is_empty() && !dirs[0].join("set-aside").exists()
        );
        Ok(())
    });

    let listed = skidway(&node, "disk list").json();
    assert_eq!((&listed[0]["path"], &listed[0]["replicas"]), (&json!(main), &json!([])));
    assert_eq!(
        (&listed[1]["path"], &listed[1]["replicas"][0]["topic"]),
        (&json!(second), &json!(topic))
    );
    let rows = skidway(&node, &format!("disk list --broker {}", node.id())).rows();
    assert!(rows[2].starts_with(&format!("{} {second} online 1 0 ", node.id())), "{rows:?}");
    assert!(rows[5].starts_with(&format!("{second} {topic} 0 ")), "{rows:?}");

    let moving = |rest: &str| skidway(&node, &format!("disk move {topic} {rest}"));
    assert_eq!(moving("--to any").json()["partitions"], json!([0]));
    moving("--to /nowhere").fails(1, &["no data directory /nowhere", second]);
    moving(&format!("--partition 7 --to {main}")).fails(1, &[&format!("no replica of {topic}-7")]);
    moving("--broker 9 --to any").fails(1, &["no broker 9"]);
}
