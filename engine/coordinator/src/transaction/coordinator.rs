//! The transactional ids of one partition of `__transaction_state`.

use std::collections::{BTreeMap, BTreeSet, VecDeque, btree_map};
use std::time::Duration;

use skidway_host::{Budget, Charge, Instant};
use skidway_protocol::ResponseError;
use skidway_records::{CheckedBatch, Outcome, Producer, ProducerId};

use super::{
    Config, Counters, Decision, MAX_PARTITION_BYTES, Protocol, State, TransactionError,
    TransactionMetadata,
};
use crate::context::since;
use crate::output::Unwritten;
use crate::record::transaction::TransactionRecord;
use crate::{Context, MAX_NAME_BYTES, RecordError, Round, Text};

/// The estimated memory of an id, in bytes, without its name and partitions.
const ID_WEIGHT: usize = 512;

/// The ids that one step of [`Resuming`] takes over.
const IDS_A_STEP: usize = 1024;

/// How long a completion record waits to share a flush with another record, usually the first of
/// the producer's next transaction. If it is lost, the markers are written again.
const LINGER: Duration = Duration::from_millis(25);

/// Rebuilds the ids from a partition's records: [`replay`](Self::replay) each, then
/// [`finish`](Self::finish).
#[derive(Default)]
pub struct Loader {
    ids: BTreeMap<Text, TransactionMetadata>,
}

impl Loader {
    /// Applies the next record.
    pub fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), RecordError> {
        match TransactionRecord::decode(key, value)? {
            Some((id, Some(metadata))) => self.ids.insert(id, metadata),
            Some((id, None)) => self.ids.remove(&id),
            None => None,
        };
        Ok(())
    }

    /// Builds the coordinator. Ids are charged to `memory`, and loaded ids may exceed it.
    pub fn finish(self, cx: Context, config: Config, memory: Budget) -> Coordinator {
        self.resume(cx, config, memory).finish(cx)
    }

    /// As [`finish`](Self::finish), for a caller that has other work to do between the steps.
    pub fn resume(self, cx: Context, config: Config, memory: Budget) -> Resuming {
        let coordinator = Coordinator {
            entries: BTreeMap::new(),
            timeouts: BTreeSet::new(),
            decided: VecDeque::new(),
            completing: 0,
            next_expiry: cx.now + config.expiration_check_interval,
            unwritten: Unwritten::default(),
            write_by: WriteBy::Deadline(Instant::NEVER),
            committed: Round::default(),
            last_removal: Round::default(),
            serial: 0,
            counters: Counters::default(),
            config,
            memory,
        };
        Resuming { left: self.ids.into_iter(), coordinator }
    }
}

/// A coordinator that is taking over its loaded ids.
pub struct Resuming {
    left: btree_map::IntoIter<Text, TransactionMetadata>,
    coordinator: Coordinator,
}

impl Resuming {
    /// Takes over some ids, and says whether any are left.
    pub fn step(&mut self, cx: Context) -> bool {
        for (id, metadata) in self.left.by_ref().take(IDS_A_STEP) {
            self.coordinator.entry(cx, &id, metadata, Some(Round::default()));
        }
        self.left.len() > 0
    }

    /// Takes over all that are left.
    pub fn finish(mut self, cx: Context) -> Coordinator {
        while self.step(cx) {}
        self.coordinator
    }
}

/// An id's state, with its timeout, its last write and its memory charge.
struct TransactionEntry {
    id: Text,
    metadata: TransactionMetadata,
    /// When its open transaction times out.
    deadline: Option<Instant>,
    last_write: Round,
    _charge: Charge,
}

/// When the unwritten records are due.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum WriteBy {
    Now,
    Deadline(Instant),
}

/// The transactional ids of one partition of `__transaction_state`. A [`Loader`] builds it.
///
/// A request takes effect at once, before its record is durable. So the driver must:
///
/// - append the batches from [`Self::take_batches`] in order, then call [`Self::on_committed`];
/// - hold any reply about an id until its [`Self::last_write`] is committed;
/// - drop the coordinator if a batch is lost;
/// - after each call, check [`Self::next_deadline`] and write the markers of any
///   [`Self::next_decision`].
///
/// `fresh` is an unused producer id. Pass one after a call has failed with `NeedsProducerId`.
pub struct Coordinator {
    entries: BTreeMap<Text, TransactionEntry>,
    timeouts: BTreeSet<(Instant, Text)>,
    /// Prepared transactions that the driver has not taken, each with the round of its outcome.
    decided: VecDeque<(Round, Decision)>,
    completing: usize,
    next_expiry: Instant,
    unwritten: Unwritten,
    write_by: WriteBy,
    committed: Round,
    /// The last write of any id that was removed.
    last_removal: Round,
    serial: u64,
    counters: Counters,
    config: Config,
    memory: Budget,
}

