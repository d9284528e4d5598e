//! The model of a compacted partition: each key's last value.

use std::collections::{BTreeMap, BTreeSet};

use skidway_records::Offset;

use super::partition::{PartitionHistory, Replica};
use super::{Check, Violation, require};
use crate::history::{RecordId, RecordOutcome, Time};

/// The last record of each key.
type Table = BTreeMap<u8, (Offset, RecordId)>;

fn table(known: &PartitionHistory<'_>, records: impl Iterator<Item = (Offset, RecordId)>) -> Table {
    let mut table = Table::new();
    for record in records {
        let last = table.entry(known.sent(record.1).payload.key).or_insert(record);
        *last = record.max(*last);
    }
    table
}

pub(super) fn check(known: &PartitionHistory<'_>, replicas: &[Replica]) -> Result<(), Violation> {
    let model = table(known, known.expected_records.iter().map(|it| (it.offset, it.record)));
    let start = replicas.iter().map(|it| it.log.start).max().unwrap_or_default();
    let mut agreed = None;
    for replica in replicas {
        let mut held = table(known, replica.records.iter().map(|(&at, &id)| (at, id)));
        check_against_model(known, &model, replica, &held)?;
        check_polls(known, &held)?;
        held.retain(|_, &mut (at, id)| at >= start && known.sent(id).payload.len.is_some());
        let (node, values) = agreed.get_or_insert_with(|| (replica.node, held.clone()));
        let mut keys = values.keys().chain(held.keys());
        if let Some(key) = keys.find(|key| values.get(key) != held.get(key)) {
            return Err(Check::LastValue.fails(format!(
                "key {key} of {} is {:?} on node {node} and {:?} on node {}",
                known.name,
                values.get(key),
                held.get(key),
                replica.node
            )));
        }
    }
    Ok(())
}

fn check_against_model(
    known: &PartitionHistory<'_>,
    model: &Table,
    replica: &Replica,
    held: &Table,
) -> Result<(), Violation> {
    let perhaps_deleted = keys_with_unplaced_tombstones(known);
    for (key, &(offset, record)) in model.iter().filter(|(_, it)| it.0 >= replica.log.start) {
        let holds = match held.get(key) {
            Some(last) => last.0 >= offset,
            None => known.sent(record).payload.len.is_none() || perhaps_deleted.contains(key),
        };
        require!(
            Check::LastValue,
            holds,
            "key {key} of {} is {:?} on node {}, not {} at {offset}",
            known.name,
            held.get(key),
            replica.node,
            known.describe(record)
        );
    }
    Ok(())
}

/// A tombstone with no known offset may have been written after the model's last value.
fn keys_with_unplaced_tombstones(known: &PartitionHistory<'_>) -> BTreeSet<u8> {
    let placed: BTreeSet<_> =
        known.expected_records.iter().map(|expected| expected.record).collect();
    let records = known.history.records.iter().enumerate();
    let tombstones = records.filter(|(id, sent)| {
        let is_tombstone = sent.partition == known.partition && sent.payload.len.is_none();
        is_tombstone && sent.outcome != RecordOutcome::Refused && !placed.contains(id)
    });
    tombstones.map(|(_, sent)| sent.payload.key).collect()
}

/// Compaction could never remove a key's last value, so no consumer may have skipped it.
fn check_polls(known: &PartitionHistory<'_>, held: &Table) -> Result<(), Violation> {
    for &(offset, record) in held.values() {
        require!(
            Check::PollOrder,
            !known.history.passed_over.contains(&(known.partition, offset))
                || known.sent(record).payload.len.is_none()
                || !known.topic.keeps_committed_from(Time::ZERO),
            "a consumer of {} skipped {} at {offset}",
            known.name,
            known.describe(record)
        );
    }
    Ok(())
}
