//! A host for code that only reads files, so that `inspect` needs no io_uring.
//!
//! Its disk opens files only to read them, and keeps in memory whatever is written. It supports the
//! operations that recovery uses before it starts to delete data. Listings come from the real disk,
//! since recovery lists each directory before it changes anything there.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::UNIX_EPOCH;
use std::{fs, io};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{pending, ready};
use skidway_host::{
    BLOCK, Chunk, Clock, DetachedSocket, DirEntry, Disk, File, FileLock, Host, Instant, IoFuture,
    Listener, LocalFuture, Network, OpenMode, Socket, Space, System, WriteMode,
};

/// It has an [`Overlay`] for its disk, a clock that stands still, no network and no tasks.
pub(super) fn read_only() -> Host {
    Host {
        disk: Rc::new(Overlay::default()),
        clock: Rc::new(NullHost),
        network: Rc::new(NullHost),
        system: Rc::new(NullHost),
    }
}

struct NullHost;

impl Clock for NullHost {
    fn now(&self) -> Instant {
        Instant::from_nanos(0)
    }

    fn unix_millis(&self) -> i64 {
        UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
    }

    fn sleep_until(&self, _: Instant) -> LocalFuture<()> {
        pending().boxed_local()
    }
}

impl Network for NullHost {
    fn listen(&self, _: &str) -> IoFuture<Box<dyn Listener>> {
        unsupported()
    }

    fn look_up(&self, _: &str) -> IoFuture<Vec<SocketAddr>> {
        unsupported()
    }

    fn connect(&self, _: &str) -> IoFuture<Box<dyn Socket>> {
        unsupported()
    }

    fn attach(&self, _: DetachedSocket) -> io::Result<Box<dyn Socket>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl System for NullHost {
    fn spawn(&self, _: LocalFuture<()>) {
        unreachable!("recovery starts no task");
    }

    fn yield_now(&self) -> LocalFuture<()> {
        ready(()).boxed_local()
    }

    fn random(&self) -> u64 {
        RandomState::new().hash_one(())
    }

    fn boot_id(&self) -> u128 {
        0
    }

    fn halt(&self, reason: &str) {
        unreachable!("recovery returns its errors, but halted: {reason}");
    }
}

#[derive(Default)]
struct Overlay {
    /// The names that have been opened or changed; `None` for those that were removed.
    files: RefCell<BTreeMap<PathBuf, Option<Rc<OverlayFile>>>>,
}

/// A real file, with the writes that were made to it in memory.
#[derive(Default)]
struct OverlayFile {
    /// Opened for each read, since there may be more segments than descriptors.
    real: Option<PathBuf>,
    size: Cell<u64>,
    /// The blocks that were written, by position.
    written: RefCell<BTreeMap<u64, Bytes>>,
}

fn done<T: 'static>(outcome: io::Result<T>) -> IoFuture<T> {
    ready(outcome).boxed_local()
}

fn unsupported<T: 'static>() -> IoFuture<T> {
    done(Err(io::ErrorKind::Unsupported.into()))
}

impl Overlay {
    fn find(&self, path: &Path) -> io::Result<Rc<OverlayFile>> {
        match self.files.borrow().get(path) {
            Some(known) => known.clone().ok_or(io::ErrorKind::NotFound.into()),
            None => Ok(Rc::new(OverlayFile {
                size: fs::metadata(path)?.len().into(),
                real: Some(path.into()),
                written: RefCell::default(),
            })),
        }
    }

    fn name(&self, path: &Path, file: Option<Rc<OverlayFile>>) {
        self.files.borrow_mut().insert(path.into(), file);
    }
}

impl Disk for Overlay {
    fn open(&self, path: &Path, mode: OpenMode) -> IoFuture<Rc<dyn File>> {
        let file = match (mode, self.find(path)) {
            (OpenMode::Replace, _) => Ok(Rc::default()),
            (OpenMode::Create, Err(error)) if error.kind() == io::ErrorKind::NotFound => {
                Ok(Rc::default())
            }
            (_, found) => found,
        };
        let file = file.inspect(|file| self.name(path, Some(Rc::clone(file))));
        done(file.map(|file| file as _))
    }

    fn list(&self, dir: &Path) -> IoFuture<Vec<DirEntry>> {
        done(match skidway_linux::list_dir(dir) {
            // Recovery would have made it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            listed => listed,
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> IoFuture<()> {
        done(self.find(from).map(|file| {
            self.name(from, None);
            self.name(to, Some(file));
        }))
    }

    fn remove_file(&self, path: &Path) -> IoFuture<()> {
        done(self.find(path).map(|_| self.name(path, None)))
    }

    fn create_dir(&self, _: &Path) -> IoFuture<()> {
        done(Ok(()))
    }

    fn flush_dir(&self, _: &Path) -> IoFuture<()> {
        done(Ok(()))
    }

    fn remove_dir(&self, _: &Path) -> IoFuture<()> {
        unsupported()
    }

    fn lock(&self, _: &Path) -> IoFuture<FileLock> {
        unsupported()
    }

    fn space(&self, _: &Path) -> IoFuture<Option<Space>> {
        unsupported()
    }

    fn mount_id(&self, _: &Path) -> IoFuture<Option<u64>> {
        unsupported()
    }
}

impl OverlayFile {
    fn read_into(&self, position: u64, len: usize, chunk: &mut Chunk) -> io::Result<()> {
        let len = self.size.get().saturating_sub(position).min(len as u64);
        let mut bytes = vec![0; len as usize];
        if let Some(path) = &self.real {
            let file = fs::File::open(path)?;
            let real = file.metadata()?.len().saturating_sub(position).min(len);
            file.read_exact_at(&mut bytes[..real as usize], position)?;
        }
        for (&start, block) in self.written.borrow().range(position..position + len) {
            let place = &mut bytes[(start - position) as usize..];
            let fits = place.len().min(block.len());
            place[..fits].copy_from_slice(&block[..fits]);
        }
        chunk.extend_from_slice(&bytes);
        Ok(())
    }
}

impl File for OverlayFile {
    fn read_more(&self, position: u64, len: usize, mut into: Chunk) -> IoFuture<Chunk> {
        done(self.read_into(position, len, &mut into).map(|()| into))
    }

    fn write(&self, mut position: u64, buffers: Vec<Bytes>, _: WriteMode) -> IoFuture<()> {
        for buffer in &buffers {
            for block in buffer.chunks(BLOCK) {
                self.written.borrow_mut().insert(position, buffer.slice_ref(block));
                position += BLOCK as u64;
            }
        }
        self.size.update(|size| size.max(position));
        done(Ok(()))
    }

    fn flush(&self) -> IoFuture<()> {
        done(Ok(()))
    }

    fn size(&self) -> IoFuture<u64> {
        done(Ok(self.size.get()))
    }

    fn is_unreachable(&self) -> IoFuture<bool> {
        unsupported()
    }

    fn set_size(&self, _: u64) -> IoFuture<()> {
        unsupported()
    }

    fn allocate(&self, _: u64, _: u64) -> IoFuture<()> {
        unsupported()
    }
}
