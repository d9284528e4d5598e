//! Which of a shard's replicas to inspect, and the sums of what was last found in all of them.
//!
//! A replica is inspected from any event until it has settled, so an idle one costs nothing.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use skidway_shard::ShardEnv;

use crate::partition::Partition;

/// So many others are inspected too, in turn, since no event tells that a log has shrunk.
const SETTLED_AT_ONCE: usize = 256;

/// The gauges that count the replicas of which something is true, as in [`Findings::of`].
const COUNTS: usize = 8;

#[derive(Default)]
pub(crate) struct InspectionQueue {
    due: RefCell<Vec<Weak<Partition>>>,
    all: RefCell<VecDeque<Weak<Partition>>>,
    counts: Cell<[u64; COUNTS]>,
    bytes: Cell<u64>,
}

/// A replica's place in the queue.
#[derive(Default)]
pub(crate) struct InspectionEntry {
    is_due: Cell<bool>,
    is_forgotten: Cell<bool>,
    found: Cell<Findings>,
}

#[derive(Clone, Copy, Default)]
struct Findings {
    counts: [bool; COUNTS],
    bytes: u64,
}

impl Findings {
    fn of(partition: &Partition) -> Self {
        let leadership = partition.leadership().ok();
        let rules = leadership.as_ref().map(|it| it.rules());
        let counts = [
            true,
            rules.is_some(),
            rules.as_ref().is_some_and(|it| it.is_under_replicated()),
            rules.as_ref().is_some_and(|it| !it.has_min_isr()),
            partition.is_suspended(),
            partition.is_damaged(),
            partition.has_diverged(),
            partition.assignment().replicas.len() > 1,
        ];
        Self { counts, bytes: partition.log.size() }
    }
}

impl InspectionQueue {
    pub(crate) fn add(&self, partition: &Rc<Partition>) {
        self.all.borrow_mut().push_back(Rc::downgrade(partition));
    }

    /// Has a replica inspected the next time.
    #[inline]
    pub(crate) fn schedule(&self, entry: &InspectionEntry, partition: &Weak<Partition>) {
        if !entry.is_due.replace(true) {
            self.due.borrow_mut().push(partition.clone());
        }
    }

    /// For a replica that has left the shard.
    pub(crate) fn forget(&self, partition: &Partition) {
        partition.inspection.is_forgotten.set(true);
        self.count(&partition.inspection, Findings::default());
    }

    /// Calls `inspect` for those that are due, or for `all`. It says whether one has settled.
    pub(crate) fn inspect(&self, all: bool, mut inspect: impl FnMut(&Rc<Partition>) -> bool) {
        let remaining =
            |it: Weak<Partition>| it.upgrade().filter(|it| !it.inspection.is_forgotten.get());
        let mut turns = self.all.borrow_mut();
        for _ in 0..if all { turns.len() } else { turns.len().min(SETTLED_AT_ONCE) } {
            if let Some(partition) = turns.pop_front().and_then(remaining) {
                partition.schedule_inspection();
                turns.push_back(Rc::downgrade(&partition));
            }
        }
        drop(turns);
        for partition in self.due.take().into_iter().filter_map(remaining) {
            let has_settled = inspect(&partition);
            self.count(&partition.inspection, Findings::of(&partition));
            partition.inspection.is_due.set(false);
            if !has_settled {
                partition.schedule_inspection();
            }
        }
    }

    fn count(&self, entry: &InspectionEntry, found: Findings) {
        let (before, sums) = (entry.found.replace(found), self.counts.get());
        let sum = |it: usize| sums[it] + u64::from(found.counts[it]) - u64::from(before.counts[it]);
        self.counts.set(std::array::from_fn(sum));
        self.bytes.set(self.bytes.get() + found.bytes - before.bytes);
    }

    pub(crate) fn set_gauges(&self, env: &ShardEnv) {
        let ([counts @ .., replicated], metrics) = (self.counts.get(), env.metrics());
        let gauges = [
            &metrics.partitions,
            &metrics.leaders,
            &metrics.under_replicated_partitions,
            &metrics.under_min_isr_partitions,
            &metrics.suspended_replicas,
            &metrics.damaged_partitions,
            &metrics.diverged_partitions,
        ];
        gauges.into_iter().zip(counts).for_each(|(gauge, count)| gauge.set(count));
        env.status().replicated.store(replicated, std::sync::atomic::Ordering::Relaxed);
        metrics.log_bytes.set(self.bytes.get());
    }
}
