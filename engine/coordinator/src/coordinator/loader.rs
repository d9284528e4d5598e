//! Builds a coordinator from the records of its partition.

use std::collections::{BTreeMap, BTreeSet};

use skidway_host::Budget;
use skidway_records::{Outcome, ProducerId, Timestamp};

use super::{Coordinator, GroupEntry, GroupsByProducer};
use crate::group::Group;
use crate::output::Output;
use crate::record::Record;
use crate::topic_changes::TopicChanges;
use crate::{Config, Context, RecordError, Round, Text};

/// The estimated memory of the groups that one step of [`Resuming`] takes over.
const WEIGHT_A_STEP: usize = 1 << 20;

/// Rebuilds groups from a partition's records: [`replay`](Self::replay) each, then
/// [`finish`](Self::finish).
#[derive(Default)]
pub struct Loader {
    groups: BTreeMap<Text, Group>,
    by_producer: GroupsByProducer,
}

impl Loader {
    /// Applies the next record, whose timestamp is `time`.
    pub fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        time: Timestamp,
    ) -> Result<(), RecordError> {
        if let Some((id, record)) = Record::decode(key, value)? {
            let group = self.groups.entry(id.clone()).or_default();
            group.replay(record, time);
            if group.is_blank() {
                self.groups.remove(&id);
            }
        }
        Ok(())
    }

    /// Applies the next record, which is part of the transaction of `producer`.
    pub fn replay_pending(
        &mut self,
        producer: ProducerId,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), RecordError> {
        if let Some((id, Record::Offset(record))) = Record::decode(key, value)? {
            self.groups.entry(id.clone()).or_default().offsets.pending.add(producer, record);
            self.by_producer.entry(producer).or_default().insert(id);
        }
        Ok(())
    }

    /// Applies the marker that ends the transaction of `producer`.
    pub fn replay_marker(&mut self, producer: ProducerId, outcome: Outcome) {
        for id in self.by_producer.remove(&producer).unwrap_or_default() {
            if let Some(group) = self.groups.get_mut(&id) {
                group.offsets.end_transaction(producer, outcome);
                if group.is_blank() {
                    self.groups.remove(&id);
                }
            }
        }
    }

    /// Builds the coordinator. Groups are charged to `memory`, and loaded groups may exceed it.
    /// `seed` must differ from run to run, because member ids come from it.
    pub fn finish(self, cx: Context, config: Config, memory: Budget, seed: u64) -> Coordinator {
        self.resume(cx, config, memory, seed).finish(cx)
    }

    /// As [`finish`](Self::finish), for a caller that has other work to do between the steps.
    pub fn resume(self, cx: Context, config: Config, memory: Budget, seed: u64) -> Resuming {
        let coordinator = Coordinator {
            entries: BTreeMap::new(),
            by_producer: self.by_producer,
            topic_changes: TopicChanges::default(),
            timers: BTreeSet::new(),
            next_expiry: cx.now + config.retention_check_interval,
            last_removal: Round::default(),
            output: Output::default(),
            rng: fastrand::Rng::with_seed(seed),
            config,
            memory,
        };
        Resuming { left: self.groups, coordinator }
    }
}

/// A coordinator that is taking over its loaded groups. Afterwards, tell it of the topics that
/// were deleted since the first [`step`](Self::step).
pub struct Resuming {
    left: BTreeMap<Text, Group>,
    coordinator: Coordinator,
}

impl Resuming {
    /// Takes over some groups, and says whether any are left.
    pub fn step(&mut self, cx: Context) -> bool {
        let mut weight = 0;
        while weight < WEIGHT_A_STEP
            && let Some((id, group)) = self.left.pop_first()
        {
            weight += group.weight();
            self.coordinator.entries.insert(id.clone(), GroupEntry::new(id.clone(), group));
            self.coordinator.with_group(cx, &id, Group::resume);
        }
        !self.left.is_empty()
    }

    /// Takes over all that are left.
    pub fn finish(mut self, cx: Context) -> Coordinator {
        while self.step(cx) {}
        self.coordinator
    }
}
