//! A thread's helpers for the disk. Each data directory has its own, since a disk that hangs keeps
//! those that it has been given.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::blocking::Pool;
use super::placement::CpuList;

pub(super) struct DiskCalls {
    /// For the first directory, and any other path.
    usual: Rc<Pool>,
    others: Vec<(PathBuf, Rc<Pool>)>,
}

impl DiskCalls {
    pub(super) fn new(cpus: &CpuList, data_dirs: &[PathBuf]) -> io::Result<Self> {
        let pool = || Pool::new("disk-call", cpus).map(Rc::new);
        let others = (data_dirs.iter().skip(1)).map(|dir| Ok((dir.clone(), pool()?)));
        Ok(Self {
            usual: pool()?,
            others: others.collect::<io::Result<_>>()?,
        })
    }

    pub(super) fn pool_for(&self, path: &Path) -> &Rc<Pool> {
        let own = self.others.iter().find(|(dir, _)| path.starts_with(dir));
        own.map_or(&self.usual, |(_, pool)| pool)
    }

    pub(super) fn pools(&self) -> impl Iterator<Item = &Rc<Pool>> {
        let others = self.others.iter().map(|(_, pool)| pool);
        others.chain([&self.usual])
    }
}
