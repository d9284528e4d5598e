//! A transactional producer that commits, aborts, vanishes, is replaced, and sends requests late.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures::future::join;
use skidway_records::{
    BatchBuilder, CheckedBatch, Outcome, PartitionId, Producer, Sequence, Timestamp,
};

use super::router::{Destination, Interruption, Router};
use crate::check::require;
use crate::history::{LEDGER, Leg, Progress, Transfer, TransferId};
use crate::plan::{one_in, one_of};
use crate::workload::{Actor, RunEnv};
use crate::{Check, Client, Coordinator, Protocol, TransactionalProducer, Violation};

const TRANSACTIONS: Destination = Destination::Coordinator(Coordinator::Transaction);
const GROUPS: Destination = Destination::Coordinator(Coordinator::Group);

const ACCOUNTS: usize = 12;

/// How the client is going to end a transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PlannedEnd {
    Commit,
    /// Its last batch races the abort.
    Abort,
    /// A successor takes the id, and then the zombie tries to finish.
    Replaced,
    /// Nobody uses the id again.
    Abandoned,
}

/// A producer between two InitProducerIds.
struct ProducerState {
    identity: TransactionalProducer,
    /// The order to do next.
    number: i64,
    sequences: BTreeMap<PartitionId, i32>,
}

/// Batches of one record for one partition, and which legs they are.
struct PartitionBatches {
    partition: PartitionId,
    legs: Vec<usize>,
    batches: Vec<CheckedBatch>,
}

/// Requests that will arrive in the middle of a later transaction.
struct DelayedRequests {
    from: TransactionalProducer,
    outcome: Outcome,
    /// What a zombie had yet to send.
    unsent: Option<PartitionBatches>,
}

struct TransferClient {
    router: Router,
    env: Rc<RunEnv>,
    protocol: Protocol,
    timeout: Duration,
    late: Option<DelayedRequests>,
}

/// Works while faults last, and then until one more transfer has committed.
pub(super) async fn run(mut actor: Actor, protocol: Protocol) -> Result<(), Violation> {
    let env = Rc::clone(&actor.env);
    let timeout = env.plan.session * one_of(&mut actor.rng, &[1, 2, 3]);
    let mut client =
        TransferClient { router: Router::new(actor), env, protocol, timeout, late: None };
    let mut claimed = None;
    loop {
        match client.run_until_reinit(&mut claimed).await {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(Interruption::Fenced) => client.env.count("bank: clients fenced or timed out", 1),
            Err(Interruption::Violated(violation)) => return Err(violation),
        }
    }
}

impl TransferClient {
    /// Returns whether all work is done. Sets `claimed` to what the next InitProducerId may claim.
    async fn run_until_reinit(
        &mut self,
        claimed: &mut Option<Producer>,
    ) -> Result<bool, Interruption> {
        let mut state = self.init_producer(claimed.take()).await?;
        loop {
            let is_last = !self.env.has_faults();
            let planned = match self.router.actor.rng.u32(..40) {
                _ if is_last => PlannedEnd::Commit,
                0 => PlannedEnd::Abandoned,
                1..4 => PlannedEnd::Replaced,
                4..14 => PlannedEnd::Abort,
                _ => PlannedEnd::Commit,
            };
            let is_owner = matches!(planned, PlannedEnd::Commit | PlannedEnd::Abort);
            *claimed = Some(state.identity.producer).filter(|_| is_owner);
            self.transact(&mut state, planned).await?;
            // In the old protocol, only a new epoch keeps late requests from the next transaction.
            if is_last || !is_owner || self.protocol == Protocol::Old && self.router.has_unanswered
            {
                return Ok(is_last);
            }
            self.router.actor.think_up_to(2 * self.env.plan.session).await;
        }
    }

    async fn init_producer(
        &mut self,
        claimed: Option<Producer>,
    ) -> Result<ProducerState, Interruption> {
        let (id, timeout, protocol) = (self.router.id.clone(), self.timeout, self.protocol);
        let init = self.router.retry(TRANSACTIONS, async |client, node| {
            client.init_transactions(node, &id, timeout, claimed).await
        });
        let producer = init.await?;
        self.router.has_unanswered = false;
        let resumed = self
            .router
            .retry(GROUPS, async |client, node| client.stable_offset(node, &id, LEDGER).await);
        Ok(ProducerState {
            number: resumed.await?.unwrap_or(0),
            identity: TransactionalProducer { id, producer, protocol },
            sequences: BTreeMap::new(),
        })
    }

