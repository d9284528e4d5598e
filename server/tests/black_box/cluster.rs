//! Several processes as one cluster.

use std::fs;

use anyhow::ensure;
use bytes::Bytes;
use skidway_perf::system::Signal;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::create_topics_request::CreatableTopic;
use skidway_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use skidway_protocol::messages::{DescribeQuorumRequest, TopicName};
use skidway_records::Batches;

use crate::client::{Client, batch_of, succeeded};
use crate::damage::{VALUE, flip};
use crate::eventually;
use crate::load::Load;
use crate::node::Node;

pub(crate) const BOTH: &str = "broker,controller";
const PARTITIONS: i32 = 6;

/// Node `n` is at index `n - 1`.
pub(crate) struct Cluster {
    nodes: Vec<Node>,
    voters: String,
    client: Client,
}

impl Cluster {
    /// Nodes with these roles, not yet running. Every controller is a voter.
    pub(crate) fn new(roles: &[&str]) -> Self {
        let nodes = Vec::from_iter(roles.iter().map(|_| Node::new()));
        let with_role = |role| {
            (1..)
                .zip(&nodes)
                .filter(move |(id, _)| roles[id - 1].contains(role))
        };
        let voters = with_role("controller").map(|(id, it)| format!("{id}@{}", it.peer_address()));
        let mut cluster = Self {
            voters: Vec::from_iter(voters).join(","),
            client: Client::new(with_role("broker").map(|(_, it)| it.address()).collect()),
            nodes: Vec::new(),
        };
        for ((id, node), roles) in (1..).zip(nodes).zip(roles) {
            cluster.nodes.push(cluster.member(node, id, roles));
        }
        cluster
    }

    fn member(&self, node: Node, id: i32, roles: &str) -> Node {
        let peers = node.peer_address();
        node.with("--node-id", id)
            .with("--roles", roles)
            .with("--voters", &self.voters)
            .with("--peer-listen", peers)
    }

    pub(crate) fn started(mut self) -> Self {
        self.nodes.iter_mut().for_each(Node::spawn);
        self.nodes.iter_mut().for_each(Node::await_ready);
        self
    }

    /// Three voters that hold three replicas of the topic, under load.
    fn loaded() -> (Self, Load) {
        let mut cluster = Self::new(&[BOTH; 3]).started();
        cluster.client.create(PARTITIONS, 3, &[]);
        let load = Load::start(&cluster.client, PARTITIONS);
        load.advance(10);
        (cluster, load)
    }

    pub(crate) fn node(&mut self, id: i32) -> &mut Node {
        &mut self.nodes[id as usize - 1]
    }

