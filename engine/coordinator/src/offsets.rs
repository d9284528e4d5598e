//! One group's committed offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::time::Duration;

use skidway_protocol::ResponseError;
use skidway_records::{LeaderEpoch, Offset, Outcome, Producer, ProducerId, Timestamp, TopicId};

use crate::context::since;
use crate::env::GroupEnv;
use crate::pending::Pending;
use crate::record::offset::OffsetRecord;
use crate::{GroupResult, MAX_GROUP_BYTES, MemberRef, Text, Topic};

/// The estimated memory overhead, in bytes, of a topic and of an offset.
const TOPIC_WEIGHT: usize = 1024;
const OFFSET_WEIGHT: usize = 160;

/// A request to commit offsets.
#[derive(Clone, Copy, Debug)]
pub struct Commit<'a> {
    /// The member that commits.
    pub sender: MemberRef<'a>,
    /// Whether the client knows the consumer protocol and its errors.
    pub supports_epochs: bool,
    /// How long to keep these offsets. Only old clients send this.
    pub retention: Option<Duration>,
    /// The producer whose open transaction includes them, if any.
    pub producer: Option<Producer>,
    /// The offsets.
    pub offsets: &'a [NewOffset<'a>],
}

/// One offset of a [`Commit`].
#[derive(Clone, Copy, Debug)]
pub struct NewOffset<'a> {
    /// The topic's name.
    pub topic: &'a str,
    /// The partition's index.
    pub partition: i32,
    /// The next record to read.
    pub offset: Offset,
    /// The leader epoch of the last record read.
    pub leader_epoch: Option<LeaderEpoch>,
    /// The client's metadata string.
    pub metadata: &'a str,
}

/// A stored offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    /// The next record to read.
    pub offset: Offset,
    /// The leader epoch of the last record read.
    pub leader_epoch: Option<LeaderEpoch>,
    /// The client's metadata string.
    pub metadata: Text,
    pub(crate) time: Timestamp,
    pub(crate) expires: Option<Timestamp>,
    /// Keeps the offset from applying to a later topic of the same name.
    pub(crate) topic_id: Option<TopicId>,
}

impl Committed {
    fn weight(&self) -> usize {
        OFFSET_WEIGHT + self.metadata.len()
    }

    /// Whether its retention has passed, counted from the later of its commit and `unused_since`.
    pub(crate) fn has_expired(&self, unused_since: Timestamp, env: &GroupEnv) -> bool {
        match self.expires {
            Some(expires) => env.wall >= expires,
            None => since(self.time.max(unused_since), env.wall) >= env.config.offsets_retention,
        }
    }
}

/// A group's offsets, by topic and partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offsets {
    topics: BTreeMap<Text, BTreeMap<i32, Committed>>,
    weight: usize,
    pub(crate) pending: Pending,
}

impl Offsets {
    pub(crate) const NONE: &Self =
        &Self { topics: BTreeMap::new(), weight: 0, pending: Pending::NONE };

    /// The offset of one partition.
    pub fn get(&self, topic: &str, partition: i32) -> Option<&Committed> {
        self.topics.get(topic)?.get(&partition)
    }

    /// Whether an open transaction may still change the partition's offset.
    pub fn is_pending(&self, topic: &str, partition: i32) -> bool {
        self.pending.contains(topic, partition)
    }

    /// Every topic that has offsets, with its offsets by partition.
    pub fn topics(&self) -> impl Iterator<Item = (&Text, &BTreeMap<i32, Committed>)> {
        self.topics.iter()
    }

