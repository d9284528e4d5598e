//! Drives the rules of transactions, whose records are in `__transaction_state`.
//!
//! A client's request goes to its id's coordinator on this node with [`ask`]. A partition asks the
//! coordinator, on any node, with [`enlist`]. What a coordinator decides is carried out by [`markers`].

mod coordinator;
mod enlist;
mod markers;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use skidway_coordinator::transaction::{Config, Coordinator, Refusal};
use skidway_coordinator::{Context, Text};
use skidway_host::{Budget, Instant};
use skidway_protocol::ResponseError::{
    self, InvalidProducerIdMapping, InvalidTxnState, PolicyViolation, ProducerFenced,
};
use skidway_records::{LeaderEpoch, ProducerId};
use skidway_settings::Settings;

pub(crate) use self::coordinator::TransactionRules;
pub(crate) use self::enlist::AddPartitionsService;
pub(crate) use self::enlist::enlist;
pub(crate) use self::markers::WriteMarkersService;
use crate::coordination::{self, ActiveCoordinators, RequestKind, on_coordinator};
use crate::shard::Shard;
use crate::supervisor::BrokerLifecycle;

type ActiveCoordinator = Rc<coordination::ActiveCoordinator<TransactionRules>>;

/// How long a request waits for the last transaction's markers. They usually take one flush, while a
/// client that is turned away backs off for 20 ms or more.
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
    pub(crate) fn new(memory: usize) -> Self {
        Self {
            active: ActiveCoordinators::new(),
            memory: Budget::new(memory),
            next_warning: Cell::default(),
        }
    }

    /// Begins and ends terms as partitions of `__transaction_state` gain and lose their leadership.
    pub(crate) fn review(&self, shard: &Rc<Shard>) {
        let (active, metrics) = (&self.active, shard.metrics());
        active.review(shard);
        (metrics.transactional_ids).set(active.sum(|it| it.rules.list().len()));
        (metrics.open_transactions).set(active.sum(|it| it.rules.open()));
        (metrics.completing_transactions).set(active.sum(|it| it.rules.completing()));
        (metrics.transaction_memory_bytes).set(self.memory.used() as u64);
    }

    /// The replies have no field for the cause.
    fn warn_of_limit(&self, now: Instant, id: &str) {
        if now >= self.next_warning.get() {
            self.next_warning.set(now + WARNING_INTERVAL);
            tracing::warn!(
                ?id,
                used = self.memory.used(),
                share = self.memory.limit(),
                "refused a transactional producer: the shard's share of transaction.memory is \
                 spent, or the transaction has too many partitions"
            );
        }
    }
}

/// One try at a request, on its coordinator.
pub(crate) struct TxnAttempt<'a> {
    pub(crate) rules: &'a mut Coordinator,
    pub(crate) cx: Context<'a>,
    pub(crate) id: &'a str,
    /// A new producer id, if the last try needed one.
    pub(crate) fresh: Option<ProducerId>,
    /// For a job to set if its value, though no error, refuses something for good.
    refuses: &'a Cell<bool>,
    shard: &'a Shard,
    epoch: LeaderEpoch,
}

/// Runs `job` on the coordinator of `id` until it has a result, and gives that once it may be told.
pub(crate) async fn ask<T: Send + 'static>(
    shard: &Rc<Shard>,
    id: &str,
    access: RequestKind,
    job: impl Fn(TxnAttempt) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, ResponseError> {
    Coordinator::check_id(id)?;
    let ask = move |shard: Rc<Shard>, coordinator: ActiveCoordinator, id: Text| async move {
        let (deadline, mut fresh) = (shard.host.now() + TIMEOUT, None);
        let refuses = Cell::new(false);
        let result = loop {
            coordinator.admit(access)?;
            let attempt = |it: &mut TransactionRules, cx: Context| {
                job(TxnAttempt {
                    rules: &mut it.rules,
                    cx,
                    id: &id,
                    fresh,
                    refuses: &refuses,
                    shard: &shard,
                    epoch: coordinator.writer.partition.leader_epoch(),
                })
            };
            match coordinator.with(&shard, attempt)? {
                Ok(value) => break Ok(value),
                Err(Refusal::Error(error)) => break Err(error),
                Err(Refusal::NeedsProducerId) => fresh = Some(producer_id(&shard).await?),
                Err(Refusal::Completing) => {
                    let completion = coordinator.with(&shard, |it, _| it.completion(&id))?;
                    let waited = shard.host.before(deadline, completion).await;
                    let _ = waited.ok_or(ResponseError::ConcurrentTransactions)?;
                }
            }
        };
        match result {
            // Clients give up on these, so they must not come from a coordinator that was replaced.
            Err(ProducerFenced | InvalidProducerIdMapping | InvalidTxnState) => {
                coordinator.admit(RequestKind::Write)?;
                coordinator.with(&shard, |it, cx| it.rules.restate(cx, &id))?;
            }
            Err(PolicyViolation) => shard.transactions.warn_of_limit(shard.host.now(), &id),
            Ok(_) if refuses.get() => coordinator.confirm(&shard).await?,
            _ => {}
        }
        coordinator.committed(&id).await.and(result)
    };
    on_coordinator(shard, Text::from(id), ask).await
}

/// A producer id that nobody has had.
pub(crate) async fn producer_id(shard: &Shard) -> Result<ProducerId, ResponseError> {
    let id = shard.on_supervisor(BrokerLifecycle::producer_id).await;
    // Clients retry this one, as they would while Kafka waits for a block of ids.
    id.ok_or(ResponseError::CoordinatorLoadInProgress)
}

pub(crate) fn config(settings: &Settings) -> Config {
    Config {
        max_timeout: settings.transaction_max_timeout,
        id_expiration: settings.transactional_id_expiration,
        expiration_check_interval: settings.transactional_id_check_interval,
    }
}
