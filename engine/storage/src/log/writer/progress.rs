//! How far a log is written and flushed, when its bytes take two routes that complete in any order.

use std::collections::VecDeque;
use std::ops::Range;

use skidway_records::Offset;

use crate::journal::Rounds;

/// Offsets that went into one round of the journal.
#[derive(Clone, Copy, Debug)]
struct JournalSpan {
    from: Offset,
    to: Offset,
    round: u64,
}

#[derive(Debug)]
pub(super) struct Progress {
    /// All before this is in the journal or the segments, and survives a crash of the process.
    pub(super) written: Offset,
    /// All before this survives a loss of power.
    pub(super) flushed: Offset,
    /// All before this has been given to one of the routes.
    pub(super) submitted: Offset,
    /// The bytes after `submitted`.
    pub(super) pending: usize,
    pub(super) flush_wanted: Offset,
    /// The value of `flushed` that the journal last recorded, in a *mark*.
    pub(super) marked: Offset,
    /// Covers the transactional batches that are not flushed.
    pub(super) transactional: Range<Offset>,
    spans: VecDeque<JournalSpan>,
}

impl Progress {
    /// For a log that is flushed up to its `end`.
    pub(super) fn at(end: Offset) -> Self {
        Self {
            written: end,
            flushed: end,
            submitted: end,
            pending: 0,
            flush_wanted: end,
            marked: end,
            transactional: end..end,
            spans: VecDeque::new(),
        }
    }

    pub(super) fn note_transactional(&mut self, offsets: Range<Offset>) {
        if self.flushed >= self.transactional.end {
            self.transactional.start = offsets.start;
        }
        self.transactional.end = offsets.end;
    }

    /// `written`, but not past a transactional batch that is not flushed.
    #[inline]
    pub(super) fn counts_as_written(&self) -> Offset {
        if self.flushed < self.transactional.end {
            self.written.min(self.transactional.start.max(self.flushed))
        } else {
            self.written
        }
    }

    /// Notes that all up to `end` is on its way to the segments.
    pub(super) fn submit(&mut self, end: Offset) {
        (self.submitted, self.pending) = (end, 0);
    }

    /// Notes that what was pending, up to `end`, is in `round`.
    pub(super) fn submit_in_round(&mut self, end: Offset, round: u64) {
        self.spans.push_back(JournalSpan { from: self.submitted, to: end, round });
        self.submit(end);
    }

    pub(super) fn is_in_unflushed_round(&self) -> bool {
        !self.spans.is_empty()
    }

    /// How far the log will be flushed once the journal is, with no help from the segments.
    pub(super) fn journalled(&self) -> Offset {
        self.extend(self.flushed, u64::MAX)
    }

    /// The round that must be flushed for `flush_wanted` to be reached.
    pub(super) fn round_to_flush(&self) -> Option<u64> {
        if self.flushed >= self.flush_wanted {
            return None;
        }
        let after = self.spans.partition_point(|span| span.from < self.flush_wanted);
        Some(self.spans[after.checked_sub(1)?].round)
    }

    /// Notes how far the segments and the journal have got. Says whether anything moved.
    pub(super) fn advance(
        &mut self,
        stored: Offset,
        stored_flushed: Offset,
        rounds: Rounds,
    ) -> bool {
        let before = (self.written, self.flushed);
        self.written = self.extend(self.written.max(stored), rounds.written);
        self.flushed = self.extend(self.flushed.max(stored_flushed), rounds.flushed);
        while self.spans.pop_front_if(|span| span.to <= self.flushed).is_some() {}
        (self.written, self.flushed) != before
    }

    /// Extends a prefix by the spans that touch it, in rounds up to `last_round`.
    fn extend(&self, mut prefix: Offset, last_round: u64) -> Offset {
        let first = self.spans.partition_point(|span| span.to <= prefix);
        for span in self.spans.range(first..) {
            if span.from > prefix || span.round > last_round {
                break;
            }
            prefix = span.to;
        }
        prefix
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flushed_round_counts_only_once_the_direct_write_before_it_does() {
        let mut progress = Progress::at(Offset(0));
        progress.submit(Offset(10));
        progress.submit_in_round(Offset(11), 1);
        let rounds = Rounds { written: 1, flushed: 1 };
        assert!(!progress.advance(Offset(0), Offset(0), rounds));
        progress.advance(Offset(10), Offset(0), rounds);
        assert_eq!((progress.written, progress.flushed), (Offset(11), Offset(0)));
        progress.advance(Offset(10), Offset(10), rounds);
        assert_eq!(progress.flushed, Offset(11));
        assert!(!progress.is_in_unflushed_round());
    }
}
