//! Nodes with several data directories, of which one fails, goes missing or comes back.

use std::time::Duration;

use skidway_protocol::ResponseError;
use skidway_protocol::messages::elect_leaders_request::TopicPartitions;
use skidway_protocol::messages::{DescribeLogDirsRequest, ElectLeadersRequest, TopicName};
use skidway_sim::Outage;
use skidway_simulator::{Acks, Cluster, NewTopic, NodeId, NodeSpec, Offset, Status};

use crate::raw_client::{self, RawClient};
use crate::{ONE, batch_of, orders};

const MAIN: &str = NodeSpec::DATA_DIR;
const SECOND: &str = "/second";
const ALL: [i32; 4] = [0, 1, 2, 3];
/// Where the partitions of the first topic go, on a node that has a replica of each.
const ON_MAIN: [i32; 2] = [0, 2];
const ON_SECOND: [i32; 2] = [1, 3];

/// Brokers with two directories each, and a topic with "before" in every replica.
fn cluster(brokers: i32, topic: impl FnOnce(NewTopic) -> NewTopic) -> Cluster {
    let voters = Vec::from_iter(1..=brokers);
    let spec = |id| match brokers {
        1 => NodeSpec::alone(id),
        _ => NodeSpec::member(id, &voters),
    };
    let nodes = (1..=brokers).map(|id| spec(id).set("log.dirs", [MAIN, SECOND].join(",")));
    let orders = topic(orders().partitions(4).replicas(brokers as usize));
    let cluster = Cluster::with_nodes(nodes, 7).with_topic(orders);
    produce(&cluster, &ALL, "before");
    cluster
}

fn restart_with(cluster: &mut Cluster, dirs: &[&str]) {
    cluster.add(cluster.node(ONE).spec.clone().set("log.dirs", dirs.join(",")));
}

#[track_caller]
fn settle_with(cluster: &mut Cluster, dirs: &[&str]) {
    restart_with(cluster, dirs);
    cluster.settle();
}

#[track_caller]
fn produce(cluster: &Cluster, partitions: &[i32], value: &str) {
    for &index in partitions {
        let attempt = || cluster.produce(("orders", index), value, Acks::All);
        cluster.eventually(attempt).unwrap();
    }
}

/// Has the node write to each partition's directory, whatever comes of it.
fn touch(cluster: &Cluster, node: NodeId, partitions: &[i32]) -> Vec<bool> {
    let attempt = |&index| cluster.produce_at(node, ("orders", index), "doubtful", Acks::All);
    partitions.iter().map(|it| attempt(it).is_ok()).collect()
}

/// A produce that was retried may be there twice.
#[track_caller]
fn assert_holds(cluster: &Cluster, node: NodeId, partitions: &[i32], expected: &[&str]) {
    for &index in partitions {
        let held = cluster.eventually(|| {
            let log = cluster.log_at(node, ("orders", index));
            let mut values = log.map_err(|error| error.to_string())?.texts();
            values.dedup();
            (values == expected).then_some(()).ok_or(format!("{values:?}"))
        });
        assert_eq!(held, Ok(()), "orders-{index} on node {node}");
    }
}

#[track_caller]
fn assert_offline(cluster: &Cluster, partitions: &[i32]) {
    cluster.run_for(Duration::from_secs(10));
    for &index in partitions {
        let state = cluster.partition(("orders", index));
        assert_eq!((state.leader, state.isr), (None, vec![]), "orders-{index}");
    }
}

/// The partitions in each directory as DescribeLogDirs lists them; `None` for one that is offline.
fn directories(cluster: &Cluster, node: NodeId) -> Vec<(String, Option<Vec<i32>>)> {
    let request = DescribeLogDirsRequest::default().with_topics(None);
    let results = cluster.call(node, 4, &request).unwrap().results.into_iter();
    let described = results.map(|dir| {
        let partitions = dir.topics.iter().flat_map(|topic| &topic.partitions);
        let indexes = partitions.map(|it| it.partition_index).collect();
        let is_offline = dir.error_code == ResponseError::KafkaStorageError.code();
        (dir.log_dir.to_string(), (!is_offline).then_some(indexes))
    });
    described.collect()
}

fn listed(dir: &str, partitions: &[i32]) -> (String, Option<Vec<i32>>) {
    (dir.into(), Some(partitions.into()))
}

fn files_under(cluster: &Cluster, node: NodeId, dir: &str) -> usize {
    let files = cluster.machine(node).disk().files().into_iter();
    files.filter(|(path, _)| path.starts_with(dir)).count()
}