impl Coordinator {
    /// InitProducerId. An open transaction is aborted, and the producer told to ask again.
    pub fn init(
        &mut self,
        cx: Context,
        id: &str,
        claimed: Option<Producer>,
        timeout: Duration,
        fresh: Option<ProducerId>,
    ) -> Result<Producer, TransactionError> {
        Self::check_id(id)?;
        self.config.check_timeout(timeout)?;
        let next = match self.describe(id) {
            Some(known) => known.init(claimed, timeout, fresh, cx.wall)?,
            // A quarter of the memory is reserved, so that existing ids can still add partitions.
            None if ID_WEIGHT + id.len() + self.memory.limit() / 4 > self.memory.available() => {
                return Err(ResponseError::PolicyViolation.into());
            }
            None => TransactionMetadata::new(claimed, timeout, fresh, cx.wall)?,
        };
        let is_aborting = next.state == State::Prepared(Outcome::Abort);
        let owner = self.advance(cx, id, next);
        if is_aborting { Err(ResponseError::ConcurrentTransactions.into()) } else { Ok(owner) }
    }

    /// AddPartitionsToTxn. The partitions must exist. It adds all of them or none.
    pub fn add(
        &mut self,
        cx: Context,
        id: &str,
        producer: Producer,
        partitions: &[(Text, i32)],
        protocol: Protocol,
    ) -> Result<(), TransactionError> {
        let known = self.known(id)?;
        known.check(producer)?;
        let Some(next) = known.add(partitions, protocol, cx.wall) else {
            return Ok(());
        };
        let growth = next.partitions.weight() - known.partitions.weight();
        if next.partitions.encoded_size() > MAX_PARTITION_BYTES || growth > self.memory.available()
        {
            return Err(ResponseError::PolicyViolation.into());
        }
        self.advance(cx, id, next);
        Ok(())
    }

    /// Returns a serial number that orders this call among the id's [`Decision`]s, and whether each
    /// of `partitions` is in the open transaction of `producer`.
    pub fn verify(
        &mut self,
        id: &str,
        producer: Producer,
        partitions: &[(Text, i32)],
    ) -> Result<(u64, Vec<bool>), TransactionError> {
        self.serial += 1;
        let known = self.known(id)?;
        known.check(producer)?;
        let has = |(topic, index): &(Text, i32)| known.partitions.contains(topic, *index);
        Ok((self.serial, partitions.iter().map(has).collect()))
    }

    /// EndTxn. Returns the producer id and epoch for the next transaction.
    pub fn end(
        &mut self,
        cx: Context,
        id: &str,
        producer: Producer,
        outcome: Outcome,
        protocol: Protocol,
        fresh: Option<ProducerId>,
    ) -> Result<Producer, TransactionError> {
        let next = self.known(id)?.end(producer, outcome, protocol, fresh, cx.wall)?;
        Ok(self.advance(cx, id, next))
    }

    /// Writes the state of `id` again. Its commit proves that no newer coordinator had changed it.
    pub fn rewrite_state(&mut self, cx: Context, id: &str) {
        let state = self.describe(id).cloned();
        let round = self.write(cx, id, state.as_ref(), WriteBy::Now);
        match self.entries.get_mut(id) {
            Some(entry) => entry.last_write = round,
            None => self.last_removal = round,
        }
    }

    /// The id's state, if it has one.
    pub fn describe(&self, id: &str) -> Option<&TransactionMetadata> {
        Some(&self.entries.get(id)?.metadata)
    }

    /// Every id, in order.
    pub fn list(&self) -> impl ExactSizeIterator<Item = (&Text, &TransactionMetadata)> {
        self.entries.iter().map(|(id, entry)| (id, &entry.metadata))
    }

    /// How many transactions are open.
    pub fn open(&self) -> usize {
        self.timeouts.len()
    }

    /// How many are decided but not complete.
    pub fn completing(&self) -> usize {
        self.completing
    }

    /// Refuses what cannot be a transactional id.
    pub fn check_id(id: &str) -> Result<(), ResponseError> {
        let is_valid = (1..=MAX_NAME_BYTES).contains(&id.len());
        is_valid.then_some(()).ok_or(ResponseError::InvalidRequest)
    }

    /// The next transaction whose markers must be written. Each is returned once.
    pub fn next_decision(&mut self) -> Option<Decision> {
        // An outcome that is not committed may yet be replaced with the other one.
        self.decided.pop_front_if(|(round, _)| *round <= self.committed).map(|(_, it)| it)
    }

    /// Call this once every partition of the [`Decision`] for `id` has its marker.
    pub fn on_markers_written(&mut self, cx: Context, id: &str) {
        let metadata = self.describe(id).expect("a prepared id does not expire");
        let State::Prepared(outcome) = metadata.state else {
            unreachable!("nothing else completes a transaction");
        };
        let next = metadata.complete(outcome, cx.wall);
        self.completing -= 1;
        match outcome {
            Outcome::Commit => self.counters.committed += 1,
            Outcome::Abort => self.counters.aborted += 1,
        }
        self.write(cx, id, Some(&next), WriteBy::Deadline(cx.now + LINGER));
        self.entry(cx, id, next, None);
    }

