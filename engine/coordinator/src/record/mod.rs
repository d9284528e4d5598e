//! The records of the internal topics, in Kafka's formats, since lag monitors and tools read them.
//!
//! A key holds a type, a group or transactional id, and the record's subject. A value holds a
//! version and fields, and a record with no value deletes its key. Each record holds the full state
//! of its key, so compaction loses nothing.

pub(crate) mod classic;
pub(crate) mod consumer;
pub(crate) mod fields;
pub(crate) mod offset;
pub(crate) mod transaction;

use self::classic::ClassicRecord;
use self::consumer::ConsumerRecord;
pub use self::fields::RecordError;
use self::fields::{Read, Reader};
use self::offset::OffsetRecord;
use crate::Text;

pub(crate) enum Record {
    Offset(OffsetRecord),
    Classic(ClassicRecord),
    Consumer(ConsumerRecord),
}

impl Record {
    /// Returns the group id and the record. As in Kafka, a record of an unknown type is skipped.
    pub(crate) fn decode(key: &[u8], value: Option<&[u8]>) -> Read<Option<(Text, Self)>> {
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
