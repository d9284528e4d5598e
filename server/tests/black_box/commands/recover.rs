//! `recover`, and the procedures for backups, which run as the manual has them.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use skidway_client::{Producer, Record};
use skidway_test_kit::{Cluster, Node};

use super::cluster::await_status;
use super::{Skidway, numbers, skidway};

const STRICT: &str = "--replicas 3 --config min.insync.replicas=2";

/// Runs the first shell block under `heading` for `node`, and gives what it said.
#[track_caller]
fn follow(heading: &str, node: &Node) -> String {
    let page = include_str!("../../../../docs/guides/upgrades.md");
    let (_, section) = page.split_once(&format!("### {heading}\n")).unwrap();
    let (_, block) = section.split_once("```sh\n").unwrap();
    let (script, _) = block.split_once("```").unwrap();
    let binaries = Path::new(env!("CARGO_BIN_EXE_skidway")).parent().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-euc", script]).env_clear();
    shell.env("PATH", format!("{}:/usr/bin:/bin", binaries.display()));
    shell.env("DATA_DIR", node.data_dir());
    shell.env("BACKUP", node.directory().join("backup.tar"));
    let answers = node.directory().join("answers");
    fs::write(&answers, "y\n").unwrap();
    let output = shell.stdin(fs::File::open(answers).unwrap()).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{said}");
    said
}

fn recover(node: &Node, flags: &str) -> Skidway {
    Skidway::new(&format!("recover {}{flags}", node.data_dir().display()))
}

fn small(node: &mut Node) {
    node.change("--shards", 1);
    node.change("--set", "offsets.topic.num.partitions=2");
    node.change("--set", "transaction.state.log.num.partitions=2");
    node.change("--set", "transaction.state.log.replication.factor=3");
    node.change("--set", "transaction.state.log.min.isr=2");
    node.change("--set", "group.initial.rebalance.delay.ms=0");
}

/// Three voters with ten records in `orders`.
fn cluster_with_orders() -> Cluster {
    let mut cluster = Cluster::isolated(&[Cluster::COMBINED; 3]);
    (1..=3).for_each(|id| small(cluster.node(id)));
    let mut cluster = cluster.started();
    await_whole(cluster.node(1));
    skidway(cluster.node(1), &format!("topic create orders {STRICT}")).text();
    produce(cluster.node(1), 0..10);
    await_whole(cluster.node(1));
    cluster
}

fn produce(node: &Node, values: std::ops::Range<usize>) {
    skidway(node, "produce orders").fed(numbers(values)).text();
}

fn read(node: &Node, topic: &str) -> String {
    skidway(node, &format!("consume {topic} --from-beginning --read-committed")).text()
}

/// Waits for three voters and three brokers, with every replica in sync, and gives the status.
fn await_whole(node: &Node) -> Value {
    await_status(node, |status| {
        let has_three = |name| status[name].as_array().unwrap().len() == 3;
        let is_quiet = status["healthy"] == true && status["partitions"] == json!([]);
        is_quiet && has_three("voters") && has_three("brokers")
    })
}

fn lose_disk(node: &Node) {
    fs::remove_dir_all(node.data_dir()).unwrap();
}

fn commit_in_a_transaction(node: &Node, topic: &str) {
    let builder = Producer::builder(&node.address().to_string()).transactional_id("till");
    let producer = builder.connect_blocking().unwrap();
    producer.begin_transaction().unwrap();
    producer.send(Record::to(topic).value("paid")).unwrap();
    producer.commit_transaction().unwrap();
}

#[test]
fn one_survivor_of_three_serves_alone_refuses_the_old_nodes_and_grows_back() {
    let mut cluster = cluster_with_orders();
    let in_group = "consume orders --group billing --from-beginning --until-end";
    assert_eq!(skidway(cluster.node(1), in_group).text(), numbers(0..10));
    let id = await_whole(cluster.node(2))["cluster"].clone();
    recover(cluster.node(2), " --yes").fails(1, &["running", "stop it"]);
    // The others go on for a while, and give out numbers that the survivor never hears of.
    cluster.node(2).kill();
    cluster.node(3).stop();
    cluster.node(3).start();
    let unseen = cluster.node(3).client().admin.new_producer().unwrap();
    [1, 3].into_iter().for_each(|id| cluster.node(id).kill());

    recover(cluster.node(2), "").fails(1, &["voters (1,3)", "is lost", "--yes"]);
    recover(cluster.node(2), "").fed("n\n").fails(1, &["nothing was changed"]);
    let said = follow("Losing a majority", cluster.node(2));
    assert!(said.contains("Node 2 is the only voter"), "{said}");
    assert!(recover(cluster.node(2), "").text().contains("already"));
    let inspect = format!("inspect {}", cluster.node(2).data_dir().display());
    assert_eq!(Skidway::new(&inspect).json()["cluster"], id);

    let survivor = cluster.node(2);
    survivor.start();
    assert!(survivor.client().admin.new_producer().unwrap().id > unseen.id);
    produce(survivor, 10..20);
    assert_eq!(skidway(survivor, in_group).text(), numbers(10..20));
    skidway(survivor, &format!("topic create refunds {STRICT}")).text();
    commit_in_a_transaction(survivor, "refunds");

    [1, 3].into_iter().for_each(|id| cluster.node(id).spawn());
    for id in [1, 3] {
        let node = cluster.node(id);
        node.assert_refuses(&["skidway recover", "empty the data directories"]);
        lose_disk(node);
    }
    [1, 3].into_iter().for_each(|id| cluster.node(id).spawn());
    assert_eq!(await_whole(cluster.node(2))["cluster"], id);

    // The new nodes are a majority, and have every record.
    await_whole(cluster.node(1));
    cluster.node(2).stop();
    produce(cluster.node(1), 20..30);
    assert_eq!(read(cluster.node(1), "orders"), numbers(0..30));
    assert_eq!(read(cluster.node(1), "refunds"), "paid\n");
    // One replica is no longer enough.
    cluster.node(3).kill();
    let alone = format!("produce orders --timeout 2s --bootstrap {}", cluster.node(1).address());
    assert_ne!(Skidway::new(&alone).fed("30\n").run().code, Some(0));
}