    async fn transact(
        &mut self,
        state: &mut ProducerState,
        planned: PlannedEnd,
    ) -> Result<(), Interruption> {
        let (by, id) = (state.identity.clone(), self.draw_transfer(state.number));
        tracing::debug!("{by:?} begins transfer {id}");
        let mut deliveries = self.pack(state, id);
        if self.protocol == Protocol::Old {
            self.add_partitions_to_txn(&by, &deliveries).await?;
        }
        let last = deliveries.pop().expect("a transfer has legs");
        for delivery in &deliveries {
            self.deliver(&by, id, delivery).await?;
        }
        self.send_late(&by).await?;
        let next = state.number + 1;
        let commit = async |client: &Client, node| {
            client.commit_offset_in(node, &by, (LEDGER, 0), next).await
        };
        self.router.retry(GROUPS, commit).await?;
        if one_in(&mut self.router.actor.rng, 4) {
            self.router.actor.think_up_to(self.env.plan.session).await;
        }
        let outcome = match planned {
            PlannedEnd::Commit => {
                self.deliver(&by, id, &last).await?;
                self.note(id, Progress::CommitSent);
                Outcome::Commit
            }
            PlannedEnd::Abort => {
                self.race_abort(&by, &last).await;
                Outcome::Abort
            }
            PlannedEnd::Replaced => {
                let (outcome, unsent) = (Outcome::Commit, Some(last));
                self.late = Some(DelayedRequests { from: by, outcome, unsent });
                return Ok(());
            }
            PlannedEnd::Abandoned => {
                self.env.count("bank: transactions abandoned", 1);
                self.late = None;
                self.router.take_new_id();
                return Ok(());
            }
        };
        let ended = self.router.retry(TRANSACTIONS, async |client, node| {
            client.end_transaction(node, &by, outcome).await
        });
        state.identity.producer = ended.await?;
        if self.protocol == Protocol::Bumping {
            state.sequences.clear();
        }
        if outcome == Outcome::Commit {
            self.note(id, Progress::CommitAcknowledged);
            state.number = next;
        }
        if one_in(&mut self.router.actor.rng, 3) {
            self.late = Some(DelayedRequests { from: by, outcome, unsent: None });
        }
        Ok(())
    }

    fn note(&self, id: TransferId, progress: Progress) {
        self.env.history.borrow_mut().bank.transfers[id].progress = progress;
    }

    /// One account pays one or two others, and there may be a receipt.
    fn draw_transfer(&mut self, number: i64) -> TransferId {
        let (actor, owner) = (&mut self.router.actor, self.router.id.clone());
        let all = actor.bank_partitions().into_iter();
        let (ledger, receipts): (Vec<_>, Vec<_>) =
            all.partition(|&it| actor.topic_name(it) == LEDGER);
        let leg =
            |partition, key, amount| Leg { partition, key, amount, offset: None, was_read: false };
        let rng = &mut actor.rng;
        let mut amounts = Vec::from_iter((0..rng.usize(1..=2)).map(|_| rng.i64(1..1000)));
        amounts.push(-amounts.iter().sum::<i64>());
        let mut legs = Vec::from_iter(amounts.into_iter().map(|amount| {
            let account = rng.usize(..ACCOUNTS);
            leg(ledger[account % ledger.len()], format!("account{account}"), amount)
        }));
        for _ in 0..rng.usize(..3) {
            legs.push(leg(one_of(rng, &receipts), format!("slot{}", rng.u8(..6)), 0));
        }
        let transfers = &mut self.env.history.borrow_mut().bank.transfers;
        transfers.push(Transfer { owner, number, legs, progress: Progress::Uncommitted });
        transfers.len() - 1
    }

    /// Makes the batches of a transfer.
    fn pack(&mut self, state: &mut ProducerState, id: TransferId) -> Vec<PartitionBatches> {
        let (actor, bank) = (&mut self.router.actor, &self.env.history.borrow().bank);
        let now = Timestamp(actor.client.host().clock.unix_millis());
        let mut deliveries = BTreeMap::new();
        for (place, &Leg { partition, ref key, .. }) in bank.transfers[id].legs.iter().enumerate() {
            let sequence = state.sequences.entry(partition).or_default();
            let mut batch = BatchBuilder::new()
                .producer(state.identity.producer, Sequence(*sequence))
                .transactional();
            *sequence += 1;
            let value = bank.value(id, place, one_of(&mut actor.rng, &[0, 0, 0, 200, 200, 2500]));
            batch.push(now, Some(key.as_bytes()), Some(value.as_bytes()), &[]);
            let empty = || PartitionBatches { partition, legs: Vec::new(), batches: Vec::new() };
            let delivery = deliveries.entry(partition).or_insert_with(empty);
            delivery.legs.push(place);
            delivery.batches.push(batch.finish());
        }
        let mut deliveries: Vec<_> = deliveries.into_values().collect();
        actor.rng.shuffle(&mut deliveries);
        deliveries
    }

