//! Where a log's reader gets the segments that are not in memory.

use std::io;
use std::rc::Rc;

use bytes::Bytes;
use futures::future::LocalBoxFuture;
use skidway_host::{Chunk, File};

use crate::manifest::SegmentId;

/// Gives `None` if the source does not have what was asked for.
pub type SourceFuture<'a, T> = LocalBoxFuture<'a, io::Result<Option<T>>>;

/// Gives a log's reader the bytes and the index of a segment. The default is the log's own files.
///
/// The reader checks every batch that it gets. It treats an error as a failure of the store's disk,
/// so a source must retry temporary errors itself.
pub trait SegmentSource {
    /// Opens the segment's batches. If they are missing, the reader reports damage.
    fn data(&self, segment: SegmentId) -> SourceFuture<'_, Box<dyn SegmentData>>;

    /// The bytes of the segment's `.idx` file. Without a valid one, the reader scans the segment.
    fn index(&self, segment: SegmentId) -> SourceFuture<'_, Bytes>;
}

/// The batches of one segment, laid out as in its `.log` file.
pub trait SegmentData {
    /// Fills an empty chunk from a block-aligned `position`. It fills less only at the segment's end.
    fn read_blocks(&self, position: u64, into: Chunk) -> LocalBoxFuture<'_, io::Result<Chunk>>;

    /// As [`Self::read_blocks`], for a large read that may wait for more urgent I/O.
    fn read_bulk(&self, position: u64, into: Chunk) -> LocalBoxFuture<'_, io::Result<Chunk>> {
        self.read_blocks(position, into)
    }
}

impl SegmentData for Rc<dyn File> {
    fn read_blocks(&self, position: u64, into: Chunk) -> LocalBoxFuture<'_, io::Result<Chunk>> {
        self.read(position, into)
    }
}
