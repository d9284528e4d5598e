//! Several processes as one cluster.

use std::fs;

use anyhow::ensure;
use bytes::Bytes;
use skidway_protocol::ResponseError;
use skidway_records::Batches;
use skidway_test_kit::client::{Topic, TopicClient};
use skidway_test_kit::system::Signal;
use skidway_test_kit::{Cluster, Node, eventually};

use crate::damage::{VALUE, flip};
use crate::load::Load;

const PARTITIONS: i32 = 6;
const COMBINED: &str = Cluster::COMBINED;

fn client(cluster: &Cluster) -> TopicClient {
    TopicClient::new(cluster.addresses.clone())
}

/// Starts a cluster, and a load on a new topic.
fn loaded(cluster: Cluster, partitions: i32, replicas: i16) -> (Cluster, Load) {
    let cluster = cluster.started();
    client(&cluster).create(partitions, replicas, &[]);
    let load = Load::start(&client(&cluster), partitions);
    (cluster, load)
}

/// Three voters that hold three replicas of the topic, under load.
fn three_loaded_voters() -> (Cluster, Load) {
    let (cluster, load) = loaded(Cluster::isolated(&[COMBINED; 3]), PARTITIONS, 3);
    load.advance(10);
    (cluster, load)
}

fn active_controller(cluster: &Cluster) -> i32 {
    cluster.admin().active_controller().unwrap().0
}

/// Waits until each partition has `count` replicas, all in sync and none on `absent`.
fn await_in_sync(cluster: &Cluster, count: usize, absent: Option<i32>) {
    let mut client = client(cluster);
    eventually(|| {
        for it in client.partitions()? {
            let in_sync = it.isr_nodes.len() == count && it.replica_nodes.len() == count;
            let moved = it.replica_nodes.iter().all(|id| Some(id.0) != absent);
            ensure!(in_sync && moved, "{it:?}");
        }
        Ok(())
    });
}

/// Checks every record, then stops the nodes and compares what their disks hold.
fn finish(mut cluster: Cluster, load: Load, replicas: usize) {
    load.advance(10);
    load.stop().assert_kept(&mut client(&cluster));
    await_in_sync(&cluster, replicas, None);
    let nodes = &mut cluster.nodes;
    nodes.iter_mut().for_each(|it| it.signal(Signal::Terminate));
    assert!(nodes.iter_mut().all(|it| it.await_exit().success()));
    let mut held = Vec::from_iter(nodes.iter().map(batches_on_disk));
    held.retain(|batches| !batches.is_empty());
    assert_eq!(held.len(), replicas);
    assert!(held.iter().all(|it| *it == held[0]), "the replicas differ");
}

fn batches_on_disk(node: &Node) -> Vec<Bytes> {
    let batches = |path| Batches::new(fs::read(path).unwrap().into()).map_while(Result::ok);
    let all = node.segments().into_iter().flat_map(batches);
    all.map(|batch| batch.into_bytes()).collect()
}

#[test]
fn three_nodes_form_a_cluster_in_any_order() {
    for order in [[1, 2, 3], [3, 2, 1], [2, 3, 1]] {
        let mut cluster = Cluster::isolated(&[COMBINED; 3]);
        for id in order {
            cluster.node(id).spawn();
            cluster.node(id).await_line("listening for peers on ");
        }
        cluster.nodes.iter_mut().for_each(Node::await_ready);
        client(&cluster).create(1, -1, &[]);
        await_in_sync(&cluster, 3, None);
        assert_eq!(client(&cluster).write(0, b"first"), 0);
    }
}

#[test]
fn records_survive_killing_the_active_controller_then_each_node_then_all() {
    let (mut cluster, load) = three_loaded_voters();
    for id in [active_controller(&cluster), 1, 2, 3] {
        cluster.node(id).kill();
        load.advance(20);
        cluster.node(id).start();
    }
    cluster.nodes.iter_mut().for_each(Node::kill);
    finish(cluster.started(), load, 3);
}

#[test]
fn records_survive_a_node_that_returns_from_an_old_copy_after_all_have_died() {
    let (mut cluster, load) = three_loaded_voters();
    let (dir, copy) = (cluster.node(1).data_dir(), cluster.node(1).directory().join("copy"));
    cluster.node(1).stop();
    let copied = std::process::Command::new("cp").arg("-a").args([&dir, &copy]).status();
    assert!(copied.unwrap().success());
    cluster.node(1).start();
    await_in_sync(&cluster, 3, None);
    load.advance(20);
    cluster.nodes.iter_mut().for_each(Node::kill);
    fs::remove_dir_all(&dir).unwrap();
    fs::rename(&copy, &dir).unwrap();
    let mut cluster = cluster.started();
    assert!(cluster.node(1).log().contains("is an old copy"));
    finish(cluster, load, 3);
}

