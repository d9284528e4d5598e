//! Consecutive whole batches of one segment, in one chunk.

use std::ops::Range;

use bytes::Bytes;
use skidway_host::{Budget, Chunk};
use skidway_records::{BatchHeader, Batches, CheckedBatch, HEADER_SIZE, Marker, Offset};

use crate::blocks::{block_offset, block_start};
use crate::manifest::BatchBoundary;

/// A lookup walks at most about this many bytes, header by header.
const SEEK_INTERVAL: usize = 1024;

/// A boundary between batches, as an offset and an index into the chunk.
#[derive(Clone, Copy)]
struct SeekPoint {
    offset: Offset,
    at: usize,
}

/// The chunk is aligned to the file: it starts with the block in which the first batch starts.
pub(crate) struct BatchRange {
    chunk: Chunk,
    pub(crate) segment: Offset,
    pub(crate) first: BatchBoundary,
    pub(crate) end: BatchBoundary,
    seek_points: Vec<SeekPoint>,
}

impl BatchRange {
    /// An empty range with capacity for at least `bytes` of batches.
    pub(crate) fn with_capacity(
        segment: Offset,
        first: BatchBoundary,
        bytes: usize,
        budget: &Budget,
    ) -> Self {
        let skip = block_offset(first.position);
        let mut chunk = Chunk::new(skip + bytes, budget);
        chunk.extend_with_zeros(skip);
        Self::over(chunk, segment, first)
    }

    /// An empty range over a chunk that was read from the file.
    pub(crate) fn over(chunk: Chunk, segment: Offset, first: BatchBoundary) -> Self {
        Self { chunk, segment, first, end: first, seek_points: Vec::new() }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.chunk.capacity()
    }

    pub(crate) fn remaining(&self) -> usize {
        self.chunk.remaining()
    }

    pub(crate) fn size(&self) -> usize {
        (self.end.position - self.first.position) as usize
    }

    pub(crate) fn holds(&self, offset: Offset) -> bool {
        self.first.offset <= offset && offset < self.end.offset
    }

    /// Copies in a batch.
    #[inline]
    pub(crate) fn push(&mut self, header: &BatchHeader, body: &[u8]) {
        self.chunk.extend_from_slice(header.as_bytes());
        self.chunk.extend_for_disk(body);
        self.accept(header);
    }

    /// What the chunk holds after the last batch.
    pub(crate) fn rest(&self) -> &[u8] {
        let at = self.index(self.end.position);
        self.chunk.as_slice().get(at..).unwrap_or_default()
    }

    /// Extends the range by the batch that [`BatchRange::rest`] begins with.
    #[inline]
    pub(crate) fn accept(&mut self, header: &BatchHeader) {
        let SeekPoint { offset, at } = self.seek_point(self.end);
        if at >= self.seek_points.last().map_or(0, |seek_point| seek_point.at) + SEEK_INTERVAL {
            self.seek_points.push(SeekPoint { offset, at });
        }
        self.end = self.end.after(header);
    }

    /// Each batch's header, with the boundary where it starts.
    pub(crate) fn headers(&self) -> impl Iterator<Item = (BatchBoundary, BatchHeader)> {
        let mut next = self.first;
        std::iter::from_fn(move || {
            let boundary = Some(next).filter(|boundary| boundary.offset < self.end.offset)?;
            let header = self.header(self.index(boundary.position));
            next = boundary.after(&header);
            Some((boundary, header))
        })
    }

    /// The marker in the batch with this `header` at `boundary`, if it holds one.
    pub(crate) fn marker(&self, boundary: BatchBoundary, header: &BatchHeader) -> Option<Marker> {
        let at = self.index(boundary.position);
        Marker::in_batch(header, &self.chunk.as_slice()[at + HEADER_SIZE..at + header.size()])
    }

    /// Its batches, without a copy.
    pub(crate) fn batches(&self) -> impl Iterator<Item = CheckedBatch> + use<> {
        Batches::new(self.slice(self.first.position..self.end.position)).map_while(Result::ok)
    }

    /// The position in the file of the batch that holds `offset`, or of the nearer end of the
    /// range.
    #[inline]
    pub(crate) fn position_of(&self, offset: Offset) -> u64 {
        self.position(self.last_boundary(|seek_point| seek_point.offset <= offset))
    }

    /// The batches from the one that holds `from` that end by `below` and fit in `max_bytes`: their
    /// positions in the file, and the offset after them.
    pub(crate) fn select(
        &self,
        from: Offset,
        below: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Option<(Range<u64>, Offset)> {
        let start = self.last_boundary(|seek_point| seek_point.offset <= from);
        let mut limit = start.at.saturating_add(max_bytes);
        if at_least_one {
            limit = limit.max(start.at + self.header(start.at).size());
        }
        let end =
            self.last_boundary(|seek_point| seek_point.offset <= below && seek_point.at <= limit);
        (end.at > start.at).then(|| (self.position(start)..self.position(end), end.offset))
    }

    /// The bytes at these positions of the file, without a copy.
    pub(crate) fn slice(&self, positions: Range<u64>) -> Bytes {
        self.chunk.slice(self.index(positions.start)..self.index(positions.end))
    }

    /// The last boundary that is `within` some limit, or else the first.
    fn last_boundary(&self, within: impl Fn(SeekPoint) -> bool) -> SeekPoint {
        if within(self.seek_point(self.end)) {
            return self.seek_point(self.end);
        }
        let after = self.seek_points.partition_point(|&seek_point| within(seek_point));
        let mut found =
            after.checked_sub(1).map_or(self.seek_point(self.first), |at| self.seek_points[at]);
        // Reading a header is often a cache miss, so first see whether any batch could fit.
        while within(SeekPoint { offset: found.offset + 1, at: found.at + 1 }) {
            let header = self.header(found.at);
            let next = SeekPoint { offset: header.end_offset(), at: found.at + header.size() };
            if !within(next) {
                break;
            }
            found = next;
        }
        found
    }

    #[inline]
    fn header(&self, at: usize) -> BatchHeader {
        BatchHeader::parse(&self.chunk.as_slice()[at..]).expect("a range holds checked batches")
    }

    #[inline]
    fn seek_point(&self, boundary: BatchBoundary) -> SeekPoint {
        SeekPoint { offset: boundary.offset, at: self.index(boundary.position) }
    }

    #[inline]
    fn index(&self, position: u64) -> usize {
        (position - block_start(self.first.position)) as usize
    }

    #[inline]
    fn position(&self, seek_point: SeekPoint) -> u64 {
        block_start(self.first.position) + seek_point.at as u64
    }
}
