use super::*;

const A: NodeId = NodeId(1);
const B: NodeId = NodeId(2);
const C: NodeId = NodeId(3);
const LIFE: BrokerEpoch = BrokerEpoch(7);
const MAX_LAG: Duration = Duration::from_secs(10);

fn decision(partition_epoch: i32, isr: &[NodeId]) -> IsrState<'_> {
    IsrState {
        partition_epoch: PartitionEpoch(partition_epoch),
        replicas: &[A, B, C],
        isr,
        min_isr: 2,
    }
}

fn leading(isr: &[NodeId]) -> Leader {
    Leader::new(A, decision(0, isr), Offset(0), Offset(0))
}

fn proposed(leader: &mut Leader, second: u64, log_end: i64) -> Option<Vec<NodeId>> {
    let now = Instant::default() + Duration::from_secs(second);
    let proposal = leader.review(now, Offset(log_end), MAX_LAG, |_, life| life == LIFE)?;
    Some(proposal.isr.iter().map(|&(node, _)| node).collect())
}

#[test]
fn the_watermark_waits_for_every_in_sync_replica() {
    let mut leader = leading(&[A, B, C]);
    leader.on_matched(B, LIFE, Offset(8));
    assert_eq!(leader.advance(Offset(9)), Offset(0));
    leader.on_matched(C, LIFE, Offset(5));
    assert_eq!(leader.advance(Offset(9)), Offset(5));
    leader.on_acknowledged(C, Offset(12));
    leader.on_acknowledged(B, Offset(12));
    assert_eq!(leader.advance(Offset(9)), Offset(9));
}

#[test]
fn the_watermark_stands_still_below_the_minimum_isr() {
    let mut leader = leading(&[A]);
    leader.on_matched(B, LIFE, Offset(9));
    assert_eq!(proposed(&mut leader, 0, 9), Some(vec![A, B]));
    assert_eq!(leader.advance(Offset(9)), Offset(0));
    leader.on_membership(decision(1, &[A, B]));
    assert_eq!(leader.advance(Offset(9)), Offset(9));
}

#[test]
fn a_laggard_holds_the_watermark_until_the_controller_removes_it() {
    let mut leader = leading(&[A, B, C]);
    leader.on_matched(B, LIFE, Offset(9));
    leader.on_matched(C, LIFE, Offset(2));
    assert_eq!(proposed(&mut leader, 0, 9), None);
    assert_eq!(proposed(&mut leader, 11, 9), Some(vec![A, B]));
    assert_eq!(leader.advance(Offset(9)), Offset(2));
    leader.on_membership(decision(1, &[A, B]));
    assert_eq!(leader.advance(Offset(9)), Offset(9));
}

#[test]
fn a_follower_that_is_always_a_little_behind_is_not_lagging() {
    let mut leader = leading(&[A, B]);
    leader.on_matched(B, LIFE, Offset(0));
    for second in 1..100 {
        leader.on_acknowledged(B, Offset(second - 1));
        assert_eq!(proposed(&mut leader, second as u64, second), None);
    }
}

/// C is outside the ISR of a busy partition, and has just acknowledged what was the end a second ago.
fn trailed_by_a_second() -> Leader {
    let mut leader = leading(&[A, B]);
    leader.on_matched(B, LIFE, Offset(9));
    leader.on_matched(C, LIFE, Offset(0));
    for second in 1..=2 {
        leader.advance(Offset(second));
        leader.on_acknowledged(C, Offset(second - 1));
        assert_eq!(proposed(&mut leader, second as u64, second), None);
    }
    assert_eq!(leader.advance(Offset(3)), Offset(2));
    leader
}

#[test]
fn a_follower_that_always_trails_a_busy_partition_is_waited_for_and_joins() {
    let mut leader = trailed_by_a_second();
    leader.on_acknowledged(C, Offset(2));
    assert_eq!(leader.advance(Offset(3)), Offset(2));
    assert_eq!(proposed(&mut leader, 2, 3), Some(vec![A, B, C]));
}

