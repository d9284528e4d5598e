//! The records of a group in the consumer protocol: Kafka's `ConsumerGroup*Key` and `*Value`.

use std::collections::BTreeMap;

use bytes::BufMut;
use skidway_records::PartitionId;

use super::fields::{Encode, Read, Reader, RecordError, Writer};
use crate::consumer::{Assignor, CurrentAssignment, MemberProfile, MemberState, Partitions};
use crate::{Client, Text};

const EPOCH: i16 = 3;
const PROFILE: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const TARGET: i16 = 7;
const CURRENT: i16 = 8;

const VERSION: i16 = 0;

/// A record about one member carries the member's id. `None` is a tombstone.
pub(crate) enum ConsumerRecord {
    Epoch(Option<GroupEpoch>),
    MemberProfile(Text, Option<MemberProfile>),
    TargetEpoch(Option<i32>),
    Target(Text, Option<Partitions>),
    CurrentAssignment(Text, Option<CurrentAssignment>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct GroupEpoch {
    pub(crate) epoch: i32,
    /// A hash of the subscribed topics and their sizes, so a new coordinator notices a change.
    pub(crate) topics_hash: i64,
}

impl Encode for ConsumerRecord {
    fn encode(&self, group: &str, key: &mut Vec<u8>, value: &mut Vec<u8>) {
        let (kind, member) = match self {
            Self::Epoch(_) => (EPOCH, None),
            Self::MemberProfile(member, _) => (PROFILE, Some(member)),
            Self::TargetEpoch(_) => (TARGET_EPOCH, None),
            Self::Target(member, _) => (TARGET, Some(member)),
            Self::CurrentAssignment(member, _) => (CURRENT, Some(member)),
        };
        let mut key = Writer::key(key, kind, group);
        member.into_iter().for_each(|member| key.text(member));
        let begin = |value| Writer::begin(value, VERSION, true);
        match self {
            Self::Epoch(Some(epoch)) => {
                let mut value = begin(value);
                value.out.put_i32(epoch.epoch);
                value.end_with(|field| field.out.put_i64(epoch.topics_hash));
            }
            Self::MemberProfile(_, Some(profile)) => encode_profile(begin(value), profile),
            Self::TargetEpoch(Some(epoch)) => {
                let mut value = begin(value);
                value.out.put_i32(*epoch);
                value.end();
            }
            Self::Target(_, Some(target)) => {
                let mut value = begin(value);
                encode_partitions(&mut value, target.iter().map(|&id| (id, None)));
                value.end();
            }
            Self::CurrentAssignment(_, Some(current)) => encode_current(begin(value), current),
            _ => {}
        }
    }
}

fn encode_profile(mut value: Writer, profile: &MemberProfile) {
    value.optional_text(profile.instance.as_deref());
    value.optional_text(profile.rack.as_deref());
    value.text(&profile.client.id);
    value.text(&profile.client.host);
    value.array(&*profile.topics, |value, topic| value.text(topic));
    value.text(&profile.pattern);
    value.millis(profile.rebalance_timeout);
    value.optional_text(profile.assignor.map(Assignor::name));
    value.end();
}

fn encode_current(mut value: Writer, current: &CurrentAssignment) {
    value.out.put_i32(current.epoch);
    value.out.put_i32(current.previous_epoch);
    value.out.put_u8(current.state as u8);
    for held in [&current.assigned, &current.revoking] {
        encode_partitions(&mut value, held.iter().map(|(&id, &at)| (id, Some(at))));
    }
    value.end();
}

/// Writes sorted partitions topic by topic, with the epochs at which they were assigned if any.
fn encode_partitions(
    value: &mut Writer,
    partitions: impl Iterator<Item = (PartitionId, Option<i32>)>,
) {
    let partitions = Vec::from_iter(partitions);
    let topics = Vec::from_iter(partitions.chunk_by(|a, b| a.0.topic == b.0.topic));
    value.array(topics, |value, topic| {
        value.out.put_slice(topic[0].0.topic.0.as_bytes());
        value.array(topic, |value, (id, _)| value.out.put_i32(id.index));
        match Option::<Vec<_>>::from_iter(topic.iter().map(|&(_, epoch)| epoch)) {
            Some(epochs) => value.end_with(|field| field.array(epochs, |f, e| f.out.put_i32(e))),
            None => value.end(),
        }
    });
}

impl ConsumerRecord {
    pub(super) fn decode(kind: i16, mut key: Reader, mut value: Option<Reader>) -> Read<Self> {
        if let Some(value) = &mut value {
            value.version(VERSION)?;
        }
        let value = value.as_mut();
        Ok(match kind {
            EPOCH => Self::Epoch(value.map(decode_epoch).transpose()?),
            PROFILE => Self::MemberProfile(key.text()?, value.map(decode_profile).transpose()?),
            TARGET_EPOCH => Self::TargetEpoch(value.map(Reader::i32).transpose()?),
            TARGET => {
                let target = value.map(|value| decode_partitions(value, 0)).transpose()?;
                Self::Target(key.text()?, target.map(|it| it.into_keys().collect()))
            }
            _ => Self::CurrentAssignment(key.text()?, value.map(decode_current).transpose()?),
        })
    }
}

fn decode_epoch(value: &mut Reader) -> Read<GroupEpoch> {
    Ok(GroupEpoch {
        epoch: value.i32()?,
        topics_hash: value.end()?.map_or(Ok(0), |mut field| field.i64())?,
    })
}

fn decode_profile(value: &mut Reader) -> Read<MemberProfile> {
    Ok(MemberProfile {
        instance: value.optional_text()?,
        rack: value.optional_text()?,
        client: Client { id: value.text()?, host: value.text()? },
        topics: value.array(Reader::text)?,
        pattern: value.optional_text()?.unwrap_or_default(),
        rebalance_timeout: value.millis()?,
        assignor: value.optional_text()?.and_then(|name| Assignor::named(&name)),
    })
}

fn decode_current(value: &mut Reader) -> Read<CurrentAssignment> {
    let epoch = value.i32()?;
    Ok(CurrentAssignment {
        epoch,
        previous_epoch: value.i32()?,
        state: match value.u8()? {
            0 => MemberState::Stable,
            1 => MemberState::Revoking,
            2 => MemberState::Waiting,
            _ => return Err(RecordError::Malformed),
        },
        assigned: decode_partitions(value, epoch)?,
        revoking: decode_partitions(value, epoch)?,
    })
}

/// Partitions with the epochs at which they were assigned, or else with `epoch`.
fn decode_partitions(value: &mut Reader, epoch: i32) -> Read<BTreeMap<PartitionId, i32>> {
    let mut partitions = BTreeMap::new();
    value.array::<(), ()>(|value| {
        let topic = value.topic_id()?;
        let indexes: Vec<i32> = value.array(Reader::i32)?;
        let epochs: Option<Vec<i32>> =
            value.end()?.map(|mut f| f.array(Reader::i32)).transpose()?;
        let epochs = epochs.into_iter().flatten().chain(std::iter::repeat(epoch));
        let ids = indexes.into_iter().map(|index| PartitionId { topic, index });
        partitions.extend(ids.zip(epochs));
        Ok(())
    })?;
    Ok(partitions)
}
