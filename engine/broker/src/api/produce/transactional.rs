//! A transaction's batches on the shard that owns their partitions.
//!
//! A batch that would open a transaction in a partition waits until the coordinator confirms that the
//! partition is in that transaction. Without it, no marker would ever come. The producer's later
//! batches for the partition wait behind it.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use skidway_coordinator::driver::add_partitions_to_txn;
use skidway_protocol::ResponseError;
use skidway_protocol::produce::Produce;
use skidway_records::{BatchHeader, Producer, Sequence};
use skidway_replica::{CoordinatorStamp, Partition, ProduceError, VerificationGuard};
use skidway_storage::AppendError;

use super::appends::{Appends, Parts, ProduceOptions};
use crate::shard::Shard;

/// From this version on, a producer leaves it to the broker to add its partitions (KIP-890).
const ADDS_SINCE: i16 = 12;
/// From this version on, it knows `TRANSACTION_ABORTABLE`.
const ABORTABLE_SINCE: i16 = 11;

/// After this long without the coordinator's reply, the producer is told to try again.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The transaction that a request's batches claim to be part of.
#[derive(Clone)]
pub(super) struct Transaction {
    id: Arc<str>,
    producer: Producer,
}

impl Transaction {
    /// That of a request, unless it names none or has no transactional batch.
    #[inline]
    pub(super) fn of(produce: &Produce) -> Result<Option<Self>, ResponseError> {
        let Some(id) = &produce.transactional_id else {
            return Ok(None);
        };
        let batches = produce.partitions.iter();
        let mut producers = batches.filter_map(|it| transactional_header(&it.records)?.producer());
        let Some(producer) = producers.next() else {
            return Ok(None);
        };
        if producers.any(|other| other != producer) {
            return Err(ResponseError::InvalidProducerIdMapping);
        }
        let id = id.as_str().into();
        Ok(Some(Self { id, producer }))
    }
}

fn transactional_header(records: &[u8]) -> Option<BatchHeader> {
    let header = BatchHeader::parse(records).ok();
    header.filter(|header| header.is_transactional() && header.producer().is_some())
}

/// A request's state in one partition that we led when it came.
struct Entry {
    guard: VerificationGuard,
    /// What the coordinator said, if it was asked.
    verification: Option<Result<CoordinatorStamp, ResponseError>>,
}