#[test]
fn a_node_with_several_directories_is_recovered_in_its_main_one() {
    let mut cluster = Cluster::isolated(&[Cluster::COMBINED; 3]);
    let (main, second) = (cluster.node(1).data_dir(), cluster.node(1).directory().join("second"));
    let (main, second) = (main.display(), second.display());
    cluster.node(1).change("--data-dir", format!("{main},{second}"));
    let mut cluster = cluster.started();
    await_whole(cluster.node(1));
    skidway(cluster.node(1), &format!("topic create orders --partitions 2 {STRICT}")).text();
    let produce = |node: &Node, partition, value| {
        skidway(node, &format!("produce orders --partition {partition}")).fed(value).text()
    };
    (0..2).for_each(|partition| _ = produce(cluster.node(1), partition, "old"));
    await_whole(cluster.node(1));
    // It leaves the ISRs as it stops.
    cluster.node(1).stop();
    (2..=3).for_each(|id| cluster.node(id).kill());

    Skidway::new(&format!("recover {second} --yes")).fails(2, &["not the one with the metadata"]);
    let scratch = cluster.node(1).directory().display();
    Skidway::new(&format!("recover {scratch} --yes")).fails(2, &["not a data directory"]);
    let report = recover(cluster.node(1), " --dry-run").json();
    let behind = [0, 1].map(|index| json!({ "topic": "orders", "partition": index }));
    assert_eq!((&report["out_of_sync"], &report["recovered"]), (&json!(behind), &json!(false)));
    let warning =
        "2 partitions may have lost records, since this node was not in sync:\n  orders: 0,1";
    let finished = Skidway::new(&format!("recover {second} {main} --yes")).run();
    assert!(finished.ended_with(0, &[warning]), "{finished:?}");

    cluster.node(1).start();
    for partition in 0..2 {
        produce(cluster.node(1), partition, "new");
        assert_eq!(read(cluster.node(1), &format!("orders --partition {partition}")), "old\nnew\n");
    }
}

#[test]
fn a_single_node_is_restored_from_its_backup() {
    let mut node = Node::isolated().started();
    produce(&node, 0..10);
    node.stop();
    follow("Taking a backup", &node);
    node.start();
    produce(&node, 10..15);
    let later = node.client().admin.new_producer().unwrap();
    node.kill();
    lose_disk(&node);

    follow("Restoring a single node", &node);
    node.start();
    assert!(node.client().admin.new_producer().unwrap().id > later.id);
    produce(&node, 10..20);
    assert_eq!(read(&node, "orders"), numbers(0..20));
}

#[test]
fn one_node_of_a_cluster_and_then_all_of_them_are_restored_from_backups() {
    let mut cluster = cluster_with_orders();
    skidway(cluster.node(1), "topic create lone --replicas 1 --partitions 3").text();
    for partition in 0..3 {
        let command = format!("produce lone --partition {partition}");
        skidway(cluster.node(1), &command).fed("only").text();
    }
    // Each backup has ten records more than the one before.
    for id in 1..=3 {
        cluster.node(id).stop();
        follow("Taking a backup", cluster.node(id));
        cluster.node(id).start();
        produce(cluster.node(id), id as usize * 10..id as usize * 10 + 10);
        await_whole(cluster.node(id));
    }

    cluster.node(1).kill();
    lose_disk(cluster.node(1));
    follow("Restoring one node of a cluster", cluster.node(1));
    cluster.node(1).start();
    await_whole(cluster.node(1));
    assert_eq!(read(cluster.node(1), "orders"), numbers(0..40));
    assert_eq!(read(cluster.node(1), "lone"), "only\n".repeat(3));

    // Node 3's backup has records that node 2's lacks, and must give them up.
    for id in 1..=3 {
        cluster.node(id).kill();
        lose_disk(cluster.node(id));
    }
    follow("Restoring a single node", cluster.node(2));
    cluster.node(2).start();
    for id in [1, 3] {
        follow("Restoring one node of a cluster", cluster.node(id));
        cluster.node(id).spawn();
    }
    await_whole(cluster.node(2));
    await_whole(cluster.node(3));
    assert_eq!(read(cluster.node(3), "lone"), "only\n".repeat(3));
    produce(cluster.node(3), 100..110);
    cluster.node(2).stop();
    assert_eq!(read(cluster.node(3), "orders"), numbers(0..20) + &numbers(100..110));
}
