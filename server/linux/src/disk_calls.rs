//! A thread's pools of helper threads for disk calls. Each data directory has its own pool, so that
//! a disk that hangs blocks no other.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::backend::Backend;
use crate::blocking::BlockingPool;
use crate::data_dir::DataDir;
use crate::placement::Placement;

/// Enough for the calls that a ring can't make.
const MIN_HELPERS: usize = 4;

/// Without a ring, each read or write in flight takes a helper. All shards together have about
/// `QUEUE_DEPTH` helpers for a disk, and one shard at most `MAX_HELPERS`.
const QUEUE_DEPTH: usize = 256;
const MAX_HELPERS: usize = 32;

/// How one thread reaches the files of one data directory.
pub(crate) struct DirCalls {
    path: PathBuf,
    pub(crate) pool: Rc<BlockingPool>,
    pub(crate) is_direct: bool,
}

/// One entry for each data directory. The first also serves paths that are in none of them.
pub(crate) struct DiskCalls(Vec<DirCalls>);

impl DiskCalls {
    pub(crate) fn new(
        backend: Backend,
        placement: &Placement,
        data_dirs: &[DataDir],
    ) -> io::Result<Self> {
        let for_data = (QUEUE_DEPTH / placement.shards.len()).clamp(MIN_HELPERS, MAX_HELPERS);
        let calls = |dir: &DataDir| {
            let is_direct = dir.missing_feature.is_none();
            let helpers =
                if is_direct && backend == Backend::Uring { MIN_HELPERS } else { for_data };
            let pool = Rc::new(BlockingPool::new("disk-call", &placement.cpus, helpers)?);
            Ok(DirCalls { path: dir.path.clone(), pool, is_direct })
        };
        data_dirs.iter().map(calls).collect::<io::Result<_>>().map(Self)
    }

    pub(crate) fn for_path(&self, path: &Path) -> &DirCalls {
        let own = self.0[1..].iter().find(|dir| path.starts_with(&dir.path));
        own.unwrap_or(&self.0[0])
    }

    pub(crate) fn pools(&self) -> impl Iterator<Item = &Rc<BlockingPool>> {
        self.0.iter().rev().map(|dir| &dir.pool)
    }
}
