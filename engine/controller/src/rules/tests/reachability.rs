//! Brokers that are alive, and cannot reach each other.

use super::*;

impl Rig {
    fn report_unreachable(&mut self, from: i32, to: &[i32]) {
        self.beat(from, |it| it.unreachable = nodes(to));
    }

    fn leader_and_isr(&self, id: PartitionId) -> (Option<i32>, Vec<i32>) {
        (self.leader(id), sorted(&self.state(id).isr))
    }
}

#[test]
fn a_leader_that_reaches_no_follower_is_replaced_until_it_does() {
    let (mut rig, id) = Rig::with_partition(3, &[]);
    rig.report_unreachable(1, &[2, 3]);
    rig.run(TICK);
    assert_eq!(rig.leader_and_isr(id), (Some(2), vec![2, 3]));

    rig.set_isr(id, &[1, 2, 3]);
    rig.run(10 * SESSION);
    assert_eq!(rig.leader_and_isr(id), (Some(2), vec![1, 2, 3]));

    rig.report_unreachable(1, &[]);
    rig.run(SESSION);
    assert_eq!(rig.leader(id), Some(1));
}

#[test]
fn a_partition_goes_to_the_replica_that_reaches_both_ends_of_a_broken_link() {
    let (mut rig, id) = Rig::with_partition(3, &[("min.insync.replicas", "3")]);
    rig.report_unreachable(1, &[2]);
    rig.run(10 * SESSION);
    assert_eq!(rig.leader_and_isr(id), (Some(3), vec![1, 2, 3]));
}

#[test]
fn a_follower_that_nobody_reaches_leaves_the_isr() {
    let (mut rig, id) = Rig::with_partition(3, &[]);
    rig.report_unreachable(1, &[2]);
    rig.report_unreachable(3, &[2]);
    rig.run(TICK);
    assert_eq!(rig.leader_and_isr(id), (Some(1), vec![1, 3]));
}

#[test]
fn an_eligible_replica_takes_over_from_a_leader_that_is_alone_and_reaches_nobody() {
    let (mut rig, id) = Rig::with_partition(3, &[]);
    rig.set_isr(id, &[1]);
    rig.report_unreachable(1, &[2, 3]);
    rig.run(TICK);
    assert_eq!(rig.leader_and_isr(id), (Some(2), vec![2]));
}

#[test]
fn any_broken_links_settle_with_a_leader_that_reaches_its_whole_isr() {
    for seed in 0..100 {
        let (mut rng, mut rig) = (fastrand::Rng::with_seed(seed), Rig::new(4));
        let mut replicas = [1, 2, 3, 4];
        rng.shuffle(&mut replicas);
        let min_isr = rng.usize(1..=2).to_string();
        let id =
            rig.partition_on(&replicas[rng.usize(..3)..], &[("min.insync.replicas", &min_isr)]);
        let broken = [(); 4].map(|()| Vec::from_iter((1..=4).filter(|_| rng.u8(..3) == 0)));
        (1..).zip(&broken).for_each(|(from, to)| rig.report_unreachable(from, to));
        rig.run(3 * SESSION);
        let settled = rig.state(id);
        rig.run(2 * SESSION);
        assert_eq!(rig.state(id), settled, "seed {seed}");

        let leader = rig.leader(id).unwrap();
        let is_lost = |node: &i32| *node != leader && broken[leader as usize - 1].contains(node);
        assert!(!sorted(&settled.isr).iter().any(is_lost), "seed {seed}");
    }
}
