//! A disk with a time limit on each operation, so that a node can start without a disk that has
//! hung.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use skidway_host::{
    Chunk, DirEntry, Disk, File, FileLock, Host, IoFuture, OpenMode, Space, WriteMode,
};

/// Counted one second at a time, so that a pause of the process does not use it up.
const TIMEOUT_SECONDS: u32 = 30;

/// `host`, with a disk whose operations fail if they get no answer. They may still take effect.
pub(crate) fn with_disk_timeout(host: &Host) -> Host {
    let (inner, clock) = (Rc::clone(&host.disk), host.clone());
    Host { disk: Rc::new(TimeoutDisk { inner, clock }), ..host.clone() }
}

struct TimeoutDisk<T: ?Sized> {
    inner: Rc<T>,
    clock: Host,
}

impl<T: ?Sized> TimeoutDisk<T> {
    fn limit<R: 'static>(&self, mut operation: IoFuture<R>) -> IoFuture<R> {
        let clock = self.clock.clone();
        Box::pin(async move {
            for _ in 0..TIMEOUT_SECONDS {
                if let Some(result) = clock.within(Duration::from_secs(1), &mut operation).await {
                    return result;
                }
            }
            let cause = format!("its disk gave no answer for {TIMEOUT_SECONDS} seconds");
            Err(io::Error::new(io::ErrorKind::TimedOut, cause))
        })
    }
}

impl Disk for TimeoutDisk<dyn Disk> {
    fn open(&self, path: &Path, mode: OpenMode) -> IoFuture<Rc<dyn File>> {
        let (opened, clock) = (self.limit(self.inner.open(path, mode)), self.clock.clone());
        Box::pin(
            async move { Ok(Rc::new(TimeoutDisk { inner: opened.await?, clock }) as Rc<dyn File>) },
        )
    }

    fn create_dir(&self, path: &Path) -> IoFuture<()> {
        self.limit(self.inner.create_dir(path))
    }

    fn list(&self, dir: &Path) -> IoFuture<Vec<DirEntry>> {
        self.limit(self.inner.list(dir))
    }

    fn rename(&self, from: &Path, to: &Path) -> IoFuture<()> {
        self.limit(self.inner.rename(from, to))
    }

    fn remove_file(&self, path: &Path) -> IoFuture<()> {
        self.limit(self.inner.remove_file(path))
    }

    fn remove_dir(&self, path: &Path) -> IoFuture<()> {
        self.limit(self.inner.remove_dir(path))
    }

    fn is_symlink(&self, path: &Path) -> IoFuture<bool> {
        self.limit(self.inner.is_symlink(path))
    }

    fn make_private(&self, path: &Path) -> IoFuture<()> {
        self.limit(self.inner.make_private(path))
    }

    fn flush_dir(&self, dir: &Path) -> IoFuture<()> {
        self.limit(self.inner.flush_dir(dir))
    }

    fn lock(&self, path: &Path) -> IoFuture<FileLock> {
        self.limit(self.inner.lock(path))
    }

    fn space(&self, path: &Path) -> IoFuture<Option<Space>> {
        self.limit(self.inner.space(path))
    }

    fn mount_id(&self, path: &Path) -> IoFuture<Option<u64>> {
        self.limit(self.inner.mount_id(path))
    }

    fn file_system_id(&self, path: &Path) -> IoFuture<Option<u64>> {
        self.limit(self.inner.file_system_id(path))
    }
}

impl File for TimeoutDisk<dyn File> {
    fn write(&self, position: u64, buffers: Vec<Bytes>, mode: WriteMode) -> IoFuture<()> {
        self.limit(self.inner.write(position, buffers, mode))
    }

    fn read_more(&self, position: u64, len: usize, into: Chunk) -> IoFuture<Chunk> {
        self.limit(self.inner.read_more(position, len, into))
    }

    fn flush(&self) -> IoFuture<()> {
        self.limit(self.inner.flush())
    }

    fn size(&self) -> IoFuture<u64> {
        self.limit(self.inner.size())
    }

    fn is_unreachable(&self) -> IoFuture<bool> {
        self.limit(self.inner.is_unreachable())
    }

    fn set_size(&self, size: u64) -> IoFuture<()> {
        self.limit(self.inner.set_size(size))
    }

    fn allocate(&self, position: u64, len: u64) -> IoFuture<()> {
        self.limit(self.inner.allocate(position, len))
    }
}
