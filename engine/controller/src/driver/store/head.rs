//! The head file: who this is, which log file is current, and how far that is flushed.
//!
//! It has two blocks, written in turn, so that a torn or damaged one leaves the other.

use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use skidway_host::BLOCK;
use skidway_host::document::{Document, Format, ReadError};
use skidway_records::NodeId;
use uuid::Uuid;

const FORMAT: Format = Format { magic: *b"SKIDMHED", version: 1 };

/// What must be known of a node even when its log is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct QuorumState {
    pub(crate) cluster: Option<Uuid>,
    /// It has never been part of a cluster.
    pub(crate) blank: bool,
    /// No other voter has the log.
    pub(crate) sole_voter: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Head {
    /// Counts the writes, and picks the block.
    pub(super) sequence: u64,
    pub(super) node: NodeId,
    pub(super) directory: Uuid,
    pub(super) quorum_state: QuorumState,
    /// Which of the two log files is current.
    pub(super) file: usize,
    /// Marks the frames written since that file was last started afresh.
    pub(super) salt: u64,
    /// Bytes of that file that are flushed. Raft's promises rest on nothing past this.
    pub(super) flushed: u64,
}

impl Head {
    /// The count of the next write, which goes to the other block.
    pub(super) fn next_sequence(&self) -> u64 {
        self.sequence.wrapping_add(1)
    }

    pub(super) fn position(&self) -> u64 {
        self.sequence % 2 * BLOCK as u64
    }

    pub(super) fn encode(&self) -> Bytes {
        let mut body = Vec::new();
        body.put_u64_le(self.sequence);
        body.put_i32_le(self.node.0);
        body.put_u128(self.directory.as_u128());
        body.put_u128(self.quorum_state.cluster.unwrap_or_default().as_u128());
        body.put_u8(self.quorum_state.blank.into());
        body.put_u8(self.quorum_state.sole_voter.into());
        body.put_u8(self.file as u8);
        body.put_u64_le(self.salt);
        body.put_u64_le(self.flushed);
        FORMAT.encode(&body)
    }

    /// The latest sound block in the `contents` of the file at `path`.
    pub(super) fn decode(contents: &Bytes, path: &Path) -> Result<Option<Self>, ReadError> {
        let blocks = [0, BLOCK].map(|start| contents.slice(start.min(contents.len())..));
        let mut heads = Vec::new();
        for document in blocks.into_iter().filter_map(|block| FORMAT.decode(block)) {
            if document.version > FORMAT.version {
                return Err(ReadError::Newer {
                    path: path.into(),
                    found: document.version,
                    known: FORMAT.version,
                });
            }
            if let Document { version: 1, body } = document {
                heads.extend(Self::read(body).ok());
            }
        }
        Ok(heads.into_iter().max_by_key(|head| head.sequence))
    }

    fn read(mut body: Bytes) -> Result<Self, bytes::TryGetError> {
        Ok(Self {
            sequence: body.try_get_u64_le()?,
            node: NodeId(body.try_get_i32_le()?),
            directory: Uuid::from_u128(body.try_get_u128()?),
            quorum_state: QuorumState {
                cluster: Some(Uuid::from_u128(body.try_get_u128()?)).filter(|id| !id.is_nil()),
                blank: body.try_get_u8()? != 0,
                sole_voter: body.try_get_u8()? != 0,
            },
            file: usize::from(body.try_get_u8()? != 0),
            salt: body.try_get_u64_le()?,
            flushed: body.try_get_u64_le()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_blocks_take_turns_whatever_count_was_read() {
        let last = Head::read(vec![0xff; BLOCK].into()).unwrap();
        let sequence = last.next_sequence();
        assert_ne!(Head { sequence, ..last }.position(), last.position());
    }
}
