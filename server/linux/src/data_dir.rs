//! Checking that a data directory is usable, and whether it supports direct I/O.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use skidway_host::{BLOCK, Budget, Chunk};

use crate::paths::{file_system, flush_dir};
use crate::pool_file::allocate;
use crate::sharing::{PRIVATE_FILE, create_private_dir};

const RAMFS_MAGIC: u32 = 0x8584_58f6;

/// Why a directory can't hold a node's data.
#[derive(Debug, thiserror::Error)]
pub enum DataDirError {
    /// It cannot be created or written.
    #[error(
        "cannot write in the data directory {0:?}: {1}. Make it writable for this user, or choose \
         another directory with --data-dir"
    )]
    Unwritable(PathBuf, io::Error),
    /// It is on tmpfs or ramfs.
    #[error(
        "the data directory {0:?} is in memory (tmpfs or ramfs), and would lose acknowledged \
         records at a reboot: choose one on a disk with --data-dir, or give --ephemeral to keep nothing"
    )]
    InMemory(PathBuf),
    /// The thread that checks it did not start.
    #[error("cannot start a thread to check the data directories: {0}")]
    Thread(io::Error),
}

/// A data directory that has been checked.
#[derive(Clone, Debug)]
pub struct DataDir {
    /// As the settings give it.
    pub path: PathBuf,
    /// The feature that its file system lacks for direct I/O, if any. Without it, I/O is buffered.
    pub missing_feature: Option<&'static str>,
}

impl DataDir {
    /// [`DataDir::durable`] for each path. Among several directories, one that is unwritable or
    /// does not answer is no error here: the node notices that too, and decides whether it can run
    /// without it.
    pub fn all_durable(paths: &[PathBuf]) -> Result<Vec<Self>, DataDirError> {
        const CHECK_TIMEOUT: Duration = Duration::from_secs(10);
        if let [only] = paths {
            return Ok(vec![Self::durable(only)?]);
        }
        let check = |path: &PathBuf| {
            let (own, (report, reported)) = (path.clone(), mpsc::channel());
            let check = move || drop(report.send(Self::durable(&own)));
            thread::Builder::new().spawn(check).map_err(DataDirError::Thread)?;
            match reported.recv_timeout(CHECK_TIMEOUT) {
                Ok(Err(DataDirError::Unwritable(..))) | Err(_) => {
                    Ok(Self { path: path.clone(), missing_feature: None })
                }
                Ok(checked) => checked,
            }
        };
        paths.iter().map(check).collect()
    }

    /// Creates `dir` durably if it is missing, and checks that it is writable and not in memory.
    pub fn durable(dir: &Path) -> Result<Self, DataDirError> {
        let unwritable = |error| DataDirError::Unwritable(dir.into(), error);
        let is_missing = |path: &&Path| !path.as_os_str().is_empty() && !path.exists();
        let missing = dir.ancestors().take_while(is_missing).count();
        let existing = dir.ancestors().nth(missing).unwrap_or(dir);
        let kind = file_system(existing).map_err(unwritable)?.f_type as u32;
        if [libc::TMPFS_MAGIC as u32, RAMFS_MAGIC].contains(&kind) {
            return Err(DataDirError::InMemory(dir.into()));
        }
        create_private_dir(dir).map_err(unwritable)?;
        for parent in dir.ancestors().skip(1).take(missing) {
            flush_dir(parent).map_err(unwritable)?;
        }
        Self::existing(dir)
    }

    /// Checks that `dir` is writable, on any kind of file system.
    pub fn existing(dir: &Path) -> Result<Self, DataDirError> {
        let missing_feature = find_missing_feature(dir)
            .map_err(|error| DataDirError::Unwritable(dir.into(), error))?;
        Ok(Self { path: dir.into(), missing_feature })
    }
}

fn find_missing_feature(dir: &Path) -> io::Result<Option<&'static str>> {
    // A node must start on a full disk, or it could never delete anything.
    let is_full = |kind| matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
    let mut options = fs::File::options();
    options.write(true).custom_flags(libc::O_DIRECT);
    let path = dir.join(".direct-io-check");
    let created = options.clone().create(true).mode(PRIVATE_FILE).open(&path);
    // The file is created even when the flag is refused.
    drop(fs::remove_file(&path));
    let tried = match created {
        Ok(file) => match try_writing(&file) {
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(Some("fallocate")),
            tried => tried,
        },
        // There is no room for a new file, but opening an existing one still tests `O_DIRECT`.
        Err(error) if is_full(error.kind()) => {
            let mut files = fs::read_dir(dir)?.flatten().map(|entry| entry.path());
            let any = files.find(|it| it.is_file());
            any.map_or(Ok(()), |it| options.open(it).map(drop))
        }
        Err(error) => Err(error),
    };
    match tried.map_err(|error| (error.kind(), error)) {
        Err((ErrorKind::InvalidInput | ErrorKind::Unsupported, _)) => Ok(Some("direct I/O")),
        Err((kind, error)) if !is_full(kind) => Err(error),
        _ => Ok(None),
    }
}

fn try_writing(file: &fs::File) -> io::Result<()> {
    allocate(file, 0, BLOCK as u64)?;
    let mut block = Chunk::new(BLOCK, &Budget::new(BLOCK));
    block.extend_with_zeros(BLOCK);
    file.write_all_at(block.as_slice(), 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{forbid, scratch_dir};

    #[test]
    fn a_data_directory_is_created_and_left_empty() {
        let scratch = scratch_dir();
        let dir = scratch.path().join("new/data");
        for _ in 0..2 {
            DataDir::durable(&dir).unwrap();
            assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
        }
    }

    #[test]
    fn a_file_is_no_data_directory() {
        let scratch = scratch_dir();
        let file = scratch.path().join("file");
        fs::write(&file, "kept").unwrap();
        for dir in [file.clone(), file.join("data")] {
            let refusal = DataDir::durable(&dir);
            assert!(matches!(refusal, Err(DataDirError::Unwritable(..))));
        }
        assert_eq!(fs::read(file).unwrap(), b"kept");
    }

    #[test]
    fn tmpfs_is_refused_before_anything_is_created() {
        let scratch = tempfile::tempdir_in("/dev/shm").unwrap();
        let dir = scratch.path().join("data");
        let refusal = DataDir::durable(&dir);
        assert!(matches!(refusal, Err(DataDirError::InMemory(_))));
        assert!(!dir.exists());
    }

    #[test]
    fn a_file_system_that_refuses_either_call_gets_buffered_io() {
        for (call, errno) in
            [(libc::SYS_fallocate, libc::EOPNOTSUPP), (libc::SYS_pwrite64, libc::EINVAL)]
        {
            let scratch = scratch_dir();
            let check = || {
                forbid(call, errno);
                DataDir::durable(scratch.path()).unwrap().missing_feature
            };
            let missing_feature = thread::scope(|scope| scope.spawn(check).join().unwrap());
            assert!(missing_feature.is_some(), "{call}");
        }
    }
}