pub(crate) fn elect_uncleanly(cluster: &Cluster, via: NodeId, index: i32) {
    let partition = TopicPartitions::default()
        .with_topic(TopicName("orders".into()))
        .with_partitions(vec![index]);
    let request = ElectLeadersRequest::default()
        .with_election_type(1)
        .with_topic_partitions(Some(vec![partition]))
        .with_timeout_ms(2000);
    let response = cluster.call(via, 2, &request).unwrap();
    let result = &response.replica_election_results[0].partition_result[0];
    assert_eq!(result.error_code, 0, "{result:?}");
}

#[track_caller]
fn assert_ends(cluster: &Cluster, words: &[&str]) {
    let ended = cluster.eventually(|| match cluster.node(ONE).status() {
        Status::Failed(message) => Ok(message),
        status => Err(status),
    });
    let message = ended.unwrap();
    assert!(words.iter().all(|it| message.contains(it)), "{message}");
}

#[test]
fn replicas_are_spread_and_stay_put_whatever_the_order_of_the_list() {
    let mut cluster = cluster(1, |it| it);
    let (main, second) = (listed(MAIN, &ON_MAIN), listed(SECOND, &ON_SECOND));
    assert_eq!(directories(&cluster, ONE), [main.clone(), second.clone()]);

    cluster.lose_power(ONE);
    cluster.node_mut(ONE).spec.shards = 3;
    settle_with(&mut cluster, &["/third", SECOND, MAIN]);
    assert_holds(&cluster, ONE, &ALL, &["before"]);
    cluster.create_topic(NewTopic::named("later").partitions(2)).unwrap();
    let third = listed("/third", &[0, 1]);
    assert_eq!(directories(&cluster, ONE), [third, second, main]);
}

#[test]
fn a_node_with_one_directory_takes_a_second_and_both_may_move() {
    let mut cluster = Cluster::with_brokers(1, 7).with_topic(orders().partitions(2));
    produce(&cluster, &[0, 1], "before");
    assert_eq!(files_under(&cluster, ONE, "/data/roster.a"), 0);

    settle_with(&mut cluster, &[SECOND, MAIN]);
    cluster.block_on(cluster.client().add_partitions(ONE, "orders", 4)).unwrap();
    produce(&cluster, &[2, 3], "before");

    cluster.crash(ONE);
    for (from, to) in [(MAIN, "/swap"), (SECOND, MAIN), ("/swap", SECOND)] {
        cluster.machine(ONE).disk().rename(from, to);
    }
    cluster.restart(ONE);
    cluster.settle();
    assert_holds(&cluster, ONE, &ALL, &["before"]);
    let expected = [listed(SECOND, &[0, 1]), listed(MAIN, &[2, 3])];
    assert_eq!(directories(&cluster, ONE), expected);
}

#[test]
fn a_failed_disk_costs_only_its_own_replicas_which_are_rebuilt_on_the_other() {
    for outage in [Outage::Errors, Outage::Silence] {
        let cluster = cluster(3, |it| it);
        let epochs = |all: [i32; 2]| all.map(|it| cluster.partition(("orders", it)).epoch);
        let (spared, struck) = (epochs(ON_MAIN), epochs(ON_SECOND));
        let node = cluster.leader_of(("orders", 1));

        cluster.machine(node).disk().cut_off(SECOND, outage);
        produce(&cluster, &ALL, "after");
        cluster.settle();

        assert_eq!(cluster.node(node).status(), Status::Running);
        assert_eq!(epochs(ON_MAIN), spared, "{outage:?}");
        assert!(epochs(ON_SECOND).iter().zip(struck).all(|(a, b)| *a > b));
        assert_holds(&cluster, node, &ALL, &["before", "after"]);
        let expected = [listed(MAIN, &ALL), (SECOND.into(), None)];
        assert_eq!(directories(&cluster, node), expected);
        let gauges = ["offline_directories", "offline_replicas", "replica_rebuilds"];
        assert_eq!(gauges.map(|it| cluster.node(node).metric(it)), [1, 0, 2]);
    }
}

/// Brokers with one shard, two directories and little memory, whose topic has four partitions.
fn small_cluster(brokers: i32) -> Cluster {
    let mut cluster = cluster(brokers, |it| it);
    for id in cluster.ids() {
        cluster.shut_down(id);
        // Or the leaders that the restarts have moved would move back during a story.
        let spec = cluster.node(id).spec.clone().set("auto.leader.rebalance.enable", false);
        cluster.add(spec.shards(1).memory(4 << 20));
    }
    cluster.settle();
    cluster
}

