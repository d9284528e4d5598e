//! The index of a log's aborted transactions, in the order of their markers.
//!
//! The latest are in memory and in the checkpoint. Older ones are in files, of which memory holds
//! only a summary. A file that is lost is rebuilt by reading the log.

use bytes::{Buf, BufMut, Bytes};
use skidway_host::document::{Document, Format};
use skidway_records::{Offset, ProducerId};

use crate::decode::{Malformed, decode_list, known_body};

pub(crate) const TXN_INDEX_FORMAT: Format = Format { magic: *b"SKIDABRT", version: 1 };

/// A transaction whose records a reader of committed data must skip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTxn {
    /// Its producer.
    pub producer: ProducerId,
    /// Where its first batch begins.
    pub first: Offset,
    /// Where its marker is.
    pub marker: Offset,
}

impl AbortedTxn {
    /// Those of `all` that overlap the offsets from `from` up to `to`.
    pub(crate) fn between(all: &[Self], from: Offset, to: Offset) -> impl Iterator<Item = Self> {
        let later = &all[all.partition_point(|it| it.marker < from)..];
        later.iter().copied().filter(move |it| it.first < to)
    }

    pub(crate) fn encode_all(all: &[Self], out: &mut Vec<u8>) {
        out.put_u32_le(all.len() as u32);
        for aborted in all {
            out.put_i64_le(aborted.producer.0);
            out.put_i64_le(aborted.first.0);
            out.put_i64_le(aborted.marker.0);
        }
    }

    /// Reads one file of the index.
    pub(crate) fn decode_file(file: Document) -> Result<Vec<Self>, Malformed> {
        Self::decode_all(&mut known_body(file, TXN_INDEX_FORMAT)?)
    }

    fn decode_all(bytes: &mut Bytes) -> Result<Vec<Self>, Malformed> {
        decode_list(bytes, |bytes| {
            Ok(Self {
                producer: ProducerId(bytes.try_get_i64_le()?),
                first: Offset(bytes.try_get_i64_le()?),
                marker: Offset(bytes.try_get_i64_le()?),
            })
        })
    }
}

/// The transactions whose markers lie from `base` up to `end`. The file may hold later ones too,
/// which were truncated, or written just before a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TxnIndexFile {
    pub(crate) base: Offset,
    pub(crate) end: Offset,
    /// None of them began before this.
    pub(crate) earliest: Offset,
}

impl TxnIndexFile {
    /// The summary of a file that holds `all`, if there are any.
    pub(crate) fn of(all: &[AbortedTxn]) -> Option<Self> {
        Some(Self {
            base: all.first()?.marker,
            end: all.last()?.marker + 1,
            earliest: all.iter().map(|aborted| aborted.first).min()?,
        })
    }

    pub(crate) fn holds(&self, aborted: &AbortedTxn) -> bool {
        (self.base..self.end).contains(&aborted.marker)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TxnIndex {
    pub(crate) index_files: Vec<TxnIndexFile>,
    /// Those after the last file.
    pub(crate) recent: Vec<AbortedTxn>,
    /// The bases of files that are out of the index, but not removed yet.
    pub(crate) dropped: Vec<Offset>,
    /// Those whose markers lie before this may have been forgotten, since their records are gone.
    pub(crate) forgotten_below: Offset,
}

impl TxnIndex {
    /// How many files and recent entries a checkpoint lists for it.
    pub(crate) fn len(&self) -> usize {
        self.index_files.len() + self.recent.len()
    }

    /// The first file with a marker from `from` on and a transaction that began before `to`.
    pub(crate) fn file_between(&self, from: Offset, to: Offset) -> Option<TxnIndexFile> {
        let later = &self.index_files[self.index_files.partition_point(|it| it.end <= from)..];
        later.iter().find(|index_file| index_file.earliest < to).copied()
    }

    /// Makes `index_file` the last file. It replaces any with the same base, and the recent entries
    /// that it holds.
    pub(crate) fn add(&mut self, index_file: TxnIndexFile) {
        self.index_files.pop_if(|last| last.base == index_file.base);
        self.index_files.push(index_file);
        self.drop_recent(index_file.end);
    }

    /// Forgets those whose markers lie at `end` or later.
    pub(crate) fn truncate(&mut self, end: Offset) {
        self.recent.retain(|aborted| aborted.marker < end);
        let kept = self.index_files.partition_point(|index_file| index_file.base < end);
        self.dropped.extend(self.index_files.drain(kept..).map(|index_file| index_file.base));
        if let Some(last) = self.index_files.last_mut() {
            last.end = last.end.min(end);
        }
        self.forgotten_below = self.forgotten_below.min(end);
    }

    /// Forgets those whose markers lie before `offset`, as far as that needs no file to be read.
    pub(crate) fn forget(&mut self, offset: Offset) {
        let gone = self.index_files.partition_point(|it| it.end <= offset);
        self.dropped.extend(self.index_files.drain(..gone).map(|index_file| index_file.base));
        self.drop_recent(offset);
        self.forgotten_below = self.forgotten_below.max(offset);
    }

    fn drop_recent(&mut self, below: Offset) {
        let count = self.recent.partition_point(|it| it.marker < below);
        if count > 0 {
            self.recent = self.recent.split_off(count);
        }
    }

    /// Writes it as it was when the log ended at `end`.
    pub(super) fn encode(&self, end: Offset, out: &mut Vec<u8>) {
        out.put_u32_le(self.index_files.len() as u32);
        for index_file in &self.index_files {
            out.put_i64_le(index_file.base.0);
            out.put_i64_le(index_file.end.0);
            out.put_i64_le(index_file.earliest.0);
        }
        let count = self.recent.partition_point(|it| it.marker < end);
        AbortedTxn::encode_all(&self.recent[..count], out);
    }

    pub(super) fn decode(bytes: &mut Bytes) -> Result<Self, Malformed> {
        let index_files = decode_list(bytes, |bytes| {
            Ok(TxnIndexFile {
                base: Offset(bytes.try_get_i64_le()?),
                end: Offset(bytes.try_get_i64_le()?),
                earliest: Offset(bytes.try_get_i64_le()?),
            })
        })?;
        Ok(Self { index_files, recent: AbortedTxn::decode_all(bytes)?, ..Self::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_the_first_release_is_read() {
        let sample = Bytes::from_static(include_bytes!("samples/version-1.txn"));
        let all = AbortedTxn::decode_file(TXN_INDEX_FORMAT.decode(sample).unwrap()).unwrap();
        let second = AbortedTxn { producer: ProducerId(4), first: Offset(5), marker: Offset(6) };
        assert_eq!((all.len(), all[1]), (301, second));
    }
}
