//! Replicas whose broker lives and whose disk has failed.

use super::*;

const UNCLEAN: [(&str, &str); 2] =
    [("unclean.leader.election.enable", "true"), ("min.insync.replicas", "1")];

#[test]
fn an_unclean_topic_waits_for_any_replica_that_is_not_offline() {
    let (mut rig, id) = Rig::with_partition(2, &UNCLEAN);
    rig.lose(&[2]);
    rig.resign(1, id, RemainingLog::Offline);
    assert_eq!(rig.leader(id), None);
    rig.start_with(1, |it| it.offline = vec![id]);
    assert_eq!(rig.leader(id), None);
    rig.start(2);
    assert_eq!((rig.leader(id), sorted(&rig.state(id).offline)), (Some(2), vec![1]));
    rig.catch_up();
    assert!(rig.state(id).offline.is_empty());
}

#[test]
fn an_operator_gets_an_offline_replica_only_as_the_last_resort() {
    for (lost, elected) in [(&[][..], 2), (&[2], 1)] {
        let (mut rig, id) = Rig::with_partition(2, &UNCLEAN[1..]);
        rig.set_isr(id, &[1]);
        rig.lose(lost);
        rig.resign(1, id, RemainingLog::Offline);
        rig.elect_uncleanly(id).unwrap();
        assert_eq!(rig.leader(id), Some(elected));
    }
}

#[test]
fn a_comparison_does_not_wait_for_an_offline_replica_that_nothing_depends_on() {
    let (mut rig, id) = Rig::with_partition(2, &UNCLEAN[1..]);
    rig.resign(2, id, RemainingLog::Offline);
    rig.run(Duration::from_secs(70));
    rig.resign(1, id, RemainingLog::Part);
    rig.report(1, id, LogEnd::default());
    assert_eq!(rig.leader(id), Some(1));
}

#[test]
fn an_offline_replica_moves_to_another_broker_once_its_own_has_no_room() {
    let mut rig = Rig::new(3);
    let id = rig.partition_on(&[1, 2], &[]);
    rig.resign(2, id, RemainingLog::Offline);
    rig.run(SESSION);
    assert_eq!(sorted(&rig.state(id).target()), [1, 2]);
    rig.beat(2, |it| it.has_room = false);
    rig.run(SESSION);
    assert_eq!(sorted(&rig.state(id).target()), [1, 3]);
}
