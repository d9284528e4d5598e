//! Taking segments and logs away without destroying what a symbolic link leads to.
//!
//! Removing a name leaves whatever another name or an open descriptor reaches. That covers a file
//! that is a link, but not the files of a log whose directory is one: they may be somebody's backup.

use std::io;
use std::path::Path;

use skidway_host::Disk;

use crate::store::if_present;

/// Removes the file of a segment from before the log's start. Behind a link it stays as it is.
pub(crate) async fn remove_expired(disk: &dyn Disk, file: &Path) -> io::Result<()> {
    if is_behind_link(disk, file).await? {
        tracing::warn!("{file:?} has expired, but stays, since its directory is a symbolic link");
        return Ok(());
    }
    if_present(disk.remove_file(file).await).map(drop)
}

/// Removes the file of a segment whose name must be free. Behind a link it gets another name, with
/// this random `tag`.
pub(crate) async fn remove_segment(disk: &dyn Disk, file: &Path, tag: u64) -> io::Result<()> {
    if !keep_if_behind_link(disk, file, tag).await? {
        if_present(disk.remove_file(file).await)?;
    }
    Ok(())
}

/// Moves a segment's file out of the way if its directory is a link, and says whether that is so.
pub(crate) async fn keep_if_behind_link(
    disk: &dyn Disk,
    file: &Path,
    tag: u64,
) -> io::Result<bool> {
    let is_behind_link = is_behind_link(disk, file).await?;
    let kept = file.with_added_extension(format!("{tag:x}.kept"));
    if is_behind_link && if_present(disk.rename(file, &kept).await)?.is_some() {
        tracing::warn!("{kept:?} is not needed, but stays, since its directory is a symbolic link");
    }
    Ok(is_behind_link)
}

async fn is_behind_link(disk: &dyn Disk, file: &Path) -> io::Result<bool> {
    disk.is_symlink(file.parent().unwrap_or(file)).await
}

/// Removes a directory, if it exists, with all that is in it. Of a link, only the link goes.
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
