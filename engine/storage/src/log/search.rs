//! Finding records by time.

use std::cmp::Reverse;
use std::ops::Range;
use std::pin::pin;

use skidway_records::{CheckedBatch, Offset, RecordTime, Timestamp};

use super::write::FileId;
use super::{Log, ReadError};
use crate::manifest::BatchBoundary;

/// What a search reads from disk at a time.
const WINDOW: usize = 256 << 10;

impl Log {
    /// The first record before `below` whose timestamp is `time` or later.
    pub async fn offset_at_time(
        &self,
        time: Timestamp,
        below: Offset,
    ) -> Result<Option<RecordTime>, ReadError> {
        let search = pin!(self.first_in(time, self.start()..below));
        self.while_sound(search).await
    }

    /// The first record before `below` that has the largest timestamp of those.
    pub async fn latest_record(&self, below: Offset) -> Result<Option<RecordTime>, ReadError> {
        let mut segments: Vec<_> = {
            let manifest = &self.state.borrow().manifest;
            let candidates = manifest.segments.iter().map(|segment| {
                let offsets = segment.base.max(manifest.start)..segment.end.offset.min(below);
                (segment.end.max_timestamp, offsets, FileId::from(segment))
            });
            candidates
                .filter(|(_, offsets, _)| !offsets.is_empty())
                .collect()
        };
        segments.sort_by_key(|&(bound, ..)| Reverse(bound));
        let mut best: Option<RecordTime> = None;
        for (bound, offsets, id) in segments {
            if best.is_some_and(|best| best.timestamp > bound) {
                break;
            }
            let search = pin!(self.latest_in(id, offsets));
            best = later(best, self.while_sound(search).await?);
        }
        Ok(best)
    }

    async fn first_in(
        &self,
        time: Timestamp,
        mut offsets: Range<Offset>,
    ) -> Result<Option<RecordTime>, ReadError> {
        loop {
            let id = {
                let manifest = &self.state.borrow().manifest;
                offsets = offsets.start.max(manifest.start)..offsets.end.min(manifest.end());
                let mut segments = manifest.segments[manifest.locate(offsets.start)..].iter();
                match segments.find(|segment| segment.end.max_timestamp >= time) {
                    Some(segment) => FileId::from(segment),
                    None => return Ok(None),
                }
            };
            let passed = self
                .last_indexed_boundary(id, |boundary| boundary.max_timestamp < time)
                .await;
            offsets.start = offsets.start.max(passed.offset);
            if offsets.is_empty() {
                return Ok(None);
            }
            let mut found = None;
            offsets.start = self
                .visit(&offsets, time, |batch| {
                    found = self.pick(batch, &offsets, |records| {
                        records
                            .filter(|record| record.timestamp >= time)
                            .min_by_key(|record| record.offset)
                    });
                    found.is_none()
                })
                .await?;
            if found.is_some() {
                return Ok(found);
            }
        }
    }

    /// The latest record at `offsets`, which lie in one segment.
    async fn latest_in(
        &self,
        id: FileId,
        mut offsets: Range<Offset>,
    ) -> Result<Option<RecordTime>, ReadError> {
        // The index knows the latest time before a place. Unless that record is before the start,
        // only what follows the place has to be read.
        let known = self
            .last_indexed_boundary(id, |boundary| boundary.offset <= offsets.end)
            .await;
        let mut best = self
            .first_in(known.max_timestamp, offsets.start..known.offset)
            .await?;
        if best.is_some() {
            offsets.start = known.offset;
        }
        while !offsets.is_empty() {
            let time = best.map_or(Timestamp(i64::MIN), |best| best.timestamp);
            offsets.start = self
                .visit(&offsets, time, |batch| {
                    best = later(
                        best,
                        self.pick(batch, &offsets, |records| records.max_by_key(lateness)),
                    );
                    true
                })
                .await?;
            offsets = offsets.start.max(self.start())..offsets.end.min(self.end());
        }
        Ok(best)
    }

    /// The last known place of a segment that is `within` some limit.
    pub(super) async fn last_indexed_boundary(
        &self,
        id: FileId,
        within: impl Fn(&BatchBoundary) -> bool,
    ) -> BatchBoundary {
        self.load_index(id).await;
        let mut state = self.state.borrow_mut();
        let found = state
            .manifest
            .unchanged(id.base, id.version)
            .and_then(|segment| {
                let end = segment.end;
                let boundaries = segment.index.boundaries().iter().copied().chain([end]);
                boundaries.take_while(within).last()
            });
        found.unwrap_or(BatchBoundary::first(id.base))
    }

    /// Shows `look` the batches that reach `time` in the first run at `offsets`, while it gives
    /// true. Gives the offset after the run.
    async fn visit(
        &self,
        offsets: &Range<Offset>,
        time: Timestamp,
        mut look: impl FnMut(&CheckedBatch) -> bool,
    ) -> Result<Offset, ReadError> {
        let visited = self.with_range(offsets.start, WINDOW, |range| {
            let headers = range
                .headers()
                .take_while(|(boundary, _)| boundary.offset < offsets.end);
            let mut batches = headers
                .filter(|(_, header)| {
                    header.end_offset() > offsets.start && header.max_timestamp() >= time
                })
                .map(|(boundary, header)| {
                    range.slice(boundary.position..boundary.after(&header).position)
                })
                .filter_map(|bytes| CheckedBatch::parse(bytes).ok());
            batches.all(|batch| look(&batch));
            range.end.offset
        });
        let next = match visited.await {
            // Retention or a truncation came between; the caller looks again at what is left.
            Err(ReadError::OutOfRange) => offsets.start,
            other => other?,
        };
        self.store.host.system.yield_now().await;
        Ok(next)
    }

    /// Lets `choose` pick among the records of `batch` at `offsets`.
    fn pick(
        &self,
        batch: &CheckedBatch,
        offsets: &Range<Offset>,
        choose: impl FnOnce(&mut dyn Iterator<Item = RecordTime>) -> Option<RecordTime>,
    ) -> Option<RecordTime> {
        let codecs = &mut *self.store.codecs.borrow_mut();
        let records = batch.records(codecs).ok()?.map_while(Result::ok);
        let mut records = records
            .filter(|record| offsets.contains(&record.offset))
            .map(|record| RecordTime {
                offset: record.offset,
                timestamp: record.timestamp,
            });
        choose(&mut records)
    }
}

/// Orders records by time, and prefers the first of two at one time.
fn lateness(record: &RecordTime) -> (Timestamp, Reverse<Offset>) {
    (record.timestamp, Reverse(record.offset))
}

fn later(one: Option<RecordTime>, other: Option<RecordTime>) -> Option<RecordTime> {
    one.into_iter().chain(other).max_by_key(lateness)
}
