//! Who else can reach a file.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use crate::checked;

pub(crate) const PRIVATE_FILE: u32 = 0o600;
const PRIVATE_DIR: u32 = 0o700;

/// From `fcntl.h`, where it is the same on every architecture that Rust builds Linux programs for.
const F_SETSIG: libc::c_int = 10;

/// Creates `dir` and any missing parents, for this user alone.
pub(crate) fn create_private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE_DIR).create(dir)
}

/// Takes every permission from the group and from others, unless `path` is another user's, or is a
/// directory that is made to be shared, like `/tmp`.
pub(crate) fn make_private(path: &Path) -> io::Result<()> {
    let metadata = fs::metadata(path)?;
    // SAFETY: it takes no pointer and cannot fail.
    let is_ours = metadata.uid() == unsafe { libc::geteuid() };
    let mode = metadata.mode();
    if is_ours && mode & libc::S_ISVTX == 0 && mode & 0o077 != 0 {
        fs::set_permissions(path, Permissions::from_mode(mode & 0o7700))?;
    }
    Ok(())
}

/// Whether `file` has no name left, and is not open or mapped anywhere else.
///
/// The kernel grants a write lease only on a file that nobody else has open. Without a name, nobody
/// opens it afterwards, so the lease is given up at once.
pub(crate) fn is_unreachable(file: &fs::File) -> io::Result<bool> {
    let control = |command, argument: libc::c_int| {
        // SAFETY: the descriptor is open, and these commands take a number.
        checked(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })
    };
    if file.metadata()?.nlink() > 0 {
        return Ok(false);
    }
    // An open through /proc would break the lease with SIGIO, which kills. SIGURG is ignored.
    control(F_SETSIG, libc::SIGURG)?;
    // This also fails for another user's file, and on a file system that has no leases.
    if control(libc::F_SETLEASE, libc::F_WRLCK).is_err() {
        return Ok(false);
    }
    control(libc::F_SETLEASE, libc::F_UNLCK).map(|_| true)
}