#[test]
fn a_rolling_restart_keeps_every_record_and_returns_the_leaders() {
    let (mut cluster, load) = three_loaded_voters();
    for id in 1..=3 {
        cluster.node(id).stop();
        load.advance(10);
        cluster.node(id).start();
    }
    let mut client = client(&cluster);
    eventually(|| {
        let partitions = client.partitions()?;
        let preferred = partitions.iter().all(|it| it.leader_id == it.replica_nodes[0]);
        ensure!(preferred, "{partitions:?}");
        Ok(())
    });
    finish(cluster, load, 3);
}

#[test]
fn a_follower_rejoins_a_partition_that_is_never_idle() {
    let (mut cluster, load) = loaded(Cluster::isolated(&["broker", "broker", "controller"]), 1, 2);
    for id in [1, 2, 1] {
        cluster.node(id).stop();
        load.advance(10);
        cluster.node(id).start();
    }
    finish(cluster, load, 2);
}

#[test]
fn a_voter_with_a_wiped_disk_is_rebuilt() {
    let (mut cluster, load) = three_loaded_voters();
    cluster.node(2).kill();
    fs::remove_dir_all(cluster.node(2).data_dir()).unwrap();
    cluster.node(2).start();
    finish(cluster, load, 3);
}

#[test]
fn one_of_two_brokers_takes_over_and_the_other_catches_up() {
    let (mut cluster, load) =
        loaded(Cluster::isolated(&["broker", "broker", "controller"]), PARTITIONS, 2);
    for id in [1, 2] {
        load.advance(10);
        await_in_sync(&cluster, 2, None);
        cluster.node(id).kill();
        load.advance(40);
        cluster.node(id).start();
    }
    finish(cluster, load, 2);
}

#[test]
fn the_replicas_of_a_broker_that_is_gone_for_good_are_rebuilt() {
    let mut cluster = Cluster::isolated(&[COMBINED, COMBINED, COMBINED, "broker"]);
    for node in &mut cluster.nodes {
        node.change("--set", "replica.heal.after.ms=3000");
    }
    let (mut cluster, load) = loaded(cluster, PARTITIONS, 3);
    load.advance(20);
    cluster.nodes.remove(0).kill();
    await_in_sync(&cluster, 3, Some(1));
    finish(cluster, load, 3);
}

#[test]
fn without_a_majority_of_voters_leaders_serve_and_changes_fail() {
    let roles = ["controller", "controller", "controller", "broker", "broker"];
    let (mut cluster, load) = loaded(Cluster::isolated(&roles), PARTITIONS, 2);
    load.advance(10);
    let active = active_controller(&cluster);
    let lost = [active, active % 3 + 1];
    lost.iter().for_each(|&id| cluster.node(id).kill());

    let another = Topic::new("another", 1, 1);
    let error = cluster.admin().request_creation(&another, 5_000).unwrap_err();
    assert!(error.is::<ResponseError>(), "{error:#}");
    assert!(error.to_string().contains("controller"), "{error:#}");
    load.advance(40);

    lost.iter().for_each(|&id| cluster.node(id).spawn());
    active_controller(&cluster);
    finish(cluster, load, 2);
}

#[test]
fn a_damaged_replica_repairs_itself_from_a_peer() {
    let mut cluster = Cluster::isolated(&[COMBINED; 3]).started();
    client(&cluster).create(1, 3, &[]);
    let values = Vec::from_iter((0..10).map(|index| vec![index; 1000]));
    for value in &values {
        client(&cluster).write(0, value);
    }
    let preferred = eventually(|| client(&cluster).partitions())[0].replica_nodes[0].0;
    cluster.node(preferred).stop();
    let whole = batches_on_disk(cluster.node(preferred));
    flip(&cluster.node(preferred).segments()[0], 4, VALUE);
    cluster.node(preferred).start();
    eventually(|| {
        // Damage is found by reading it, and an old client would stay with the interim leader.
        assert!(client(&cluster).read(0, values.len()) == values);
        let repaired = batches_on_disk(cluster.node(preferred)) == whole;
        ensure!(repaired, "still damaged");
        Ok(())
    });
}

#[test]
fn a_second_node_with_the_same_id_is_refused() {
    let mut cluster = Cluster::isolated(&[COMBINED, "broker"]).started();
    let mut twin = Node::isolated().member(2, "broker", &cluster.voters);
    twin.assert_refuses_to_start(&["node id 2", "--node-id"]);
    cluster.node(2).await_ready();
}

#[test]
fn a_node_from_another_cluster_is_refused() {
    let cluster = Cluster::isolated(&[COMBINED]).started();
    let mut other = Cluster::isolated(&[COMBINED, "broker"]).started();
    let mut stranger = other.nodes.pop().unwrap();
    stranger.stop();
    drop(other);
    stranger.change("--voters", &cluster.voters);
    stranger.assert_refuses_to_start(&["cluster", "--voters"]);
    assert_eq!(client(&cluster).metadata().unwrap().brokers.len(), 1);
}