/// Begins to send a partition 2 MB without waiting for replies, which is more than may be unwritten.
/// The sizes of the records count up from 10,000.
fn flood(cluster: &Cluster, index: i32) {
    let client = RawClient::connect(cluster, cluster.leader_of(("orders", index)), "flood");
    cluster.client().host().spawn(async move {
        for size in 10_000..10_200 {
            let mut request = raw_client::produce(size).with_acks(0);
            request.topic_data[0].partition_data[0].index = index;
            client.send(client.frame(9, &request)).await;
        }
        std::future::pending().await
    });
    cluster.run_for(Duration::from_secs(1));
}

/// Writes more to a partition than may be unwritten, and gives the time that this took.
fn time_to_write(cluster: &Cluster, index: i32) -> Duration {
    let (client, leader) = (cluster.client(), cluster.leader_of(("orders", index)));
    let (began, batch) = (client.host().now(), batch_of(20_000).finish());
    for _ in 0..100 {
        cluster.block_on(client.produce(leader, ("orders", index), &batch, Acks::All)).unwrap();
    }
    client.host().now() - began
}

#[test]
fn a_disk_that_is_behind_holds_up_no_producer_of_the_other_and_keeps_to_its_memory() {
    let cluster = small_cluster(1);
    cluster.machine(ONE).disk().cut_off(SECOND, Outage::Silence);
    flood(&cluster, 1);
    let unwritten = cluster.node(ONE).metric("unwritten_bytes");
    assert!((512 << 10..1 << 20).contains(&unwritten), "{unwritten} bytes");
    assert!(time_to_write(&cluster, 0) < Duration::from_secs(2));
    assert_eq!(cluster.node(ONE).metric("offline_directories"), 0);
}

#[test]
fn batches_that_wait_for_one_of_two_disks_keep_their_order() {
    let cluster = small_cluster(1);
    cluster.machine(ONE).disk().stall(Duration::from_secs(3));
    flood(&cluster, 1);
    assert!(cluster.node(ONE).metric("produced_records") < 150);
    cluster.read(("orders", 1), Offset(200));
    let values = cluster.read_all(("orders", 1));
    assert!(values[1..].iter().map(String::len).eq(10_000..10_200));
}

#[test]
fn a_follower_with_a_disk_that_is_behind_goes_on_copying_to_the_other() {
    let cluster = small_cluster(3);
    // One connection then carries the batches for both disks.
    let leader = cluster.leader_of(("orders", 0));
    let slow = *ON_SECOND.iter().find(|&&it| cluster.leader_of(("orders", it)) == leader).unwrap();
    let follower = cluster.ids().into_iter().find(|&it| it != leader).unwrap();
    cluster.machine(follower).disk().cut_off(SECOND, Outage::Silence);
    (0..3).for_each(|_| flood(&cluster, slow));
    assert!(time_to_write(&cluster, 0) < Duration::from_secs(3));
    assert!(cluster.partition(("orders", 0)).isr.contains(&follower));
    assert!(cluster.node(follower).metric("unwritten_bytes") < 3 << 19);
}

#[test]
fn a_lone_replica_on_a_failed_disk_is_offline_until_the_disk_is_back() {
    let mut cluster = cluster(1, |it| it.config("unclean.leader.election.enable", true));
    cluster.machine(ONE).disk().cut_off(SECOND, Outage::Errors);
    assert_eq!(touch(&cluster, ONE, &ON_SECOND), [false, false]);
    // The other shard must not start deleting files because the disk works again.
    cluster.machine(ONE).disk().reconnect();
    assert_offline(&cluster, &ON_SECOND);
    produce(&cluster, &ON_MAIN, "meanwhile");
    assert_eq!(cluster.node(ONE).readiness(), Ok(()));
    assert_eq!(cluster.node(ONE).metric("offline_replicas"), 2);

    cluster.shut_down(ONE);
    cluster.restart(ONE);
    cluster.settle();
    assert_holds(&cluster, ONE, &ON_MAIN, &["before", "meanwhile"]);
    assert_holds(&cluster, ONE, &ON_SECOND, &["before"]);
}

#[test]
fn a_read_that_meets_the_failure_is_answered() {
    let mut cluster = cluster(1, |it| it);
    cluster.shut_down(ONE);
    cluster.restart(ONE);
    cluster.settle();
    cluster.run_for(Duration::from_secs(1));
    cluster.machine(ONE).disk().cut_off(SECOND, Outage::Errors);
    let error = cluster.log_at(ONE, ("orders", 1)).unwrap_err();
    assert_eq!(error.code(), Some(ResponseError::NotLeaderOrFollower));
}

