//! The data directories of `--ephemeral`, which last as long as the process.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use skidway_linux::DataDirError;
use tempfile::TempDir;

const PREFIX: &str = "skidway-ephemeral-";

/// The node's files are in this subdirectory. It is made only once its parent is locked.
const DATA: &str = "data";

/// A new directory, which is removed when this is dropped.
pub(super) struct Ephemeral {
    dir: TempDir,
    /// Tells later nodes that this one still runs.
    _lock: File,
}

impl Ephemeral {
    /// Also removes from `parent` what nodes that were killed have left there.
    pub(super) fn create_in(parent: &Path) -> Result<Self, DataDirError> {
        let create = || {
            fs::create_dir_all(parent)?;
            // log.dirs is text that is split at commas, so it could not hold such a path.
            if path::absolute(parent)?.to_str().is_none_or(|it| it.contains(',')) {
                return Err(io::Error::other("its path has a comma, or is not UTF-8"));
            }
            let private = fs::Permissions::from_mode(0o700);
            let dir =
                tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
            let lock = File::open(dir.path())?;
            lock.lock()?;
            fs::create_dir(dir.path().join(DATA))?;
            let user = lock.metadata()?.uid();
            for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
                // One that can't be removed is no reason not to start.
                drop(remove_if_abandoned(&entry, user));
            }
            Ok(Self { dir, _lock: lock })
        };
        create().map_err(|error| DataDirError::Unwritable(parent.into(), error))
    }

    pub(super) fn root(&self) -> &Path {
        self.dir.path()
    }

    pub(super) fn data_dir(&self) -> PathBuf {
        self.root().join(DATA)
    }
}

fn remove_if_abandoned(entry: &fs::DirEntry, user: u32) -> io::Result<()> {
    if !entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
        return Ok(());
    }
    let (path, metadata) = (entry.path(), entry.metadata()?);
    if metadata.is_dir() && metadata.uid() == user && path.join(DATA).is_dir() {
        let lock = File::open(&path)?;
        lock.try_lock()?;
        fs::remove_dir_all(path)?;
    }
    Ok(())
}
