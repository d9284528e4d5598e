//! Losing the active controller, or the majority.

use std::time::Duration;

use skidway_controller::ControllerError;
use skidway_records::NodeId;

use crate::cluster::{Cluster, SECOND};

/// The longest, over some seeds, from `fault` to every other node seeing the victim fenced.
fn slowest_fencing(victim: fn(&Cluster) -> i32, fault: fn(&mut Cluster, i32)) -> Duration {
    let time = |seed| {
        let mut cluster = Cluster::formed(seed, 4);
        cluster.sim.run_for(2 * SECOND + Duration::from_millis(seed * 13));
        let (victim, start) = (victim(&cluster), cluster.sim.elapsed());
        fault(&mut cluster, victim);
        cluster.nodes.remove(&victim);
        let images = || cluster.nodes.values().map(|node| node.control.image());
        cluster.wait(10 * SECOND, || images().all(|image| !image.is_active(NodeId(victim))));
        assert!(images().all(|image| cluster.nodes.keys().all(|&id| image.is_active(NodeId(id)))));
        cluster.sim.elapsed() - start
    };
    (0..10).map(time).max().unwrap()
}

const VICTIMS: [fn(&Cluster) -> i32; 3] = [Cluster::leader, Cluster::follower, |_| 4];

#[test]
fn a_killed_node_is_fenced_everywhere_within_a_second() {
    for victim in VICTIMS {
        let slowest = slowest_fencing(victim, Cluster::crash);
        assert!(slowest < SECOND, "{slowest:?}");
    }
}

#[test]
fn a_stopped_node_is_fenced_everywhere_within_two_seconds() {
    for victim in VICTIMS {
        let slowest = slowest_fencing(victim, |cluster, id| cluster.machine(id).pause());
        assert!(slowest < 2 * SECOND, "{slowest:?}");
    }
}

#[test]
fn slow_disks_short_pauses_and_reset_connections_cause_no_failover() {
    let cluster = Cluster::formed(1, 4);
    let (leader, mut random) = (cluster.leader(), cluster.sim.rng());
    let elections = cluster.node(leader).control.counters().elections;
    for round in 0..40 {
        let machine = cluster.machine(random.i32(1..=4));
        (1..=4).for_each(|id| cluster.machine(id).disk().stall(SECOND));
        cluster.sim.network().reset_connections(&machine, &cluster.machine(round % 4 + 1));
        machine.pause();
        cluster.sim.run_for(SECOND / 2);
        machine.resume();
        let index = cluster.node(leader).control.index();
        cluster.fill(4, 1);
        assert_eq!(cluster.node(leader).control.index(), index + 1);
    }
    assert_eq!(cluster.node(leader).control.counters().elections, elections);
}

#[test]
fn a_deposed_controller_answers_nothing_from_what_it_last_knew() {
    let cluster = Cluster::formed(2, 3);
    cluster.sim.run_for(SECOND);
    let (old, other) = (cluster.leader(), cluster.follower());
    cluster.sim.network().isolate(&cluster.machine(old));
    cluster.machine(old).pause();
    cluster.fill(other, 3);
    cluster.machine(old).resume();
    assert!(cluster.node(old).control.is_active());
    assert_eq!(cluster.note(old, ""), Err(ControllerError::NoMajority));
    cluster.sim.network().heal_all();
    assert_eq!(cluster.note(old, ""), Ok(3));
}

#[test]
fn a_voter_that_was_cut_off_comes_back_without_an_election() {
    let cluster = Cluster::formed(3, 3);
    let (leader, follower) = (cluster.leader(), cluster.follower());
    let elections = cluster.node(leader).control.counters().elections;
    cluster.sim.network().isolate(&cluster.machine(follower));
    cluster.fill(leader, 50);
    cluster.sim.run_for(10 * SECOND);
    cluster.sim.network().heal_all();
    cluster.settle();
    assert_eq!(cluster.node(follower).words().len(), 50);
    assert_eq!(cluster.node(leader).control.counters().elections, elections);
}

#[test]
fn without_a_majority_changes_fail_clearly_and_nobody_is_fenced() {
    let mut cluster = Cluster::formed(4, 4);
    (1..=2).for_each(|id| cluster.crash(id));
    assert_eq!(cluster.note(4, "word"), Err(ControllerError::NoMajority));
    assert!(cluster.node(4).control.image().is_active(NodeId(4)));
    cluster.start(1);
    assert_eq!(cluster.note(4, "word"), Ok(0));
}

#[test]
fn a_leader_with_a_stuck_disk_hands_over() {
    let cluster = Cluster::formed(5, 3);
    let (leader, start) = (cluster.leader(), cluster.sim.elapsed());
    cluster.machine(leader).disk().stall(60 * SECOND);
    assert_eq!(cluster.note(cluster.follower(), "word"), Ok(0));
    assert!(cluster.sim.elapsed() - start < 2 * SECOND);
    assert_ne!(cluster.leader(), leader);
}

#[test]
fn a_shutdown_hands_over_without_a_timeout_and_leaves_nothing_open() {
    let mut cluster = Cluster::formed(6, 3);
    let (leader, other, start) = (cluster.leader(), cluster.follower(), cluster.sim.elapsed());
    cluster.on(leader, async |node| {
        node.control.hand_over().await;
        node.control.stop().await;
    });
    cluster.nodes.remove(&leader);
    assert_eq!(cluster.note(other, "word"), Ok(0));
    assert!(cluster.sim.elapsed() - start < SECOND / 2);
    assert!(!cluster.node(other).control.image().is_active(NodeId(leader)));
    cluster.sim.run_for(SECOND);
    assert_eq!(cluster.sim.network().connections(&cluster.machine(leader)), 0);
}
