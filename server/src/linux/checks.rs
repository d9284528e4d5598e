//! What a machine must offer, and what to tell the operator when it doesn't.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use skidway_host::{BLOCK, Budget, Chunk};

use super::disk::{file_system, flush_dir};
use super::limits::raise_locked_memory_limit;
use super::placement::CpuList;
use super::ring::Ring;
use super::sharing::{PRIVATE_FILE, create_private_dir};

/// The first with `IORING_SETUP_DEFER_TASKRUN`.
const OLDEST_KERNEL: (u32, u32) = (6, 1);

/// glommio refuses to start with less.
const LEAST_LOCKED_MEMORY: u64 = 512 * 1024;

const RAMFS_MAGIC: u32 = 0x8584_58f6;

/// Why this machine, or a directory on it, can't run a node.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error(
        "this is Linux {0}, whose io_uring is too old: run Linux {major}.{minor} or later",
        major = OLDEST_KERNEL.0,
        minor = OLDEST_KERNEL.1
    )]
    OldKernel(String),
    #[error(
        "io_uring is switched off by kernel.io_uring_disabled={0}: \
         run `sysctl kernel.io_uring_disabled=0`"
    )]
    IoUringDisabled(u32),
    #[error(
        "io_uring is not available ({0}). A seccomp filter is the usual cause, as in Docker's \
         default profile: allow io_uring_setup, io_uring_enter and io_uring_register, or run with \
         `--security-opt seccomp=unconfined`. Otherwise the kernel lacks CONFIG_IO_URING, or a \
         security module forbids it"
    )]
    IoUringBlocked(io::Error),
    #[error(
        "the limit on locked memory (memlock), {0} KiB for all of this user's processes, is too low \
         for io_uring: allow 512 KiB for each shard and 512 KiB more, with `ulimit -l`, \
         `LimitMEMLOCK=infinity` in systemd or `--ulimit memlock=-1` in Docker"
    )]
    LockedMemory(u64),
    #[error(
        "cannot start a thread: {0}. Check --cpus, and the limits on open files (`ulimit -n`), \
         processes and memory"
    )]
    Thread(io::Error),
    #[error(
        "cannot write in the data directory {0:?}: {1}. Give this user the right to, or choose \
         another with --data-dir"
    )]
    Unwritable(PathBuf, io::Error),
    #[error(
        "the data directory {0:?} is on a file system without direct I/O (O_DIRECT): choose one \
         on ext4 or XFS with --data-dir"
    )]
    NoDirectIo(PathBuf),
    #[error(
        "the data directory {0:?} is in memory (tmpfs or ramfs), which has no real direct I/O and \
         would lose acknowledged records at a reboot: choose one on a disk with --data-dir"
    )]
    InMemory(PathBuf),
}

/// Tries a ring like those of the shards.
pub(super) fn check_io_uring(cpus: &CpuList) -> Result<(), StartError> {
    let limit = raise_locked_memory_limit();
    Ring::new(cpus).map_err(explain_ring_error)?;
    if limit < LEAST_LOCKED_MEMORY {
        return Err(StartError::LockedMemory(limit / 1024));
    }
    Ok(())
}

pub(super) fn explain_ring_error(error: io::Error) -> StartError {
    let setting = |name| {
        let text = fs::read_to_string(format!("/proc/sys/kernel/{name}"));
        text.unwrap_or_default().trim().to_owned()
    };
    let kernel = Kernel {
        release: setting("osrelease"),
        io_uring_disabled: setting("io_uring_disabled").parse().unwrap_or(0),
        locked_memory: raise_locked_memory_limit(),
    };
    kernel.explain(error)
}

/// What tells apart the reasons for which a ring is refused.
struct Kernel {
    release: String,
    io_uring_disabled: u32,
    locked_memory: u64,
}

impl Kernel {
    fn explain(self, error: io::Error) -> StartError {
        match error.raw_os_error() {
            _ if self.version().is_some_and(|it| it < OLDEST_KERNEL) => {
                StartError::OldKernel(self.release)
            }
            Some(libc::EPERM) if self.io_uring_disabled != 0 => {
                StartError::IoUringDisabled(self.io_uring_disabled)
            }
            Some(libc::EPERM | libc::EACCES | libc::ENOSYS | libc::EINVAL) => {
                StartError::IoUringBlocked(error)
            }
            Some(libc::ENOMEM) if self.locked_memory != libc::RLIM_INFINITY => {
                StartError::LockedMemory(self.locked_memory / 1024)
            }
            _ => StartError::Thread(error),
        }
    }

    fn version(&self) -> Option<(u32, u32)> {
        let mut numbers = self.release.split(|c: char| !c.is_ascii_digit());
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }
}

