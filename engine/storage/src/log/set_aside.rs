//! Keeping a copy of records that are about to be cut.

use std::io;
use std::path::{Path, PathBuf};

use skidway_host::OpenMode;
use skidway_records::Offset;

use super::{Log, ReadError};
use crate::blocks::patch;
use crate::layout::SegmentFile;
use crate::store::{flush_dir, flush_file};

const COPY_PIECE: usize = 1 << 20;

impl Log {
    /// Durably copies the batches from the one that holds `from` to a Kafka segment file under
    /// `set-aside/`, and gives its path. Damaged batches are left out. Append nothing meanwhile.
    ///
    /// It waits for room on a full disk, and gives `None` if the log is deleted meanwhile.
    pub async fn set_aside_from(&self, from: Offset) -> Option<PathBuf> {
        let layout = self.store.directory.layout();
        let from = from.max(self.start());
        // The same offsets can be set aside again, but never with the same last epoch and end.
        let (name, end) = (self.state.borrow().manifest.name.directory(), self.end());
        let epoch = self.epoch_at(end + -1).unwrap_or_default();
        let log_dir = layout.set_aside().join(format!("{name}.cut"));
        let dir = log_dir.join(format!("epoch-{epoch}-end-{end}"));
        let path = dir.join(SegmentFile::Log.name(from));

        let (disk, io) = (&*self.store.host.disk, &self.store.io);
        let create = async || {
            disk.create_dir(&dir).await?;
            for made in [layout.root(), &layout.set_aside(), &log_dir] {
                flush_dir(disk, made).await?;
            }
            disk.open(&path, OpenMode::Create).await?;
            flush_dir(disk, &dir).await
        };
        io.retry("create", &path, create).await;
        self.copy_out(from, &path).await.ok()?;
        Some(path)
    }

    async fn copy_out(&self, mut next: Offset, path: &Path) -> Result<(), ReadError> {
        let (disk, io) = (&*self.store.host.disk, &self.store.io);
        let open = async || disk.open(path, OpenMode::Create).await;
        let (file, mut size) = (io.retry("open", path, open).await, 0);
        while next < self.end() {
            let read = match self.read(next, self.end(), COPY_PIECE, true).await {
                Ok(read) => read,
                Err(ReadError::Damaged(offsets)) => {
                    next = offsets.end;
                    continue;
                }
                // Retention goes on meanwhile.
                Err(ReadError::OutOfRange) if next < self.start() => {
                    next = self.start();
                    continue;
                }
                Err(error) => return Err(error),
            };
            let write = async || patch(&*file, size, &read.slices, &self.store.cache.memory).await;
            io.retry("write", path, write).await;
            (next, size) = (read.end, size + read.size as u64);
        }
        let finish = async || -> io::Result<()> {
            file.set_size(size).await?;
            flush_file(&*file).await
        };
        io.retry("flush", path, finish).await;
        Ok(())
    }
}
