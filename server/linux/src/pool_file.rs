//! I/O on an open file by helper threads: direct where the file system allows, or else buffered.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use skidway_host::{Chunk, IoFuture, WriteMode};

use crate::blocking::BlockingPool;
use crate::buffers::{consume, iovec};
use crate::checked;
use crate::file::{FileIo, as_write_error, may_read_on};
use crate::sharing::PRIVATE_FILE;

pub(crate) struct PoolFile {
    /// `None` only while it is dropped.
    open: Option<Arc<OpenFile>>,
    pool: Rc<BlockingPool>,
}

/// What the helpers share.
struct OpenFile {
    file: Arc<fs::File>,
    is_direct: bool,
    /// The kernel reports a failed write-back to one flush only, and forgets the pages. So buffered
    /// flushes take turns, and none succeeds after a failure.
    flush_failed: Mutex<bool>,
}

impl PoolFile {
    /// `creation` holds `O_CREAT` and `O_TRUNC`, as needed.
    pub(crate) fn open(
        pool: &Rc<BlockingPool>,
        path: &Path,
        creation: libc::c_int,
        is_direct: bool,
    ) -> impl Future<Output = io::Result<Self>> + use<> {
        let mut options = fs::File::options();
        let flags = creation | if is_direct { libc::O_DIRECT } else { 0 };
        options.read(true).write(true).mode(PRIVATE_FILE).custom_flags(flags);
        let (path, pool) = (path.to_owned(), Rc::clone(pool));
        let opening = pool.run(move || options.open(path));
        async move {
            let file = Arc::new(opening.await?);
            let open = Arc::new(OpenFile { file, is_direct, flush_failed: Mutex::new(false) });
            Ok(Self { open: Some(open), pool })
        }
    }

    fn shared(&self) -> &Arc<OpenFile> {
        self.open.as_ref().expect("it is open")
    }

    fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce(&OpenFile) -> io::Result<T> + Send + 'static,
    ) -> IoFuture<T> {
        let open = Arc::clone(self.shared());
        self.pool.run(move || call(&open))
    }
}

impl Drop for PoolFile {
    fn drop(&mut self) {
        // A helper closes it, because closing a removed file frees all its blocks.
        let open = self.open.take();
        drop(self.pool.run(move || {
            drop(open);
            Ok(())
        }));
    }
}

impl FileIo for PoolFile {
    fn file(&self) -> &Arc<fs::File> {
        &self.shared().file
    }

    fn has_local_inode(&self) -> bool {
        // A network file system writes its buffered pages back before it gives a length.
        self.shared().is_direct
    }

    fn write(&self, position: u64, buffers: Vec<Bytes>, mode: WriteMode) -> IoFuture<()> {
        self.run(move |open| match mode {
            WriteMode::Written => open.write(position, buffers, 0),
            WriteMode::Flushed if open.is_direct => open.write(position, buffers, libc::RWF_DSYNC),
            WriteMode::Flushed => open.write(position, buffers, 0).and_then(|()| open.flush()),
        })
    }

    fn read_more(&self, position: u64, len: usize, into: Chunk) -> IoFuture<Chunk> {
        self.run(move |open| open.read(position, len, into))
    }

    fn flush(&self) -> IoFuture<()> {
        self.run(OpenFile::flush)
    }

    fn allocate(&self, position: u64, len: u64) -> IoFuture<()> {
        self.run(move |open| allocate(&open.file, position, len))
    }
}

impl OpenFile {
    fn write(&self, mut position: u64, buffers: Vec<Bytes>, flags: libc::c_int) -> io::Result<()> {
        let (fd, mut buffers) = (self.file.as_raw_fd(), VecDeque::from(buffers));
        // A disk that fills up writes what fits, and returns the error only on the next write.
        while !buffers.is_empty() {
            let iovecs = Vec::from_iter(buffers.iter().take(libc::UIO_MAXIOV as usize).map(iovec));
            let (first, count) = (iovecs.as_ptr(), iovecs.len() as _);
            // SAFETY: there are that many iovecs, and they point into `buffers`.
            let write = || unsafe { libc::pwritev2(fd, first, count, position as _, flags) };
            match uninterrupted(write).map_err(as_write_error)? {
                0 => return Err(ErrorKind::WriteZero.into()),
                written => {
                    position += written as u64;
                    consume(&mut buffers, written);
                }
            }
        }
        Ok(())
    }

    fn read(&self, mut position: u64, mut len: usize, mut into: Chunk) -> io::Result<Chunk> {
        loop {
            let (fd, room) = (self.file.as_raw_fd(), into.spare()[..len].as_mut_ptr());
            // SAFETY: there is room for `len` bytes.
            let count =
                uninterrupted(|| unsafe { libc::pread(fd, room.cast(), len, position as _) })?;
            // SAFETY: the kernel wrote that many bytes at the start of the spare room.
            unsafe { into.assume_filled(count) };
            (position, len) = (position + count as u64, len - count);
            // Only direct I/O comes in whole blocks.
            if !may_read_on(count, len) && (self.is_direct || count == 0 || len == 0) {
                return Ok(into);
            }
        }
    }

    fn flush(&self) -> io::Result<()> {
        if self.is_direct {
            return self.file.sync_data();
        }
        let mut failed = self.flush_failed.lock().expect("nothing panics with it");
        if *failed {
            return Err(io::Error::other("an earlier flush of this file failed"));
        }
        self.file.sync_data().map_err(|error| {
            *failed = true;
            // Drop the cached pages, so that the next start reads what is really on the disk.
            // SAFETY: it takes no pointer.
            unsafe { libc::posix_fadvise(self.file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
            // A failed flush loses earlier writes even if the cause is a full disk, so it must not
            // be reported as one.
            io::Error::other(error)
        })
    }
}

pub(crate) fn allocate(file: &fs::File, position: u64, len: u64) -> io::Result<()> {
    // SAFETY: it takes no pointer.
    uninterrupted(|| unsafe { libc::fallocate(file.as_raw_fd(), 0, position as _, len as _) })
        .map(drop)
}

fn uninterrupted<T: TryInto<usize>>(mut call: impl FnMut() -> T) -> io::Result<usize> {
    loop {
        match checked(call()) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
