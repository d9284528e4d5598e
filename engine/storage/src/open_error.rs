//! Why a data directory cannot be opened.

use std::io;
use std::path::{Path, PathBuf};

use skidway_host::document;

use crate::fs::is_full;

/// Why a data directory cannot be used. Each message gives the cause and the remedy.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// Another process holds it.
    #[error(
        "the data directory {0:?} is in use by another process: stop that one, or choose \
         another --data-dir"
    )]
    Locked(PathBuf),
    /// Another process holds it, or this one does under another name.
    #[error(
        "the data directory {0:?} is listed twice under different names, or is in use by another \
         process: give each --data-dir once, and to one node"
    )]
    LockedOrRepeated(PathBuf),
    /// Two have the same id.
    #[error("the data directories {0:?} and {1:?} are copies of one: give only the current one")]
    Copy(PathBuf, PathBuf),
    /// Two are main directories.
    #[error(
        "the data directories {0:?} and {1:?} each hold a node's metadata, so one of them is \
         another node's, or a copy: leave that one out, or empty it"
    )]
    TwoNodes(PathBuf, PathBuf),
    /// The first does not belong with the second, which is the main one.
    #[error(
        "the data directory {0:?} belongs to another node than {1:?} does: leave it out, or empty it"
    )]
    Foreign(PathBuf, PathBuf),
    /// The first is here without its main directory, which was at the second path.
    #[error(
        "the data directory {0:?} cannot be used without the one that holds its node's metadata, \
         which was {1:?} and is missing or empty: mount and list that one, or empty them all to \
         start as a new disk does"
    )]
    NoMain(PathBuf, PathBuf),
    /// The record of which replica is in which directory is lost.
    #[error(
        "both copies of {0:?}, which says what each data directory holds, are damaged or missing: \
         empty all of this node's data directories, to have their replicas copied from other nodes"
    )]
    ReplicaLocationsLost(PathBuf),
    /// Apache Kafka made it.
    #[error(
        "{0:?} is a data directory of Apache Kafka, which Skidway cannot use and has not \
         touched: choose another --data-dir"
    )]
    Kafka(PathBuf),
    /// A later release wrote it.
    #[error(
        "{path:?} has format version {found}, but this build reads only up to {known}: run the \
         newer Skidway that wrote it"
    )]
    Newer {
        /// The file.
        path: PathBuf,
        /// Its version.
        found: u32,
        /// The newest version that this build reads.
        known: u32,
    },
    /// A disk operation failed.
    #[error("cannot use {path:?}: {source}; {}", remedy(.source))]
    Io {
        /// The file or directory.
        path: PathBuf,
        /// The error.
        source: io::Error,
    },
}

fn remedy(error: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match error.kind() {
        _ if is_full(error) => "free some room on its disk and start again",
        InvalidInput | Unsupported => {
            "its file system must support direct I/O, as ext4 and XFS do: choose another --data-dir"
        }
        PermissionDenied | ReadOnlyFilesystem | NotADirectory | AlreadyExists => {
            "make it a directory that this user can write to, or choose another --data-dir"
        }
        _ => "check the disk and the kernel's log",
    }
}

impl From<document::ReadError> for OpenError {
    fn from(error: document::ReadError) -> Self {
        match error {
            document::ReadError::Io(path, source) => Self::Io { path, source },
            document::ReadError::Newer { path, found, known } => Self::Newer { path, found, known },
            document::ReadError::Damaged(path) => Self::damaged(&path),
        }
    }
}

impl OpenError {
    pub(crate) fn damaged(path: &Path) -> Self {
        Self::at(path)(io::ErrorKind::InvalidData.into())
    }

    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.into(), source }
    }
}
