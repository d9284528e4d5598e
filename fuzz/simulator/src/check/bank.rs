//! Checks every replica of the bank's topics, and the clients' offsets, against the transfers.

use std::collections::{BTreeMap, BTreeSet};

use skidway_protocol::StrBytes;
use skidway_records::{NodeId, PartitionId};

use super::final_state::replicas_of;
use super::{Check, Violation, require};
use crate::history::{Bank, LEDGER, Progress, RECEIPTS, TransferId};
use crate::workload::RunEnv;
use crate::{Cluster, Committed, Coordinator, Metadata, TopicPartition};

/// The legs that a replica gives a reader of committed data, in order.
type Legs = Vec<(TransferId, usize)>;

pub(super) fn check(cluster: &Cluster, env: &RunEnv, metadata: &Metadata) -> Result<(), Violation> {
    let mut ledger = Legs::new();
    for (partition, replicas) in read_topic(cluster, env, metadata, LEDGER)? {
        let (leader, expected) = &replicas[0];
        for (node, legs) in &replicas {
            require!(
                Check::ReplicasAgree,
                legs == expected,
                "{partition:?} has {legs:?} at {node}, but {expected:?} at {leader}"
            );
        }
        ledger.extend(expected);
    }
    let receipts = read_topic(cluster, env, metadata, RECEIPTS)?;
    let ids = env.history.borrow().bank.ids.clone();
    let offsets = ids.iter().map(|owner| next_order(cluster, owner));
    let offsets = offsets.collect::<Result<Vec<_>, _>>()?;

    let history = env.history.borrow();
    let (bank, committed) = (&history.bank, BTreeSet::from_iter(ledger.iter().map(|&(id, _)| id)));
    let sum: i64 = ledger.iter().map(|&(id, leg)| bank.transfers[id].legs[leg].amount).sum();
    require!(Check::SumHolds, sum == 0, "the accounts add up to {sum}");
    check_transfers(bank, &ledger, &committed)?;
    for (owner, next) in ids.iter().zip(offsets) {
        let done = committed.iter().map(|&id| &bank.transfers[id]).filter(|it| it.owner == *owner);
        let numbers: Vec<_> = done.map(|it| it.number).collect();
        require!(
            Check::ExactlyOnce,
            numbers.iter().copied().eq(0..next),
            "{owner:?} did orders {numbers:?}, and its offset is {next}"
        );
    }
    for (partition, replicas) in receipts {
        let plan = &history.topics[&partition.topic].plan;
        for (node, legs) in replicas {
            let stray = legs.iter().find(|(id, _)| !committed.contains(id));
            require!(
                Check::WholeTransactions,
                stray.is_none(),
                "node {node} has only the receipt of {stray:?}"
            );
            if plan.retention.is_none() {
                check_receipts(bank, &committed, partition, legs, plan.compact)?;
            }
        }
    }
    env.count("check: committed transfers verified", committed.len());
    env.count("check: other transfers verified absent", bank.transfers.len() - committed.len());
    Ok(())
}

fn check_transfers(
    bank: &Bank,
    ledger: &Legs,
    committed: &BTreeSet<TransferId>,
) -> Result<(), Violation> {
    let present = BTreeSet::from_iter(ledger.iter().copied());
    for (id, transfer) in bank.transfers.iter().enumerate() {
        let fails = |what| format!("transfer {id} {what}: {transfer:?}");
        if !committed.contains(&id) {
            let was_read = transfer.legs.iter().any(|leg| leg.was_read);
            require!(Check::OnlyCommitted, !was_read, "{}", fails("was read, but did not commit"));
            let was_acknowledged = transfer.progress == Progress::CommitAcknowledged;
            require!(Check::CommitAck, !was_acknowledged, "{}", fails("is gone"));
            continue;
        }
        for (place, leg) in transfer.legs.iter().enumerate().filter(|(_, it)| it.amount != 0) {
            let is_present = present.contains(&(id, place));
            require!(Check::WholeTransactions, is_present, "{}", fails("lacks a leg"));
            let was_passed = leg.offset < bank.audited.get(&leg.partition).copied();
            require!(Check::PollOrder, leg.was_read || !was_passed, "{}", fails("was skipped"));
        }
    }
    Ok(())
}

/// A replica must have every committed receipt, or if it is `compacted`, the last of each key.
fn check_receipts(
    bank: &Bank,
    committed: &BTreeSet<TransferId>,
    partition: PartitionId,
    mut found: Legs,
    compacted: bool,
) -> Result<(), Violation> {
    let leg = |&(id, place): &(TransferId, usize)| &bank.transfers[id].legs[place];
    let all =
        committed.iter().flat_map(|&id| (0..bank.transfers[id].legs.len()).map(move |it| (id, it)));
    let mut expected: Legs = all.filter(|it| leg(it).partition == partition).collect();
    expected.sort_by_key(|it| leg(it).offset);
    for legs in [&mut expected, &mut found].into_iter().filter(|_| compacted) {
        let last = BTreeMap::from_iter(legs.iter().map(|it| (&leg(it).key, *it)));
        *legs = last.into_values().collect();
    }
    let check = if compacted { Check::LastValue } else { Check::WholeTransactions };
    require!(check, found == expected, "{partition:?} has receipts {found:?}, not {expected:?}");
    Ok(())
}

/// What each replica of each partition has, the leader first, once no transaction is open.
fn read_topic(
    cluster: &Cluster,
    env: &RunEnv,
    metadata: &Metadata,
    name: &str,
) -> Result<BTreeMap<PartitionId, Vec<(NodeId, Legs)>>, Violation> {
    let (topic, mut all) = (&metadata.topics[name], BTreeMap::<_, Vec<_>>::new());
    for index in 0..topic.partitions.len() as i32 {
        let partition = PartitionId { topic: topic.id, index };
        let reads = cluster.eventually(|| read_replicas(cluster, (name, index)));
        let stuck = |why| Check::TransactionsEnd.fails(format!("{name}-{index}: {why}"));
        for (node, read) in reads.map_err(stuck)? {
            let bank = &mut env.history.borrow_mut().bank;
            let legs = read.values.iter().map(|it| bank.identify(partition, it));
            all.entry(partition).or_default().push((node, legs.collect::<Result<_, _>>()?));
        }
    }
    Ok(all)
}

fn read_replicas(
    cluster: &Cluster,
    named: TopicPartition<'_>,
) -> Result<Vec<(NodeId, Committed)>, String> {
    let ((replicas, end), client) = (replicas_of(cluster, named)?, cluster.client());
    let read = |node| {
        let ask = |error| format!("node {node}, up to {end}: {error}");
        let ends = client.fetch_committed(node, named, end, Default::default());
        let Committed { start, stable, .. } = cluster.block_on(ends).map_err(ask)?;
        if stable != end {
            return Err(format!("node {node} is stable up to {stable}, not {end}"));
        }
        let read = cluster.block_on(client.read_committed(node, named, start));
        Ok((node, read.map_err(ask)?))
    };
    replicas.into_iter().map(read).collect()
}

/// The committed offset of a transfer client, once no transaction has one pending.
fn next_order(cluster: &Cluster, owner: &StrBytes) -> Result<i64, Violation> {
    let client = cluster.client();
    let ask = async || {
        let via = cluster.running_brokers()[0];
        let node = client.coordinator(via, Coordinator::Group, owner).await?;
        client.stable_offset(node, owner, LEDGER).await
    };
    let stuck = |error| Check::TransactionsEnd.fails(format!("the offset of {owner:?}: {error}"));
    Ok(cluster.eventually(|| cluster.block_on(ask())).map_err(stuck)?.unwrap_or(0))
}
