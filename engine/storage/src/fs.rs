//! File operations that several parts need, and the kinds of their errors.

use std::io;
use std::path::Path;

use skidway_host::{Disk, File};

/// `ENFILE` and `EMFILE`, for which there is no `ErrorKind`.
const OUT_OF_DESCRIPTORS: [i32; 2] = [23, 24];

/// Hides the error's kind. A failed flush must not look like a full disk, or it would be retried.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct FailedFlush(io::Error);

fn failed_flush(error: io::Error) -> io::Error {
    io::Error::other(FailedFlush(error))
}

pub(crate) async fn flush_file(file: &dyn File) -> io::Result<()> {
    file.flush().await.map_err(failed_flush)
}

pub(crate) async fn set_size_and_flush(file: &dyn File, size: u64) -> io::Result<()> {
    file.set_size(size).await?;
    flush_file(file).await
}

/// As [`flush_file`], for a directory.
pub(crate) async fn flush_dir(disk: &dyn Disk, directory: &Path) -> io::Result<()> {
    let keep_kind = |error: &io::Error| is_out_of_descriptors(error) || is_missing(error);
    let result = disk.flush_dir(directory).await;
    result.map_err(|error| if keep_kind(&error) { error } else { failed_flush(error) })
}

/// Turns "no such file" into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_missing(&error) => Ok(None),
        result => result.map(Some),
    }
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    use io::ErrorKind::{QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded)
}

fn is_missing(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
}

pub(crate) fn is_failed_flush(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|it| it.is::<FailedFlush>())
}

pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    error.raw_os_error().is_some_and(|code| OUT_OF_DESCRIPTORS.contains(&code))
}

/// Removes a directory, if it exists, with all that is in it. It follows no symbolic link.
pub(crate) async fn remove_tree(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    if disk.is_symlink(path).await? {
        return disk.remove_file(path).await;
    }
    let Some(entries) = if_present(disk.list(path).await)? else {
        return Ok(());
    };
    for entry in entries {
        let child = path.join(entry.name);
        if entry.is_dir {
            Box::pin(remove_tree(disk, &child)).await?;
        } else {
            if_present(disk.remove_file(&child).await)?;
        }
    }
    disk.remove_dir(path).await
}
