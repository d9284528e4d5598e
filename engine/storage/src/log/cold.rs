//! The batches of a log that were read back from disk and wait for their reader.

use std::collections::VecDeque;

use skidway_host::{Budget, Charge};
use skidway_records::Offset;

use crate::contents::Place;
use crate::run::Run;

/// Readers of one log that can each go on where they left off.
const CURSORS: usize = 8;

#[derive(Default)]
pub(super) struct Cold {
    runs: Vec<(Run, Charge)>,
    /// Where recent reads ended, each with its segment's base.
    cursors: VecDeque<(Offset, Place)>,
    /// Whether a read ahead is under way.
    pub(super) reading_ahead: bool,
}

impl Cold {
    pub(super) fn insert(&mut self, run: Run, budget: &Budget) {
        let from = (run.segment, run.first);
        self.cursors.retain(|&cursor| cursor != from);
        self.cursors.truncate(CURSORS - 1);
        self.cursors.push_front((run.segment, run.end));
        let charge = budget.charge(run.capacity());
        self.runs.push((run, charge));
    }

    pub(super) fn find(&self, offset: Offset) -> Option<&Run> {
        let mut runs = self.runs.iter().map(|(run, _)| run);
        runs.find(|run| run.holds(offset))
    }

    pub(super) fn cursors(&self, base: Offset) -> impl Iterator<Item = Place> {
        let cursors = self.cursors.iter();
        cursors.filter_map(move |&(segment, place)| (segment == base).then_some(place))
    }

    pub(super) fn evict(&mut self, first: Offset) {
        self.runs.retain(|(run, _)| run.first.offset != first);
    }

    /// Drops the runs that a reader of `from..to` has finished with.
    pub(super) fn consumed(&mut self, from: Offset, to: Offset) {
        (self.runs).retain(|(run, _)| run.end.offset <= from || to < run.end.offset);
    }

    pub(super) fn clear(&mut self) {
        self.runs.clear();
        self.cursors.clear();
    }
}