    async fn add_partitions_to_txn(
        &mut self,
        by: &TransactionalProducer,
        deliveries: &[PartitionBatches],
    ) -> Result<(), Interruption> {
        let name = |id: PartitionId| (self.router.actor.topic_name(id), id.index);
        let names = BTreeSet::from_iter(deliveries.iter().map(|it| name(it.partition)));
        let named = Vec::from_iter(names.iter().map(|(topic, index)| (&**topic, *index)));
        let add = async |client: &Client, node| client.add_to_transaction(node, by, &named).await;
        self.router.retry(TRANSACTIONS, add).await?;
        let add = async |client: &Client, node| client.add_group_to_transaction(node, by).await;
        self.router.retry(TRANSACTIONS, add).await
    }

    /// Sends the batches together, and again from the first that failed.
    async fn deliver(
        &mut self,
        by: &TransactionalProducer,
        id: TransferId,
        delivery: &PartitionBatches,
    ) -> Result<(), Interruption> {
        let (partition, mut offsets) = (delivery.partition, Vec::new());
        let named = (&*self.router.actor.topic_name(partition), partition.index);
        let send = async |client: &Client, node| {
            let unsent = &delivery.batches[offsets.len()..];
            let mut answers = client.produce_in(node, by, named, unsent).await?.into_iter();
            answers.try_for_each(|answer| answer.map(|it| offsets.push(it)))
        };
        let leader = Destination::Leader(partition);
        self.router.retry(leader, send).await?;
        let bank = &mut self.env.history.borrow_mut().bank;
        let mut placed = delivery.legs.iter().zip(offsets);
        Ok(placed.try_for_each(|(&leg, offset)| bank.place(id, leg, offset))?)
    }

    /// Sends the batches once, and returns how many were accepted.
    async fn try_once(&self, by: &TransactionalProducer, delivery: &PartitionBatches) -> usize {
        let Some(node) = self.router.known(Destination::Leader(delivery.partition)) else {
            return 0;
        };
        let (actor, partition) = (&self.router.actor, delivery.partition);
        let named = (&*actor.topic_name(partition), partition.index);
        let sent = actor.client.produce_in(node, by, named, &delivery.batches);
        sent.await.iter().flatten().flatten().count()
    }

    /// Asks once to end a transaction, and says whether that was accepted.
    async fn end_once(&self, by: &TransactionalProducer, outcome: Outcome) -> bool {
        let Some(node) = self.router.known(TRANSACTIONS) else {
            return false;
        };
        let client = &self.router.actor.client;
        client.end_transaction(node, by, outcome).await.is_ok()
    }

    /// A batch that comes after its marker must not open a transaction that nothing would end.
    async fn race_abort(&mut self, by: &TransactionalProducer, delivery: &PartitionBatches) {
        let pause = Duration::from_micros(self.router.actor.rng.u64(..3000));
        let send_late_batch = async {
            self.router.actor.client.host().sleep(pause).await;
            self.try_once(by, delivery).await == delivery.batches.len()
        };
        let (accepted, ended) = join(send_late_batch, self.end_once(by, Outcome::Abort)).await;
        self.env.count("bank: batches that lost a race with an abort", usize::from(!accepted));
        // The partition's sequence is in doubt then, too.
        self.router.has_unanswered |= !accepted || !ended;
    }

    async fn send_late(&mut self, current: &TransactionalProducer) -> Result<(), Violation> {
        // The old protocol cannot tell two transactions of one epoch apart.
        let Some(DelayedRequests { from, outcome, unsent }) =
            self.late.take_if(|it| it.from.producer != current.producer)
        else {
            return Ok(());
        };
        let Some(unsent) = unsent else {
            self.env.count("bank: delayed EndTxn", 1);
            self.end_once(&from, outcome).await;
            return Ok(());
        };
        self.env.count("bank: zombies", 1);
        let wrote = self.try_once(&from, &unsent).await > 0;
        let ended = self.end_once(&from, outcome).await;
        require!(
            Check::Fencing,
            !wrote && !ended,
            "{from:?} wrote ({wrote}) or committed ({ended}) after {current:?} began"
        );
        Ok(())
    }
}
