//! Offsets that are committed in transactions.

use fastrand::Rng;
use skidway_coordinator::{Commit, GroupResult, MemberRef};
use skidway_protocol::ResponseError::*;
use skidway_records::Outcome::{Abort, Commit as Committed};
use skidway_records::{Marker, Producer, ProducerEpoch, ProducerId};

use crate::bench::*;

fn producer(id: i64) -> Producer {
    Producer { id: ProducerId(id), epoch: ProducerEpoch(0) }
}

impl Bench {
    /// Commits an offset of partition 0 of "a" in the transaction of producer `id`.
    fn send(&mut self, id: i64, sender: MemberRef, offset: i64) -> GroupResult {
        let offsets = [new_offset("a", 0, offset)];
        let commit = Commit { producer: Some(producer(id)), ..commit(sender, &offsets) };
        self.rules.commit(self.world.cx(), GROUP, &commit)[0]
    }

    fn end(&mut self, id: i64, outcome: skidway_records::Outcome) {
        let marker = Marker { outcome, coordinator_epoch: 0 };
        self.rules.end_transaction(self.world.cx(), producer(id), marker);
    }

    fn reply(&self) -> (Option<i64>, bool) {
        let offsets = self.rules.offsets(GROUP, MemberRef::NON_MEMBER).unwrap();
        (self.offset("a", 0), offsets.is_pending("a", 0))
    }
}

#[test]
fn an_offset_is_pending_across_a_failover_until_its_marker_is_committed() {
    for (outcome, expected) in [(Committed, 9), (Abort, 5)] {
        let mut bench = Bench::new();
        bench.commit(MemberRef::NON_MEMBER, "a", 0, 5).unwrap();
        bench.send(1, MemberRef::NON_MEMBER, 9).unwrap();
        bench.end(2, Committed);
        bench.fail_over();
        assert_eq!(bench.reply(), (Some(5), true));
        bench.end(1, outcome);
        assert_eq!(bench.reply(), (Some(expected), false));
        assert_eq!(bench.rules.last_write(GROUP), bench.rules.take_batches().0);
    }
}

#[test]
fn a_member_that_was_replaced_commits_nothing() {
    let mut bench = Bench::new();
    assert_eq!(bench.send(1, at("x", 3), 9), Err(IllegalGeneration));
    let [leader, _] = bench.pair([None, None]);
    let stale = at(&leader.member, leader.generation - 1);
    assert_eq!(bench.send(1, stale, 9), Err(IllegalGeneration));
    assert_eq!(bench.send(1, at("x", 2), 9), Err(UnknownMemberId));
    assert_eq!(bench.reply(), (None, false));
    assert!(bench.log().iter().all(|entry| entry.3 == Kind::Plain));
    assert_eq!(bench.send(1, sender(&leader), 9), Ok(()));
    assert_eq!(bench.send(2, MemberRef::NON_MEMBER, 9), Ok(()));
}

#[test]
fn a_pending_offset_does_not_expire_but_goes_with_its_topic() {
    let mut bench = Bench::new();
    bench.commit(MemberRef::NON_MEMBER, "a", 0, 5).unwrap();
    bench.send(1, MemberRef::NON_MEMBER, 9).unwrap();
    bench.pass(2 * RETENTION);
    assert_eq!(bench.reply(), (Some(5), true));
    bench.set_topic("a", 0);
    bench.set_topic("a", 1);
    bench.end(1, Committed);
    assert_eq!((bench.reply(), bench.memory.used()), ((None, false), 0));
}

#[test]
fn the_last_record_that_stands_wins_whatever_the_order_of_markers() {
    for seed in 0..200 {
        let (mut rng, mut bench) = (Rng::with_seed(seed), Bench::new());
        // Each record's offset, and the producer that it still waits for.
        let mut model: Vec<(i64, Option<i64>)> = Vec::new();
        for step in 0..60 {
            let id = rng.i64(0..3);
            match rng.u8(..12) {
                0..2 => {
                    bench.commit(MemberRef::NON_MEMBER, "a", 0, step).unwrap();
                    model.push((step, None));
                }
                2..6 => {
                    bench.send(id, MemberRef::NON_MEMBER, step).unwrap();
                    model.push((step, Some(id)));
                }
                6..8 => {
                    bench.end(id, Committed);
                    model.iter_mut().for_each(|it| it.1 = it.1.filter(|&owner| owner != id));
                }
                8 => {
                    bench.end(id, Abort);
                    model.retain(|it| it.1 != Some(id));
                }
                9 => {
                    let _ = bench.rules.delete(bench.world.cx(), GROUP);
                    model.clear();
                }
                _ => bench.fail_over(),
            }
            let last = model.iter().rfind(|it| it.1.is_none()).map(|it| it.0);
            let is_pending = model.iter().any(|it| it.1.is_some());
            assert_eq!(bench.reply(), (last, is_pending), "seed {seed}");
        }
    }
}
