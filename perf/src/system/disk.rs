//! The file system under the brokers.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::path::Path;

use skidway_test_kit::system::os_result;

/// Waits until all that was written to the file system of `path` is on its disk.
pub fn sync(path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    // SAFETY: the call takes no pointer.
    os_result(unsafe { libc::syncfs(file.as_raw_fd()) })
}

/// The free bytes of the file system of `path`. A removed file counts once it is closed or cut.
pub fn space_free(path: &Path) -> io::Result<u64> {
    let file = File::open(path)?;
    let mut space = MaybeUninit::<libc::statvfs>::uninit();
    // SAFETY: the pointer is to room for the struct, which is read only if the call has filled it.
    let space = unsafe {
        os_result(libc::fstatvfs(file.as_raw_fd(), space.as_mut_ptr()))?;
        space.assume_init()
    };
    Ok(space.f_bfree * space.f_frsize)
}

/// Whether the name of anything under `directory` starts with `prefix`.
pub fn holds_name(directory: &Path, prefix: &str) -> bool {
    let mut entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.any(|entry| {
        entry.file_name().to_string_lossy().starts_with(prefix) || holds_name(&entry.path(), prefix)
    })
}

/// Drops the clean cached pages of the files under `directory`, but for the last `spare` bytes of
/// each.
pub fn evict(directory: &Path, spare: u64) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let Ok(metadata) = entry.metadata() else {
            continue;
        };
        if metadata.is_dir() {
            evict(&entry.path(), spare);
        } else if metadata.len() > spare
            && let Ok(file) = File::open(entry.path())
        {
            let length = (metadata.len() - spare) as libc::off_t;
            // SAFETY: the call takes no pointer.
            unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, length, libc::POSIX_FADV_DONTNEED) };
        }
    }
}

/// The type of the file system that holds `path`.
pub fn file_system(path: &Path) -> Option<String> {
    let path = path.canonicalize().ok()?;
    let mounts = fs::read_to_string("/proc/self/mounts").ok()?;
    let holders = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let (point, kind) = (fields.next()?, fields.next()?);
        path.starts_with(point).then_some((point.len(), kind))
    });
    Some(holders.max_by_key(|holder| holder.0)?.1.into())
}
