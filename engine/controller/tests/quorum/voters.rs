//! Growing a quorum, and replacing its voters.

use skidway_controller::ChangeVoterError;
use skidway_controller::raft::VoterError;
use skidway_records::NodeId;
use uuid::Uuid;

use crate::cluster::{Cluster, DIR, SECOND};

fn directory(cluster: &Cluster, via: i32, id: i32) -> Uuid {
    cluster.node(via).control.membership().get(NodeId(id)).unwrap().directory
}

fn add(cluster: &Cluster, via: i32, id: i32) -> Result<(), ChangeVoterError> {
    let directory = directory(cluster, via, id);
    cluster.on(via, async move |node| {
        node.control.add_voter(NodeId(id), directory, node.deadline()).await
    })
}

fn remove(cluster: &Cluster, via: i32, id: i32) -> Result<(), ChangeVoterError> {
    let directory = directory(cluster, via, id);
    cluster.on(via, async move |node| {
        node.control.remove_voter(NodeId(id), directory, node.deadline()).await
    })
}

#[test]
fn a_single_node_grows_into_three_and_can_then_be_lost() {
    let mut cluster = Cluster::new(1, &[]);
    cluster.start(1);
    cluster.fill(1, 10);
    cluster.crash(1);

    cluster.voters = vec![1, 2, 3];
    cluster.start(2);
    cluster.start(1);
    cluster.settle();
    cluster.sim.run_for(5 * SECOND);
    assert_eq!(cluster.voter_disks(1).len(), 1, "two voters would be weaker than one");
    cluster.start(3);
    cluster.wait_for_voters(&[1, 2, 3]);
    cluster.wipe(1);
    assert_eq!(cluster.note(3, "after"), Ok(10));
}

#[test]
fn wiped_voters_become_voters_again_one_after_another() {
    let mut cluster = Cluster::formed(2, 3);
    let id = cluster.node(1).control.image().cluster_id();
    for voter in 1..=3 {
        cluster.fill(voter, 10);
        let old = cluster.voter_disks(voter)[&voter];
        cluster.wipe(voter);
        cluster.start(voter);
        cluster.settle();
        cluster.wait_for_voters(&[1, 2, 3]);
        assert_ne!(cluster.voter_disks(voter)[&voter], old);
    }
    assert_eq!(cluster.note(1, "after"), Ok(30));
    assert_eq!(cluster.node(1).control.image().cluster_id(), id);
}

#[test]
fn two_wiped_voters_start_no_second_cluster_and_elect_nobody() {
    let mut cluster = Cluster::formed(3, 3);
    cluster.fill(1, 3);
    (1..=2).for_each(|id| cluster.wipe(id));
    (1..=2).for_each(|id| cluster.start(id));
    cluster.sim.run_for(20 * SECOND);
    assert!(cluster.nodes.values().all(|node| !node.control.is_active()));
    assert_eq!(cluster.node(1).control.index(), 0);
}

#[test]
fn a_wiped_voter_that_lists_only_itself_rejoins_when_the_others_call() {
    let mut cluster = Cluster::formed(4, 3);
    cluster.fill(1, 3);
    cluster.wipe(1);
    cluster.voters = vec![1];
    cluster.start(1);
    assert_eq!(cluster.note(1, "after"), Ok(3));
}

#[test]
fn a_voter_with_a_damaged_log_recovers_from_its_peers_as_a_new_voter() {
    for names in [&["log-0", "log-1"][..], &["head"]] {
        let mut cluster = Cluster::formed(5, 3);
        cluster.fill(1, 10);
        let (old, machine) = (cluster.voter_disks(1)[&2], cluster.machine(2));
        cluster.crash(2);
        names.iter().for_each(|name| machine.disk().shorten(format!("{DIR}/{name}"), 30));
        cluster.start(2);
        cluster.settle();
        cluster.wait_for_voters(&[1, 2, 3]);
        assert_ne!(cluster.voter_disks(1)[&2], old);
        assert_eq!(cluster.node(2).words().len(), 10);
        assert!(machine.disk().read(format!("{DIR}/log-0.damaged")).is_some());
    }
}

#[test]
fn an_operator_replaces_a_dead_voter_with_another_node() {
    let mut cluster = Cluster::formed(6, 4);
    cluster.lose_power(3);
    cluster.sim.run_for(5 * SECOND);
    assert_eq!(remove(&cluster, 4, 1), Err(VoterError::NoMajority.into()));
    assert_eq!(remove(&cluster, 4, 3), Ok(()));
    assert_eq!(add(&cluster, 1, 4), Ok(()));
    cluster.wait_for_voters(&[1, 2, 4]);
    cluster.crash(1);
    assert_eq!(cluster.note(4, "after"), Ok(0));
}

