//! Removing a log's directory without following symbolic links.

use std::io;
use std::path::Path;

use skidway_host::Disk;

use crate::store::if_present;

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
