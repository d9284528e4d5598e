//! Offsets that were committed in transactions which are still open.
//!
//! For each key the later record in the log wins, whichever transaction ends first. That is the
//! record which compaction keeps.

use std::collections::BTreeMap;

use skidway_records::{Outcome, ProducerId};

use crate::record::offset::OffsetRecord;
use crate::{Committed, Text};

/// The estimated memory overhead, in bytes, of an entry and of its index by producer.
const ENTRY_WEIGHT: usize = 256;

/// One group's pending offsets by topic and partition, in the order of the log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pending {
    keys: BTreeMap<(Text, i32), Vec<Entry>>,
    weight: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    producer: ProducerId,
    offset: Committed,
    /// A later record for the key has taken effect, so this one never will.
    is_superseded: bool,
}

impl Entry {
    fn weight(&self) -> usize {
        Pending::weight_of(&self.offset.metadata)
    }
}

impl Pending {
    pub(crate) const NONE: Self = Self { keys: BTreeMap::new(), weight: 0 };

    pub(crate) fn weight_of(metadata: &str) -> usize {
        ENTRY_WEIGHT + metadata.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub(crate) fn weight(&self) -> usize {
        self.weight
    }

    pub(crate) fn contains(&self, topic: &str, partition: i32) -> bool {
        !self.is_empty() && self.keys.contains_key(&(topic.into(), partition))
    }

    /// Each pending offset with its topic and partition.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&(Text, i32), &Committed)> {
        self.keys.iter().flat_map(|(key, entries)| entries.iter().map(move |it| (key, &it.offset)))
    }

    pub(crate) fn add(&mut self, producer: ProducerId, record: OffsetRecord) {
        let Some(offset) = record.committed else {
            return;
        };
        let entries = self.keys.entry((record.topic, record.partition)).or_default();
        let earlier = entries.extract_if(.., |it| it.producer == producer);
        self.weight -= earlier.map(|it| it.weight()).sum::<usize>();
        self.weight += Self::weight_of(&offset.metadata);
        entries.push(Entry { producer, offset, is_superseded: false });
    }

    /// Supersedes the pending offsets of a key, given a `record` from outside any transaction.
    pub(crate) fn supersede(&mut self, record: &OffsetRecord) {
        if self.is_empty() {
            return;
        }
        let key = (record.topic.clone(), record.partition);
        if record.committed.is_some() {
            let entries = self.keys.get_mut(&key).into_iter().flatten();
            entries.for_each(|it| it.is_superseded = true);
        } else if let Some(entries) = self.keys.remove(&key) {
            self.weight -= entries.iter().map(Entry::weight).sum::<usize>();
        }
    }

    /// Ends the transaction of `producer`, and returns the offsets that now take effect.
    pub(crate) fn end(&mut self, producer: ProducerId, outcome: Outcome) -> Vec<OffsetRecord> {
        let mut committed_now = Vec::new();
        self.keys.retain(|(topic, partition), entries| {
            if let Some(position) = entries.iter().position(|it| it.producer == producer) {
                let entry = entries.remove(position);
                self.weight -= entry.weight();
                if outcome == Outcome::Commit && !entry.is_superseded {
                    entries[..position].iter_mut().for_each(|it| it.is_superseded = true);
                    let (topic, committed) = (topic.clone(), Some(entry.offset));
                    committed_now.push(OffsetRecord { topic, partition: *partition, committed });
                }
            }
            !entries.is_empty()
        });
        committed_now
    }
}
