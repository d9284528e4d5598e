//! The two copies of a document that is usually appended to, and written in full once half of it is
//! obsolete. So a change costs about twice its own bytes, and a start reads little that it discards.

use std::io;
use std::path::{Path, PathBuf};

use futures::future::join_all;
use skidway_host::document::Format;
use skidway_host::{Disk, OpenMode, WriteMode, reserve};

use crate::env::io::Io;
use crate::mirror::{self, Extent, GrowingDocument};

/// For a change, [`Self::extend`] it, [`Self::reserve`] and [`Self::write`]. If it
/// [`Self::is_due_in_full`] or there is no space, [`Self::clear`] it and extend it by everything.
pub(crate) struct GrowingFile {
    format: Format,
    copies: [PathBuf; 2],
    document: GrowingDocument,
    /// About how many of the document's bytes a full write would leave out.
    obsolete: u64,
    /// Both files are at least this long.
    allocated: u64,
}

impl GrowingFile {
    /// Its first write replaces whatever is at `path`.
    pub(crate) fn new(format: Format, path: &Path) -> Self {
        let (copies, document) = (mirror::copies(path), GrowingDocument::new(format));
        Self { format, copies, document, obsolete: 0, allocated: 0 }
    }

    pub(crate) fn is_due_in_full(&self) -> bool {
        2 * self.obsolete >= self.document.len()
    }

    /// About how long the document would be if it were written in full.
    pub(crate) fn full_len(&self) -> u64 {
        self.document.len().saturating_sub(self.obsolete)
    }

    pub(crate) fn clear(&mut self) {
        (self.document, self.obsolete) = (GrowingDocument::new(self.format), 0);
    }

    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        self.document.extend(bytes);
    }

    pub(crate) fn note_obsolete(&mut self, bytes: usize) {
        self.obsolete += bytes as u64;
    }

    /// Says whether the disk has the space for what was added. If not, the whole document may still
    /// fit in place, which lets deletions go on.
    pub(crate) async fn reserve(&self, io: &Io, disk: &dyn Disk) -> bool {
        let (allocated, needed) = (self.allocated, self.document.file_len());
        for copy in self.copies.iter().filter(|_| allocated < needed) {
            let grow = async {
                let file = disk.open(copy, OpenMode::Create).await?;
                reserve(&*file, allocated, needed - allocated).await
            };
            if io.unless_full(copy, grow).await.is_none() {
                return false;
            }
        }
        true
    }

    /// Durably brings one copy up to date, and then the other. Gives the bytes written to each.
    pub(crate) async fn write(&mut self, io: &Io, disk: &dyn Disk) -> usize {
        let extents = self.document.take_extents();
        for copy in &self.copies {
            io.retry("write", copy, async || write_copy(disk, copy, &extents).await).await;
        }
        self.allocated = self.allocated.max(self.document.file_len());
        extents.iter().map(|extent| extent.bytes.len()).sum()
    }
}

async fn write_copy(disk: &dyn Disk, copy: &Path, extents: &[Extent]) -> io::Result<()> {
    let file = disk.open(copy, OpenMode::Create).await?;
    let write = |it: &Extent| file.write(it.position, vec![it.bytes.clone()], WriteMode::Flushed);
    join_all(extents.iter().map(write)).await.into_iter().collect()
}
