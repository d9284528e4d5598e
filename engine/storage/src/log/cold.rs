//! The batches of a log that were read back from disk and wait for their reader.

use std::cell::RefCell;
use std::collections::VecDeque;

use skidway_host::{Budget, Charge};
use skidway_records::Offset;

use crate::batch_range::BatchRange;
use crate::env::eviction::{Evict, QueueEntry};
use crate::manifest::BatchBoundary;

/// How many readers of one log can each continue where they stopped.
const CURSORS: usize = 8;

#[derive(Default)]
pub(super) struct ColdRanges {
    ranges: Vec<(BatchRange, (QueueEntry, Charge))>,
    /// Where recent reads ended, each with its segment's base.
    cursors: VecDeque<(Offset, BatchBoundary)>,
}

impl ColdRanges {
    pub(super) fn insert(&mut self, range: BatchRange, entry: QueueEntry, budget: &Budget) {
        let from = (range.segment, range.first);
        self.cursors.retain(|&cursor| cursor != from);
        self.cursors.truncate(CURSORS - 1);
        self.cursors.push_front((range.segment, range.end));
        let counts = (entry.holding(range.capacity()), budget.charge(range.capacity()));
        self.ranges.push((range, counts));
    }

    pub(super) fn find(&self, offset: Offset) -> Option<&BatchRange> {
        self.ranges.iter().map(|(range, _)| range).find(|range| range.holds(offset))
    }

    pub(super) fn cursors(&self, base: Offset) -> impl Iterator<Item = BatchBoundary> {
        self.cursors.iter().filter(move |it| it.0 == base).map(|&(_, boundary)| boundary)
    }

    /// Drops the ranges that a reader of `from..to` has finished with.
    pub(super) fn consumed(&mut self, from: Offset, to: Offset) {
        self.ranges.retain(|(range, _)| range.end.offset <= from || to < range.end.offset);
    }
}

impl Evict for RefCell<ColdRanges> {
    fn evict(&self, first: Offset) {
        self.borrow_mut().ranges.retain(|(range, _)| range.first.offset != first);
    }
}
