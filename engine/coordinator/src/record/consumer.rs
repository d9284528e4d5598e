//! The records of a group in the consumer protocol: Kafka's `ConsumerGroup*Key` and `*Value`.

use std::collections::BTreeMap;

use bytes::BufMut;
use skidway_records::PartitionId;

use super::fields::{Encode, Reader, RecordError, Writer};
use crate::consumer::{Assignor, Holding, Partitions, Profile, Progress};
use crate::{Client, Text};

const EPOCH: i16 = 3;
const PROFILE: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const TARGET: i16 = 7;
const HOLDING: i16 = 8;

const VERSION: i16 = 0;

/// Those about a member have its id.
pub(crate) enum ConsumerRecord {
    Epoch(Option<GroupEpoch>),
    Profile(Text, Option<Profile>),
    TargetEpoch(Option<i32>),
    Target(Text, Option<Partitions>),
    Holding(Text, Option<Holding>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct GroupEpoch {
    pub(crate) epoch: i32,
    /// Of the subscribed topics and their sizes, so that a new coordinator notices a change.
    pub(crate) topics_hash: i64,
}

impl Encode for ConsumerRecord {
    fn encode(&self, group: &str, key: &mut Vec<u8>, value: &mut Vec<u8>) {
        let (kind, member) = match self {
            Self::Epoch(_) => (EPOCH, None),
            Self::Profile(member, _) => (PROFILE, Some(member)),
            Self::TargetEpoch(_) => (TARGET_EPOCH, None),
            Self::Target(member, _) => (TARGET, Some(member)),
            Self::Holding(member, _) => (HOLDING, Some(member)),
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
            Self::Profile(_, Some(profile)) => encode_profile(begin(value), profile),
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
            Self::Holding(_, Some(holding)) => encode_holding(begin(value), holding),
            _ => {}
        }
    }
}

fn encode_profile(mut value: Writer, profile: &Profile) {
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

fn encode_holding(mut value: Writer, holding: &Holding) {
    value.out.put_i32(holding.epoch);
    value.out.put_i32(holding.previous_epoch);
    value.out.put_u8(holding.progress as u8);
    for held in [&holding.assigned, &holding.revoking] {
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
    pub(super) fn decode(
        kind: i16,
        mut key: Reader,
        mut value: Option<Reader>,
    ) -> Result<Self, RecordError> {
        if let Some(value) = &mut value {
            value.version(VERSION)?;
        }
        let value = value.as_mut();
        Ok(match kind {
            EPOCH => Self::Epoch(value.map(decode_epoch).transpose()?),
            PROFILE => Self::Profile(key.text()?, value.map(decode_profile).transpose()?),
            TARGET_EPOCH => Self::TargetEpoch(value.map(Reader::i32).transpose()?),
            TARGET => {
                let target = value.map(|value| decode_partitions(value, 0)).transpose()?;
                Self::Target(key.text()?, target.map(|it| it.into_keys().collect()))
            }
            _ => Self::Holding(key.text()?, value.map(decode_holding).transpose()?),
        })
    }
}

fn decode_epoch(value: &mut Reader) -> Result<GroupEpoch, RecordError> {
    Ok(GroupEpoch {
        epoch: value.i32()?,
        topics_hash: value.end()?.map_or(Ok(0), |mut field| field.i64())?,
    })
}

fn decode_profile(value: &mut Reader) -> Result<Profile, RecordError> {
    Ok(Profile {
        instance: value.optional_text()?,
        rack: value.optional_text()?,
        client: Client {
            id: value.text()?,
            host: value.text()?,
        },
        topics: value.array(Reader::text)?,
        pattern: value.optional_text()?.unwrap_or_default(),
        rebalance_timeout: value.millis()?,
        assignor: (value.optional_text()?).and_then(|name| Assignor::named(&name)),
    })
}

fn decode_holding(value: &mut Reader) -> Result<Holding, RecordError> {
    let epoch = value.i32()?;
    Ok(Holding {
        epoch,
        previous_epoch: value.i32()?,
        progress: match value.u8()? {
            0 => Progress::Stable,
            1 => Progress::Revoking,
            2 => Progress::Waiting,
            _ => return Err(RecordError::Malformed),
        },
        assigned: decode_partitions(value, epoch)?,
        revoking: decode_partitions(value, epoch)?,
    })
}

/// Partitions with the epochs at which they were assigned, or else with `epoch`.
fn decode_partitions(
    value: &mut Reader,
    epoch: i32,
) -> Result<BTreeMap<PartitionId, i32>, RecordError> {
    let mut partitions = BTreeMap::new();
    value.array::<(), ()>(|value| {
        let topic = value.topic_id()?;
        let indexes: Vec<i32> = value.array(Reader::i32)?;
        let epochs: Option<Vec<i32>> =
            value.end()?.map(|mut f| f.array(Reader::i32)).transpose()?;
        let epochs = epochs.into_iter().flatten().chain(std::iter::repeat(epoch));
        let ids = indexes
            .into_iter()
            .map(|index| PartitionId { topic, index });
        partitions.extend(ids.zip(epochs));
        Ok(())
    })?;
    Ok(partitions)
}
