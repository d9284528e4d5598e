//! Direct I/O on an open file, through the ring.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, ErrorKind};
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use io_uring::opcode;
use io_uring::squeue::{Entry, Flags};
use io_uring::types::{Fd, FsyncFlags};
use skidway_host::{Chunk, IoFuture, WriteMode};

use crate::buffers::{consume, iovec};
use crate::file::{FileIo, as_write_error, may_read_on};
use crate::ring::{Operation, Ring};

/// The most that one entry reads, since its length has 32 bits.
const MAX_READ: usize = 1 << 30;

/// A shared handle to a descriptor. The last one closes it on a kernel worker, because closing a
/// removed file frees all its blocks, which is slow.
#[derive(Clone)]
pub(crate) struct RingFile {
    /// `None` only while it is dropped.
    file: Option<Arc<fs::File>>,
    ring: Rc<Ring>,
}

impl RingFile {
    pub(crate) fn new(file: fs::File, ring: Rc<Ring>) -> Self {
        Self { file: Some(Arc::new(file)), ring }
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

impl Drop for RingFile {
    fn drop(&mut self) {
        if let Some(file) = self.file.take().and_then(Arc::into_inner) {
            let close = opcode::Close::new(Fd(file.into_raw_fd())).build();
            // SAFETY: the entry owns the descriptor now, and names no memory.
            drop(unsafe { self.ring.start_entry(close.flags(Flags::ASYNC), drop) });
        }
    }
}

impl FileIo for RingFile {
    fn file(&self) -> &Arc<fs::File> {
        self.file.as_ref().expect("it is open")
    }

    fn has_local_inode(&self) -> bool {
        true
    }

    fn write(&self, position: u64, buffers: Vec<Bytes>, mode: WriteMode) -> IoFuture<()> {
        self.ring.start(Write {
            descriptor: self.clone(),
            position,
            buffers: buffers.into(),
            iovecs: Vec::new(),
            mode,
        })
    }

    fn read_more(&self, position: u64, len: usize, into: Chunk) -> IoFuture<Chunk> {
        self.ring.start(Read { descriptor: self.clone(), position, len, into })
    }

    fn flush(&self) -> IoFuture<()> {
        let flush = opcode::Fsync::new(self.fd()).flags(FsyncFlags::DATASYNC);
        self.start(flush.build())
    }

    fn allocate(&self, position: u64, len: u64) -> IoFuture<()> {
        let allocate = opcode::Fallocate::new(self.fd(), len).offset(position);
        self.start(allocate.build())
    }
}

struct Write {
    descriptor: RingFile,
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
            // A disk that fills up writes what fits, and returns the error only on the next write.
            Ok(count) => {
                self.position += count as u64;
                consume(&mut self.buffers, count);
                if self.buffers.is_empty() { Break(Ok(())) } else { Continue(self) }
            }
            Err(error) if was_not_attempted(&error) => Continue(self),
            Err(error) => Break(Err(as_write_error(error))),
        }
    }
}

struct Read {
    descriptor: RingFile,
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
        // One of the kernel's workers then takes the page faults, which would stall this thread.
        let flags = if self.into.is_fresh() { Flags::ASYNC } else { Flags::empty() };
        read.offset(self.position).build().flags(flags)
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
        if may_read_on(count, self.len) { Continue(self) } else { Break(Ok(self.into)) }
    }
}

fn was_not_attempted(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock)
}
