//! An open file: what is the same whether its data goes through the ring or through helpers.

use std::fs;
use std::future::ready;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use skidway_host::{BLOCK, Chunk, File, IoFuture, WriteMode};

use crate::blocking::BlockingPool;
use crate::reactor::Reactor;
use crate::sharing;

/// Reads and writes a file's data, through the ring or on helper threads. Callers pass only
/// aligned, non-empty ranges.
pub(crate) trait FileIo: 'static {
    fn file(&self) -> &Arc<fs::File>;
    /// Whether its length can be read without blocking.
    fn has_local_inode(&self) -> bool;
    fn write(&self, position: u64, buffers: Vec<Bytes>, mode: WriteMode) -> IoFuture<()>;
    fn read_more(&self, position: u64, len: usize, into: Chunk) -> IoFuture<Chunk>;
    fn flush(&self) -> IoFuture<()>;
    fn allocate(&self, position: u64, len: u64) -> IoFuture<()>;
}

pub(crate) struct LinuxFile<I> {
    pub(crate) io: I,
    pub(crate) reactor: Rc<Reactor>,
    pub(crate) pool: Rc<BlockingPool>,
}

impl<I: FileIo> File for LinuxFile<I> {
    fn write(&self, position: u64, mut buffers: Vec<Bytes>, mode: WriteMode) -> IoFuture<()> {
        buffers.retain(|buffer| !buffer.is_empty());
        let aligned =
            |buffer: &Bytes| (buffer.as_ptr().addr() | buffer.len()).is_multiple_of(BLOCK);
        if !is_valid_position(position) || !buffers.iter().all(aligned) {
            return misaligned();
        }
        if buffers.is_empty() {
            return Box::pin(ready(Ok(())));
        }
        let bytes = buffers.iter().map(Bytes::len).sum();
        self.reactor.recent_input.add(self.reactor.turns(), bytes);
        self.io.write(position, buffers, mode)
    }

    fn read_more(&self, position: u64, len: usize, into: Chunk) -> IoFuture<Chunk> {
        if !is_valid_position(position) || !(into.len() | len).is_multiple_of(BLOCK) {
            return misaligned();
        }
        if len == 0 {
            return Box::pin(ready(Ok(into)));
        }
        self.io.read_more(position, len, into)
    }

    fn flush(&self) -> IoFuture<()> {
        self.io.flush()
    }

    fn size(&self) -> IoFuture<u64> {
        let size = |file: &fs::File| file.metadata().map(|it| it.len());
        if self.io.has_local_inode() {
            return Box::pin(ready(size(self.io.file())));
        }
        let file = Arc::clone(self.io.file());
        self.pool.run(move || size(&file))
    }

    fn is_unreachable(&self) -> IoFuture<bool> {
        let file = Arc::clone(self.io.file());
        self.pool.run(move || sharing::is_unreachable(&file))
    }

    fn set_size(&self, size: u64) -> IoFuture<()> {
        let file = Arc::clone(self.io.file());
        self.pool.run(move || file.set_len(size))
    }

    fn allocate(&self, position: u64, len: u64) -> IoFuture<()> {
        if len == 0 {
            return Box::pin(ready(Ok(())));
        }
        self.io.allocate(position, len)
    }
}

/// Checked here because many disks accept less, which would hide the mistake until one doesn't.
fn is_valid_position(position: u64) -> bool {
    position.is_multiple_of(BLOCK as u64)
}

fn misaligned<T: 'static>() -> IoFuture<T> {
    let error = io::Error::new(ErrorKind::InvalidInput, "direct I/O is not aligned");
    Box::pin(ready(Err(error)))
}

/// To the engine, a quota that is used up is a full disk.
pub(crate) fn as_write_error(error: io::Error) -> io::Error {
    if error.kind() == ErrorKind::QuotaExceeded {
        return io::Error::new(ErrorKind::StorageFull, error);
    }
    error
}

/// Whether a read of `count` bytes, with `left` still wanted, may have stopped before the file's end.
pub(crate) fn may_read_on(count: usize, left: usize) -> bool {
    count > 0 && count.is_multiple_of(BLOCK) && left > 0
}
