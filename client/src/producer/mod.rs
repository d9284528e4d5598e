//! Sending records. Start with [`Producer`].

mod batch;
#[cfg(feature = "tokio")]
pub(crate) mod blocking;
mod builder;
mod channel;
mod coordinator;
mod delivery;
mod dispatch;
mod partitioner;
mod queue;
mod record;
mod requests;
mod send_order;
mod sender;
mod state;
mod topic;
mod transaction;

use std::fmt;
use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use skidway_records::Outcome;

pub use builder::{Acks, Compression, Keyless, ProducerBuilder};
pub use delivery::{Delivery, Receipt};
pub use record::Record;

use self::builder::Config;
use self::send_order::SendOrder;
use self::sender::Sender;
use self::state::ProducerState;
use self::transaction::GroupOffsets;
use crate::client::Client;
use crate::config::require;
use crate::sync::lock;
use crate::time::Instant;
use crate::{Commit, Error, ErrorKind, GroupMetadata, Result, TopicPartition};

/// Sends records: by default each exactly once and, within a partition, in order.
///
/// Sending has two steps. [`send`](Self::send) copies a record into the producer's buffer, and
/// the [`Delivery`] that it returns completes when the broker has acknowledged the record. Send
/// many before awaiting any, and they share requests.
///
/// ```no_run
/// use skidway_client::producer::{Producer, Record};
///
/// # async fn example() -> skidway_client::Result<()> {
/// let producer = Producer::builder("127.0.0.1:9092").connect().await?;
/// let delivery = producer.send(Record::to("orders").key("order-17").value("paid")).await?;
/// println!("stored at offset {:?}", delivery.await?.offset);
/// producer.close().await
/// # }
/// ```
///
/// Clones share one buffer and one set of connections. When the last is dropped, buffered records
/// are still sent as long as the executor runs, but failures are not reported: prefer
/// [`close`](Self::close). Give each task a clone, so that its sends never wait for another's.
pub struct Producer {
    owner: Arc<CloseOnDrop>,
    send_order: SendOrder,
    /// How many failed records this handle has been told of.
    failures_seen: AtomicU64,
}

impl Clone for Producer {
    fn clone(&self) -> Self {
        Self::handle(Arc::clone(&self.owner))
    }
}

struct CloseOnDrop(Arc<Shared>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        lock(&self.0.state).close(Instant::NEVER);
    }
}

struct Shared {
    client: Client,
    config: Config,
    state: Mutex<ProducerState>,
}

impl Producer {
    fn start(client: Client, config: Config) -> Self {
        let shared =
            Arc::new(Shared { state: Mutex::new(ProducerState::new(&config)), client, config });
        shared.client.spawn(Sender::new(shared.clone()));
        if shared.config.idempotent {
            shared.client.spawn(coordinator::run(shared.clone()));
        }
        Self::handle(Arc::new(CloseOnDrop(shared)))
    }

    fn handle(owner: Arc<CloseOnDrop>) -> Self {
        let failures_seen = AtomicU64::new(lock(&owner.0.state).reported);
        Self { owner, send_order: SendOrder::default(), failures_seen }
    }

    #[inline]
    fn shared(&self) -> &Shared {
        &self.owner.0
    }

    async fn ready(&self) -> Result<()> {
        self.shared().client.verify().await?;
        if self.shared().config.transactional_id.is_none() {
            return Ok(());
        }
        let identified = self.wait_for_coordinator("getting a producer id", |state| {
            state.check_open()?;
            state.identity.producer.map_or(Poll::Pending, |_| Poll::Ready(Ok(())))
        });
        identified.await
    }

    /// Puts a record into the buffer, waiting up to `max_block` for room.
    ///
    /// If this fails or is dropped, the record was not taken and will not be sent. One handle's
    /// records are taken in the order in which their sends were first polled.
    pub async fn send(&self, mut record: Record<'_>) -> Result<Delivery> {
        let shared @ Shared { client, config, .. } = self.shared();
        self.prepare(&mut record)?;
        if self.send_order.is_empty() {
            let mut state = lock(&shared.state);
            if !state.should_yield()
                && let Some(delivery) = state.accept(&record, config, client)?
            {
                return Ok(delivery);
            }
        }
        let (waiting, deadline) = (self.send_order.join(), client.now() + config.max_block);
        yield_now().await;
        client.before(deadline, waiting.turn()).await;
        let accepted = self.wait(deadline, |state| {
            state.accept(&record, config, client).transpose().map_or(Poll::Pending, Poll::Ready)
        });
        accepted.await.unwrap_or_else(|| Err(self.buffer_full()))
    }

