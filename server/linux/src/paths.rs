//! Blocking system calls that take a path.

use std::ffi::CString;
use std::fs;
use std::io::{self, ErrorKind, Read};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use skidway_host::DirEntry;

use crate::checked;

/// The mount's unique id. Kernels before 6.8 have only an id that a later mount may reuse, so they
/// give `None`.
pub(crate) fn mount_id(path: &Path) -> io::Result<Option<u64>> {
    let (path, mut stats) = (c_path(or_current_dir(path))?, MaybeUninit::uninit());
    let wanted = libc::STATX_MNT_ID_UNIQUE;
    // SAFETY: the path ends in a zero, and there is room for one `statx`.
    let done = unsafe { libc::statx(libc::AT_FDCWD, path.as_ptr(), 0, wanted, stats.as_mut_ptr()) };
    match checked(done) {
        // An older kernel, or seccomp profile, lacks the call.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM)) => {
            return Ok(None);
        }
        done => done?,
    };
    // SAFETY: the call succeeded, so it filled it.
    let stats = unsafe { stats.assume_init() };
    Ok((stats.stx_mask & wanted != 0).then_some(stats.stx_mnt_id))
}

pub(crate) fn flush_dir(dir: &Path) -> io::Result<()> {
    fs::File::open(or_current_dir(dir))?.sync_all()
}

/// Describes the file system that holds `path`.
pub(crate) fn file_system(path: &Path) -> io::Result<libc::statfs> {
    let (path, mut stats) = (c_path(or_current_dir(path))?, MaybeUninit::uninit());
    // SAFETY: the path ends in a zero, and there is room for one `statfs`.
    checked(unsafe { libc::statfs(path.as_ptr(), stats.as_mut_ptr()) })?;
    // SAFETY: the call succeeded, so it filled it.
    Ok(unsafe { stats.assume_init() })
}

/// The parent of a bare relative name is the empty path, which the kernel doesn't know.
fn or_current_dir(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}

pub(crate) fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// The entries of `dir`, sorted by name. It blocks.
pub fn list_dir(dir: &Path) -> io::Result<Vec<DirEntry>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        // A link counts as what it points at, since that is what opening it gives.
        let metadata = match fs::metadata(entry.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => entry.metadata(),
            metadata => metadata,
        };
        let metadata = match metadata {
            // Another thread removed it a moment ago.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            metadata => metadata?,
        };
        entries.push(DirEntry {
            name: entry.file_name().to_string_lossy().into_owned(),
            is_dir: metadata.is_dir(),
            len: if metadata.is_dir() { 0 } else { metadata.len() },
        });
    }
    entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

/// Blocks to read a whole file of settings or secrets, which may be a pipe. One over 1 MiB fails
/// with [`ErrorKind::FileTooLarge`], so that a wrong path cannot fill the memory.
pub fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    const MAX_SIZE: u64 = 1 << 20;
    let (file, mut bytes) = (fs::File::open(path)?, Vec::new());
    match file.take(MAX_SIZE + 1).read_to_end(&mut bytes)? as u64 {
        ..=MAX_SIZE => Ok(bytes),
        _ => Err(io::Error::new(ErrorKind::FileTooLarge, "it is over 1 MiB")),
    }
}
