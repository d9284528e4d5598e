//! The transactional ids of one partition, as a [`ActiveCoordinator`] drives them.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::channel::oneshot;
use skidway_host::Instant;
use skidway_metadata::Topic;
use skidway_records::CheckedBatch;

use super::{TxnCoordinator, markers, transaction_config};
use crate::driver::active::{ActiveCoordinators, StateMachine};
use crate::driver::context::in_context;
use crate::driver::load::{each_record, in_steps, read_log};
use crate::driver::shard::ShardCoordinators;
use crate::driver::writer::PartitionWriter;
use crate::transaction::{Coordinator, Loader};
use crate::{Context, Round, Text};

/// A coordinator, and the requests that wait for its markers.
pub struct TransactionRules {
    /// The state of those ids.
    pub rules: Coordinator,
    waiting: BTreeMap<Text, Vec<oneshot::Sender<()>>>,
    timed_out: Vec<Text>,
}

impl TransactionRules {
    /// Ends when the prepared transaction of `id` is complete, or the leadership is lost.
    pub(super) fn completion(&mut self, id: &Text) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        let waiting = self.waiting.entry(id.clone()).or_default();
        waiting.retain(|sender| !sender.is_canceled());
        waiting.push(sender);
        receiver
    }

    pub(super) fn on_markers_written(&mut self, cx: Context, id: &str) {
        self.rules.on_markers_written(cx, id);
        // Dropping a sender wakes its receiver.
        self.waiting.remove(id);
    }
}

impl StateMachine for TransactionRules {
    const TOPIC: &str = Topic::TRANSACTION_STATE;

    fn active(shard: &ShardCoordinators) -> &ActiveCoordinators<Self> {
        &shard.transactions.active
    }

    async fn load(shard: &ShardCoordinators, writer: &PartitionWriter) -> Option<Self> {
        let mut loader = Loader::default();
        read_log(&shard.loads, writer, |batch, codecs| {
            each_record(batch, codecs, |key, record| loader.replay(key, record.value))
        })
        .await?;
        let (config, memory) =
            (transaction_config(&shard.env.settings), shard.transactions.memory.clone());
        let mut resuming = in_context(&shard.env, |cx| loader.resume(cx, config, memory));
        in_steps(&shard.loads, |cx| resuming.step(cx)).await;
        shard.env.metrics().transaction_coordinator_loads.add(1);
        Some(Self {
            rules: in_context(&shard.env, |cx| resuming.finish(cx)),
            waiting: BTreeMap::new(),
            timed_out: Vec::new(),
        })
    }

    fn next_deadline(&self) -> Instant {
        self.rules.next_deadline()
    }

    fn on_deadline(&mut self, cx: Context) {
        self.timed_out = self.rules.on_deadline(cx);
    }

    fn backlog(&self) -> usize {
        self.rules.backlog()
    }

    fn take_batches(&mut self) -> (Round, Vec<CheckedBatch>) {
        self.rules.take_batches()
    }

    fn on_committed(&mut self, round: Round) {
        self.rules.on_committed(round);
    }

    fn last_write(&self, id: &str) -> Round {
        self.rules.last_write(id)
    }

    fn follow_up(&mut self, shard: &Rc<ShardCoordinators>, coordinator: &TxnCoordinator) {
        while let Some(decision) = self.rules.next_decision() {
            let (owner, coordinator) = (Rc::clone(shard), Rc::clone(coordinator));
            shard.env.host.spawn(markers::send_markers(owner, coordinator, decision));
        }
        let (counted, metrics) = (self.rules.take_counters(), shard.env.metrics());
        metrics.transactions_committed.add(counted.committed);
        metrics.transactions_aborted.add(counted.aborted);
        for id in self.timed_out.drain(..) {
            metrics.transactions_timed_out.add(1);
            tracing::info!(?id, "aborting a transaction that has run out of time");
        }
    }
}
