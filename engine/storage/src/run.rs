//! Consecutive whole batches of one segment, in one chunk.

use std::ops::Range;

use bytes::Bytes;
use skidway_host::{Budget, Chunk};
use skidway_records::{BatchHeader, Batches, CheckedBatch, HEADER_SIZE, Marker, Offset};

use crate::blocks::{block_offset, block_start};
use crate::contents::Place;

/// The bytes that a lookup walks at most, header by header.
const MARK_INTERVAL: usize = 1024;

/// A boundary between batches, as an offset and an index into the chunk.
#[derive(Clone, Copy)]
struct Mark {
    offset: Offset,
    at: usize,
}

/// The chunk is aligned to the file: it starts with the block in which the first batch starts.
pub(crate) struct Run {
    chunk: Chunk,
    pub(crate) segment: Offset,
    pub(crate) first: Place,
    pub(crate) end: Place,
    marks: Vec<Mark>,
}

impl Run {
    /// An empty run with room for at least `bytes` of batches.
    pub(crate) fn with_room(segment: Offset, first: Place, bytes: usize, budget: &Budget) -> Self {
        let skip = block_offset(first.position);
        let mut chunk = Chunk::new(skip + bytes, budget);
        chunk.extend_with_zeros(skip);
        Self::over(chunk, segment, first)
    }

    /// An empty run over a chunk that was read from the file.
    pub(crate) fn over(chunk: Chunk, segment: Offset, first: Place) -> Self {
        Self {
            chunk,
            segment,
            first,
            end: first,
            marks: Vec::new(),
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.chunk.capacity()
    }

    pub(crate) fn room(&self) -> usize {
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
        self.chunk.extend_from_slice(body);
        self.admit(header);
    }

    /// What the chunk holds after the last batch.
    pub(crate) fn rest(&self) -> &[u8] {
        let at = self.index(self.end.position);
        self.chunk.as_slice().get(at..).unwrap_or_default()
    }

    /// Counts in the batch that [`Run::rest`] begins with.
    #[inline]
    pub(crate) fn admit(&mut self, header: &BatchHeader) {
        let Mark { offset, at } = self.mark(self.end);
        if at >= self.marks.last().map_or(0, |mark| mark.at) + MARK_INTERVAL {
            self.marks.push(Mark { offset, at });
        }
        self.end = self.end.after(header);
    }

    /// Each batch's header, with the place where it starts.
    pub(crate) fn headers(&self) -> impl Iterator<Item = (Place, BatchHeader)> {
        let mut next = self.first;
        std::iter::from_fn(move || {
            let place = Some(next).filter(|place| place.offset < self.end.offset)?;
            let header = self.header(self.index(place.position));
            next = place.after(&header);
            Some((place, header))
        })
    }

    /// The marker in the batch with this `header` at `place`, if it holds one.
    pub(crate) fn marker(&self, place: Place, header: &BatchHeader) -> Option<Marker> {
        let at = self.index(place.position);
        Marker::in_batch(
            header,
            &self.chunk.as_slice()[at + HEADER_SIZE..at + header.size()],
        )
    }

    /// Its batches, lent.
    pub(crate) fn batches(&self) -> impl Iterator<Item = CheckedBatch> + use<> {
        Batches::new(self.lend(self.first.position..self.end.position)).map_while(Result::ok)
    }

    /// The position in the file of the batch that holds `offset`, or of the nearer end of the run.
    #[inline]
    pub(crate) fn position_of(&self, offset: Offset) -> u64 {
        self.position(self.last_boundary(|mark| mark.offset <= offset))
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
        let start = self.last_boundary(|mark| mark.offset <= from);
        let mut limit = start.at.saturating_add(max_bytes);
        if at_least_one {
            limit = limit.max(start.at + self.header(start.at).size());
        }
        let end = self.last_boundary(|mark| mark.offset <= below && mark.at <= limit);
        (end.at > start.at).then(|| (self.position(start)..self.position(end), end.offset))
    }

    /// Lends the bytes at these positions of the file.
    pub(crate) fn lend(&self, positions: Range<u64>) -> Bytes {
        (self.chunk).slice(self.index(positions.start)..self.index(positions.end))
    }

    /// The last boundary that is `within` some limit, or else the first.
    fn last_boundary(&self, within: impl Fn(Mark) -> bool) -> Mark {
        if within(self.mark(self.end)) {
            return self.mark(self.end);
        }
        let after = self.marks.partition_point(|&mark| within(mark));
        let mut found = (after.checked_sub(1)).map_or(self.mark(self.first), |at| self.marks[at]);
        // Reading a header is often a cache miss, so first see whether any batch could fit.
        while within(Mark {
            offset: found.offset + 1,
            at: found.at + 1,
        }) {
            let header = self.header(found.at);
            let (offset, at) = (header.end_offset(), found.at + header.size());
            if !within(Mark { offset, at }) {
                break;
            }
            found = Mark { offset, at };
        }
        found
    }

    #[inline]
    fn header(&self, at: usize) -> BatchHeader {
        BatchHeader::parse(&self.chunk.as_slice()[at..]).expect("a run holds checked batches")
    }

    #[inline]
    fn mark(&self, place: Place) -> Mark {
        let (offset, at) = (place.offset, self.index(place.position));
        Mark { offset, at }
    }

    #[inline]
    fn index(&self, position: u64) -> usize {
        (position - block_start(self.first.position)) as usize
    }

    #[inline]
    fn position(&self, mark: Mark) -> u64 {
        block_start(self.first.position) + mark.at as u64
    }
}