/// [`check_data_dir`] for each. One of several that is unwritable or silent passes: the node finds
/// that too, and knows whether it can do without it.
pub(crate) fn check_data_dirs(dirs: &[PathBuf]) -> Result<(), StartError> {
    const PATIENCE: Duration = Duration::from_secs(10);
    if let [only] = dirs {
        return check_data_dir(only);
    }
    for dir in dirs {
        let (dir, (report, reported)) = (dir.clone(), mpsc::channel());
        let check = move || drop(report.send(check_data_dir(&dir)));
        thread::Builder::new()
            .spawn(check)
            .map_err(StartError::Thread)?;
        match reported.recv_timeout(PATIENCE) {
            Ok(Err(StartError::Unwritable(..))) | Err(_) => {}
            Ok(checked) => checked?,
        }
    }
    Ok(())
}

/// Creates `dir` durably if it is missing, and makes sure that it takes direct writes to a disk.
pub(super) fn check_data_dir(dir: &Path) -> Result<(), StartError> {
    let unwritable = |error| StartError::Unwritable(dir.into(), error);
    let is_missing = |path: &&Path| !path.as_os_str().is_empty() && !path.exists();
    let missing = dir.ancestors().take_while(is_missing).count();
    let existing = dir.ancestors().nth(missing).unwrap_or(dir);
    let kind = file_system(existing).map_err(unwritable)?.f_type as u32;
    if [libc::TMPFS_MAGIC as u32, RAMFS_MAGIC].contains(&kind) {
        return Err(StartError::InMemory(dir.into()));
    }
    create_private_dir(dir).map_err(unwritable)?;
    for parent in dir.ancestors().skip(1).take(missing) {
        flush_dir(parent).map_err(unwritable)?;
    }
    write_one_block(dir).or_else(|error| match error.kind() {
        // A node must start on a full disk, or it could never delete anything.
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Ok(()),
        ErrorKind::InvalidInput => Err(StartError::NoDirectIo(dir.into())),
        _ => Err(unwritable(error)),
    })
}

fn write_one_block(dir: &Path) -> io::Result<()> {
    let path = dir.join(".direct-io-check");
    let mut options = fs::File::options();
    options
        .write(true)
        .create(true)
        .mode(PRIVATE_FILE)
        .custom_flags(libc::O_DIRECT);
    let file = options.open(&path);
    // The file is created even when the flag is refused.
    drop(fs::remove_file(&path));
    let mut block = Chunk::new(BLOCK, &Budget::new(BLOCK));
    block.extend_with_zeros(BLOCK);
    file?.write_all_at(block.as_slice(), 0)
}

#[cfg(test)]
mod tests {
    use super::super::tests::scratch_dir;
    use super::*;

    #[test]
    fn each_refusal_of_a_ring_names_its_own_cure() {
        let cases = [
            ("5.15.0-91-generic", 0, libc::EINVAL, "Linux 6.1 or later"),
            ("4.18.0", 0, libc::ENOSYS, "Linux 6.1 or later"),
            ("6.12.1", 2, libc::EPERM, "kernel.io_uring_disabled=0"),
            ("6.1.0", 0, libc::EPERM, "seccomp"),
            ("10.0-rc1", 0, libc::ENOSYS, "seccomp"),
            ("", 0, libc::EACCES, "seccomp"),
            ("6.15.0", 0, libc::ENOMEM, "8192 KiB"),
            ("6.15.0", 0, libc::EMFILE, "ulimit -n"),
        ];
        for (release, io_uring_disabled, errno, cure) in cases {
            let kernel = Kernel {
                release: release.into(),
                io_uring_disabled,
                locked_memory: 8 << 20,
            };
            let error = kernel.explain(io::Error::from_raw_os_error(errno));
            assert!(error.to_string().contains(cure), "{release}: {error}");
        }
    }

    #[test]
    fn a_data_directory_is_created_and_left_empty() {
        let scratch = scratch_dir();
        let dir = scratch.path().join("new/data");
        for _ in 0..2 {
            check_data_dir(&dir).unwrap();
            assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
        }
    }

    #[test]
    fn a_file_is_no_data_directory() {
        let scratch = scratch_dir();
        let file = scratch.path().join("file");
        fs::write(&file, "kept").unwrap();
        for dir in [file.clone(), file.join("data")] {
            let refusal = check_data_dir(&dir);
            assert!(matches!(refusal, Err(StartError::Unwritable(..))));
        }
        assert_eq!(fs::read(file).unwrap(), b"kept");
    }

    #[test]
    fn tmpfs_is_refused_before_anything_is_created() {
        let scratch = tempfile::tempdir_in("/dev/shm").unwrap();
        let dir = scratch.path().join("data");
        assert!(matches!(check_data_dir(&dir), Err(StartError::InMemory(_))));
        assert!(!dir.exists());
    }
}
