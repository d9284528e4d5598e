//! What the clients sent and saw, and which of it the broker has promised to keep.

mod bank;
mod payload;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use skidway_records::{
    CheckedBatch, Codecs, LeaderEpoch, NodeId, Offset, PartitionId, ProducerId, TopicId,
};

pub(crate) use self::bank::{Bank, LEDGER, Leg, Progress, RECEIPTS, Transfer, TransferId};
pub(crate) use self::payload::Payload;
use crate::check::require;
use crate::plan::TopicPlan;
use crate::{Acks, Check, Metadata, Violation};

/// A record's index in [`History::records`]. It is sent in the record's header.
pub(crate) type RecordId = usize;

/// Virtual time since the run began.
pub(crate) type Time = Duration;

#[derive(Debug)]
pub(crate) struct SentRecord {
    pub(crate) partition: PartitionId,
    /// The records of one stream must stay in order of id.
    pub(crate) stream: u64,
    pub(crate) payload: Payload,
    pub(crate) created: Time,
    pub(crate) outcome: RecordOutcome,
    /// The first read of it at each offset.
    pub(crate) reads: Vec<Read>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RecordOutcome {
    Unknown,
    /// Its only attempt got an error that means "not written".
    Refused,
    Acknowledged {
        offset: Offset,
        acks: Acks,
        node: NodeId,
        /// When the attempt that succeeded was sent.
        sent: Time,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Read {
    pub(crate) offset: Offset,
    pub(crate) node: NodeId,
    pub(crate) time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TopicLifecycle {
    Created,
    /// A deletion was sent, and may or may not have happened.
    Deleting,
    Deleted,
}

pub(crate) struct TopicHistory {
    pub(crate) plan: TopicPlan,
    pub(crate) lifecycle: TopicLifecycle,
    /// The most partitions that it was acknowledged to have.
    pub(crate) partitions: i32,
    /// A reassignment was requested, so even a topic with one replica may have changed broker.
    pub(crate) moved: bool,
    /// Until this time, faults went beyond what unflushed records are guaranteed to survive.
    pub(crate) exposed_until: Option<Time>,
}

impl TopicHistory {
    fn keeps_unflushed_from(&self, time: Time) -> bool {
        self.exposed_until.is_none_or(|until| time > until)
    }

    /// Whether a record sent at `time` stays once it is below the high watermark.
    pub(crate) fn keeps_committed_from(&self, time: Time) -> bool {
        !self.plan.write_caching || self.keeps_unflushed_from(time)
    }

    /// The promise that covers an acknowledgement of an attempt sent at `time`, if any does.
    pub(crate) fn promise(&self, acks: Acks, time: Time) -> Option<Check> {
        match acks {
            Acks::All if !self.plan.write_caching => Some(Check::FlushedAck),
            _ if !self.keeps_unflushed_from(time) => None,
            Acks::All => Some(Check::CachedAck),
            Acks::Leader if self.plan.replicas == 1 && !self.moved => Some(Check::LeaderAck),
            Acks::Leader | Acks::None => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) topics: BTreeMap<TopicId, TopicHistory>,
    pub(crate) records: Vec<SentRecord>,
    pub(crate) bank: Bank,
    /// Offsets that a consumer of a compacted topic passed without getting a record.
    pub(crate) passed_over: BTreeSet<(PartitionId, Offset)>,
    /// How far apart two wall clocks may have been.
    pub(crate) clock_skew: Duration,
    producer_ids: BTreeSet<ProducerId>,
    leaders: BTreeMap<(PartitionId, LeaderEpoch), NodeId>,
    pub(crate) codecs: Codecs,
}

impl History {
    /// Notes that a topic exists. Faults up to `exposed_until` may have put its records at risk.
    pub(crate) fn add_topic(&mut self, id: TopicId, plan: &TopicPlan, exposed_until: Option<Time>) {
        self.topics.entry(id).or_insert_with(|| TopicHistory {
            plan: plan.clone(),
            lifecycle: TopicLifecycle::Created,
            partitions: plan.partitions,
            moved: false,
            exposed_until,
        });
    }

    pub(crate) fn topic_mut(&mut self, id: TopicId) -> &mut TopicHistory {
        self.topics.get_mut(&id).expect("the topic was added")
    }

    /// Names a partition in a message.
    pub(crate) fn name(&self, partition: PartitionId) -> String {
        format!("{}-{}", self.topics[&partition.topic].plan.name, partition.index)
    }

    pub(crate) fn saw_producer_id(&mut self, id: ProducerId) -> Result<(), Violation> {
        require!(Check::UniqueProducerId, self.producer_ids.insert(id), "{id} came twice");
        Ok(())
    }

    pub(crate) fn saw_metadata(&mut self, metadata: &Metadata) -> Result<(), Violation> {
        for (id, state) in metadata.partitions() {
            let Some(leader) = state.leader else { continue };
            let known = *self.leaders.entry((id, state.epoch)).or_insert(leader);
            require!(
                Check::OneLeaderPerEpoch,
                known == leader,
                "{known} and {leader} both lead {id:?} in epoch {}",
                state.epoch
            );
        }
        Ok(())
    }

    /// The records in a batch that was served for `partition`, each checked against what was sent.
    pub(crate) fn identify(
        &mut self,
        partition: PartitionId,
        batch: &CheckedBatch,
    ) -> Result<Vec<(Offset, RecordId)>, Violation> {
        let name = &self.topics[&partition.topic].plan.name;
        let forged = |what: &dyn std::fmt::Debug| {
            let (index, base) = (partition.index, batch.header().base_offset());
            Check::OnlyWhatWasSent.fails(format!("{name}-{index}, batch at {base}: {what:?}"))
        };
        let mut found = Vec::new();
        for record in batch.records(&mut self.codecs).map_err(|error| forged(&error))? {
            let record = record.map_err(|error| forged(&error))?;
            let id = Payload::id_of(&record).filter(|&id| {
                let sent = self.records.get(id);
                sent.is_some_and(|it| it.partition == partition && it.payload.matches(id, &record))
            });
            found.push((record.offset, id.ok_or_else(|| forged(&record))?));
        }
        Ok(found)
    }

    pub(crate) fn saw_record(&mut self, id: RecordId, read: Read) {
        let reads = &mut self.records[id].reads;
        if reads.iter().all(|known| known.offset != read.offset) {
            reads.push(read);
        }
    }
}
