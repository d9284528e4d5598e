//! The files in one log's directory.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use futures::future::{LocalBoxFuture, try_join};
use futures::lock::Mutex;
use skidway_host::document::{Document, Format};
use skidway_host::{Budget, Chunk, File, OpenMode};
use skidway_records::Offset;

use super::unlinked_file::UnlinkedFile;
use crate::env::StoreEnv;
use crate::env::read_pacer::ReadPacer;
use crate::fs::{flush_dir, flush_file, if_present};
use crate::layout::SegmentFile;
use crate::manifest::{Segment, SegmentId};
use crate::segment_source::{SegmentData, SegmentSource, SourceFuture};

pub(super) struct LogFiles {
    pub(super) env: Rc<StoreEnv>,
    pub(super) directory: PathBuf,
    /// Held while files are truncated, replaced or removed. Its holder may be waiting for a drain,
    /// so a drain only tries to take it, and leaves the work to the next drain if that fails.
    pub(super) lock: Mutex<()>,
}

impl LogFiles {
    pub(super) fn path(&self, base: Offset, kind: SegmentFile) -> PathBuf {
        self.directory.join(kind.name(base))
    }

    async fn open(&self, id: SegmentId, mode: OpenMode) -> io::Result<Rc<dyn File>> {
        let (env, path) = (&self.env, self.path(id.base, SegmentFile::Log));
        env.open_files.open(&*env.host.disk, &path, id.version, mode).await
    }

    /// Opens a segment's file, unless it is missing.
    pub(super) async fn existing(&self, id: SegmentId) -> io::Result<Option<Rc<dyn File>>> {
        if_present(self.open(id, OpenMode::Existing).await)
    }

    /// Opens a segment's file. It creates the file and the directory, durably, if they are missing.
    pub(super) async fn create(&self, id: SegmentId) -> io::Result<Rc<dyn File>> {
        let disk = &*self.env.host.disk;
        disk.create_dir(&self.directory).await?;
        let file = self.open(id, OpenMode::Create).await?;
        let logs = self.env.layout().logs();
        try_join(flush_dir(disk, &self.directory), flush_dir(disk, &logs)).await?;
        Ok(file)
    }

    /// Shortens a segment's file to `size`. If it is missing, a read will report that as damage.
    pub(super) async fn trim(&self, id: SegmentId, size: u64, flush: bool) -> io::Result<()> {
        if let Some(file) = self.existing(id).await? {
            file.set_size(size).await?;
            if flush {
                flush_file(&*file).await?;
            }
        }
        Ok(())
    }

    /// Flushes the directory, if it exists.
    pub(super) async fn flush_directory(&self) {
        let flush = async || if_present(flush_dir(&*self.env.host.disk, &self.directory).await);
        self.env.io.retry("flush", &self.directory, flush).await;
    }

    /// Makes `replacement` the file of the segment at `base`. A checkpoint must say so already.
    pub(super) async fn install(&self, replacement: &Path, base: Offset) {
        let target = self.path(base, SegmentFile::Log);
        let rename = async || self.env.host.disk.rename(replacement, &target).await;
        self.env.io.retry("rename", replacement, rename).await;
    }

    pub(super) async fn hold_unlinked(&self, segment: &Segment) -> Option<UnlinkedFile> {
        let path = self.path(segment.base, SegmentFile::Log);
        UnlinkedFile::hold(&self.env, &path, segment.size()).await
    }

    pub(super) async fn remove_segment(&self, segment: &Segment) {
        self.env.open_files.close(segment.version);
        for kind in [SegmentFile::Index, SegmentFile::Log] {
            self.env.remove_file(&self.path(segment.base, kind)).await;
        }
    }

    /// Reads a small file. One that is missing, damaged or of a newer version gives `None`.
    pub(super) async fn read_document(&self, format: Format, path: &Path) -> Option<Document> {
        let read = async || if_present(self.read_all(path).await);
        let document = format.decode(self.env.io.retry("read", path, read).await?);
        document.filter(|document| document.version <= format.version)
    }

    pub(super) async fn read_all(&self, path: &Path) -> io::Result<Bytes> {
        let file = self.env.host.disk.open(path, OpenMode::Existing).await?;
        let size = usize::try_from(file.size().await?).map_err(io::Error::other)?;
        let chunk = file.read(0, Chunk::new(size, &Budget::new(size))).await?;
        Ok(chunk.bytes())
    }
}

impl SegmentSource for LogFiles {
    fn data(&self, id: SegmentId) -> SourceFuture<'_, Box<dyn SegmentData>> {
        let paced = |file| Box::new(PacedFile(file, Rc::clone(&self.env.read_pacer))) as _;
        Box::pin(async move { Ok(self.existing(id).await?.map(paced)) })
    }

    fn index(&self, id: SegmentId) -> SourceFuture<'_, Bytes> {
        let path = self.path(id.base, SegmentFile::Index);
        Box::pin(async move { if_present(self.read_all(&path).await) })
    }
}

/// A segment's file whose large reads leave gaps for writes to the same disk.
struct PacedFile(Rc<dyn File>, Rc<ReadPacer>);

impl SegmentData for PacedFile {
    fn read_blocks(&self, position: u64, into: Chunk) -> LocalBoxFuture<'_, io::Result<Chunk>> {
        self.0.read(position, into)
    }

    fn read_bulk(&self, position: u64, into: Chunk) -> LocalBoxFuture<'_, io::Result<Chunk>> {
        Box::pin(self.1.read(&*self.0, position, into))
    }
}
