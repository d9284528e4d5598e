//! Kafka's `GroupMetadataKey` and `GroupMetadataValue`: the whole state of a classic group.

use bytes::BufMut;
use skidway_host::Instant;
use skidway_records::Timestamp;

use super::fields::{Encode, Read, Reader, Writer};
use crate::classic::members::Member;
use crate::classic::messages::Protocol;
use crate::{Client, Permissions, Text};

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
    pub(crate) members: Vec<Member>,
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
            value.bytes(&member.metadata(snapshot.protocol.as_deref().unwrap_or_default()));
            value.bytes(&member.assignment);
        });
    }
}

impl ClassicRecord {
    pub(super) fn decode(value: Option<Reader>) -> Read<Self> {
        let Some(mut value) = value else {
            return Ok(Self(None));
        };
        let version = value.version(NEWEST)?;
        let (protocol_type, generation) = (value.text()?, value.i32()?);
        let (protocol, leader) = (value.optional_text()?, value.optional_text()?);
        let since = Timestamp::from_wire(if version >= 2 { value.i64()? } else { -1 });
        let name = protocol.clone().unwrap_or_default();
        let members = value.array(|value| decode_member(value, version, &name))?;
        Ok(Self(Some(Snapshot { protocol_type, generation, protocol, leader, since, members })))
    }
}

/// A record keeps a member's metadata only for the group's `protocol`.
fn decode_member(value: &mut Reader, version: i16, protocol: &Text) -> Read<Member> {
    let id = value.text()?;
    let instance = (version >= 3).then(|| value.optional_text()).transpose()?;
    let client = Client { id: value.text()?, host: value.text()? };
    let rebalance_timeout = (version >= 1).then(|| value.millis()).transpose()?;
    let session_timeout = value.millis()?;
    let member = Member {
        id,
        instance: instance.flatten(),
        client,
        rebalance_timeout: rebalance_timeout.unwrap_or(session_timeout),
        session_timeout,
        protocols: vec![Protocol { name: protocol.clone(), metadata: value.bytes()? }],
        assignment: value.bytes()?,
        expires: Instant::NEVER,
        permissions: Permissions::default(),
    };
    value.end()?;
    Ok(member)
}
