//! What compaction makes of each batch.

use std::collections::BTreeSet;
use std::ops::Range;

use skidway_records::{CheckedBatch, Codecs, LeaderEpoch, Offset, ProducerId, Timestamp};

use super::keys::KeyMap;
use crate::empty_batch::{MAX_SPAN, span};
use crate::manifest::Producers;

/// Decides on the batches of one pass, which it is shown in order.
pub(crate) struct BatchFilter {
    keys: KeyMap,
    /// Every record before this is in `keys`, or was in an earlier pass's.
    pub(crate) mapped_to: Offset,
    now: Timestamp,
    /// Tombstones and markers from here on stay, expired or not.
    pub(crate) held_from: Option<Offset>,
    /// Until when a tombstone that is first seen in this pass stays.
    horizon: Timestamp,
    /// Offsets whose batches were removed, and that no empty batch covers yet.
    hole: Option<(Range<Offset>, LeaderEpoch)>,
    /// The producers whose current transaction keeps at least one record.
    pub(crate) surviving: BTreeSet<ProducerId>,
    /// One past the last tombstone or marker removed for its age.
    pub(crate) purged_below: Offset,
    /// When all the tombstones that were kept may go.
    pub(crate) purge_at: Option<Timestamp>,
}

impl BatchFilter {
    pub(crate) fn new(keys: KeyMap, mapped_to: Offset, now: Timestamp, retention_ms: i64) -> Self {
        Self {
            keys,
            mapped_to,
            now,
            horizon: Timestamp(now.0.saturating_add(retention_ms)),
            held_from: None,
            hole: None,
            surviving: BTreeSet::new(),
            purged_below: Offset(0),
            purge_at: None,
        }
    }

    /// Adds to `out` what replaces `batch`, which may be nothing yet. Says whether that differs
    /// from `batch`.
    pub(crate) fn filter(
        &mut self,
        batch: CheckedBatch,
        is_aborted: bool,
        producers: &Producers,
        codecs: &mut Codecs,
        out: &mut Vec<CheckedBatch>,
    ) -> bool {
        let header = *batch.header();
        let is_remembered = producers.may_remember(&header);
        let kept = if header.base_offset() >= self.mapped_to {
            Some(batch)
        } else if header.is_control() {
            self.keep_marker(batch, codecs)
        } else if is_aborted {
            is_remembered.then(|| batch.retain(None, codecs, |_| false).ok()).flatten()
        } else {
            self.keep(&batch, is_remembered, codecs)
        };
        if let Some(kept) = kept {
            if header.is_transactional() && !header.is_control() && kept.header().count() > 0 {
                self.surviving.extend(header.producer().map(|it| it.id));
            }
            self.finish(out);
            out.push(kept);
            return out.last().map(CheckedBatch::header) != Some(&header);
        }
        let (offsets, epoch) = (span(&header), header.leader_epoch());
        match &mut self.hole {
            // An empty batch lies in one epoch, so that followers still learn where each epoch
            // begins.
            Some((hole, of)) if *of == epoch && offsets.end - hole.start <= MAX_SPAN => {
                hole.end = offsets.end;
                true
            }
            _ => {
                self.finish(out);
                self.hole = Some((offsets, epoch));
                header.count() > 0
            }
        }
    }

    /// Adds the empty batch that covers the batches last removed.
    pub(crate) fn finish(&mut self, out: &mut Vec<CheckedBatch>) {
        out.extend(self.hole.take().map(|(offsets, epoch)| CheckedBatch::empty(offsets, epoch)));
    }

    /// A marker stays while any record of its transaction does, and then for as long as a tombstone.
    fn keep_marker(&mut self, batch: CheckedBatch, codecs: &mut Codecs) -> Option<CheckedBatch> {
        let header = *batch.header();
        if header.producer().is_none_or(|it| self.surviving.remove(&it.id)) {
            return Some(batch);
        }
        let is_held = self.held_from.is_some_and(|held| held <= header.base_offset());
        if header.delete_horizon().is_some_and(|it| it <= self.now) && !is_held {
            self.purged_below = self.purged_below.max(header.end_offset());
            return None;
        }
        let horizon = header.delete_horizon().unwrap_or(self.horizon);
        self.purge_at = self.purge_at.max(Some(horizon));
        Some(batch.retain(Some(horizon), codecs, |_| true).unwrap_or(batch))
    }

    /// What is left of `batch`. A producer's latest stays even if it is empty, because that is
    /// where a new replica learns the producer's sequence.
    fn keep(
        &mut self,
        batch: &CheckedBatch,
        is_remembered: bool,
        codecs: &mut Codecs,
    ) -> Option<CheckedBatch> {
        let header = batch.header();
        let Some((keep_flags, has_tombstone)) = self.select_records(batch, codecs) else {
            return Some(batch.clone());
        };
        if !is_remembered && !keep_flags.contains(&true) {
            return None;
        }
        // A delete horizon applies to the whole batch, so it is set only once all of it is mapped.
        let is_mapped = header.end_offset() <= self.mapped_to;
        let horizon =
            (has_tombstone && is_mapped).then(|| header.delete_horizon().unwrap_or(self.horizon));
        self.purge_at = self.purge_at.max(horizon);
        if !keep_flags.contains(&false) && horizon.is_none_or(|_| header.delete_horizon().is_some())
        {
            return Some(batch.clone());
        }
        let mut keep_flags = keep_flags.into_iter();
        let kept = batch.retain(horizon, codecs, |_| keep_flags.next().unwrap_or(true));
        Some(kept.unwrap_or_else(|_| batch.clone()))
    }

    /// Whether each record stays, and whether a tombstone does. None if they cannot be read.
    fn select_records(
        &mut self,
        batch: &CheckedBatch,
        codecs: &mut Codecs,
    ) -> Option<(Vec<bool>, bool)> {
        let is_expired = batch.header().delete_horizon().is_some_and(|horizon| horizon <= self.now);
        let (mut keep_flags, mut has_tombstone, mut is_readable) = (Vec::new(), false, true);
        let records = batch.records(codecs).ok()?;
        let records = records.map_while(|it| it.inspect_err(|_| is_readable = false).ok());
        self.keys.get_all(records, |record, latest| {
            // A record without a key, from before the topic was compacted, is removed, as in Kafka.
            let mut stays = record.key.is_some() && latest.is_none_or(|it| it <= record.offset);
            if stays && record.value.is_none() && record.offset < self.mapped_to {
                stays = !is_expired || self.held_from.is_some_and(|held| held <= record.offset);
                has_tombstone |= stays;
                if !stays {
                    self.purged_below = self.purged_below.max(record.offset + 1);
                }
            }
            keep_flags.push(stays);
        });
        is_readable.then_some((keep_flags, has_tombstone))
    }
}
