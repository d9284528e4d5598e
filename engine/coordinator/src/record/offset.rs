//! Kafka's `OffsetCommitKey` and `OffsetCommitValue`.

use bytes::BufMut;
use skidway_records::{LeaderEpoch, Offset, Timestamp};

use super::fields::{Encode, Read, Reader, Writer};
use crate::{Committed, Text};

pub(super) const KIND: i16 = 1;

/// The only version that has an expiry time.
const EXPIRING: i16 = 1;
const NEWEST: i16 = 4;

pub(crate) struct OffsetRecord {
    pub(crate) topic: Text,
    pub(crate) partition: i32,
    pub(crate) committed: Option<Committed>,
}

impl Encode for OffsetRecord {
    fn encode(&self, group: &str, key: &mut Vec<u8>, value: &mut Vec<u8>) {
        let mut key = Writer::key(key, KIND, group);
        key.text(&self.topic);
        key.out.put_i32(self.partition);
        let Some(committed) = &self.committed else {
            return;
        };
        let version = committed.expires.map_or(NEWEST, |_| EXPIRING);
        let mut value = Writer::begin(value, version, version == NEWEST);
        value.out.put_i64(committed.offset.0);
        if version == NEWEST {
            value.out.put_i32(LeaderEpoch::to_wire(committed.leader_epoch));
        }
        value.text(&committed.metadata);
        value.out.put_i64(committed.time.0);
        match (committed.expires, committed.topic_id) {
            (Some(expires), _) => value.out.put_i64(expires.0),
            (None, Some(id)) => value.end_with(|field| field.out.put_slice(id.0.as_bytes())),
            (None, None) => value.end(),
        }
    }
}

impl OffsetRecord {
    pub(super) fn decode(mut key: Reader, value: Option<Reader>) -> Read<Self> {
        Ok(Self {
            topic: key.text()?,
            partition: key.i32()?,
            committed: value.map(decode_value).transpose()?,
        })
    }
}

fn decode_value(mut value: Reader) -> Read<Committed> {
    let version = value.version(NEWEST)?;
    Ok(Committed {
        offset: Offset(value.i64()?),
        leader_epoch: LeaderEpoch::from_wire(if version >= 3 { value.i32()? } else { -1 }),
        metadata: value.text()?,
        time: Timestamp(value.i64()?),
        expires: match version {
            EXPIRING => Timestamp::from_wire(value.i64()?),
            _ => None,
        },
        topic_id: value.end()?.map(|mut field| field.topic_id()).transpose()?,
    })
}
