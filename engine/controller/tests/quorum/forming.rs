//! How a cluster comes to be, and whom it turns away.

use skidway_records::NodeId;

use crate::cluster::{Cluster, SECOND};

#[test]
fn three_voters_form_one_cluster_in_any_order_and_only_when_all_are_there() {
    let orders = [[1, 2, 3], [1, 3, 2], [2, 1, 3], [2, 3, 1], [3, 1, 2], [3, 2, 1]];
    for (seed, order) in (0..).zip(orders) {
        let mut cluster = Cluster::new(seed, &[1, 2, 3]);
        for id in order {
            cluster.sim.run_for(5 * SECOND);
            assert!(cluster.nodes.values().all(|node| node.control.index() == 0));
            cluster.start(id);
        }
        let started = cluster.sim.elapsed();
        cluster.settle();
        assert!(cluster.sim.elapsed() - started < SECOND, "{order:?}");
        let id = |node| cluster.node(node).control.image().cluster_id().unwrap();
        assert_eq!([id(2), id(3)], [id(1); 2]);
        assert_eq!(cluster.voter_disks(3).len(), 3);
    }
}

#[test]
fn a_crash_or_a_wipe_at_any_moment_of_forming_still_gives_one_cluster() {
    for seed in 0..80 {
        let mut cluster = Cluster::new(seed, &[1, 2, 3]);
        (1..=3).rev().for_each(|id| cluster.start(id));
        let mut random = cluster.sim.rng();
        (0..random.usize(..500)).for_each(|_| _ = cluster.sim.step());
        let victim = random.i32(1..=3);
        if random.bool() {
            cluster.wipe(victim)
        } else {
            cluster.lose_power(victim)
        }
        cluster.start(victim);
        cluster.settle();
        cluster.wait_for_voters(&[1, 2, 3]);
        cluster.assert_none_refused();
    }
}

#[test]
fn a_late_broker_gets_a_snapshot_through_any_one_voter() {
    let mut cluster = Cluster::formed(1, 3);
    cluster.fill(1, 60);
    cluster.voters = vec![cluster.follower()];
    cluster.try_start(4, &[("process.roles", "broker")]).unwrap();
    cluster.settle();
    assert_eq!(cluster.node(4).words().len(), 60);
    assert_eq!(cluster.node(4).control.counters().snapshots_installed, 1);
    assert_eq!(cluster.note(4, "more"), Ok(60));
    assert_eq!(cluster.voter_disks(4).len(), 3);
}

#[test]
fn a_separate_controller_serves_two_brokers_and_is_no_broker_itself() {
    let mut cluster = Cluster::new(2, &[3]);
    cluster.try_start(3, &[("process.roles", "controller")]).unwrap();
    (1..=2).for_each(|id| cluster.try_start(id, &[("process.roles", "broker")]).unwrap());
    let image = || cluster.node(1).control.image();
    cluster.wait(3 * SECOND, || image().is_active(NodeId(1)) && image().is_active(NodeId(2)));
    assert_eq!(image().brokers().count(), 2);
}

#[test]
fn stored_membership_beats_the_list_of_voters() {
    let mut cluster = Cluster::formed(3, 3);
    cluster.fill(1, 3);
    let disks = cluster.voter_disks(1);
    (1..=3).for_each(|id| cluster.crash(id));
    cluster.voters.clear();
    cluster.start(1);
    assert!(cluster.note(1, "alone").is_err());
    cluster.start(2);
    assert_eq!(cluster.note(1, "together"), Ok(3));
    assert_eq!(cluster.voter_disks(2), disks);
}

#[test]
fn a_node_of_another_cluster_is_refused_and_harms_nobody() {
    for (stranger, role) in [(3, "broker,controller"), (4, "broker")] {
        let mut cluster = Cluster::formed(4, 3);
        cluster.wipe(stranger);
        let voters = std::mem::take(&mut cluster.voters);
        cluster.start(stranger);
        cluster.fill(stranger, 5);
        cluster.crash(stranger);

        cluster.voters = voters;
        cluster.try_start(stranger, &[("process.roles", role)]).unwrap();
        assert!(cluster.refused(stranger).contains("another cluster"));
        assert_eq!(cluster.note(1, "ours"), Ok(0));
        cluster.assert_none_refused();
    }
}

#[test]
fn a_second_node_with_the_same_id_is_refused_and_the_first_stays() {
    for id in ["1", "2", "4"] {
        let mut cluster = Cluster::formed(5, 4);
        let (disks, index) = (cluster.voter_disks(1), cluster.node(1).control.index());
        cluster.try_start(9, &[("node.id", id)]).unwrap();
        assert!(cluster.refused(9).contains(&format!("node id {id} is already in use")));
        cluster.sim.run_for(3 * SECOND);
        cluster.assert_none_refused();
        assert_eq!((cluster.voter_disks(1), cluster.node(1).control.index()), (disks, index));
    }
}

#[test]
fn a_node_is_not_taken_for_a_duplicate_of_its_last_run_whose_messages_are_still_arriving() {
    let mut cluster = Cluster::formed(5, 3);
    let (leader, follower) = (cluster.leader(), cluster.follower());
    let (from, to) = (cluster.machine(follower), cluster.machine(leader));
    for step in 1..=50 {
        cluster.sim.network().delay(&from, &to, step * SECOND / 10);
        cluster.sim.run_for(SECOND / 2);
    }
    cluster.crash(follower);
    cluster.sim.network().heal_all();
    cluster.start(follower);
    cluster.sim.run_for(10 * SECOND);
    cluster.assert_none_refused();
    cluster.settle();
}

#[test]
fn another_node_cannot_take_the_id_of_a_voter_that_is_down() {
    let mut cluster = Cluster::formed(6, 3);
    let disks = cluster.voter_disks(1);
    cluster.crash(3);
    cluster.try_start(9, &[("node.id", "3")]).unwrap();
    assert!(cluster.refused(9).contains("skidway voter remove"));
    cluster.start(3);
    cluster.settle();
    assert_eq!(cluster.voter_disks(1), disks);
}