    /// Puts a record into the buffer, or fails with [`ErrorKind::BufferFull`]. It never waits, not
    /// even for the topic's metadata.
    pub fn try_send(&self, mut record: Record<'_>) -> Result<Delivery> {
        let shared @ Shared { client, config, .. } = self.shared();
        self.prepare(&mut record)?;
        let accepted = lock(&shared.state).accept(&record, config, client)?;
        accepted.ok_or_else(|| self.buffer_full())
    }

    /// Sends what is in the buffer without lingering, and waits until each of those records has
    /// been acknowledged or has failed, which takes no longer than `delivery_timeout`.
    ///
    /// It fails if a record of any clone has failed since this handle's last flush.
    pub async fn flush(&self) -> Result<()> {
        let (mark, failures_seen) = {
            let mut state = lock(&self.shared().state);
            (state.stop_lingering(), self.failures_seen.load(Relaxed).max(state.aborted))
        };
        self.wait_for_ever(|state| self.poll_flushed(state, mark, failures_seen)).await
    }

    /// Refuses further records from all clones, [flushes](Self::flush), and disconnects. An open
    /// transaction is aborted.
    pub async fn close(&self) -> Result<()> {
        self.close_within(Duration::MAX).await
    }

    /// Like [`close`](Self::close), but after `limit` the remaining records fail with
    /// [`ErrorKind::Closed`]. Those that were in flight may have been stored.
    pub async fn close_within(&self, limit: Duration) -> Result<()> {
        let failures_seen = self.failures_seen.load(Relaxed);
        lock(&self.shared().state).close(self.shared().client.now() + limit);
        let stopped = self.wait_for_ever(|state| {
            if state.stopped {
                self.poll_flushed(state, u64::MAX, failures_seen.max(state.aborted))
            } else {
                Poll::Pending
            }
        });
        stopped.await
    }

    fn poll_flushed(
        &self,
        state: &mut ProducerState,
        mark: u64,
        failures_seen: u64,
    ) -> Poll<Result<()>> {
        let outcome = std::task::ready!(state.poll_flushed(mark, failures_seen));
        self.failures_seen.store(state.reported, Relaxed);
        Poll::Ready(outcome)
    }

    /// How many partitions a topic has.
    pub async fn partition_count(&self, topic: &str) -> Result<i32> {
        let Shared { client, config, .. } = self.shared();
        state::check_topic_name(topic)?;
        let mut retry = client.retry(config.max_block).fail_if_unreachable();
        let give_up_at = client.now() + config.unknown_topic_timeout;
        loop {
            match client.topic(topic).await {
                Ok(topic) => return Ok(topic.partitions.len() as i32),
                Err(error) if error.kind() == ErrorKind::NotFound && client.now() >= give_up_at => {
                    return Err(error);
                }
                Err(error) => retry.after(error).await?,
            }
        }
    }

    #[inline]
    fn prepare(&self, record: &mut Record<'_>) -> Result<()> {
        let now = || self.shared().client.unix_millis();
        let timestamp = *record.timestamp.get_or_insert_with(now);
        require(timestamp >= 0, "a record's timestamp cannot be negative")?;
        require(record.partition.unwrap_or(0) >= 0, "a partition's number cannot be negative")
    }

    /// Created once, since a caller that sheds load may get this error for every record.
    fn buffer_full(&self) -> Error {
        static FULL: std::sync::LazyLock<Error> = std::sync::LazyLock::new(|| {
            let message = "the producer's buffer is full: the brokers are slow or unreachable";
            Error::new(ErrorKind::BufferFull, message)
        });
        FULL.clone()
    }

    /// Only for what the sender task completes in bounded time. If dropped, it fails everything.
    async fn wait_for_ever<T>(&self, mut check: impl FnMut(&mut ProducerState) -> Poll<T>) -> T {
        let checked = poll_fn(|cx| {
            let mut state = lock(&self.shared().state);
            let outcome = check(&mut state);
            if outcome.is_pending() {
                state.tracker.callers.add(cx);
            }
            outcome
        });
        checked.await
    }

    async fn wait<T>(
        &self,
        deadline: Instant,
        check: impl FnMut(&mut ProducerState) -> Poll<Result<T>>,
    ) -> Option<Result<T>> {
        let client = &self.shared().client;
        let outcome = client.before(deadline, self.wait_for_ever(check)).await;
        outcome.or_else(|| client.is_stopped().then(|| Err(Error::closed())))
    }

