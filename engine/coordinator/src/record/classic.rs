//! Kafka's `GroupMetadataKey` and `GroupMetadataValue`: the whole state of a classic group.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use skidway_records::Timestamp;

use super::fields::{Encode, Reader, RecordError, Writer};
use crate::{Client, Text};

pub(super) const KIND: i16 = 2;

/// Version 4 only changes the encoding, and more monitoring tools can read version 3.
const WRITTEN: i16 = 3;
const NEWEST: i16 = 4;

pub(crate) struct ClassicRecord(pub(crate) Option<Snapshot>);

/// A group that is stable or empty.
pub(crate) struct Snapshot {
    pub(crate) protocol_type: Text,
    pub(crate) generation: i32,
    pub(crate) protocol: Option<Text>,
    pub(crate) leader: Option<Text>,
    pub(crate) since: Option<Timestamp>,
    pub(crate) members: Vec<StoredMember>,
}

pub(crate) struct StoredMember {
    pub(crate) id: Text,
    pub(crate) instance: Option<Text>,
    pub(crate) client: Client,
    pub(crate) rebalance_timeout: Duration,
    pub(crate) session_timeout: Duration,
    pub(crate) subscription: Bytes,
    pub(crate) assignment: Bytes,
}

impl Encode for ClassicRecord {
    fn encode(&self, group: &str, key: &mut Vec<u8>, value: &mut Vec<u8>) {
        Writer::key(key, KIND, group);
        let Some(snapshot) = &self.0 else { return };
        let mut value = Writer::begin(value, WRITTEN, false);
        value.text(&snapshot.protocol_type);
        value.out.put_i32(snapshot.generation);
        value.optional_text(snapshot.protocol.as_deref());
        value.optional_text(snapshot.leader.as_deref());
        value.out.put_i64(Timestamp::to_wire(snapshot.since));
        value.array(&snapshot.members, |value, member| {
            value.text(&member.id);
            value.optional_text(member.instance.as_deref());
            value.text(&member.client.id);
            value.text(&member.client.host);
            value.millis(member.rebalance_timeout);
            value.millis(member.session_timeout);
            value.bytes(&member.subscription);
            value.bytes(&member.assignment);
        });
    }
}

impl ClassicRecord {
    pub(super) fn decode(value: Option<Reader>) -> Result<Self, RecordError> {
        let Some(mut value) = value else {
            return Ok(Self(None));
        };
        let version = value.version(NEWEST)?;
        Ok(Self(Some(Snapshot {
            protocol_type: value.text()?,
            generation: value.i32()?,
            protocol: value.optional_text()?,
            leader: value.optional_text()?,
            since: Timestamp::from_wire(if version >= 2 { value.i64()? } else { -1 }),
            members: value.array(|value| decode_member(value, version))?,
        })))
    }
}

fn decode_member(value: &mut Reader, version: i16) -> Result<StoredMember, RecordError> {
    let id = value.text()?;
    let instance = (version >= 3).then(|| value.optional_text()).transpose()?;
    let client = Client { id: value.text()?, host: value.text()? };
    let rebalance_timeout = (version >= 1).then(|| value.millis()).transpose()?;
    let session_timeout = value.millis()?;
    let member = StoredMember {
        id,
        instance: instance.flatten(),
        client,
        rebalance_timeout: rebalance_timeout.unwrap_or(session_timeout),
        session_timeout,
        subscription: value.bytes()?,
        assignment: value.bytes()?,
    };
    value.end()?;
    Ok(member)
}
