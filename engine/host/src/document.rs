//! Small files that are read and replaced whole, with a kind, a version and a checksum.
//!
//! | Bytes | Field |
//! |---|---|
//! | 8 | magic |
//! | 4 | version, little-endian like the rest |
//! | 4 | CRC-32C of all the other fields |
//! | 8 | length of the body |
//! | … | body, then zeros up to a whole block |

use std::io;
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};
use crc_fast::{CrcAlgorithm, Digest};

use crate::{Budget, Chunk, Disk, OpenMode, WriteMode};

const HEADER: usize = 24;

/// A kind of file, and the newest version of it that this build knows.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// Identifies the kind of file.
    pub magic: [u8; 8],
    /// The version written. Older ones are read, newer ones refused.
    pub version: u32,
}

/// The contents of a file. A decoder takes the whole of it, since the version decides the layout.
#[derive(Debug, PartialEq, Eq)]
pub struct Document {
    /// The version that it was written in.
    pub version: u32,
    /// What was stored.
    pub body: Bytes,
}

/// Why a file could not be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The disk failed.
    #[error("cannot read {0:?}: {1}")]
    Io(PathBuf, #[source] io::Error),
    /// Its length or checksum is wrong.
    #[error("{0:?} is damaged: its length or checksum is wrong")]
    Damaged(PathBuf),
    /// A later release wrote it.
    #[error(
        "{path:?} has format version {found}, but this build reads only up to {known}: \
         run the newer Skidway that wrote it"
    )]
    Newer {
        /// The file.
        path: PathBuf,
        /// Its version.
        found: u32,
        /// The newest version that this build reads.
        known: u32,
    },
}

impl Format {
    /// Reads the file at `path`, if there is one.
    pub async fn read(&self, disk: &dyn Disk, path: &Path) -> Result<Option<Document>, ReadError> {
        let contents = async {
            let file = disk.open(path, OpenMode::Existing).await?;
            let size = usize::try_from(file.size().await?).map_err(io::Error::other)?;
            file.read(0, Chunk::new(size, &Budget::new(size))).await
        };
        let document = match contents.await {
            Ok(chunk) => self.decode(chunk.bytes()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(ReadError::Io(path.into(), error)),
        };
        match document {
            None => Err(ReadError::Damaged(path.into())),
            Some(Document { version, .. }) if version > self.version => {
                Err(ReadError::Newer { path: path.into(), found: version, known: self.version })
            }
            document => Ok(document),
        }
    }

    /// Replaces the file at `path`, durably. A crash leaves the old contents or the new, and
    /// perhaps a stray `.tmp` beside it. Writes to one path must not overlap.
    pub async fn write(&self, disk: &dyn Disk, path: &Path, body: &[u8]) -> io::Result<()> {
        let temporary = path.with_added_extension("tmp");
        let file = disk.open(&temporary, OpenMode::Replace).await?;
        file.write(0, vec![self.encode(body)], WriteMode::Flushed).await?;
        disk.rename(&temporary, path).await?;
        disk.flush_dir(path.parent().unwrap_or(path)).await
    }

    /// The bytes of a file that holds `body`, aligned for direct I/O.
    pub fn encode(&self, body: &[u8]) -> Bytes {
        let size = HEADER + body.len();
        let mut chunk = Chunk::new(size, &Budget::new(size));
        chunk.extend_from_slice(&self.magic);
        chunk.extend_from_slice(&self.version.to_le_bytes());
        chunk.extend_from_slice(&self.checksum(self.version, body).to_le_bytes());
        chunk.extend_from_slice(&(body.len() as u64).to_le_bytes());
        chunk.extend_from_slice(body);
        chunk.pad_to_block();
        chunk.bytes()
    }

    /// The document at the start of `contents`, of whatever version, unless it is damaged.
    pub fn decode(&self, mut contents: Bytes) -> Option<Document> {
        if contents.len() < HEADER || contents.split_to(8) != self.magic[..] {
            return None;
        }
        let version = contents.get_u32_le();
        let checksum = contents.get_u32_le();
        let len = usize::try_from(contents.get_u64_le()).ok()?;
        let body = (len <= contents.len()).then(|| contents.slice(..len))?;
        (self.checksum(version, &body) == checksum).then_some(Document { version, body })
    }

    fn checksum(&self, version: u32, body: &[u8]) -> u32 {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&self.magic);
        digest.update(&version.to_le_bytes());
        digest.update(&(body.len() as u64).to_le_bytes());
        digest.update(body);
        digest.finalize() as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format = Format { magic: *b"SKIDTEST", version: 3 };

    #[test]
    fn any_flipped_bit_or_lost_byte_is_noticed() {
        let whole = FORMAT.encode(b"body").slice(..HEADER + 4);
        let document = FORMAT.decode(whole.clone()).unwrap();
        assert_eq!((document.version, &document.body[..]), (3, &b"body"[..]));
        for bit in 0..whole.len() * 8 {
            let mut damaged = whole.to_vec();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(FORMAT.decode(damaged.into()), None, "bit {bit}");
            assert_eq!(FORMAT.decode(whole.slice(..bit / 8)), None, "bit {bit}");
        }
    }
}