#[test]
fn a_leader_that_is_removed_hands_over_and_stays_out_though_it_is_listed() {
    let cluster = Cluster::formed(7, 3);
    let (leader, follower) = (cluster.leader(), cluster.follower());
    assert_eq!(remove(&cluster, follower, leader), Ok(()));
    cluster.sim.run_for(5 * SECOND);
    assert_ne!(cluster.leader(), leader);
    assert!(!cluster.voter_disks(follower).contains_key(&leader));
    assert_eq!(add(&cluster, follower, leader), Ok(()));
    cluster.wait_for_voters(&[1, 2, 3]);
}

#[test]
fn changes_that_make_no_sense_are_declined() {
    let mut cluster = Cluster::formed(8, 4);
    cluster.try_start(5, &[("process.roles", "broker")]).unwrap();
    cluster.settle();
    cluster.crash(4);
    cluster.sim.run_for(SECOND);
    assert_eq!(add(&cluster, 1, 2), Err(VoterError::Duplicate.into()));
    assert_eq!(add(&cluster, 1, 4), Err(VoterError::NotCaughtUp.into()));
    assert_eq!(add(&cluster, 1, 5), Err(VoterError::NotController.into()));
    assert_eq!(remove(&cluster, 1, 5), Err(VoterError::NotFound.into()));
}

#[test]
fn the_status_shows_who_lags_and_forgets_an_observer_that_stays_away() {
    let mut cluster = Cluster::formed(9, 5);
    cluster.crash(5);
    cluster.fill(1, 5);
    cluster.sim.run_for(10 * SECOND);
    let describe =
        async |node: crate::cluster::Node| node.control.describe_quorum(node.deadline()).await;
    let status = cluster.on(4, describe).unwrap();
    assert_eq!(status.leader.0, cluster.leader());
    for (id, member) in (1..).zip(&status.members) {
        assert_eq!((member.member.node.0, member.member.votes), (id, id <= 3));
        assert_eq!(member.end < status.committed_end, id == 5);
        assert_eq!(member.heard.unwrap() > 5 * SECOND, id == 5);
    }

    cluster.sim.run_for(300 * SECOND);
    assert_eq!(cluster.on(4, describe).unwrap().members.len(), 4);
    cluster.start(5);
    cluster.settle();
}

#[test]
fn a_new_voter_counts_even_if_all_lose_power_before_anything_else_changes() {
    let mut cluster = Cluster::formed(10, 4);
    assert_eq!(remove(&cluster, 1, 3), Ok(()));
    assert_eq!(add(&cluster, 1, 4), Ok(()));
    cluster.sim.run_for(SECOND);
    (1..=4).for_each(|id| cluster.lose_power(id));
    [2, 4].into_iter().for_each(|id| cluster.start(id));
    assert_eq!(cluster.note(4, "after"), Ok(0));
}

#[test]
fn growing_and_shrinking_survive_losing_power_at_any_moment() {
    for seed in 0..30 {
        let mut cluster = Cluster::new(seed, &[1]);
        let mut random = cluster.sim.rng();
        let mut strike = |cluster: &mut Cluster, steps: usize| {
            (0..random.usize(..steps)).for_each(|_| _ = cluster.sim.step());
            let victims: Vec<_> = (1..=3).filter(|_| random.bool()).collect();
            victims.iter().for_each(|&id| cluster.lose_power(id));
            victims.iter().for_each(|&id| cluster.start(id));
        };
        cluster.start(1);
        cluster.fill(1, 3);
        cluster.crash(1);
        cluster.voters = vec![1, 2, 3];
        (1..=3).for_each(|id| cluster.start(id));
        strike(&mut cluster, 1200);
        cluster.wait_for_voters(&[1, 2, 3]);
        cluster.settle();

        let (leader, node) = (cluster.leader(), cluster.node(cluster.follower()).clone());
        let directory = directory(&cluster, leader, leader);
        node.host.clone().spawn(async move {
            let removal = node.control.remove_voter(NodeId(leader), directory, node.deadline());
            removal.await.ok();
        });
        strike(&mut cluster, 150);
        cluster.settle();
        assert_eq!(cluster.note(3, "after"), Ok(3), "seed {seed}");
        cluster.assert_none_refused();
    }
}