    async fn wait_for_coordinator(
        &self,
        doing: &str,
        check: impl FnMut(&mut ProducerState) -> Poll<Result<()>>,
    ) -> Result<()> {
        let limit = self.shared().config.max_block;
        let deadline = self.shared().client.now() + limit;
        self.wait(deadline, check).await.unwrap_or_else(|| {
            let last_error = lock(&self.shared().state).identity.last_error.clone();
            let cause =
                last_error.unwrap_or_else(|| Error::new(ErrorKind::TimedOut, "no answer yet"));
            let error = cause.context(format_args!("still {doing} after {limit:?}"));
            Err(error.with_kind(ErrorKind::TimedOut))
        })
    }
}

/// Transactions, for a producer with a [`transactional_id`](ProducerBuilder::transactional_id).
///
/// After an error from any of these or from a send, its [`kind`](Error::kind) says what to do:
///
/// | Kind | What to do |
/// |---|---|
/// | [`MustAbort`](ErrorKind::MustAbort) | Abort, then begin again |
/// | [`TimedOut`](ErrorKind::TimedOut) | Make the same call again; it goes on in the background, as it does if it is dropped |
/// | [`Fenced`](ErrorKind::Fenced) | Stop: the producer can do nothing more |
///
/// ```no_run
/// use skidway_client::ErrorKind;
/// use skidway_client::producer::{Producer, Record};
///
/// # async fn example() -> skidway_client::Result<()> {
/// let producer = Producer::builder("127.0.0.1:9092").transactional_id("till-1").connect().await?;
/// producer.begin_transaction().await?;
/// let transfer = async {
///     producer.send(Record::to("debits").key("ada").value("10")).await?;
///     producer.send(Record::to("credits").key("bob").value("10")).await?;
///     producer.commit_transaction().await
/// };
/// match transfer.await {
///     Err(error) if error.kind() == ErrorKind::MustAbort => producer.abort_transaction().await,
///     outcome => outcome,
/// }
/// # }
/// ```
impl Producer {
    /// Opens a transaction, once the previous one has ended. Records from all clones belong to it.
    pub async fn begin_transaction(&self) -> Result<()> {
        let begun = self.wait_for_coordinator("preparing for a transaction", |state| {
            state.check_open()?;
            let ready = state.identity.producer.is_some();
            state.transaction()?.begin(ready)
        });
        begun.await
    }

    /// Makes a consumer's offsets part of the transaction: the group resumes from them if, and only
    /// if, it commits.
    pub async fn send_offsets(
        &self,
        group: &GroupMetadata,
        offsets: impl IntoIterator<Item = (TopicPartition, Commit)>,
    ) -> Result<()> {
        let commits = Vec::from_iter(std::collections::BTreeMap::from_iter(offsets));
        let number = {
            let mut state = lock(&self.shared().state);
            state.coordinator.wake();
            let transaction = state.transaction()?;
            transaction.admit()?;
            if !commits.is_empty() {
                transaction.offsets.push_back(GroupOffsets { group: group.clone(), commits });
            }
            transaction.number
        };
        let added = |state: &mut ProducerState| state.transaction()?.poll_offsets(number);
        self.wait_for_coordinator("sending offsets", added).await
    }

    /// Sends the transaction's records, and commits it if all of them are stored.
    pub async fn commit_transaction(&self) -> Result<()> {
        self.end_transaction(Outcome::Commit, "committing").await
    }

    /// Drops the records that have not been sent, and hides the rest from `read_committed` readers.
    pub async fn abort_transaction(&self) -> Result<()> {
        self.end_transaction(Outcome::Abort, "aborting").await
    }

    async fn end_transaction(&self, outcome: Outcome, doing: &str) -> Result<()> {
        let number = {
            let mut state = lock(&self.shared().state);
            state.transaction()?.end(outcome)?;
            state.stop_lingering();
            state.sender.wake();
            state.transaction()?.number
        };
        let ended = self.wait_for_coordinator(doing, |state| {
            // A completed outcome is reported even if the producer has failed or closed since.
            let transaction = state.transaction.as_ref();
            match transaction.map(|it| it.poll_end(number, outcome)) {
                Some(Poll::Ready(Ok(()))) => Poll::Ready(Ok(())),
                _ => state.transaction()?.poll_end(number, outcome),
            }
        });
        ended.await
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Producer").field(&self.shared().client).finish()
    }
}

/// Lets the executor's other tasks run, the client's own among them.
async fn yield_now() {
    let mut yielded = false;
    let once = poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    });
    once.await;
}
