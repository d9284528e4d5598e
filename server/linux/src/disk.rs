//! The host's [`Disk`]. With io_uring and direct I/O, files are opened through the ring, since
//! partitions reopen theirs all the time. Every other call runs on a helper thread. Each data
//! directory has its own pool of those, so that a disk that hangs blocks no other.

use std::fs;
use std::io;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use io_uring::{opcode, types::Fd};
use skidway_host::{DirEntry, Disk, File, FileLock, IoFuture, OpenMode, Space};

use crate::backend::Backend;
use crate::blocking::{BlockingPool, OWN_HELPERS};
use crate::data_dir::DataDir;
use crate::file::LinuxFile;
use crate::paths::{c_path, file_system, flush_dir, list_dir, mount_id};
use crate::placement::Placement;
use crate::pool_file::PoolFile;
use crate::reactor::Reactor;
use crate::ring_file::RingFile;
use crate::sharing::{PRIVATE_FILE, create_private_dir, make_private};

/// Without a ring, each read or write in flight takes a helper.
const MAX_HELPERS: usize = 32;

/// How one thread reaches the files of one data directory.
struct DirCalls {
    path: PathBuf,
    pool: Rc<BlockingPool>,
    is_direct: bool,
}

/// One entry for each data directory. The first also serves paths that are in none of them.
pub(crate) struct DiskCalls(Vec<DirCalls>);

impl DiskCalls {
    pub(crate) fn new(
        backend: Backend,
        placement: &Placement,
        data_dirs: &[DataDir],
    ) -> io::Result<Self> {
        let calls = |dir: &DataDir| {
            let is_direct = dir.missing_feature.is_none();
            let helpers =
                if is_direct && backend == Backend::Uring { OWN_HELPERS } else { MAX_HELPERS };
            let pool = Rc::new(BlockingPool::new("disk-call", &placement.cpus, helpers)?);
            Ok(DirCalls { path: dir.path.clone(), pool, is_direct })
        };
        data_dirs.iter().map(calls).collect::<io::Result<_>>().map(Self)
    }

    fn for_path(&self, path: &Path) -> &DirCalls {
        let own = self.0[1..].iter().find(|dir| path.starts_with(&dir.path));
        own.unwrap_or(&self.0[0])
    }

    pub(crate) fn pools(&self) -> impl Iterator<Item = &Rc<BlockingPool>> {
        self.0.iter().rev().map(|dir| &dir.pool)
    }
}

pub(crate) struct LinuxDisk {
    pub(crate) reactor: Rc<Reactor>,
    pub(crate) calls: Rc<DiskCalls>,
}

impl LinuxDisk {
    fn call<T: Send + 'static>(
        &self,
        path: &Path,
        call: fn(&Path) -> io::Result<T>,
    ) -> IoFuture<T> {
        let (pool, path) = (&self.calls.for_path(path).pool, path.to_owned());
        pool.run(move || call(&path))
    }
}

impl Disk for LinuxDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> IoFuture<Rc<dyn File>> {
        let dir = self.calls.for_path(path);
        let (reactor, pool) = (Rc::clone(&self.reactor), Rc::clone(&dir.pool));
        let creation = match mode {
            OpenMode::Existing => 0,
            OpenMode::Create => libc::O_CREAT,
            OpenMode::Replace => libc::O_CREAT | libc::O_TRUNC,
        };
        let Some(ring) = self.reactor.ring().filter(|_| dir.is_direct) else {
            let opening = PoolFile::open(&pool, path, creation, dir.is_direct);
            return Box::pin(async {
                let io = opening.await?;
                Ok(Rc::new(LinuxFile { io, reactor, pool }) as _)
            });
        };
        let path = match c_path(path) {
            Ok(path) => path,
            Err(error) => return Box::pin(async { Err(error) }),
        };
        let entry = opcode::OpenAt::new(Fd(libc::AT_FDCWD), path.as_ptr())
            .flags(libc::O_RDWR | libc::O_DIRECT | libc::O_CLOEXEC | creation)
            .mode(PRIVATE_FILE)
            .build();
        let own_ring = Rc::clone(ring);
        let finish = move |fd| -> Rc<dyn File> {
            drop(path);
            // SAFETY: the descriptor is new, and nobody else's.
            let io = RingFile::new(unsafe { fs::File::from_raw_fd(fd as RawFd) }, own_ring);
            Rc::new(LinuxFile { io, reactor, pool })
        };
        // SAFETY: `finish` owns the path, whose bytes are on the heap.
        unsafe { ring.start_entry(entry, finish) }
    }

    fn create_dir(&self, path: &Path) -> IoFuture<()> {
        self.call(path, create_private_dir)
    }

    fn list(&self, dir: &Path) -> IoFuture<Vec<DirEntry>> {
        self.call(dir, list_dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> IoFuture<()> {
        let (from, to) = (from.to_owned(), to.to_owned());
        self.calls.for_path(&to).pool.run(|| fs::rename(from, to))
    }

    fn remove_file(&self, path: &Path) -> IoFuture<()> {
        self.call(path, |path| fs::remove_file(path))
    }

    fn remove_dir(&self, path: &Path) -> IoFuture<()> {
        self.call(path, |path| fs::remove_dir(path))
    }

    fn is_symlink(&self, path: &Path) -> IoFuture<bool> {
        self.call(path, |path| match path.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            metadata => Ok(metadata?.is_symlink()),
        })
    }

    fn make_private(&self, path: &Path) -> IoFuture<()> {
        self.call(path, make_private)
    }

    fn flush_dir(&self, dir: &Path) -> IoFuture<()> {
        self.call(dir, flush_dir)
    }

    fn lock(&self, path: &Path) -> IoFuture<FileLock> {
        self.call(path, |path| {
            let mut options = fs::File::options();
            let file = options.append(true).create(true).mode(PRIVATE_FILE).open(path)?;
            file.try_lock()?;
            Ok(Box::new(Lock(file)) as FileLock)
        })
    }

    fn space(&self, path: &Path) -> IoFuture<Option<Space>> {
        self.call(path, |path| {
            let stats = file_system(path)?;
            Ok((stats.f_blocks > 0).then(|| Space {
                total: stats.f_blocks * stats.f_frsize as u64,
                available: stats.f_bavail * stats.f_frsize as u64,
            }))
        })
    }

    fn mount_id(&self, path: &Path) -> IoFuture<Option<u64>> {
        self.call(path, mount_id)
    }

    fn file_system_id(&self, path: &Path) -> IoFuture<Option<u64>> {
        self.call(path, |path| Ok(Some(fs::metadata(path)?.dev())))
    }
}

struct Lock(fs::File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing alone would leave it held by any child that is between `fork` and `exec`.
        drop(self.0.unlock());
    }
}
