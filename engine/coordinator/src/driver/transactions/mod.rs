//! Drives the rules of transactions, whose records are in `__transaction_state`.
//!
//! A client's request goes to its id's coordinator on this node with [`ask_transaction`]. A
//! partition asks the coordinator, on any node, with [`add_partitions_to_txn`]. What a coordinator
//! decides is carried out by [`markers`].

pub(super) mod add_partitions;
pub(super) mod coordinator;
pub(super) mod markers;
pub(super) mod write_markers;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use skidway_host::{Budget, Instant};
use skidway_protocol::ResponseError::{
    self, InvalidProducerIdMapping, InvalidTxnState, PolicyViolation, ProducerFenced,
};
use skidway_records::{LeaderEpoch, ProducerId};
use skidway_settings::Settings;
use skidway_shard::{ControllerClient, ShardEnv};

use self::coordinator::TransactionRules;
use super::active::{ActiveCoordinators, RequestKind};
use super::routing::on_coordinator;
use super::shard::ShardCoordinators;
use crate::transaction::{Config, Coordinator, TransactionError};
use crate::{Context, Text};

type TxnCoordinator = Rc<super::active::ActiveCoordinator<TransactionRules>>;

/// How long a request waits for the last transaction's markers. They usually take one flush, while a
/// client that is refused backs off for 20 ms or more.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Clients at a limit keep coming, and the log need not say so each time.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// The coordinators of transactions on one shard.
pub(crate) struct Transactions {
    active: ActiveCoordinators<TransactionRules>,
    memory: Budget,
    next_warning: Cell<Instant>,
}

impl Transactions {
    pub(crate) fn new(memory: Budget) -> Self {
        Self { active: ActiveCoordinators::new(), memory, next_warning: Cell::default() }
    }

    /// Starts and stops coordinators as partitions of `__transaction_state` gain and lose their
    /// leadership.
    pub(crate) fn review(&self, shard: &Rc<ShardCoordinators>) {
        let (active, metrics) = (&self.active, shard.env.metrics());
        active.review(shard);
        metrics.transactional_ids.set(active.sum(|it| it.rules.list().len()));
        metrics.open_transactions.set(active.sum(|it| it.rules.open()));
        metrics.completing_transactions.set(active.sum(|it| it.rules.completing()));
        metrics.transaction_memory_bytes.set(self.memory.used_here() as u64);
    }

    /// The replies have no field for the cause.
    fn warn_of_limit(&self, now: Instant, id: &str) {
        if now >= self.next_warning.get() {
            self.next_warning.set(now + WARNING_INTERVAL);
            tracing::warn!(
                ?id,
                used = self.memory.used(),
                limit = self.memory.limit(),
                "refused a transactional producer: transaction.memory is used up, or the \
                 transaction has too many partitions"
            );
        }
    }
}

/// One try at a request, on its coordinator.
pub struct TxnAttempt<'a> {
    /// The state of the partition that has the id.
    pub rules: &'a mut Coordinator,
    /// The time and the topics.
    pub cx: Context<'a>,
    /// The transactional id.
    pub id: &'a str,
    /// A new producer id, if the last try needed one.
    pub fresh: Option<ProducerId>,
    /// For a job to set if its value, though no error, refuses something for good.
    refuses: &'a Cell<bool>,
    env: &'a ShardEnv,
    epoch: LeaderEpoch,
}

/// Runs `job` on the coordinator of `id` until it has a result, and gives that once it may be told.
pub async fn ask_transaction<T: Send + 'static>(
    shard: &Rc<ShardCoordinators>,
    id: &str,
    kind: RequestKind,
    job: impl Fn(TxnAttempt) -> Result<T, TransactionError> + Send + 'static,
) -> Result<T, ResponseError> {
    Coordinator::check_id(id)?;
    let ask = move |shard: Rc<ShardCoordinators>, coordinator: TxnCoordinator, id: Text| async move {
        let (deadline, mut fresh) = (shard.env.host.now() + TIMEOUT, None);
        let refuses = Cell::new(false);
        let result = loop {
            coordinator.admit(kind)?;
            let attempt = |it: &mut TransactionRules, cx: Context| {
                job(TxnAttempt {
                    rules: &mut it.rules,
                    cx,
                    id: &id,
                    fresh,
                    refuses: &refuses,
                    env: &shard.env,
                    epoch: coordinator.writer.partition.leader_epoch(),
                })
            };
            match coordinator.with(&shard, attempt)? {
                Ok(value) => break Ok(value),
                Err(TransactionError::Error(error)) => break Err(error),
                Err(TransactionError::NeedsProducerId) => {
                    fresh = Some(producer_id(&shard.env).await?)
                }
                Err(TransactionError::Completing) => {
                    let completion = coordinator.with(&shard, |it, _| it.completion(&id))?;
                    let waited = shard.env.host.before(deadline, completion).await;
                    let _ = waited.ok_or(ResponseError::ConcurrentTransactions)?;
                }
            }
        };
        match result {
            // Clients give up on these, so they must not come from a coordinator that was replaced.
            Err(ProducerFenced | InvalidProducerIdMapping | InvalidTxnState) => {
                coordinator.admit(RequestKind::Write)?;
                coordinator.with(&shard, |it, cx| it.rules.rewrite_state(cx, &id))?;
            }
            Err(PolicyViolation) => shard.transactions.warn_of_limit(shard.env.host.now(), &id),
            Ok(_) if refuses.get() => coordinator.confirm().await?,
            _ => {}
        }
        coordinator.committed(&id).await.and(result)
    };
    on_coordinator(shard, Text::from(id), ask).await
}

/// A producer id that nobody has had.
pub async fn producer_id(env: &ShardEnv) -> Result<ProducerId, ResponseError> {
    let id = env.on_lifecycle_thread(ControllerClient::producer_id).await;
    // Clients retry this one, as they would while Kafka waits for a block of ids.
    id.ok_or(ResponseError::CoordinatorLoadInProgress)
}

/// The node's settings for transactions.
pub fn transaction_config(settings: &Settings) -> Config {
    Config {
        max_timeout: settings.transaction_max_timeout,
        id_expiration: settings.transactional_id_expiration,
        expiration_check_interval: settings.transactional_id_check_interval,
    }
}
