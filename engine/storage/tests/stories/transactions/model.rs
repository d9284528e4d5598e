//! Random transactions, truncations and restarts, checked against a list of what was appended.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use skidway_records::{Offset, Outcome};
use skidway_sim::PowerLoss;

use super::{compacting, consume, end, write};
use crate::model::seeds;
use crate::node::Node;

/// What is at one offset.
#[derive(Clone, Copy, Debug)]
enum Event {
    Write(Option<i64>, u8),
    End(i64, Outcome),
}

struct Model {
    events: Vec<Event>,
    is_compacted: bool,
    rng: Rng,
    node: Node,
}

impl Model {
    /// The outcome of the write at `offset`, with the high watermark at `committed`.
    fn outcome(&self, offset: usize, committed: usize) -> Option<Outcome> {
        let Event::Write(Some(id), _) = self.events[offset] else {
            return Some(Outcome::Commit);
        };
        self.events[offset..committed].iter().find_map(|&event| match event {
            Event::End(ended, outcome) if ended == id => Some(outcome),
            _ => None,
        })
    }

    fn check(&mut self) {
        let log = self.node.log(0);
        let (start, committed) = (log.start().0 as usize, log.high_watermark().0 as usize);
        let first_undecided =
            |from| (from..committed).find(|&at| self.outcome(at, committed).is_none());
        let stable = log.last_stable_offset().0 as usize;
        // A transaction whose records are all deleted may be forgotten.
        let bounds = [0, start].map(|from| first_undecided(from).unwrap_or(committed).max(start));
        assert!((bounds[0]..=bounds[1]).contains(&stable), "{stable} is outside {bounds:?}");

        let from = self.rng.usize(start..=stable);
        let visible =
            (from..stable).filter_map(|at| match (self.events[at], self.outcome(at, committed)) {
                (Event::Write(_, key), Some(Outcome::Commit)) => Some((at as i64, key)),
                _ => None,
            });
        let expected: Vec<_> = visible.collect();
        let max_bytes = [0, 500, 1 << 20][self.rng.usize(..3)];
        let found = consume(&self.node, &log, Offset(from as i64), max_bytes).unwrap();
        if self.is_compacted {
            let last =
                |all: &[(i64, u8)]| BTreeMap::from_iter(all.iter().map(|&(at, key)| (key, at)));
            assert!(found.iter().all(|record| expected.contains(record)));
            assert_eq!(last(&found), last(&expected));
        } else {
            assert_eq!(found, expected);
        }
    }

    fn act(&mut self) {
        let (log, node, rng) = (self.node.log(0), &mut self.node, &mut self.rng);
        let between =
            |rng: &mut Rng, from: Offset, to: Offset| Offset(rng.i64(from.0..=to.0.max(from.0)));
        match rng.u8(0..100) {
            0..45 => {
                let (id, key) = (Some(rng.i64(0..4)).filter(|&id| id > 0), rng.u8(..12));
                write(node, id, key);
                self.events.push(Event::Write(id, key));
            }
            45..70 => {
                let (id, outcome) =
                    (rng.i64(1..4), [Outcome::Abort, Outcome::Commit][rng.usize(..2)]);
                end(node, id, outcome);
                self.events.push(Event::End(id, outcome));
            }
            70..82 => {
                node.wait(log.flush());
                log.set_high_watermark(between(rng, log.high_watermark(), log.end()));
            }
            82..86 => node.sim.run_for(Duration::from_millis(rng.u64(..5000))),
            86..88 => _ = node.wait(log.truncate(between(rng, log.high_watermark(), log.end()))),
            // After an unclean election, committed markers go too.
            88 if !self.is_compacted => {
                _ = node.wait(log.truncate(between(rng, log.start(), log.end())));
            }
            89 if rng.u8(..3) == 0 => {
                node.wait(log.advance_start(between(rng, log.start(), log.high_watermark())));
            }
            90 | 91 => {
                (0..rng.u8(..30)).for_each(|_| _ = node.sim.step());
                let committed = log.high_watermark();
                node.lose_power([PowerLoss::LoseAll, PowerLoss::Tear][rng.usize(..2)]);
                if let Some(file) = rng.choice(node.files("logs", ".txn")) {
                    node.disk().shorten(&file, 30);
                }
                node.start();
                let log = node.log(0);
                log.set_high_watermark(committed);
                assert!(node.within(1, || !log.has_uncertain_transactions()));
            }
            _ => self.check(),
        }
        self.events.truncate(self.node.log(0).end().0 as usize);
    }
}

#[test]
fn readers_get_exactly_what_was_committed_through_truncation_compaction_and_power_loss() {
    let mut compacted_bytes = 0;
    for seed in seeds(0..24) {
        let run = || {
            let is_compacted = seed % 2 == 1;
            let mut node = if is_compacted { compacting(seed, seed % 3) } else { Node::new(seed) };
            node.log_config.segment_bytes = 2000;
            let mut model =
                Model { events: Vec::new(), is_compacted, rng: Rng::with_seed(seed), node };
            (0..500).for_each(|_| model.act());
            model.check();
            model.node.store(0).counters().compacted_bytes
        };
        compacted_bytes +=
            std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("seed {seed} failed"));
    }
    assert!(compacted_bytes > 0);
}