/// Appends `parts`, in the order of the calls once each has been polled.
pub(super) async fn append(
    shard: Rc<Shard>,
    transaction: Transaction,
    parts: Parts,
    options: ProduceOptions,
) -> Appends {
    let (producer, adds) = (transaction.producer, options.version >= ADDS_SINCE);
    let asks = adds || shard.env.view().settings.transaction_verification;
    let (mut entries, mut opening) = (BTreeMap::new(), Vec::new());
    for (id, part) in &parts {
        if transactional_header(&part.records).is_some()
            && !entries.contains_key(id)
            && let Ok(partition) = shard.replicas.topics.here(*id)
            && let Ok(leadership) = partition.serving_leadership()
        {
            let guard = leadership.verifications().ask(producer.id);
            entries.insert(*id, Entry { guard, verification: None });
            if asks && !partition.continues_transaction(producer) && !partition.has_fenced(producer)
            {
                opening.push(*id);
            }
        }
    }
    if let Some(Ok(first)) = opening.first().map(|&id| shard.replicas.topics.here(id)) {
        let (name, deadline) =
            (&transaction.id, options.deadline.min(shard.env.host.now() + TIMEOUT));
        let verifications = add_partitions_to_txn(
            &shard.coordinators,
            name,
            producer,
            opening.clone(),
            adds,
            deadline,
        );
        // A node that has lost its peers may wait in vain, while the producer is needed elsewhere.
        let verifications = first.while_leading(verifications).await;
        let verifications = verifications.unwrap_or_else(|error| vec![Err(error); opening.len()]);
        for (id, verification) in opening.into_iter().zip(verifications) {
            entries.entry(id).and_modify(|entry| entry.verification = Some(verification));
        }
    }
    for entry in entries.values() {
        entry.guard.turn().await;
    }
    let (mut late, queue) = (Vec::new(), &shard.replicas.append_queue);
    for (id, _) in &parts {
        if let Ok(directory) = shard.replicas.topics.here(*id).map(|it| it.directory)
            && queue.wait_for_directory(directory, options.deadline).await.is_err()
        {
            late.push(*id);
        }
    }
    for (id, part) in &parts {
        if let Some(sender) = BatchHeader::parse(&part.records).ok().and_then(|it| it.producer())
            && let Ok(partition) = shard.replicas.topics.here(*id)
            && partition.log.needs_lookup(sender.id)
        {
            // If this fails, the batch is refused, and its producer tries again.
            shard.env.host.before(options.deadline, partition.log.look_up(sender.id)).await;
        }
    }

    let owner = Rc::clone(&shard.replicas);
    let appended = shard.replicas.append_queue.admit(move || {
        let (mut appends, wall_clock) = (Appends::new(&owner, options), owner.env.wall_clock());
        for (id, mut part) in parts {
            let (mut partition, header) =
                (owner.topics.here(id), transactional_header(&part.records));
            if late.contains(&id) {
                partition = Err(ResponseError::RequestTimedOut);
            }
            if let (Ok(partition), Some(header)) = (&partition, header) {
                if let Err(refusal) =
                    clear(partition, entries.get(&id), producer, asks, options.version)
                {
                    appends.reject(&owner, Some(partition), &part, &refusal);
                    continue;
                }
                // Each such transaction has a new epoch, so a later sequence has overtaken the first.
                part.may_overtake |= adds && header.base_sequence() != Some(Sequence(0));
            }
            part.may_overtake |= owner.first_batches.may_overtake(id.index, &part.records);
            appends.append(&owner, partition.as_ref().map_err(|&e| e), part, wall_clock);
        }
        appends
    });
    appended.await
}

/// Decides whether a batch of `producer` may be appended now.
fn clear(
    partition: &Partition,
    entry: Option<&Entry>,
    producer: Producer,
    asks: bool,
    version: i16,
) -> Result<(), ProduceError> {
    partition.serving_leadership()?;
    let entry = entry.ok_or(ResponseError::NotLeaderOrFollower)?;
    if partition.log.needs_lookup(producer.id) {
        return Err(AppendError::NeedsLookup(producer.id).into());
    }
    // The log itself refuses one that is fenced.
    if !asks || partition.continues_transaction(producer) || partition.has_fenced(producer) {
        return Ok(());
    }
    // If nobody was asked, the transaction was open when the batch came, and has ended since.
    let verification = entry.verification.unwrap_or(Err(ResponseError::InvalidTxnState));
    let admitted = verification.and_then(|stamp| partition.admit(&entry.guard, stamp));
    admitted.map_err(|error| explain(error, version))
}

/// Puts the coordinator's error in terms that a producer at `version` handles.
fn explain(error: ResponseError, version: i16) -> ProduceError {
    use ResponseError::*;
    const OUTSIDE: &str = "the partition is not in the producer's transaction, or that has ended";
    const UNREACHED: &str =
        "the transaction's coordinator cannot say whether the partition is in it";
    match error {
        ProducerFenced => InvalidProducerEpoch.into(),
        TransactionAbortable if version >= ABORTABLE_SINCE => error.into(),
        TransactionAbortable | InvalidTxnState => ProduceError::Explained(InvalidTxnState, OUTSIDE),
        ConcurrentTransactions if version >= ADDS_SINCE => error.into(),
        // Producers retry this one, and would give up on any that names a coordinator.
        ConcurrentTransactions | CoordinatorNotAvailable => {
            ProduceError::Explained(NotEnoughReplicas, UNREACHED)
        }
        _ => error.into(),
    }
}