#[test]
fn a_directory_that_is_unlisted_empty_or_unreadable_at_a_start_leaves_lone_replicas_offline() {
    let mut cluster = cluster(1, |it| it);
    let disk = cluster.machine(ONE).disk().clone();
    let mut start_without_it = |dirs: &[&str], prepare: &dyn Fn()| {
        cluster.lose_power(ONE);
        prepare();
        restart_with(&mut cluster, dirs);
        assert_offline(&cluster, &ON_SECOND);
        assert_eq!(touch(&cluster, ONE, &ON_SECOND), [false, false]);
        assert_holds(&cluster, ONE, &ON_MAIN, &["before"]);
    };
    start_without_it(&[MAIN], &|| ());
    start_without_it(&[SECOND, MAIN], &|| disk.cut_off(SECOND, Outage::Errors));
    disk.reconnect();
    start_without_it(&[SECOND, MAIN], &|| disk.rename(SECOND, "/unmounted"));

    settle_with(&mut cluster, &[SECOND, MAIN, "/unmounted"]);
    assert_holds(&cluster, ONE, &ALL, &["before"]);
}

#[test]
fn the_last_complete_replica_is_waited_for_although_a_stale_one_is_at_hand() {
    let mut cluster = cluster(3, |it| it.config("min.insync.replicas", 1));
    let others = [NodeId(2), NodeId(3)];
    // Taken out of the assignment, the third stays a voter without holding the partition.
    let kept = cluster.client().reassign(ONE, ("orders", 1), Some(&[ONE, NodeId(2)]));
    cluster.block_on(kept).unwrap();
    cluster.crash(others[0]);
    cluster.settle();
    produce(&cluster, &[1], "only on one");

    cluster.crash(ONE);
    cluster.machine(ONE).disk().rename(SECOND, "/unmounted");
    cluster.restart(ONE);
    cluster.restart(others[0]);
    assert_offline(&cluster, &[1]);
    assert_holds(&cluster, ONE, &[3], &["before"]);

    settle_with(&mut cluster, &[MAIN, SECOND, "/unmounted"]);
    assert_holds(&cluster, others[0], &[1], &["before", "only on one"]);
}

#[test]
fn a_start_goes_on_without_a_disk_that_does_not_answer() {
    let mut cluster = cluster(1, |it| it);
    cluster.lose_power(ONE);
    cluster.machine(ONE).disk().cut_off(SECOND, Outage::Silence);
    cluster.restart(ONE);
    cluster.run_for(Duration::from_secs(30));
    assert_offline(&cluster, &ON_SECOND);
    assert_holds(&cluster, ONE, &ON_MAIN, &["before"]);
}

#[test]
fn an_unclean_election_takes_a_stale_replica_and_never_the_offline_one() {
    for is_automatic in [false, true] {
        let mut cluster = cluster(3, |it| {
            it.config("min.insync.replicas", 1)
                .config("unclean.leader.election.enable", is_automatic)
        });
        let replicas @ [_, stale] = [ONE, NodeId(2)];
        let kept = cluster.client().reassign(ONE, ("orders", 1), Some(&replicas));
        cluster.block_on(kept).unwrap();
        cluster.crash(stale);
        cluster.settle();
        produce(&cluster, &[1], "only on one");

        cluster.machine(ONE).disk().cut_off(SECOND, Outage::Errors);
        touch(&cluster, ONE, &[1]);
        assert_offline(&cluster, &[1]);
        cluster.restart(stale);
        if !is_automatic {
            assert_offline(&cluster, &[1]);
            elect_uncleanly(&cluster, ONE, 1);
        }
        for node in [stale, ONE] {
            assert_holds(&cluster, node, &[1], &["before"]);
        }
    }
}

#[test]
fn a_replaced_disk_is_filled_again_and_the_old_one_brings_nothing_back() {
    let mut cluster = cluster(3, |it| it);
    cluster.shut_down(ONE);
    cluster.machine(ONE).disk().rename(SECOND, "/old");
    cluster.restart(ONE);
    cluster.settle();
    produce(&cluster, &ALL, "after");
    let (main, second) = (listed(MAIN, &ON_MAIN), listed(SECOND, &ON_SECOND));
    assert_eq!(directories(&cluster, ONE), [main.clone(), second.clone()]);

    settle_with(&mut cluster, &["/old", MAIN, SECOND]);
    assert_eq!(directories(&cluster, ONE), [listed("/old", &[]), main, second]);
    assert_holds(&cluster, ONE, &ALL, &["before", "after"]);
    assert_eq!(files_under(&cluster, ONE, "/old/logs"), 0);
    assert!(files_under(&cluster, ONE, "/old/set-aside") >= 2);
}

