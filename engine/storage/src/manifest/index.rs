//! A segment's sparse index, by offset and by time.
//!
//! It is only ever a set of hints: any subset of it is correct, and reading fills in what is missing.

use bytes::{Buf, BufMut};
use skidway_host::document::{Document, Format};
use skidway_records::Offset;

use super::boundary::BatchBoundary;
use crate::decode::{Malformed, decode_list, known_body};

pub(crate) const INDEX_FORMAT: Format = Format { magic: *b"SKIDINDX", version: 1 };

/// The interval is at least the position divided by this, so the index of 1 GiB takes under 100 KB.
const INTERVAL_DIVISOR: u64 = 1024;

/// Some of the batch boundaries in one segment.
#[derive(Clone, Debug, Default)]
pub struct Index {
    boundaries: Vec<BatchBoundary>,
    /// How many of the boundaries its file lacks.
    unsaved: usize,
    /// Whether its file may hold boundaries that are not in memory.
    partial: bool,
    used: bool,
}

impl Index {
    /// The index of a segment from an earlier run.
    pub(super) fn on_disk() -> Self {
        Self { partial: true, ..Self::default() }
    }

    pub(crate) fn is_partial(&self) -> bool {
        self.partial
    }

    pub(crate) fn unsaved(&self) -> usize {
        self.unsaved
    }

    /// The boundaries in order. Each call keeps them in memory for a while longer.
    pub(crate) fn boundaries(&mut self) -> &[BatchBoundary] {
        self.used = true;
        &self.boundaries
    }

    /// The last known boundary at or before `offset`.
    pub fn before(&mut self, offset: Offset) -> Option<BatchBoundary> {
        let boundaries = self.boundaries();
        let reaching = boundaries.partition_point(|boundary| boundary.offset <= offset);
        boundaries[..reaching].last().copied()
    }

    /// Adds `boundary` unless it is close to one already known.
    #[inline]
    pub fn note(&mut self, boundary: BatchBoundary, least_interval: u64) {
        let interval = least_interval.max(boundary.position / INTERVAL_DIVISOR).max(1);
        let at = match self.boundaries.last() {
            Some(last) if last.position > boundary.position => {
                self.boundaries.partition_point(|known| known.position <= boundary.position)
            }
            _ => self.boundaries.len(),
        };
        let before = at.checked_sub(1).map_or(0, |at| self.boundaries[at].position);
        let after = self.boundaries.get(at).map_or(u64::MAX, |next| next.position);
        if boundary.position - before >= interval && after - boundary.position >= interval {
            self.boundaries.insert(at, boundary);
            self.unsaved += 1;
        }
    }

    /// Forgets the boundaries from `position` on. Its file no longer applies.
    pub(super) fn truncate(&mut self, position: u64) {
        self.boundaries.retain(|boundary| boundary.position < position);
        self.unsaved = self.boundaries.len();
        self.partial = false;
    }

    /// Drops from memory what the file holds, unless the index was used since the last call.
    pub(crate) fn unload_if_unused(&mut self) {
        if !std::mem::take(&mut self.used) && self.boundaries.len() > self.unsaved {
            self.boundaries = self.boundaries.split_off(self.boundaries.len() - self.unsaved);
            self.partial = true;
        }
    }

    /// The body of its file, with the boundaries up to `position`.
    pub(crate) fn save(&mut self, version: u64, position: u64) -> Vec<u8> {
        let count = self.boundaries.partition_point(|boundary| boundary.position <= position);
        self.unsaved = self.boundaries.len() - count;
        let mut out = Vec::new();
        out.put_u64_le(version);
        out.put_u32_le(count as u32);
        for boundary in &self.boundaries[..count] {
            boundary.encode(&mut out);
        }
        out
    }

    /// Adds the boundaries in its file, if that is valid and for this `version` of the segment.
    pub(crate) fn load(&mut self, version: u64, file: Option<Document>) {
        let decode = |file: Document| -> Result<Vec<BatchBoundary>, Malformed> {
            let mut body = known_body(file, INDEX_FORMAT)?;
            if body.try_get_u64_le()? != version {
                return Err(Malformed);
            }
            decode_list(&mut body, BatchBoundary::decode)
        };
        self.boundaries.extend(file.and_then(|file| decode(file).ok()).unwrap_or_default());
        self.boundaries.sort_by_key(|boundary| boundary.position);
        self.boundaries.dedup_by_key(|boundary| boundary.position);
        (self.partial, self.used) = (false, true);
    }
}

#[cfg(test)]
mod tests {
    use skidway_records::Timestamp;

    use super::*;

    fn index_of(bytes: u64) -> Index {
        let mut index = Index::default();
        for batch in 0..bytes >> 14 {
            let boundary = BatchBoundary {
                offset: Offset(batch as i64),
                position: batch << 14,
                max_timestamp: Timestamp(0),
            };
            index.note(boundary, 64 << 10);
        }
        index
    }

    #[test]
    fn the_index_of_a_full_segment_is_small_and_has_no_wide_gap() {
        let mut index = index_of(1 << 30);
        assert!(index.save(1, u64::MAX).len() < 100_000);
        let gaps = index.boundaries.windows(2).map(|pair| pair[1].position - pair[0].position);
        assert!(gaps.max().unwrap() <= (1 << 20) + (1 << 14));
    }

    #[test]
    fn a_file_of_the_first_release_is_read() {
        let sample = include_bytes!("samples/version-1.idx")[..].into();
        let mut index = Index::on_disk();
        index.load(12_402_646_158_681_237_987, INDEX_FORMAT.decode(sample));
        let second = BatchBoundary {
            offset: Offset(2),
            position: 140_144,
            max_timestamp: Timestamp(1_798_680_457_489),
        };
        assert_eq!((index.boundaries.len(), index.boundaries[1]), (35, second));
    }

    #[test]
    fn what_was_unloaded_comes_back_only_from_the_file_of_the_same_version() {
        let mut index = index_of(1 << 20);
        let all = index.boundaries.clone();
        let file = INDEX_FORMAT.encode(&index.save(1, 1 << 19));
        index.unload_if_unused();
        index.load(2, INDEX_FORMAT.decode(file.clone()));
        assert_eq!(index.boundaries, all[8..]);
        index.load(1, INDEX_FORMAT.decode(file));
        assert_eq!(index.boundaries, all);
    }
}