    /// When [`on_deadline`](Self::on_deadline) must next be called.
    pub fn next_deadline(&self) -> Instant {
        let timeout = self.timeouts.first().map(|&(deadline, _)| deadline);
        let expiry = (!self.entries.is_empty()).then_some(self.next_expiry);
        let write = match self.write_by {
            WriteBy::Deadline(deadline) => Some(deadline),
            WriteBy::Now => None,
        };
        [timeout, expiry, write].into_iter().flatten().min().unwrap_or(Instant::NEVER)
    }

    /// Aborts transactions that have timed out, and returns their ids. Also removes expired ids.
    pub fn on_deadline(&mut self, cx: Context) -> Vec<Text> {
        let mut timed_out = Vec::new();
        while let Some((_, id)) = self.timeouts.first().filter(|it| it.0 <= cx.now).cloned() {
            let next = self.entries[&id].metadata.fence(true, cx.wall);
            self.advance(cx, &id, next);
            timed_out.push(id);
        }
        if cx.now >= self.next_expiry {
            self.next_expiry = cx.now + self.config.expiration_check_interval;
            self.expire(cx);
        }
        if self.write_by <= WriteBy::Deadline(cx.now) {
            self.write_by = WriteBy::Now;
        }
        timed_out
    }

    fn expire(&mut self, cx: Context) {
        let is_expired = |it: &TransactionMetadata| {
            matches!(it.state, State::Empty | State::Complete(_))
                && since(it.updated, cx.wall) >= self.config.id_expiration
        };
        let expired = self.list().filter(|(_, it)| is_expired(it));
        for id in Vec::from_iter(expired.map(|(id, _)| id.clone())) {
            self.entries.remove(&id);
            self.last_removal = self.write(cx, &id, None, WriteBy::Now);
        }
    }

    /// The bytes that are due to be taken with [`take_batches`](Self::take_batches).
    pub fn backlog(&self) -> usize {
        match self.write_by {
            WriteBy::Now => self.unwritten.size(),
            WriteBy::Deadline(_) => 0,
        }
    }

    /// Takes the records written since the last call, which form one round.
    pub fn take_batches(&mut self) -> (Round, Vec<CheckedBatch>) {
        self.write_by = WriteBy::Deadline(Instant::NEVER);
        self.unwritten.take()
    }

    /// Call this once the batches of `round` are committed.
    pub fn on_committed(&mut self, round: Round) {
        self.committed = round;
    }

    /// The round that must be committed before any reply about `id` is sent.
    pub fn last_write(&self, id: &str) -> Round {
        self.entries.get(id).map_or(self.last_removal, |entry| entry.last_write)
    }

    /// Takes the counts since the last call.
    pub fn take_counters(&mut self) -> Counters {
        std::mem::take(&mut self.counters)
    }

    fn known(&self, id: &str) -> Result<&TransactionMetadata, ResponseError> {
        Self::check_id(id)?;
        self.describe(id).ok_or(ResponseError::InvalidProducerIdMapping)
    }

    /// Writes and applies the id's next state, and returns the producer that now owns it.
    fn advance(&mut self, cx: Context, id: &str, next: TransactionMetadata) -> Producer {
        let (owner, round) = (next.next_owner(), self.write(cx, id, Some(&next), WriteBy::Now));
        self.entry(cx, id, next, Some(round));
        owner
    }

    fn write(
        &mut self,
        cx: Context,
        id: &str,
        state: Option<&TransactionMetadata>,
        by: WriteBy,
    ) -> Round {
        self.write_by = self.write_by.min(by);
        let round = self.unwritten.push(id, &TransactionRecord(state), cx.wall);
        self.unwritten.allow_cut();
        round
    }

    /// Applies a new or loaded state. Replies must wait for `round`, if one is given.
    fn entry(
        &mut self,
        cx: Context,
        id: &str,
        metadata: TransactionMetadata,
        round: Option<Round>,
    ) {
        let old = self.entries.get(id);
        let id = old.map_or_else(|| id.into(), |old| old.id.clone());
        let last_write = round.or(old.map(|old| old.last_write)).unwrap_or_default();
        let old_deadline = old.and_then(|old| old.deadline);
        let deadline = (metadata.state == State::Ongoing).then(|| {
            let age = metadata.started.map(|started| since(started, cx.wall));
            old_deadline
                .unwrap_or(cx.now + metadata.timeout.saturating_sub(age.unwrap_or_default()))
        });
        match (old_deadline, deadline) {
            (Some(old), None) => drop(self.timeouts.remove(&(old, id.clone()))),
            (None, Some(new)) => drop(self.timeouts.insert((new, id.clone()))),
            _ => {}
        }
        if let State::Prepared(outcome) = metadata.state {
            let decision = Decision {
                id: id.clone(),
                producer: metadata.producer,
                outcome,
                bumped: metadata.protocol == Protocol::Bumping,
                serial: self.serial,
                partitions: metadata.partitions.clone(),
            };
            self.decided.push_back((last_write, decision));
            self.completing += 1;
        }
        let weight = ID_WEIGHT + id.len() + metadata.partitions.weight();
        let _charge = self.memory.charge(weight);
        let entry = TransactionEntry { id: id.clone(), metadata, deadline, last_write, _charge };
        self.entries.insert(id, entry);
    }
}
