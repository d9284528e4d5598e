//! Checks one partition's final replicas against what its clients were told.

use std::collections::BTreeMap;

use skidway_records::{NodeId, Offset, PartitionId};

use super::{Check, Violation, require};
use crate::Log;
use crate::history::{History, Read, RecordId, RecordOutcome, SentRecord, Time, TopicHistory};
use crate::plan::Retention;

/// A replica at the end of the run.
pub(super) struct Replica {
    pub(super) node: NodeId,
    pub(super) log: Log,
    pub(super) records: BTreeMap<Offset, RecordId>,
}

impl Replica {
    pub(super) fn new(
        history: &mut History,
        partition: PartitionId,
        node: NodeId,
        log: Log,
    ) -> Result<Self, Violation> {
        let mut records = Vec::new();
        for batch in &log.batches {
            records.extend(history.identify(partition, batch)?);
        }
        for pair in log.batches.windows(2) {
            let (one, next) = (pair[0].header(), pair[1].header());
            let describe = || format!("{} on {node}: {one:?}, {next:?}", history.name(partition));
            require!(Check::PollOrder, one.end_offset() <= next.base_offset(), "{}", describe());
            let in_order = one.leader_epoch() <= next.leader_epoch();
            require!(Check::OneLeaderPerEpoch, in_order, "{}", describe());
        }
        let records = records.into_iter().filter(|it| it.0 >= log.start).collect();
        Ok(Self { node, log, records })
    }
}

/// A record that must be at an offset, because a client was told so and a guarantee applies.
#[derive(Clone, Copy)]
pub(super) struct ExpectedRecord {
    pub(super) offset: Offset,
    pub(super) record: RecordId,
    promise: Check,
}

/// What the history says of one partition.
pub(super) struct PartitionHistory<'a> {
    pub(super) history: &'a History,
    pub(super) partition: PartitionId,
    pub(super) topic: &'a TopicHistory,
    pub(super) name: String,
    /// Acknowledgements come before reads, so that a loss names the guarantee that it broke.
    pub(super) expected_records: Vec<ExpectedRecord>,
}

impl<'a> PartitionHistory<'a> {
    pub(super) fn new(history: &'a History, partition: PartitionId) -> Self {
        let topic = &history.topics[&partition.topic];
        let (mut expected_records, mut reads) = (Vec::new(), Vec::new());
        let records = history.records.iter().enumerate();
        for (record, sent) in records.filter(|(_, it)| it.partition == partition) {
            let expected = |offset, promise| ExpectedRecord { offset, record, promise };
            if let RecordOutcome::Acknowledged { offset, acks, sent, .. } = sent.outcome {
                expected_records
                    .extend(topic.promise(acks, sent).map(|promise| expected(offset, promise)));
            }
            if topic.keeps_committed_from(sent.created) {
                reads.extend(sent.reads.iter().map(|it| expected(it.offset, Check::CommittedRead)));
            }
        }
        expected_records.append(&mut reads);
        let name = history.name(partition);
        Self { history, partition, topic, name, expected_records }
    }