#[test]
fn an_unclean_election_accepts_the_loss_and_the_old_copy_never_stands_in_for_the_new() {
    let mut cluster = cluster(1, |it| it);
    restart_with(&mut cluster, &[MAIN, "/new"]);
    assert_offline(&cluster, &ON_SECOND);
    elect_uncleanly(&cluster, ONE, 1);
    produce(&cluster, &[1], "afresh");
    assert_holds(&cluster, ONE, &[1], &["afresh"]);
    assert_offline(&cluster, &[3]);

    restart_with(&mut cluster, &[MAIN, SECOND]);
    assert_offline(&cluster, &[1]);
    assert_holds(&cluster, ONE, &[3], &["before"]);

    settle_with(&mut cluster, &[MAIN, SECOND, "/new"]);
    assert_holds(&cluster, ONE, &[1], &["afresh"]);
}

#[test]
fn a_topic_that_was_deleted_while_its_disk_was_away_stays_deleted() {
    let mut cluster = cluster(1, |it| it);
    let old = cluster.settled().unwrap().topics["orders"].id;
    restart_with(&mut cluster, &[MAIN]);
    assert_offline(&cluster, &ON_SECOND);
    cluster.block_on(cluster.client().delete_topic(ONE, old)).unwrap();
    cluster.create_topic(orders().partitions(4)).unwrap();
    assert_eq!(cluster.node(ONE).metric("offline_replicas"), 0);
    produce(&cluster, &ALL, "new");

    settle_with(&mut cluster, &[MAIN, SECOND]);
    cluster.run_for(Duration::from_secs(1));
    assert_holds(&cluster, ONE, &ALL, &["new"]);
    assert_eq!(files_under(&cluster, ONE, "/second/logs"), 0);
}

#[test]
fn the_failure_of_the_main_directory_ends_the_node() {
    let cluster = cluster(1, |it| it);
    cluster.machine(ONE).disk().cut_off(MAIN, Outage::Errors);
    assert_eq!(touch(&cluster, ONE, &[0]), [false]);
    assert_ends(&cluster, &[MAIN, "input/output error"]);
}

#[test]
fn directories_that_do_not_belong_together_are_refused_and_lose_nothing() {
    let mut cluster = cluster(1, |it| it);
    settle_with(&mut cluster, &["/theirs", "/their-second"]);
    let disk = cluster.machine(ONE).disk().clone();
    for (path, _) in disk.files() {
        if let Ok(name) = path.strip_prefix(SECOND) {
            disk.write(format!("/copy/{}", name.display()), &disk.read(&path).unwrap());
        }
    }
    let refusals: [(&[&str], &[&str]); 6] = [
        (&[MAIN, "/theirs"], &["/theirs", "another node's"]),
        (&["/their-second", MAIN], &["/their-second", "another node"]),
        (&[SECOND], &[MAIN, "metadata", "missing"]),
        (&["/empty", SECOND], &[MAIN, "metadata", "missing"]),
        (&[MAIN, SECOND, "/copy"], &["/copy", "copies of one"]),
        (&[MAIN, SECOND, "second"], &["listed twice"]),
    ];
    for (dirs, words) in refusals {
        restart_with(&mut cluster, dirs);
        assert_ends(&cluster, words);
    }
    disk.cut_off(MAIN, Outage::Errors);
    restart_with(&mut cluster, &["/empty", MAIN]);
    assert_ends(&cluster, &[MAIN, "input/output error"]);
    disk.reconnect();

    settle_with(&mut cluster, &[MAIN, SECOND]);
    assert_holds(&cluster, ONE, &ALL, &["before"]);
}

#[test]
fn one_copy_of_the_roster_is_enough_and_none_is_refused() {
    let mut cluster = cluster(1, |it| it);
    let disk = cluster.machine(ONE).disk().clone();
    disk.flip_bit("/data/roster.a", 300);
    cluster.restart(ONE);
    cluster.settle();
    assert_holds(&cluster, ONE, &ALL, &["before"]);

    for copy in ["/data/roster.a", "/data/roster.b"] {
        disk.remove(copy);
    }
    cluster.restart(ONE);
    assert_ends(&cluster, &["roster", "damaged or missing"]);
}

#[test]
fn power_may_fail_at_any_moment_of_a_first_start() {
    for step in 0..60 {
        let mut cluster = Cluster::new(step);
        cluster.add(NodeSpec::alone(1).set("log.dirs", "/data,/second,/third"));
        cluster.run_for(Duration::from_micros(300 * step));
        cluster.lose_power(ONE);
        settle_with(&mut cluster, &["/third", SECOND, MAIN]);
        assert_eq!(cluster.node(ONE).metric("offline_directories"), 0);
    }
}
