//! A quorum that goes on from one node, after the majority of its voters is gone.

use std::cell::Cell;
use std::rc::Rc;

use skidway_controller::{Recovery, RecoveryError};

use crate::cluster::{Cluster, DIR, SECOND};

/// Recovers a stopped node, and says whether that was a repeat.
fn recover(cluster: &Cluster, id: i32) -> Result<bool, RecoveryError> {
    let host = cluster.machine(id).host();
    let outcome = cluster.sim.block_on(async {
        let recovery = Recovery::prepare(&host, DIR.as_ref()).await?;
        recovery.commit(&host).await.map(|()| recovery.is_repeat)
    });
    cluster.machine(id).lose_power();
    outcome
}

/// `size` nodes that have ten words and have all lost power.
fn dead_cluster(seed: u64, size: i32) -> Cluster {
    let mut cluster = Cluster::formed(seed, size);
    cluster.fill(1, 10);
    cluster.settle();
    (1..=size).for_each(|id| cluster.lose_power(id));
    cluster
}

#[test]
fn any_survivor_goes_on_alone_under_the_same_id_and_grows_back() {
    for survivor in 1..=3 {
        let mut cluster = dead_cluster(survivor as u64, 3);
        cluster.start(survivor);
        let id = cluster.node(survivor).control.image().cluster_id().unwrap();
        assert!(cluster.note(survivor, "alone").is_err());
        cluster.crash(survivor);

        assert!(!recover(&cluster, survivor).unwrap());
        cluster.start(survivor);
        assert_eq!(cluster.note(survivor, "alone"), Ok(10));
        for other in (1..=3).filter(|&it| it != survivor) {
            cluster.wipe(other);
            cluster.start(other);
            cluster.settle();
        }
        cluster.wait_for_voters(&[1, 2, 3]);
        cluster.wipe(survivor);
        let other = survivor % 3 + 1;
        assert_eq!(cluster.note(other, "without it"), Ok(11));
        assert_eq!(cluster.node(other).control.image().cluster_id(), Some(id));
    }
}

#[test]
fn old_nodes_are_refused_and_harm_nothing_even_as_a_majority_with_a_longer_log() {
    for seed in 0..6 {
        let mut cluster = dead_cluster(seed, 4);
        let start_old = |cluster: &mut Cluster| (2..=4).for_each(|id| cluster.start(id));
        start_old(&mut cluster);
        cluster.settle();
        cluster.fill(2, 5);
        recover(&cluster, 1).unwrap();
        // They are either running when it starts, or turn up together later.
        if seed % 2 == 0 {
            cluster.start(1);
        } else {
            (2..=4).for_each(|id| cluster.crash(id));
            cluster.start(1);
            cluster.sim.run_for(SECOND);
            start_old(&mut cluster);
        }
        for id in 2..=4 {
            let message = cluster.refused(id);
            let cure = format!("empty the data directories of node {id}");
            assert!(message.contains(&cure), "{message}");
        }
        cluster.sim.run_for(3 * SECOND);
        cluster.assert_none_refused();
        assert_eq!(cluster.note(1, "ours"), Ok(10));
    }
}

#[test]
fn the_survivor_outlasts_old_voters_that_do_not_find_out() {
    let mut cluster = dead_cluster(1, 3);
    recover(&cluster, 1).unwrap();
    // They call the address that it had, while it calls them from another.
    for (path, _) in cluster.machine(1).disk().files() {
        let contents = cluster.machine(1).disk().read(&path).unwrap();
        cluster.machine(9).disk().write(&path, &contents);
    }
    cluster.try_start(9, &[("node.id", "1")]).unwrap();
    (2..=3).for_each(|id| cluster.start(id));
    cluster.sim.run_for(10 * SECOND);
    cluster.assert_none_refused();
    assert_eq!(cluster.note(9, "recovered"), Ok(10));
    assert_eq!(cluster.note(2, "original"), Ok(10));
}

#[test]
fn a_recovery_that_loses_power_at_any_step_can_be_repeated() {
    let mut repeats = Vec::new();
    for steps in 0.. {
        let mut cluster = dead_cluster(steps, 3);
        let (host, is_done) = (cluster.machine(2).host(), Rc::new(Cell::new(false)));
        let done = Rc::clone(&is_done);
        host.clone().spawn(async move {
            let recovery = Recovery::prepare(&host, DIR.as_ref()).await.unwrap();
            recovery.commit(&host).await.unwrap();
            done.set(true);
        });
        (0..steps).for_each(|_| _ = cluster.sim.step());
        cluster.machine(2).lose_power();
        repeats.push(recover(&cluster, 2).unwrap());
        cluster.start(2);
        assert_eq!(cluster.note(2, "after"), Ok(10), "after {steps} steps");
        if is_done.get() {
            break;
        }
    }
    assert_eq!((repeats[0], repeats.pop()), (false, Some(true)));
}

#[test]
fn a_recovered_cluster_can_be_recovered_again_and_then_refuses_its_former_members() {
    let mut cluster = dead_cluster(1, 3);
    recover(&cluster, 1).unwrap();
    (2..=3).for_each(|id| cluster.wipe(id));
    (1..=3).for_each(|id| cluster.start(id));
    cluster.wait_for_voters(&[1, 2, 3]);
    (1..=3).for_each(|id| cluster.crash(id));
    assert!(!recover(&cluster, 3).unwrap());
    [3, 1].into_iter().for_each(|id| cluster.start(id));
    assert!(cluster.refused(1).contains("skidway recover"));
    assert_eq!(cluster.note(3, "again"), Ok(10));
}

#[test]
fn a_broker_stands_in_when_every_voter_is_gone() {
    let mut cluster = dead_cluster(1, 4);
    recover(&cluster, 4).unwrap();
    cluster.try_start(4, &[("process.roles", "broker")]).unwrap();
    assert_eq!(cluster.note(4, "alone"), Ok(10));
    for id in [2, 3, 1] {
        cluster.wipe(id);
        cluster.start(id);
        cluster.settle();
    }
    cluster.wait_for_voters(&[1, 2, 3, 4]);
}

#[test]
fn a_node_without_sound_metadata_is_not_recovered() {
    let mut cluster = Cluster::new(1, &[1, 2, 3]);
    cluster.start(1);
    cluster.crash(1);
    assert!(matches!(recover(&cluster, 1), Err(RecoveryError::NeverJoined(_))));
    let cluster = dead_cluster(1, 3);
    for name in ["log-0", "log-1"] {
        cluster.machine(1).disk().flip_bit(format!("{DIR}/{name}"), 400);
    }
    assert!(matches!(recover(&cluster, 1), Err(RecoveryError::Damaged(_))));
}
