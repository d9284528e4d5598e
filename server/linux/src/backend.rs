//! The two I/O back ends, and the reasons why io_uring may be unavailable.

use std::{fmt, fs, io};

use crate::limits::raise_locked_memory_limit;
use crate::placement::CpuList;
use crate::ring::Ring;

/// The first kernel with `IORING_SETUP_DEFER_TASKRUN`.
const OLDEST_KERNEL: (u32, u32) = (6, 1);

/// glommio refuses to start with less.
const MIN_LOCKED_MEMORY: u64 = 512 * 1024;

/// How a thread does its I/O. Threads of one node may differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// One ring for sockets and files.
    Uring,
    /// epoll for sockets, and helper threads for files.
    Portable,
}

/// As `--io` names it.
impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Uring => "uring",
            Self::Portable => "portable",
        })
    }
}

/// Why a thread cannot use io_uring, and how to fix that.
#[derive(Debug, thiserror::Error)]
pub enum NoUring {
    /// The kernel, of this release, is too old.
    #[error(
        "this is Linux {0}, whose io_uring is too old: it needs Linux {major}.{minor} or later",
        major = OLDEST_KERNEL.0,
        minor = OLDEST_KERNEL.1
    )]
    OldKernel(String),
    /// `kernel.io_uring_disabled` has this value.
    #[error(
        "io_uring is switched off by kernel.io_uring_disabled={0}: \
         `sysctl kernel.io_uring_disabled=0` switches it on"
    )]
    Disabled(u32),
    /// A seccomp filter or the like forbids the system calls.
    #[error(
        "io_uring is not available ({0}). The usual cause is a seccomp filter, such as Docker's \
         default profile: the one in deploy/seccomp.json allows it"
    )]
    Blocked(io::Error),
    /// The limit on locked memory, in KiB, is too low.
    #[error(
        "the limit on locked memory (memlock), {0} KiB for all of this user's processes, is too low \
         for io_uring: it needs 512 KiB for each shard, plus 1 MiB. Raise it with `ulimit -l`, \
         `LimitMEMLOCK=infinity` in systemd or `--ulimit memlock=-1` in Docker"
    )]
    LockedMemory(u64),
    /// Any other failure.
    #[error(
        "io_uring failed to start ({0}): check the limits on open files (`ulimit -n`) and memory"
    )]
    Other(io::Error),
}

/// Checks that a ring like those of the shards can be created.
pub(crate) fn check_io_uring(cpus: &CpuList) -> Result<(), NoUring> {
    let limit = raise_locked_memory_limit();
    Ring::new(cpus).map_err(explain_ring_error)?;
    if limit < MIN_LOCKED_MEMORY {
        return Err(NoUring::LockedMemory(limit / 1024));
    }
    Ok(())
}

pub(crate) fn explain_ring_error(error: io::Error) -> NoUring {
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

/// The kernel's settings that show why it refused to create a ring.
struct Kernel {
    release: String,
    io_uring_disabled: u32,
    locked_memory: u64,
}

impl Kernel {
    fn explain(self, error: io::Error) -> NoUring {
        match error.raw_os_error() {
            _ if self.version().is_some_and(|it| it < OLDEST_KERNEL) => {
                NoUring::OldKernel(self.release)
            }
            Some(libc::EPERM) if self.io_uring_disabled != 0 => {
                NoUring::Disabled(self.io_uring_disabled)
            }
            Some(libc::EPERM | libc::EACCES | libc::ENOSYS | libc::EINVAL) => {
                NoUring::Blocked(error)
            }
            Some(libc::ENOMEM) if self.locked_memory != libc::RLIM_INFINITY => {
                NoUring::LockedMemory(self.locked_memory / 1024)
            }
            _ => NoUring::Other(error),
        }
    }

    fn version(&self) -> Option<(u32, u32)> {
        let mut numbers = self.release.split(|c: char| !c.is_ascii_digit());
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_failure_to_make_a_ring_names_its_own_fix() {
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
        for (release, io_uring_disabled, errno, hint) in cases {
            let kernel =
                Kernel { release: release.into(), io_uring_disabled, locked_memory: 8 << 20 };
            let error = kernel.explain(io::Error::from_raw_os_error(errno));
            assert!(error.to_string().contains(hint), "{release}: {error}");
        }
    }
}
