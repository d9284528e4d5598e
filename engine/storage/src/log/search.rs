//! Finding records by time.

use std::cmp::Reverse;
use std::ops::Range;
use std::pin::pin;

use skidway_records::{CheckedBatch, Offset, RecordTime, Timestamp};

use super::reader::{LogReader, ReadError};
use super::state::SharedState;
use crate::env::StoreEnv;
use crate::manifest::SegmentId;

type SearchResult = Result<Option<RecordTime>, ReadError>;

pub(super) struct TimeSearch<'a> {
    pub(super) env: &'a StoreEnv,
    pub(super) state: &'a SharedState,
    pub(super) reader: &'a LogReader,
}

impl TimeSearch<'_> {
    pub(super) async fn first_at(&self, time: Timestamp, below: Offset) -> SearchResult {
        self.reader.unless_failed(pin!(self.first_in(time, self.state.start()..below))).await
    }

    pub(super) async fn latest(&self, below: Offset) -> SearchResult {
        let mut segments: Vec<_> = {
            let manifest = &self.state.borrow().manifest;
            let candidates = manifest.segments.iter().map(|segment| {
                let offsets = segment.base.max(manifest.start)..segment.end.offset.min(below);
                (segment.end.max_timestamp, offsets, segment.id())
            });
            candidates.filter(|it| !it.1.is_empty()).collect()
        };
        segments.sort_by_key(|&(bound, ..)| Reverse(bound));
        let mut best: Option<RecordTime> = None;
        for (bound, offsets, id) in segments {
            if best.is_some_and(|best| best.timestamp > bound) {
                break;
            }
            best = later(best, self.reader.unless_failed(pin!(self.latest_in(id, offsets))).await?);
        }
        Ok(best)
    }

    async fn first_in(&self, time: Timestamp, mut offsets: Range<Offset>) -> SearchResult {
        loop {
            let id = {
                let manifest = &self.state.borrow().manifest;
                offsets = offsets.start.max(manifest.start)..offsets.end.min(manifest.end());
                let mut segments = manifest.segments[manifest.locate(offsets.start)..].iter();
                match segments.find(|segment| segment.end.max_timestamp >= time) {
                    Some(segment) => segment.id(),
                    None => return Ok(None),
                }
            };
            let passed = self.reader.last_indexed_boundary(id, |it| it.max_timestamp < time);
            offsets.start = offsets.start.max(passed.await.offset);
            if offsets.is_empty() {
                return Ok(None);
            }
            let mut found = None;
            let visited = self.visit(&offsets, time, |records| {
                let matches = records.filter(|record| record.timestamp >= time);
                found = matches.min_by_key(|record| record.offset);
                found.is_none()
            });
            offsets.start = visited.await?;
            if found.is_some() {
                return Ok(found);
            }
        }
    }

    /// The latest record at `offsets`, which lie in one segment.
    async fn latest_in(&self, id: SegmentId, mut offsets: Range<Offset>) -> SearchResult {
        // The index knows the latest time before a boundary. Unless that record is before the start,
        // only what follows the boundary has to be read.
        let known = self.reader.last_indexed_boundary(id, |it| it.offset <= offsets.end).await;
        let before = offsets.start..known.offset;
        let mut best = self.first_in(known.max_timestamp, before).await?;
        if best.is_some() {
            offsets.start = known.offset;
        }
        while !offsets.is_empty() {
            let time = best.map_or(Timestamp(i64::MIN), |best| best.timestamp);
            let visited = self.visit(&offsets, time, |records| {
                best = later(best, records.max_by_key(lateness));
                true
            });
            offsets = visited.await?.max(self.state.start())..offsets.end.min(self.state.end());
        }
        Ok(best)
    }

    /// Reads the first range at `offsets`, and gives its end. For each batch that reaches `time`, it
    /// calls `look` with the records at `offsets`, until that gives false.
    async fn visit(
        &self,
        offsets: &Range<Offset>,
        time: Timestamp,
        mut look: impl FnMut(&mut dyn Iterator<Item = RecordTime>) -> bool,
    ) -> Result<Offset, ReadError> {
        let look = |batch: CheckedBatch| {
            let codecs = &mut *self.env.codecs.borrow_mut();
            let records = batch.records(codecs).into_iter().flatten().map_while(Result::ok);
            let records = records.filter(|record| offsets.contains(&record.offset));
            look(&mut records.map(|it| RecordTime { offset: it.offset, timestamp: it.timestamp }))
        };
        let visited = self.reader.visit(offsets.start, |range| {
            range
                .headers()
                .take_while(|(at, _)| at.offset < offsets.end)
                .filter(|(_, it)| it.end_offset() > offsets.start && it.max_timestamp() >= time)
                .map(|(at, header)| range.slice(at.position..at.after(&header).position))
                .filter_map(|bytes| CheckedBatch::parse(bytes).ok())
                .all(look);
        });
        let next = visited.await?;
        self.env.host.system.yield_now().await;
        Ok(next)
    }
}

/// Orders records by time. Of two with the same time, the first counts as later.
fn lateness(record: &RecordTime) -> (Timestamp, Reverse<Offset>) {
    (record.timestamp, Reverse(record.offset))
}

fn later(one: Option<RecordTime>, other: Option<RecordTime>) -> Option<RecordTime> {
    one.into_iter().chain(other).max_by_key(lateness)
}
