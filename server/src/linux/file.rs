//! Direct I/O on an open file, through the ring.

use std::collections::VecDeque;
use std::fs;
use std::future::ready;
use std::io::{self, ErrorKind};
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use io_uring::opcode;
use io_uring::squeue::{Entry, Flags};
use io_uring::types::{Fd, FsyncFlags};
use skidway_host::{BLOCK, Chunk, File, IoFuture, WriteMode};

use super::blocking::Pool;
use super::ring::{Operation, Ring};
use super::sharing;
use super::socket::{consume, iovec};

/// The most that one entry reads, since its length has 32 bits.
const MAX_READ: usize = 1 << 30;

/// A share in a descriptor. The last one closes it on a kernel worker, because closing a removed
/// file frees all its blocks.
#[derive(Clone)]
struct Descriptor {
    /// `None` only while it is dropped.
    file: Option<Arc<fs::File>>,
    ring: Rc<Ring>,
}

impl Descriptor {
    fn file(&self) -> &Arc<fs::File> {
        self.file.as_ref().expect("it is open")
    }

    fn fd(&self) -> Fd {
        Fd(self.file().as_raw_fd())
    }

    /// Runs an entry that names this descriptor and no memory.
    fn start(&self, entry: Entry) -> IoFuture<()> {
        let share = self.clone();
        // SAFETY: the share keeps the descriptor open.
        unsafe { self.ring.start_entry(entry, move |_| drop(share)) }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if let Some(file) = self.file.take().and_then(Arc::into_inner) {
            let close = opcode::Close::new(Fd(file.into_raw_fd())).build();
            // SAFETY: the entry owns the descriptor now, and names no memory.
            drop(unsafe { self.ring.start_entry(close.flags(Flags::ASYNC), drop) });
        }
    }
}

pub(super) struct DirectFile {
    descriptor: Descriptor,
    pool: Rc<Pool>,
}

impl DirectFile {
    pub(super) fn new(file: fs::File, ring: Rc<Ring>, pool: Rc<Pool>) -> Self {
        let file = Some(Arc::new(file));
        let descriptor = Descriptor { file, ring };
        Self { descriptor, pool }
    }
}

impl File for DirectFile {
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
        let ring = &self.descriptor.ring;
        (ring.intake).add(ring.turns(), buffers.iter().map(Bytes::len).sum());
        ring.start(Write {
            descriptor: self.descriptor.clone(),
            position,
            buffers: buffers.into(),
            iovecs: Vec::new(),
            mode,
        })
    }

    fn read_more(&self, position: u64, len: usize, into: Chunk) -> IoFuture<Chunk> {
        if !is_valid_position(position) || !(into.len() | len).is_multiple_of(BLOCK) {
            return misaligned();
        }
        self.descriptor.ring.start(Read {
            descriptor: self.descriptor.clone(),
            position,
            len,
            into,
        })
    }

    fn flush(&self) -> IoFuture<()> {
        let flush = opcode::Fsync::new(self.descriptor.fd()).flags(FsyncFlags::DATASYNC);
        self.descriptor.start(flush.build())
    }

    fn size(&self) -> IoFuture<u64> {
        // An open file's inode is in memory, so this waits for nothing.
        Box::pin(ready(self.descriptor.file().metadata().map(|it| it.len())))
    }

    fn is_unreachable(&self) -> IoFuture<bool> {
        let file = Arc::clone(self.descriptor.file());
        self.pool.run(move || sharing::is_unreachable(&file))
    }

    fn set_size(&self, size: u64) -> IoFuture<()> {
        let file = Arc::clone(self.descriptor.file());
        self.pool.run(move || file.set_len(size))
    }

    fn allocate(&self, position: u64, len: u64) -> IoFuture<()> {
        if len == 0 {
            return Box::pin(ready(Ok(())));
        }
        let allocate = opcode::Fallocate::new(self.descriptor.fd(), len).offset(position);
        self.descriptor.start(allocate.build())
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

struct Write {
    descriptor: Descriptor,
    position: u64,
    buffers: VecDeque<Bytes>,
    iovecs: Vec<libc::iovec>,
    mode: WriteMode,
}

// SAFETY: it owns a share in the descriptor, and the buffers and iovecs, which are on the heap.
unsafe impl Operation for Write {
    type Output = ();

    fn entry(&mut self) -> Entry {
        let buffers = self.buffers.iter().take(libc::UIO_MAXIOV as usize);
        self.iovecs = buffers.map(iovec).collect();
        let flags = match self.mode {
            WriteMode::Written => 0,
            WriteMode::Flushed => libc::RWF_DSYNC,
        };
        let (iovecs, count) = (self.iovecs.as_ptr(), self.iovecs.len() as u32);
        let write = opcode::Writev::new(self.descriptor.fd(), iovecs, count);
        write.offset(self.position).rw_flags(flags).build()
    }

    fn advance(mut self, result: io::Result<usize>) -> ControlFlow<io::Result<()>, Self> {
        match result {
            Ok(0) => Break(Err(ErrorKind::WriteZero.into())),
            // A disk that fills up takes what fits, and says why only when it is offered the rest.
            Ok(count) => {
                self.position += count as u64;
                consume(&mut self.buffers, count);
                match self.buffers.is_empty() {
                    true => Break(Ok(())),
                    false => Continue(self),
                }
            }
            Err(error) if error.kind() == ErrorKind::QuotaExceeded => {
                Break(Err(io::Error::new(ErrorKind::StorageFull, error)))
            }
            Err(error) if was_not_attempted(&error) => Continue(self),
            Err(error) => Break(Err(error)),
        }
    }
}

struct Read {
    descriptor: Descriptor,
    position: u64,
    len: usize,
    into: Chunk,
}

// SAFETY: it owns a share in the descriptor, and the chunk, whose memory is on the heap.
unsafe impl Operation for Read {
    type Output = Chunk;

    fn entry(&mut self) -> Entry {
        let spare = &mut self.into.spare()[..self.len];
        let (start, len) = (spare.as_mut_ptr().cast(), spare.len().min(MAX_READ));
        let read = opcode::Read::new(self.descriptor.fd(), start, len as u32);
        read.offset(self.position).build()
    }

    fn advance(mut self, result: io::Result<usize>) -> ControlFlow<io::Result<Chunk>, Self> {
        let count = match result {
            Ok(count) => count,
            Err(error) if was_not_attempted(&error) => return Continue(self),
            Err(error) => return Break(Err(error)),
        };
        // SAFETY: the kernel wrote that many bytes at the start of the spare room.
        unsafe { self.into.assume_filled(count) };
        (self.position, self.len) = (self.position + count as u64, self.len - count);
        // A read that stops at a block's edge may have met the end, or something else.
        match count > 0 && count.is_multiple_of(BLOCK) && self.len > 0 {
            true => Continue(self),
            false => Break(Ok(self.into)),
        }
    }
}

fn was_not_attempted(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock)
}