    /// The offsets that follow the one of a topic and partition, in order.
    pub fn after<'a>(
        &'a self,
        (topic, partition): (&'a str, i32),
    ) -> impl Iterator<Item = (&'a Text, i32, Offset)> {
        let topics = self.topics.range::<str, _>((Included(topic), Unbounded));
        topics.flat_map(move |(name, partitions)| {
            let from = if **name == *topic { Excluded(partition) } else { Unbounded };
            partitions.range((from, Unbounded)).map(move |(&index, it)| (name, index, it.offset))
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.pending.is_empty()
    }

    pub(crate) fn weight(&self) -> usize {
        self.weight + self.pending.weight()
    }

    /// Whether `commit` fits in one batch and in memory.
    pub(crate) fn check_room(&self, commit: &Commit, env: &GroupEnv) -> GroupResult {
        let [mut written, mut added, mut grown] = [0; 3];
        for new in commit.offsets {
            written += env.group.len() + new.topic.len() + new.metadata.len() + 64;
            match self.get(new.topic, new.partition) {
                Some(_) if commit.producer.is_some() => grown += Pending::weight_of(new.metadata),
                Some(old) => grown += new.metadata.len().saturating_sub(old.metadata.len()),
                None => added += OFFSET_WEIGHT + new.metadata.len(),
            }
        }
        let fits = written <= MAX_GROUP_BYTES
            && (added == 0 || env.has_room_for_new(added))
            && env.has_room_to_grow(0, grown);
        fits.then_some(()).ok_or(ResponseError::InvalidCommitOffsetSize)
    }

    pub(crate) fn commit(
        &mut self,
        topic: Topic,
        new: &NewOffset,
        commit: &Commit,
        env: &mut GroupEnv,
    ) {
        let millis = |time: Duration| i64::try_from(time.as_millis()).unwrap_or(i64::MAX);
        let expires =
            commit.retention.map(|time| Timestamp(env.wall.0.saturating_add(millis(time))));
        // The record version that has an expiry time has no leader epoch and no topic id.
        let committed = Some(Committed {
            offset: new.offset,
            leader_epoch: new.leader_epoch.filter(|_| expires.is_none()),
            metadata: new.metadata.into(),
            time: env.wall,
            expires,
            topic_id: expires.is_none().then_some(topic.id),
        });
        let record = OffsetRecord { topic: topic.name, partition: new.partition, committed };
        env.write(&record);
        match commit.producer {
            Some(producer) => self.pending.add(producer.id, record),
            None => self.apply(record),
        }
        env.output.counters.offsets_committed += 1;
    }

    pub(crate) fn delete(&mut self, topic: Text, partition: i32, env: &mut GroupEnv) {
        let record = OffsetRecord { topic, partition, committed: None };
        env.write(&record);
        env.output.unwritten.allow_cut();
        self.apply(record);
    }

    /// Deletes every offset, pending or not.
    pub(crate) fn delete_all(&mut self, env: &mut GroupEnv) {
        let mut chosen = self.choose(|_, _| true);
        chosen.extend(self.pending.iter().map(|(key, _)| key.clone()));
        for (topic, partition) in chosen {
            self.delete(topic, partition, env);
        }
    }

    /// Deletes the offsets, pending or not, whose topic is gone or is now another of the same name.
    /// If `names` are given, no other topic is gone.
    pub(crate) fn forget_deleted_topics(&mut self, names: Option<&[Text]>, env: &mut GroupEnv) {
        let current_id = |name: &str| env.topics.named(name).map(|topic| topic.id);
        let is_gone = |current: Option<TopicId>, committed: &Committed| {
            current.is_none() || committed.topic_id.is_some_and(|id| Some(id) != current)
        };
        let mut chosen = BTreeSet::new();
        let look = |(topic, partitions): (&Text, &BTreeMap<i32, Committed>)| {
            let current = current_id(topic);
            let gone = partitions.iter().filter(|(_, it)| is_gone(current, it));
            chosen.extend(gone.map(|(&partition, _)| (topic.clone(), partition)));
        };
        match names.filter(|names| names.len() < self.topics.len()) {
            Some(names) => names.iter().flat_map(|it| self.topics.get_key_value(it)).for_each(look),
            None => self.topics.iter().for_each(look),
        }
        let pending = self.pending.iter().filter(|((topic, _), it)| is_gone(current_id(topic), it));
        chosen.extend(pending.map(|(key, _)| key.clone()));
        for (topic, partition) in chosen {
            self.delete(topic, partition, env);
        }
    }

    /// Deletes the offsets that are `unused`, unless a transaction is about to replace them.
    pub(crate) fn expire(
        &mut self,
        env: &mut GroupEnv,
        unused: impl Fn(&str, &Committed, &GroupEnv) -> bool,
    ) {
        for (topic, partition) in self.choose(|topic, it| unused(topic, it, env)) {
            if !self.is_pending(&topic, partition) {
                self.delete(topic, partition, env);
            }
        }
    }

    fn choose(&self, wanted: impl Fn(&str, &Committed) -> bool) -> BTreeSet<(Text, i32)> {
        let mut chosen = BTreeSet::new();
        for (topic, partitions) in &self.topics {
            let partitions = partitions.iter().filter(|(_, it)| wanted(topic, it));
            chosen.extend(partitions.map(|(&partition, _)| (topic.clone(), partition)));
        }
        chosen
    }

    /// Whether any offset, pending or not, belongs to one of the topics in the sorted `names`.
    pub(crate) fn mentions_any(&self, names: &[Text]) -> bool {
        let is_named = |topic: &Text| names.binary_search(topic).is_ok();
        let is_committed = if names.len() < self.topics.len() {
            names.iter().any(|name| self.topics.contains_key(name))
        } else {
            self.topics.keys().any(is_named)
        };
        is_committed || self.pending.iter().any(|((topic, _), _)| is_named(topic))
    }

    pub(crate) fn end_transaction(&mut self, producer: ProducerId, outcome: Outcome) {
        for record in self.pending.end(producer, outcome) {
            self.set(record);
        }
    }

    /// Applies a record that is not part of a transaction.
    pub(crate) fn apply(&mut self, record: OffsetRecord) {
        self.pending.supersede(&record);
        self.set(record);
    }

    fn set(&mut self, record: OffsetRecord) {
        let partitions = self.topics.entry(record.topic.clone()).or_insert_with(|| {
            self.weight += TOPIC_WEIGHT;
            BTreeMap::new()
        });
        let replaced = match record.committed {
            Some(committed) => {
                self.weight += committed.weight();
                partitions.insert(record.partition, committed)
            }
            None => partitions.remove(&record.partition),
        };
        self.weight -= replaced.map_or(0, |old| old.weight());
        if partitions.is_empty() {
            self.topics.remove(&record.topic);
            self.weight -= TOPIC_WEIGHT;
        }
    }
}