    pub(super) fn sent(&self, record: RecordId) -> &'a SentRecord {
        &self.history.records[record]
    }

    pub(super) fn describe(&self, record: RecordId) -> String {
        let sent = self.sent(record);
        let (payload, created, outcome) = (sent.payload, sent.created, &sent.outcome);
        let read = |it: &Read| format!(", read at {} from {} at {:?}", it.offset, it.node, it.time);
        let reads: String = sent.reads.iter().map(read).collect();
        format!("record {record} ({payload:?}, created at {created:?}, {outcome:?}{reads})")
    }

    pub(super) fn check(&self, replica: &Replica, now: Time) -> Result<(), Violation> {
        self.check_expected(replica)?;
        self.check_retention(replica, now)?;
        let promised =
            self.expected_records.iter().map(|expected| (expected.offset, expected.record));
        let held = replica.records.iter().map(|(&offset, &record)| (offset, record));
        let mut placed: Vec<_> = promised.chain(held).collect();
        placed.sort_unstable();
        placed.dedup();
        self.check_placement(&placed)
    }

    fn check_expected(&self, replica: &Replica) -> Result<(), Violation> {
        let Replica { node, log, records } = replica;
        for expected in self.expected_records.iter().filter(|expected| expected.offset >= log.start)
        {
            let found = records.get(&expected.offset);
            let compacted = found.is_none() && self.topic.plan.compact && expected.offset < log.end;
            require!(
                expected.promise,
                found == Some(&expected.record) || compacted,
                "{} on node {node} is {}..{} with {} at {}, not {}",
                self.name,
                log.start,
                log.end,
                found.map_or("nothing".into(), |&other| self.describe(other)),
                expected.offset,
                self.describe(expected.record)
            );
        }
        Ok(())
    }

    fn check_retention(&self, replica: &Replica, now: Time) -> Result<(), Violation> {
        let Replica { node, log, .. } = replica;
        let deleted = self.expected_records.iter().filter(|expected| expected.offset < log.start);
        let deleted = deleted.filter(|expected| !self.may_be_compacted(replica, expected));
        let Some(last) = deleted.max_by_key(|expected| expected.offset) else {
            return Ok(());
        };
        let may_go = match self.topic.plan.retention {
            None => false,
            Some(Retention::Time(time)) => {
                self.sent(last.record).created + time
                    <= now + self.history.clock_skew + Time::from_millis(1)
            }
            Some(Retention::Bytes(bytes)) => self.most_bytes_after(last) >= bytes,
        };
        require!(
            Check::Retention,
            may_go,
            "{} on node {node} starts at {} under {:?}, without {}",
            self.name,
            log.start,
            self.topic.plan.retention,
            self.describe(last.record)
        );
        Ok(())
    }

    /// Whether compaction may have removed the record, so that it no longer kept its segment.
    fn may_be_compacted(&self, replica: &Replica, expected: &ExpectedRecord) -> bool {
        let payload = &self.sent(expected.record).payload;
        let promised = self.expected_records.iter().map(|it| (&it.offset, &it.record));
        let is_newer = |(&offset, &record)| {
            offset > expected.offset && self.sent(record).payload.key == payload.key
        };
        self.topic.plan.compact
            && (payload.len.is_none() || promised.chain(&replica.records).any(is_newer))
    }

    /// An upper bound of the bytes that a log ever held after this record. It counts what was sent,
    /// because a leader also counts records that it later loses.
    fn most_bytes_after(&self, expected: &ExpectedRecord) -> usize {
        const MOST_OVERHEAD: usize = 150;
        let is_before = |sent: &SentRecord| match sent.outcome {
            RecordOutcome::Acknowledged { offset, acks, sent, .. } => {
                offset <= expected.offset && self.topic.promise(acks, sent).is_some()
            }
            _ => false,
        };
        let records = self.history.records.iter();
        let after = records.filter(|it| it.partition == self.partition && !is_before(it));
        after.map(|it| it.payload.len.unwrap_or(0) + MOST_OVERHEAD).sum()
    }

    /// Checks every known offset of every record, in offset order.
    fn check_placement(&self, placed: &[(Offset, RecordId)]) -> Result<(), Violation> {
        let (name, mut previous) = (&self.name, None);
        let (mut offsets, mut last_of_stream) = (BTreeMap::new(), BTreeMap::new());
        for &(offset, record) in placed {
            let (sent, this) = (self.sent(record), || self.describe(record));
            let clash = |check: Check, other| {
                let other = self.describe(other);
                check.fails(format!("{name} has {} at {offset}, after {other}", this()))
            };
            if let Some((_, other)) = previous.replace((offset, record)).filter(|it| it.0 == offset)
            {
                return Err(clash(Check::OneValuePerOffset, other));
            }
            if let Some(first) = offsets.insert(record, offset) {
                return Err(Check::NoDuplicate
                    .fails(format!("{name} has {} at {first} and {offset}", this())));
            }
            if let Some(later) =
                last_of_stream.insert(sent.stream, record).filter(|&it| it > record)
            {
                return Err(clash(Check::SendOrder, later));
            }
            let may_be_written = sent.outcome != RecordOutcome::Refused;
            require!(Check::OnlyWhatWasSent, may_be_written, "{name} has {}", this());
        }
        Ok(())
    }

    /// Checks that the replicas hold the very same bytes, as far back as retention left them all.
    pub(super) fn check_agreement(&self, replicas: &[Replica]) -> Result<(), Violation> {
        for pair in replicas.windows(2) {
            let (one, other) = (pair[0].log.batches.iter().rev(), pair[1].log.batches.iter().rev());
            if let Some((one, other)) = one.zip(other).find(|(one, other)| one != other) {
                let (name, nodes) = (&self.name, (pair[0].node, pair[1].node));
                let batches = (one.header(), other.header());
                return Err(Check::ReplicasAgree.fails(format!("{name} on {nodes:?}: {batches:?}")));
            }
        }
        Ok(())
    }
}
