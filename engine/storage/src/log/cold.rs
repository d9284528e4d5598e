//! The batches of a log that were read back from disk and wait for their reader.

use std::cell::RefCell;
use std::collections::VecDeque;

use skidway_host::{Budget, Charge};
use skidway_records::Offset;

use crate::batch_range::BatchRange;
use crate::env::cache::Evict;
use crate::manifest::BatchBoundary;

/// How many readers of one log can each continue where they stopped.
const CURSORS: usize = 8;

#[derive(Default)]
pub(super) struct ColdRanges {
    ranges: Vec<(BatchRange, Charge)>,
    /// Where recent reads ended, each with its segment's base.
    cursors: VecDeque<(Offset, BatchBoundary)>,
}

impl ColdRanges {
    pub(super) fn insert(&mut self, range: BatchRange, budget: &Budget) {
        let from = (range.segment, range.first);
        self.cursors.retain(|&cursor| cursor != from);
        self.cursors.truncate(CURSORS - 1);
        self.cursors.push_front((range.segment, range.end));
        let charge = budget.charge(range.capacity());
        self.ranges.push((range, charge));
    }

    pub(super) fn find(&self, offset: Offset) -> Option<&BatchRange> {
        let mut ranges = self.ranges.iter().map(|(range, _)| range);
        ranges.find(|range| range.holds(offset))
    }

    pub(super) fn cursors(&self, base: Offset) -> impl Iterator<Item = BatchBoundary> {
        let cursors = self.cursors.iter();
        cursors.filter_map(move |&(segment, boundary)| (segment == base).then_some(boundary))
    }

    /// Drops the ranges that a reader of `from..to` has finished with.
    pub(super) fn consumed(&mut self, from: Offset, to: Offset) {
        self.ranges.retain(|(range, _)| range.end.offset <= from || to < range.end.offset);
    }

    pub(super) fn clear(&mut self) {
        self.ranges.clear();
        self.cursors.clear();
    }
}

impl Evict for RefCell<ColdRanges> {
    fn evict(&self, first: Offset) {
        let ranges = &mut self.borrow_mut().ranges;
        ranges.retain(|(range, _)| range.first.offset != first);
    }
}
