//! Brokers that return from an older copy of their directory, or that can't show that they don't.

use super::*;

impl Rig {
    pub(super) fn start_after_crash(&mut self, node: i32) {
        self.start_with(node, |it| it.stopped_cleanly = false);
    }

    pub(super) fn start_from_old_copy(&mut self, node: i32) {
        let old = self.image.generation(NodeId(node));
        self.ask(Request::RecordGeneration(NodeId(node), Generation(old.0 + 1)));
        self.start_with(node, |it| it.generation = old);
    }

    fn reject_leader(&mut self, node: i32, id: PartitionId) {
        let leaders = vec![(id, self.state(id).leader_epoch)];
        self.ask(Request::RejectLeaders(self.sender(node), leaders));
    }
}

/// Three replicas in sync, whose brokers have then all gone at once.
fn all_down(pairs: &[(&str, &str)]) -> (Rig, PartitionId) {
    let (mut rig, id) = Rig::with_partition(3, pairs);
    rig.lose(&[1, 2, 3]);
    assert_eq!(sorted(&rig.state(id).eligible), [1, 2, 3]);
    (rig, id)
}

#[test]
fn an_old_copy_waits_for_a_complete_replica_however_long() {
    let (mut rig, id) = all_down(&[]);
    rig.start_from_old_copy(1);
    rig.report(1, id, log(&[(0, 0)], 5));
    rig.run(10 * SESSION);
    assert_eq!(rig.leader(id), None);
    rig.start(3);
    assert_eq!(rig.leader(id), Some(3));
}

#[test]
fn an_old_copy_with_stray_records_loses_a_comparison() {
    let (mut rig, id) = all_down(&[("write.caching", "true")]);
    rig.start_after_power_loss(2);
    rig.start_after_power_loss(3);
    rig.start_from_old_copy(1);
    rig.report(1, id, log(&[(0, 0)], 9));
    rig.report(2, id, log(&[(0, 0), (1, 5)], 8));
    rig.report(3, id, log(&[(0, 0), (1, 5)], 7));
    assert_eq!(rig.leader(id), Some(2));
}

#[test]
fn a_delayed_request_does_not_lower_a_generation() {
    let mut rig = Rig::new(1);
    for generation in [9, 4] {
        rig.ask(Request::RecordGeneration(NodeId(1), Generation(generation)));
    }
    assert_eq!(rig.image.generation(NodeId(1)), Generation(9));
}

#[test]
fn after_a_crash_the_longest_log_leads_in_any_order_of_return() {
    for order in [[1, 2, 3], [2, 1, 3], [2, 3, 1]] {
        for min_isr in ["1", "2"] {
            let (mut rig, id) = Rig::with_partition(3, &[("min.insync.replicas", min_isr)]);
            // Each broker registers, and stays fenced, before any of them serves.
            order.iter().for_each(|&node| rig.register(node, |it| it.stopped_cleanly = false));
            for node in 1..=3 {
                rig.beat(node, |_| {});
            }
            for (node, end) in [(1, 5), (2, 9), (3, 5)] {
                assert_eq!(rig.leader(id), None, "{order:?}");
                rig.report(node, id, log(&[(0, 0)], end));
            }
            assert_eq!(rig.leader(id), Some(2), "{order:?}");
        }
    }
}

#[test]
fn after_a_crash_an_absent_replica_is_waited_for_only_for_a_session() {
    let (mut rig, id) = all_down(&[("unclean.leader.election.enable", "true")]);
    rig.start_after_crash(2);
    rig.report(2, id, log(&[(0, 0)], 5));
    rig.run(SESSION - TICK);
    rig.report(2, id, log(&[(0, 0)], 5));
    assert_eq!(rig.leader(id), None);
    rig.run(TICK);
    assert_eq!(rig.leader(id), Some(2));
    assert_eq!(rig.state(id).unclean_epoch, LeaderEpoch(0));
}

#[test]
fn only_an_election_that_may_lose_records_is_marked_unclean() {
    let (mut rig, id) = all_down(&[]);
    rig.start_wiped(1);
    rig.elect_uncleanly(id).unwrap();
    let unclean = rig.state(id).leader_epoch;
    rig.start(2);
    rig.catch_up();
    rig.lose(&[1]);
    assert_eq!(rig.leader(id), Some(2));
    assert_eq!(rig.state(id).unclean_epoch, unclean);
}

#[test]
fn a_complete_follower_replaces_a_leader_that_lacks_its_records() {
    let (mut rig, id) = all_down(&[]);
    rig.start(1);
    rig.start(2);
    rig.reject_leader(2, id);
    assert_eq!(rig.leader(id), Some(2));
    assert_eq!(rig.state(id).last_known, nodes(&[1]));
    // The former leader is no longer complete, so it can't take the partition back.
    rig.reject_leader(1, id);
    assert_eq!(rig.leader(id), Some(2));
}
