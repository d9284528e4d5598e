//! Files under direct I/O.
//!
//! Every operation is submitted when it is called, owns its buffers until it completes, and is
//! ordered with no other: await one before starting another that depends on it.

use std::any::Any;
use std::io;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;

use crate::{Budget, Chunk, IoFuture};

/// The alignment of every position, length and buffer address in a read or a write.
pub const BLOCK: usize = 4096;

/// How to open a file. All modes allow both reading and writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    /// Fail with `NotFound` unless it exists.
    Existing,
    /// Create it unless it exists.
    Create,
    /// Create it, or empty it if it exists.
    Replace,
}

/// What the completion of a write promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMode {
    /// The bytes outlive the process, but not a loss of power.
    Written,
    /// These bytes, and the file's length up to them, outlive a loss of power. Other writes may not.
    Flushed,
}

/// A name in a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirEntry {
    /// The name, with anything that isn't UTF-8 replaced.
    pub name: String,
    /// Whether it is a directory.
    pub is_dir: bool,
    /// A file's length in bytes; 0 for a directory.
    pub len: u64,
}

/// The size of a file system, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    /// Its capacity.
    pub total: u64,
    /// What this process could still write.
    pub available: u64,
}

/// Keeps other processes out until it is dropped or the process ends.
pub type FileLock = Box<dyn Any + Send + Sync>;

/// The file system. A created, renamed or removed name is durable only after [`Disk::flush_dir`].
pub trait Disk {
    /// Opens a file, for direct I/O where the file system has it. It closes when its last handle and operation are gone.
    fn open(&self, path: &Path, mode: OpenMode) -> IoFuture<Rc<dyn File>>;

    /// Creates a directory and any missing parents. It is no error if it exists.
    fn create_dir(&self, path: &Path) -> IoFuture<()>;

    /// The entries of a directory, sorted by name.
    fn list(&self, dir: &Path) -> IoFuture<Vec<DirEntry>>;

    /// Renames a file or a directory atomically, replacing a file at `to`.
    fn rename(&self, from: &Path, to: &Path) -> IoFuture<()>;

    /// Removes a file's name. Open handles keep working.
    fn remove_file(&self, path: &Path) -> IoFuture<()>;

    /// Removes an empty directory.
    fn remove_dir(&self, path: &Path) -> IoFuture<()>;

    /// Whether `path` itself is a symbolic link. A missing one is not, and some hosts have none.
    fn is_symlink(&self, _path: &Path) -> IoFuture<bool> {
        Box::pin(std::future::ready(Ok(false)))
    }

    /// Denies other users access to a file or directory that this user owns, as is done for
    /// everything that is created. Some hosts have no other users.
    fn make_private(&self, _path: &Path) -> IoFuture<()> {
        Box::pin(std::future::ready(Ok(())))
    }

    /// Makes the names in a directory durable.
    fn flush_dir(&self, dir: &Path) -> IoFuture<()>;

    /// Creates and locks a file, or fails with `WouldBlock` if someone holds it.
    fn lock(&self, path: &Path) -> IoFuture<FileLock>;

    /// The size of the file system that holds `path`. ramfs and FUSE may report none.
    fn space(&self, path: &Path) -> IoFuture<Option<Space>>;

    /// Identifies the mount that holds `path`. Mounting it again in this boot gives another id.
    /// `None` where the kernel can't tell.
    fn mount_id(&self, path: &Path) -> IoFuture<Option<u64>>;

    /// A number that is the same for all paths on one file system. Some hosts can't tell.
    fn file_system_id(&self, _path: &Path) -> IoFuture<Option<u64>> {
        Box::pin(std::future::ready(Ok(None)))
    }
}

/// An open file.
pub trait File {
    /// Writes all of `buffers`, back to back. If it fails (`StorageFull` on a full disk), any part
    /// may have been written. `position` and each buffer's address and length align to [`BLOCK`].
    fn write(&self, position: u64, buffers: Vec<Bytes>, mode: WriteMode) -> IoFuture<()>;

    /// Fills an empty chunk from an aligned `position`. It comes back short only at the file's end.
    fn read(&self, position: u64, into: Chunk) -> IoFuture<Chunk> {
        self.read_more(position, into.remaining(), into)
    }

    /// Appends the `len` bytes at `position` to a chunk that has room, or fewer at the file's end.
    /// `position`, `len` and the chunk's length must be aligned to [`BLOCK`].
    fn read_more(&self, position: u64, len: usize, into: Chunk) -> IoFuture<Chunk>;

    /// Makes the length, and every write that completed before this call, durable.
    fn flush(&self) -> IoFuture<()>;

    /// The length in bytes.
    fn size(&self) -> IoFuture<u64>;

    /// Whether it is certain that the file has no name left, and that no other process has it open.
    fn is_unreachable(&self) -> IoFuture<bool>;

    /// Cuts the file, or extends it with zeros, to any length, aligned or not.
    fn set_size(&self, size: u64) -> IoFuture<()>;

    /// Reserves disk for a range, extending the file with zeros if it ends before the range does.
    /// Fails with `Unsupported` if the file system would have to write the zeros.
    fn allocate(&self, position: u64, len: u64) -> IoFuture<()>;
}

/// As [`File::allocate`], but it writes the zeros if it must. Nothing else may write meanwhile.
pub async fn reserve(file: &dyn File, position: u64, len: u64) -> io::Result<()> {
    const BLOCKS_A_WRITE: u64 = 256;
    match file.allocate(position, len).await {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => {}
        allocated => return allocated,
    }
    let mut zeros = Chunk::new(BLOCK, &Budget::new(BLOCK));
    zeros.extend_with_zeros(BLOCK);
    let blocks = |bytes: u64| bytes.div_ceil(BLOCK as u64);
    let end = blocks(position + len);
    for first in (blocks(file.size().await?)..end).step_by(BLOCKS_A_WRITE as usize) {
        let buffers = vec![zeros.bytes(); (end - first).min(BLOCKS_A_WRITE) as usize];
        file.write(first * BLOCK as u64, buffers, WriteMode::Written).await?;
    }
    Ok(())
}