#[test]
fn a_follower_that_does_not_close_the_gap_holds_the_watermark_only_briefly() {
    let mut leader = trailed_by_a_second();
    assert_eq!(proposed(&mut leader, 3, 3), None);
    assert_eq!(leader.advance(Offset(3)), Offset(3));
}

#[test]
fn a_joining_replica_counts_until_a_decision_says_otherwise() {
    let mut leader = leading(&[A, B]);
    leader.on_matched(B, LIFE, Offset(0));
    leader.on_matched(C, LIFE, Offset(0));
    assert_eq!(proposed(&mut leader, 0, 0), Some(vec![A, B, C]));

    leader.on_disconnected(C);
    leader.on_acknowledged(B, Offset(9));
    assert_eq!(proposed(&mut leader, 1, 9), Some(vec![A, B]));
    leader.on_membership(decision(0, &[A, B]));
    assert_eq!(leader.advance(Offset(9)), Offset(0));
    leader.on_membership(decision(1, &[A, B]));
    assert_eq!(leader.advance(Offset(9)), Offset(9));
}

#[test]
fn joining_takes_all_that_an_earlier_leader_may_have_committed() {
    let mut leader = Leader::new(A, decision(0, &[A, B]), Offset(3), Offset(9));
    assert!(!leader.knows_high_watermark());
    leader.on_matched(C, LIFE, Offset(8));
    assert_eq!(proposed(&mut leader, 0, 9), None);
    leader.on_acknowledged(C, Offset(9));
    assert_eq!(proposed(&mut leader, 0, 9), Some(vec![A, B, C]));
}

#[test]
fn progress_from_a_brokers_earlier_life_does_not_earn_a_place() {
    let mut leader = leading(&[A, B]);
    leader.on_matched(C, BrokerEpoch(6), Offset(0));
    assert_eq!(proposed(&mut leader, 0, 0), None);
}

#[test]
fn a_replica_that_lost_committed_records_is_removed_at_once() {
    let mut leader = leading(&[A, B, C]);
    leader.on_matched(B, LIFE, Offset(9));
    leader.on_matched(C, LIFE, Offset(9));
    assert_eq!(leader.advance(Offset(9)), Offset(9));
    leader.on_matched(C, LIFE, Offset(4));
    assert_eq!(leader.advance(Offset(9)), Offset(9));
    assert_eq!(proposed(&mut leader, 0, 9), Some(vec![A, B]));
}

/// Proposals reach the controller late, twice or never, and its decisions reach the leader late.
#[test]
fn whoever_the_controller_calls_in_sync_holds_everything_committed() {
    let mut decisions = 0;
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut leader = leading(&[A, B, C]);
        let (mut isr, mut epoch) = (vec![A, B, C], 0);
        let (mut held, mut in_flight) = ([0; 4], Vec::new());
        for step in 0..200 {
            let node = [B, C][rng.usize(..2)];
            match rng.u8(..6) {
                0 => held[1] += rng.i64(..4).max(1),
                1 => {
                    held[node.0 as usize] = rng.i64(held[node.0 as usize]..=held[1]);
                    leader.on_matched(node, LIFE, Offset(held[node.0 as usize]));
                }
                2 => leader.on_disconnected(node),
                3 => {
                    let now = Instant::default() + Duration::from_secs(step);
                    in_flight.extend(leader.review(now, Offset(held[1]), MAX_LAG, |_, _| true));
                }
                4 if !in_flight.is_empty() => {
                    let proposal: &Proposal = &in_flight[rng.usize(..in_flight.len())];
                    if proposal.partition_epoch == PartitionEpoch(epoch) {
                        isr = proposal.isr.iter().map(|&(node, _)| node).collect();
                        (epoch, decisions) = (epoch + 1, decisions + 1);
                    }
                }
                _ => leader.on_membership(decision(epoch, &isr)),
            }
            let committed = leader.advance(Offset(held[1])).0;
            let whole = isr.iter().all(|node| held[node.0 as usize] >= committed);
            assert!(whole, "seed {seed}, step {step}");
        }
    }
    assert!(decisions > 300, "only {decisions} changes were exercised");
}