    fn active_controller(&mut self) -> i32 {
        let topic = TopicData::default()
            .with_topic_name(TopicName("__cluster_metadata".into()))
            .with_partitions(vec![PartitionData::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
        eventually(|| {
            let response = self.client.ask_any(0, &request)?;
            succeeded(response.error_code)?;
            let quorum = &response.topics[0].partitions[0];
            succeeded(quorum.error_code).map(|()| quorum.leader_id.0)
        })
    }

    /// Waits until each partition has `count` replicas, all in sync and none on `absent`.
    fn await_in_sync(&mut self, count: usize, absent: Option<i32>) {
        eventually(|| {
            for it in self.client.partitions()? {
                let whole = it.isr_nodes.len() == count && it.replica_nodes.len() == count;
                let moved = it.replica_nodes.iter().all(|id| Some(id.0) != absent);
                ensure!(whole && moved, "{it:?}");
            }
            Ok(())
        });
    }

    /// Checks every record, then stops the nodes and compares what their disks hold.
    fn finish(mut self, load: Load, replicas: usize) {
        load.advance(10);
        load.stop().assert_kept(&mut self.client);
        self.await_in_sync(replicas, None);
        self.nodes
            .iter_mut()
            .for_each(|it| it.signal(Signal::Terminate));
        assert!(self.nodes.iter_mut().all(|it| it.await_exit().success()));
        let mut held = Vec::from_iter(self.nodes.iter().map(batches_on_disk));
        held.retain(|batches| !batches.is_empty());
        assert_eq!(held.len(), replicas);
        assert!(held.iter().all(|it| *it == held[0]), "the replicas differ");
    }
}

fn batches_on_disk(node: &Node) -> Vec<Bytes> {
    let batches = |path| Batches::new(fs::read(path).unwrap().into()).map_while(Result::ok);
    let all = node.segments().into_iter().flat_map(batches);
    all.map(|batch| batch.into_bytes()).collect()
}

#[test]
fn three_nodes_form_a_cluster_in_any_order() {
    for order in [[1, 2, 3], [3, 2, 1], [2, 3, 1]] {
        let mut cluster = Cluster::new(&[BOTH; 3]);
        for id in order {
            cluster.node(id).spawn();
            cluster.node(id).await_line("listening for peers on ");
        }
        cluster.nodes.iter_mut().for_each(Node::await_ready);
        cluster.client.create(1, -1, &[]);
        cluster.await_in_sync(3, None);
        assert_eq!(cluster.client.produce(0, &batch_of(b"first").finish()), 0);
    }
}

#[test]
fn records_survive_killing_the_active_controller_then_each_node_then_all() {
    let (mut cluster, load) = Cluster::loaded();
    for id in [cluster.active_controller(), 1, 2, 3] {
        cluster.node(id).kill();
        load.advance(20);
        cluster.node(id).start();
    }
    cluster.nodes.iter_mut().for_each(Node::kill);
    cluster.started().finish(load, 3);
}

#[test]
fn records_survive_a_node_that_returns_from_an_old_copy_after_all_have_died() {
    let (mut cluster, load) = Cluster::loaded();
    let (dir, copy) = (
        cluster.node(1).data_dir(),
        cluster.node(1).scratch().join("copy"),
    );
    cluster.node(1).stop();
    let copied = std::process::Command::new("cp")
        .arg("-a")
        .args([&dir, &copy])
        .status();
    assert!(copied.unwrap().success());
    cluster.node(1).start();
    cluster.await_in_sync(3, None);
    load.advance(20);
    cluster.nodes.iter_mut().for_each(Node::kill);
    fs::remove_dir_all(&dir).unwrap();
    fs::rename(&copy, &dir).unwrap();
    let mut cluster = cluster.started();
    assert!(cluster.node(1).log().contains("is an old copy"));
    cluster.finish(load, 3);
}

#[test]
fn a_rolling_restart_keeps_every_record_and_returns_the_leaders() {
    let (mut cluster, load) = Cluster::loaded();
    for id in 1..=3 {
        cluster.node(id).stop();
        load.advance(10);
        cluster.node(id).start();
    }
    eventually(|| {
        let partitions = cluster.client.partitions()?;
        let preferred = partitions
            .iter()
            .all(|it| it.leader_id == it.replica_nodes[0]);
        ensure!(preferred, "{partitions:?}");
        Ok(())
    });
    cluster.finish(load, 3);
}

#[test]
fn a_follower_rejoins_a_partition_that_is_never_idle() {
    let mut cluster = Cluster::new(&["broker", "broker", "controller"]).started();
    cluster.client.create(1, 2, &[]);
    let load = Load::start(&cluster.client, 1);
    for id in [1, 2, 1] {
        cluster.node(id).stop();
        load.advance(10);
        cluster.node(id).start();
    }
    cluster.finish(load, 2);
}

#[test]
fn a_voter_with_a_wiped_disk_comes_back_whole() {
    let (mut cluster, load) = Cluster::loaded();
    cluster.node(2).kill();
    fs::remove_dir_all(cluster.node(2).data_dir()).unwrap();
    cluster.node(2).start();
    cluster.finish(load, 3);
}

#[test]
fn one_of_two_brokers_takes_over_and_the_other_catches_up() {
    let mut cluster = Cluster::new(&["broker", "broker", "controller"]).started();
    cluster.client.create(PARTITIONS, 2, &[]);
    let load = Load::start(&cluster.client, PARTITIONS);
    for id in [1, 2] {
        load.advance(10);
        cluster.await_in_sync(2, None);
        cluster.node(id).kill();
        load.advance(40);
        cluster.node(id).start();
    }
    cluster.finish(load, 2);
}

#[test]
fn the_replicas_of_a_broker_that_is_gone_for_good_are_rebuilt() {
    let mut cluster = Cluster::new(&[BOTH, BOTH, BOTH, "broker"]);
    for node in &mut cluster.nodes {
        node.change("--set", "replica.heal.after.ms=3000");
    }
    let mut cluster = cluster.started();
    cluster.client.create(PARTITIONS, 3, &[]);
    let load = Load::start(&cluster.client, PARTITIONS);
    load.advance(20);
    cluster.nodes.remove(0).kill();
    cluster.await_in_sync(3, Some(1));
    cluster.finish(load, 3);
}

#[test]
fn without_a_majority_of_voters_leaders_serve_and_changes_fail() {
    let roles = ["controller", "controller", "controller", "broker", "broker"];
    let mut cluster = Cluster::new(&roles).started();
    cluster.client.create(PARTITIONS, 2, &[]);
    let load = Load::start(&cluster.client, PARTITIONS);
    load.advance(10);
    let active = cluster.active_controller();
    let lost = [active, active % 3 + 1];
    lost.iter().for_each(|&id| cluster.node(id).kill());

    let another = CreatableTopic::default()
        .with_name(TopicName("another".into()))
        .with_num_partitions(1)
        .with_replication_factor(1);
    let error = cluster.client.try_create(another.clone()).unwrap_err();
    assert!(error.is::<ResponseError>(), "{error:#}");
    assert!(error.to_string().contains("controller"), "{error:#}");
    load.advance(40);

    lost.iter().for_each(|&id| cluster.node(id).spawn());
    cluster.active_controller();
    cluster.finish(load, 2);
}

#[test]
fn a_damaged_replica_repairs_itself_from_a_peer() {
    let mut cluster = Cluster::new(&[BOTH; 3]).started();
    cluster.client.create(1, 3, &[]);
    let values = Vec::from_iter((0..10).map(|index| vec![index; 1000]));
    for value in &values {
        cluster.client.produce(0, &batch_of(value).finish());
    }
    let preferred = eventually(|| cluster.client.partitions())[0].replica_nodes[0].0;
    cluster.node(preferred).stop();
    let whole = batches_on_disk(cluster.node(preferred));
    flip(&cluster.node(preferred).segments()[0], 4, VALUE);
    cluster.node(preferred).start();
    eventually(|| {
        // Damage is found by reading it, and an old client would stay with the interim leader.
        assert!(cluster.client.another().read(0, values.len()) == values);
        let repaired = batches_on_disk(cluster.node(preferred)) == whole;
        ensure!(repaired, "still damaged");
        Ok(())
    });
}

#[test]
fn a_second_node_with_the_same_id_is_refused() {
    let mut cluster = Cluster::new(&[BOTH, "broker"]).started();
    let mut twin = cluster.member(Node::new(), 2, "broker");
    twin.spawn();
    twin.assert_refuses(&["node id 2", "--node-id"]);
    cluster.node(2).await_ready();
}

#[test]
fn a_node_from_another_cluster_is_refused() {
    let mut cluster = Cluster::new(&[BOTH]).started();
    let mut other = Cluster::new(&[BOTH, "broker"]).started();
    let mut stranger = other.nodes.pop().unwrap();
    stranger.stop();
    drop(other);
    stranger.change("--voters", &cluster.voters);
    stranger.spawn();
    stranger.assert_refuses(&["cluster", "--voters"]);
    assert_eq!(cluster.client.metadata().unwrap().brokers.len(), 1);
}
