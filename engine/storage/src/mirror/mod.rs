//! A small document kept as two copies, which are overwritten in place, one after the other.
//!
//! A crash or a flipped bit damages at most one copy. It can be written on a full disk, unless it
//! grows. The first copy is never older than the second.

mod growing;

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use skidway_host::document::{Document, Format, ReadError};
use skidway_host::{Disk, OpenMode, WriteMode};

pub(crate) use self::growing::{Extent, GrowingDocument};

/// The two files of the document at `path`, in the order in which they are written.
pub(crate) fn copies(path: &Path) -> [PathBuf; 2] {
    ["a", "b"].map(|copy| path.with_extension(copy))
}

/// Overwrites one copy with what [`Format::encode`] made.
pub(crate) async fn write_copy(disk: &dyn Disk, copy: &Path, encoded: &Bytes) -> io::Result<()> {
    let file = disk.open(copy, OpenMode::Create).await?;
    file.write(0, vec![encoded.clone()], WriteMode::Flushed).await
}

/// Replaces the document. If it is new, its directory still needs a flush.
pub(crate) async fn write(
    disk: &dyn Disk,
    format: Format,
    path: &Path,
    body: &[u8],
) -> io::Result<()> {
    let encoded = format.encode(body);
    for copy in copies(path) {
        write_copy(disk, &copy, &encoded).await?;
    }
    Ok(())
}

/// Reads the document, unless neither copy is whole. It makes the other copy the same, so that a
/// crash during the next write again leaves one. Both keep the version of the body.
pub(crate) async fn restore(
    disk: &dyn Disk,
    format: Format,
    path: &Path,
) -> Result<Option<Document>, ReadError> {
    let [first, second] = copies(path);
    for (source, other) in [(&first, &second), (&second, &first)] {
        let document = match format.read(disk, source).await {
            Ok(Some(document)) => document,
            Ok(None) | Err(ReadError::Damaged(_)) => continue,
            Err(error) => return Err(error),
        };
        let copied = async {
            // After `kill -9` it may be readable without being durable.
            disk.open(source, OpenMode::Existing).await?.flush().await?;
            let version = document.version;
            write_copy(disk, other, &Format { version, ..format }.encode(&document.body)).await
        };
        return match copied.await {
            Ok(()) => Ok(Some(document)),
            Err(error) => Err(ReadError::Io(other.clone(), error)),
        };
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use skidway_sim::Sim;

    use super::*;

    #[test]
    fn a_restored_copy_keeps_the_version_of_its_body() {
        let sim = Sim::new(1);
        let (host, path) = (sim.machine("node").host(), Path::new("/data/status"));
        let [old, new] = [1, 2].map(|version| Format { magic: *b"SKIDTEST", version });
        sim.block_on(async {
            let (disk, [first, second]) = (&*host.disk, copies(path));
            disk.create_dir(Path::new("/data")).await.unwrap();
            write_copy(disk, &second, &old.encode(b"body")).await.unwrap();
            let restored = restore(disk, new, path).await.unwrap().unwrap();
            assert_eq!((restored.version, &restored.body[..]), (1, &b"body"[..]));
            assert_eq!(new.read(disk, &first).await.unwrap(), Some(restored));
        });
    }
}
