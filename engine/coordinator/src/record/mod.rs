//! The records of the internal topics, in Kafka's formats, since lag monitors and tools read them.
//!
//! A key is a type, a group or transactional id, and what the record is about. A value is a version
//! and fields; a record without one deletes its key. Each record says all about its key, so
//! compaction loses nothing.

mod classic;
mod consumer;
mod fields;
mod offset;
mod transaction;

pub(crate) use self::classic::{ClassicRecord, Snapshot, StoredMember};
pub(crate) use self::consumer::{ConsumerRecord, GroupEpoch};
pub(crate) use self::fields::Reader;
pub(crate) use self::offset::OffsetRecord;
pub(crate) use self::transaction::TransactionRecord;
use crate::Text;

/// Why a record cannot be loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    /// It does not have the fields of its type.
    #[error("the record is malformed")]
    Malformed,
    /// Its value is in a format that this release doesn't know.
    #[error("the record has version {0}, which only a newer release can read")]
    Version(i16),
}

pub(crate) trait Encode {
    /// Appends the record's key and value. It leaves `value` empty for a tombstone.
    fn encode(&self, group: &str, key: &mut Vec<u8>, value: &mut Vec<u8>);
}

pub(crate) enum Record {
    Offset(OffsetRecord),
    Classic(ClassicRecord),
    Consumer(ConsumerRecord),
}

impl Record {
    /// The record and its group. As in Kafka, one of an unknown type is passed over.
    pub(crate) fn decode(
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<Option<(Text, Self)>, RecordError> {
        let (mut key, value) = (Reader::new(key), value.map(Reader::new));
        let kind = key.i16()?;
        if !matches!(kind, 0..=3 | 5..=8) {
            return Ok(None);
        }
        let group = key.text()?;
        let record = match kind {
            0 | offset::KIND => Self::Offset(OffsetRecord::decode(key, value)?),
            classic::KIND => Self::Classic(ClassicRecord::decode(value)?),
            _ => Self::Consumer(ConsumerRecord::decode(kind, key, value)?),
        };
        Ok(Some((group, record)))
    }
}
