//! One group's committed offsets.

use std::collections::BTreeMap;
use std::time::Duration;

use skidway_protocol::ResponseError;
use skidway_records::{LeaderEpoch, Offset, Timestamp, TopicId};

use crate::record::OffsetRecord;
use crate::turn::Turn;
use crate::{Claim, MAX_GROUP_BYTES, Text, Topic};

/// About what the trees spend on a topic and on an offset.
const TOPIC_WEIGHT: usize = 1024;
const OFFSET_WEIGHT: usize = 160;

/// A request to commit offsets.
#[derive(Clone, Copy, Debug)]
pub struct Commit<'a> {
    /// Who commits.
    pub claim: Claim<'a>,
    /// Whether the client knows the consumer protocol and its errors.
    pub knows_epochs: bool,
    /// How long to keep these offsets, which only old clients say.
    pub retention: Option<Duration>,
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
    /// The client's own note.
    pub metadata: &'a str,
}

/// An offset as it is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    /// The next record to read.
    pub offset: Offset,
    /// The leader epoch of the last record read.
    pub leader_epoch: Option<LeaderEpoch>,
    /// The client's own note.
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

    /// Whether its retention is over, counted from its commit or `unused_since`, the later.
    pub(crate) fn has_expired(&self, unused_since: Timestamp, turn: &Turn) -> bool {
        let age = turn.wall.0.saturating_sub(self.time.max(unused_since).0);
        match self.expires {
            Some(expires) => turn.wall >= expires,
            None => Duration::from_millis(age.max(0) as u64) >= turn.config.offsets_retention,
        }
    }
}

/// A group's offsets, by topic and partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offsets {
    topics: BTreeMap<Text, BTreeMap<i32, Committed>>,
    weight: usize,
}

impl Offsets {
    pub(crate) const NONE: &Self = &Self {
        topics: BTreeMap::new(),
        weight: 0,
    };

    /// The offset of one partition.
    pub fn get(&self, topic: &str, partition: i32) -> Option<&Committed> {
        self.topics.get(topic)?.get(&partition)
    }

    /// Every topic that has offsets, and those by partition.
    pub fn topics(&self) -> impl Iterator<Item = (&Text, &BTreeMap<i32, Committed>)> {
        self.topics.iter()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub(crate) fn weight(&self) -> usize {
        self.weight
    }

    /// Whether the `offsets` fit in one batch and in memory.
    pub(crate) fn check_room<'a>(
        &self,
        offsets: impl Iterator<Item = &'a NewOffset<'a>>,
        turn: &Turn,
    ) -> Result<(), ResponseError> {
        let [mut written, mut added, mut grown] = [0; 3];
        for new in offsets {
            written += turn.group.len() + new.topic.len() + new.metadata.len() + 64;
            match self.get(new.topic, new.partition) {
                Some(old) => grown += new.metadata.len().saturating_sub(old.metadata.len()),
                None => added += OFFSET_WEIGHT + new.metadata.len(),
            }
        }
        let fits = written <= MAX_GROUP_BYTES
            && (added == 0 || turn.has_room_for_new(added))
            && turn.has_room_to_grow(0, grown);
        (fits.then_some(())).ok_or(ResponseError::InvalidCommitOffsetSize)
    }

    pub(crate) fn commit(
        &mut self,
        topic: Topic,
        new: &NewOffset,
        retention: Option<Duration>,
        turn: &mut Turn,
    ) {
        let millis = |time: Duration| i64::try_from(time.as_millis()).unwrap_or(i64::MAX);
        let expires = retention.map(|time| Timestamp(turn.wall.0.saturating_add(millis(time))));
        // The format that has an expiry time has neither of these.
        let leader_epoch = new.leader_epoch.filter(|_| expires.is_none());
        let topic_id = expires.is_none().then_some(topic.id);
        let record = OffsetRecord {
            topic: topic.name,
            partition: new.partition,
            committed: Some(Committed {
                offset: new.offset,
                leader_epoch,
                metadata: new.metadata.into(),
                time: turn.wall,
                expires,
                topic_id,
            }),
        };
        turn.write(&record);
        self.apply(record);
        turn.output.counters.offsets_committed += 1;
    }

    pub(crate) fn delete(&mut self, topic: Text, partition: i32, turn: &mut Turn) {
        let record = OffsetRecord {
            topic,
            partition,
            committed: None,
        };
        turn.write(&record);
        turn.output.unwritten.allow_cut();
        self.apply(record);
    }

    /// Deletes the offsets that are `doomed`, which is given their topic.
    pub(crate) fn delete_if(
        &mut self,
        turn: &mut Turn,
        doomed: impl Fn(&str, &Committed, &Turn) -> bool,
    ) {
        let mut chosen = Vec::new();
        for (topic, partitions) in &self.topics {
            let partitions = partitions.iter().filter(|(_, it)| doomed(topic, it, turn));
            chosen.extend(partitions.map(|(&partition, _)| (topic.clone(), partition)));
        }
        for (topic, partition) in chosen {
            self.delete(topic, partition, turn);
        }
    }

    pub(crate) fn apply(&mut self, record: OffsetRecord) {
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
