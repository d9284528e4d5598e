//! The format of checkpoints.
//!
//! Recovery writes the *base*, which lists every log. Each shard then keeps a checkpoint of its
//! own, which overrides the base for the logs that it has opened or deleted in the same run.
//!
//! A checkpoint is a header and then [records](Record). A later record replaces an earlier one of
//! the same log, so a shard appends its changes. In version 1, only manifests follow the header.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut};
use skidway_host::document::{Document, Format};

use crate::decode::{Malformed, decode_list, known_body};
use crate::layout::LogId;
use crate::manifest::LogManifest;

pub(crate) const CHECKPOINT_FORMAT: Format = Format { magic: *b"SKIDCKPT", version: 2 };

/// No node starts this often. The limit keeps the count from overflowing.
const MAX_RUNS: u64 = 1 << 62;

/// The first byte of each kind of record.
const OPEN: u8 = 1;
const RELEASED: u8 = 2;
const DELETED: u8 = 3;
const PROGRESS: u8 = 4;

/// What comes before the logs in a checkpoint.
#[derive(Clone, Debug, Default)]
pub(crate) struct CheckpointHeader {
    /// Counts the starts of the node. A *run* lasts from one start to the next.
    pub(crate) run: u64,
    pub(crate) shards: usize,
    /// Whether the shard stopped cleanly, with everything in its segments.
    pub(crate) closed: bool,
    /// Marks the rounds that the shard's journal wrote in this run.
    pub(crate) journal_salt: u64,
    /// The first round that recovery needs.
    pub(crate) journal_floor: u64,
    /// Logs that are gone, whatever the base or the directory says.
    pub(crate) deleted: BTreeSet<LogId>,
}

impl CheckpointHeader {
    /// The start of a checkpoint. [`Record::encode`] adds the rest.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u64_le(self.run);
        out.put_u32_le(self.shards as u32);
        out.put_u8(self.closed.into());
        out.put_u64_le(self.journal_salt);
        out.put_u64_le(self.journal_floor);
        out.put_u32_le(self.deleted.len() as u32);
        self.deleted.iter().for_each(|id| out.put_u64_le(id.0));
        out
    }
}

/// One entry of a checkpoint.
pub(crate) enum Record<'a> {
    /// A log, and how often it has moved between shards in this run.
    Open { manifest: &'a LogManifest, moves: u64 },
    /// The same, as it was when it left the shard.
    Released { manifest: &'a LogManifest, moves: u64 },
    /// An addition to [`CheckpointHeader::deleted`].
    Deleted(LogId),
    /// New values of [`CheckpointHeader::closed`] and [`CheckpointHeader::journal_floor`].
    Progress(&'a CheckpointHeader),
}

impl Record<'_> {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Open { manifest, moves } | Self::Released { manifest, moves } => {
                out.put_u8(if matches!(self, Self::Open { .. }) { OPEN } else { RELEASED });
                out.put_u64_le(moves);
                manifest.encode(out);
            }
            Self::Deleted(id) => {
                out.put_u8(DELETED);
                out.put_u64_le(id.0);
            }
            Self::Progress(header) => {
                out.put_u8(PROGRESS);
                out.put_u8(header.closed.into());
                out.put_u64_le(header.journal_floor);
            }
        }
    }
}

/// The last record of a log in one checkpoint.
#[derive(Debug)]
pub(crate) struct ListedLog {
    pub(crate) manifest: LogManifest,
    /// Of several checkpoints that list a log, the one with the most counts.
    pub(crate) moves: u64,
    /// Whether it had left the shard, with everything in its segments.
    pub(crate) is_released: bool,
}

#[derive(Debug)]
pub(crate) struct Checkpoint {
    pub(crate) header: CheckpointHeader,
    pub(crate) logs: Vec<ListedLog>,
}

impl Checkpoint {
    pub(crate) fn decode(document: Document) -> Result<Self, Malformed> {
        let (version, mut bytes) = (document.version, known_body(document, CHECKPOINT_FORMAT)?);
        let mut header = CheckpointHeader {
            run: bytes.try_get_u64_le()?,
            shards: bytes.try_get_u32_le()? as usize,
            closed: bytes.try_get_u8()? != 0,
            journal_salt: bytes.try_get_u64_le()?,
            journal_floor: bytes.try_get_u64_le()?,
            deleted: decode_list(&mut bytes, |bytes| Ok(LogId(bytes.try_get_u64_le()?)))?,
        };
        if header.run > MAX_RUNS {
            return Err(Malformed);
        }
        let mut logs = BTreeMap::new();
        while bytes.has_remaining() {
            match if version >= 2 { bytes.try_get_u8()? } else { OPEN } {
                kind @ (OPEN | RELEASED) => {
                    let moves = if version >= 2 { bytes.try_get_u64_le()? } else { 0 };
                    let manifest = LogManifest::decode(&mut bytes, version)?;
                    let log = ListedLog { manifest, moves, is_released: kind == RELEASED };
                    logs.insert(log.manifest.name.id, Box::new(log));
                }
                DELETED => {
                    let id = LogId(bytes.try_get_u64_le()?);
                    header.deleted.insert(id);
                    logs.remove(&id);
                }
                PROGRESS => {
                    header.closed = bytes.try_get_u8()? != 0;
                    header.journal_floor = bytes.try_get_u64_le()?;
                }
                _ => return Err(Malformed),
            }
        }
        Ok(Self { header, logs: logs.into_values().map(|log| *log).collect() })
    }
}

#[cfg(test)]
mod tests {
    use skidway_records::{Offset, PartitionId, TopicId};

    use super::*;
    use crate::layout::LogName;
    use crate::manifest::{Segment, TxnIndexFile};

    /// Whether a checkpoint of offsets 5 to 20, in two segments, is read after `change`.
    fn is_read(change: impl FnOnce(&mut CheckpointHeader, &mut LogManifest)) -> bool {
        let (topic, index) = (TopicId::default(), 0);
        let name = LogName::new(LogId(1), PartitionId { topic, index }, "orders");
        let mut log = LogManifest::new(name, Segment::new(Offset(5), 1));
        log.active_mut().end.offset = Offset(10);
        log.roll(2);
        log.active_mut().end.offset = Offset(20);
        let mut header = CheckpointHeader::default();
        change(&mut header, &mut log);
        log.saved = log.snapshot();
        let mut bytes = header.encode();
        Record::Open { manifest: &log, moves: 0 }.encode(&mut bytes);
        let (version, body) = (CHECKPOINT_FORMAT.version, bytes.into());
        Checkpoint::decode(Document { version, body }).is_ok()
    }

    #[test]
    fn numbers_that_would_overflow_are_refused() {
        assert!(is_read(|_, _| {}));
        assert!(!is_read(|header, _| header.run = u64::MAX));
        assert!(!is_read(|_, log| log.segments[0].end.position = u64::MAX));
    }

    #[test]
    fn a_log_that_no_reader_could_get_through_is_refused() {
        assert!(is_read(|_, log| log.start = Offset(25)));
        assert!(!is_read(|_, log| log.start = Offset(4)));
        assert!(!is_read(|_, log| log.segments[0].base = Offset(-1)));
        assert!(!is_read(|_, log| log.segments[0].end.offset = Offset(9)));
        assert!(!is_read(|_, log| log.segments[1].end.offset = Offset(9)));
        let index_file =
            |end| TxnIndexFile { base: Offset(end - 1), end: Offset(end), earliest: Offset(5) };
        assert!(!is_read(|_, log| log.aborted.index_files = [9, 7].map(index_file).into()));
    }
}
