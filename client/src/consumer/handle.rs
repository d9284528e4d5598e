//! The consumer's public API.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use super::assignment::not_assigned;
use super::commits::Committing;
use super::cursor::Cursor;
use super::lifetime::CloseOnDrop;
use super::state::{ConsumerState, Mode, Shared, Topics};
use super::{Event, Offsets, Seek, no_group};
use crate::config::require;
use crate::{Error, ErrorKind, GroupMetadata, Result, TopicPartition};

/// The longest name that a topic may have.
const MAX_TOPIC_SIZE: usize = 249;

/// Reads records. Either [`subscribe`](Self::subscribe) and let a group assign the partitions, or
/// [`assign`](Self::assign) them yourself. Then [`poll`](Self::poll), and finally
/// [`close`](Self::close). Fetches, heartbeats and commits run in the background.
///
/// Clones are cheap and are the same consumer. Poll from one task only, because each poll marks the
/// previous event as processed. Any task may commit, seek or pause. Every future is safe to drop. A
/// dropped consumer closes in the background, as long as its executor runs, and does not count the
/// last poll's records as processed.
///
/// ```no_run
/// use skidway_client::Consumer;
/// use skidway_client::consumer::{Event, OffsetReset};
///
/// # async fn example() -> skidway_client::Result<()> {
/// let consumer = Consumer::builder("127.0.0.1:9092")
///     .group("billing")
///     .offset_reset(OffsetReset::Earliest)
///     .build()?;
/// consumer.subscribe(["orders"])?;
/// loop {
///     if let Event::Records(records) = consumer.poll().await? {
///         for record in &records {
///             println!("{}: {:?}", record.offset(), record.value());
///         }
///     }
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct Consumer(pub(super) Arc<CloseOnDrop>);

impl Consumer {
    pub(super) fn shared(&self) -> &Shared {
        &self.0.0
    }

    /// Joins the group to read these topics, replacing any earlier subscription. With no topics, it
    /// releases its partitions and leaves. It waits for a topic that does not exist.
    ///
    /// It fails if there is no group, or if partitions were ever [assigned](Self::assign).
    pub fn subscribe(&self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let Shared { client, options, .. } = self.shared();
        options.group.as_ref().ok_or_else(no_group)?;
        let topics: Topics = topics.into_iter().map(|it| it.as_ref().into()).collect();
        topics.iter().try_for_each(|topic| check_topic(topic))?;
        self.change(|state| {
            match &state.mode {
                Mode::Undecided => {}
                Mode::Assigned => return Err(mixed_modes()),
                Mode::Subscribed(old) => old.difference(&topics).for_each(|it| client.unwatch(it)),
            }
            topics.iter().for_each(|topic| client.watch(topic));
            state.mode = Mode::Subscribed(Arc::new(topics));
            Ok(())
        })
    }

    /// Adds partitions to read, each from the given position, without joining a group. It waits for
    /// one that does not exist. It fails if the consumer ever [subscribed](Self::subscribe).
    ///
    /// ```no_run
    /// # use skidway_client::{Consumer, consumer::Seek};
    /// # async fn example(consumer: Consumer) -> skidway_client::Result<()> {
    /// let partitions = consumer.partitions("orders").await?;
    /// consumer.assign(partitions.into_iter().map(|it| (it, Seek::Beginning)))?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn assign(&self, starts: impl IntoIterator<Item = (TopicPartition, Seek)>) -> Result<()> {
        let starts: Vec<_> = starts.into_iter().collect();
        for (partition, start) in &starts {
            check_partition(partition)?;
            check_seek(*start)?;
        }
        self.change(|state| {
            choose_assigning(state)?;
            for (partition, start) in starts {
                self.shared().client.watch(partition.topic());
                state.assignment.add(partition, start);
            }
            Ok(())
        })
    }

    /// Stops reading partitions that were [assigned](Self::assign).
    pub fn unassign(&self, partitions: &[TopicPartition]) -> Result<()> {
        let Shared { client, options, .. } = self.shared();
        self.change(|state| {
            choose_assigning(state)?;
            if options.auto_commit.is_some() {
                drop(state.commit_processed(|it| partitions.contains(it)));
            }
            state.assignment.remove(partitions);
            let kept: Topics = state.assignment.partitions().map(|it| it.topic.clone()).collect();
            let dropped = partitions.iter().filter(|it| !kept.contains(it.topic()));
            dropped.for_each(|partition| client.unwatch(partition.topic()));
            Ok(())
        })
    }

    /// Waits for the next event. If the future is dropped, the event goes to the next poll.
    ///
    /// Temporary errors, such as a broker that is down, are logged and retried. After an error you
    /// can poll again; the error repeats as long as its cause lasts. Only
    /// [`Fenced`](ErrorKind::Fenced) and [`Closed`](ErrorKind::Closed) are final.
    pub async fn poll(&self) -> Result<Event> {
        poll_fn(|cx| self.shared().poll(cx)).await
    }

    /// Like [`poll`](Self::poll), but returns `None` if no event arrives within `timeout`.
    pub async fn poll_timeout(&self, timeout: Duration) -> Result<Option<Event>> {
        let client = &self.shared().client;
        client.before(client.now() + timeout, self.poll()).await.transpose()
    }

    /// Moves a partition's position. No later poll returns records from the old position.
    pub fn seek(&self, partition: &TopicPartition, to: Seek) -> Result<()> {
        check_seek(to)?;
        self.edit(partition, |cursor| cursor.seek(to))
    }

    /// Stops polls from returning a partition until it is resumed, or revoked and assigned again.
    pub fn pause(&self, partition: &TopicPartition) -> Result<()> {
        self.edit(partition, |cursor| cursor.paused = true)
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self, partition: &TopicPartition) -> Result<()> {
        self.edit(partition, |cursor| cursor.paused = false)
    }

    /// The assigned partitions, in order.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.shared().lock().assignment.partitions().cloned().collect()
    }

    /// The next offset to be polled. `None` if the partition is unassigned or has no position yet.
    pub fn position(&self, partition: &TopicPartition) -> Option<i64> {
        Some(self.shared().lock().assignment.get(partition).ok()?.position()?.offset)
    }

    /// Every position that is known: what [`commit`](Self::commit) would commit.
    pub fn positions(&self) -> Offsets {
        self.shared().lock().assignment.positions()
    }

    /// What a transaction needs to commit this consumer's offsets. `None` without a group. Call it
    /// in each transaction, before polling again.
    pub fn group_metadata(&self) -> Option<GroupMetadata> {
        self.shared().lock().identity.clone()
    }

    /// Commits the position after all that has been polled. See
    /// [`commit_offsets`](Self::commit_offsets).
    pub fn commit(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.queue_commit(|state| state.assignment.positions()).outcome()
    }

    /// Commits these offsets for the group. This call queues the commit, which is sent even if the
    /// future is dropped. Commits take effect in the order of the calls.
    ///
    /// It fails with [`Rebalanced`](ErrorKind::Rebalanced) if the consumer subscribes and no longer
    /// owns one of the partitions.
    pub fn commit_offsets(
        &self,
        offsets: &Offsets,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        self.queue_commit(|_| offsets.clone()).outcome()
    }

    /// Waits for pending commits, leaves the group and disconnects. With automatic commits, it
    /// first commits all that was polled, and fails if that fails or takes longer than
    /// `request_timeout`.
    pub async fn close(&self) -> Result<()> {
        self.0.begin_closing(true);
        self.shared().find(|state| state.closed.clone()).await
    }

    fn change<T>(&self, change: impl FnOnce(&mut ConsumerState) -> Result<T>) -> Result<T> {
        self.shared().update(|state| state.check_open().and_then(|()| change(state)))
    }

    fn edit(&self, partition: &TopicPartition, change: impl FnOnce(&mut Cursor)) -> Result<()> {
        self.change(|state| {
            state.assignment.edit(partition, change).ok_or_else(|| not_assigned(partition))
        })
    }

    fn queue_commit(&self, offsets: impl FnOnce(&ConsumerState) -> Offsets) -> Committing {
        let queued = self.change(|state| {
            state.identity.as_ref().ok_or_else(no_group)?;
            let offsets = offsets(state);
            for (partition, commit) in &offsets {
                check_partition(partition)?;
                require(commit.offset >= 0, "a committed offset cannot be negative")?;
            }
            state.check_may_commit(&offsets)?;
            Ok(state.commit(offsets))
        });
        queued.unwrap_or_else(|error| Committing::done(Err(error)))
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("client", &self.shared().client)
            .field("group", &self.shared().options.group)
            .finish_non_exhaustive()
    }
}

fn choose_assigning(state: &mut ConsumerState) -> Result<()> {
    if let Mode::Subscribed(_) = state.mode {
        return Err(mixed_modes());
    }
    state.mode = Mode::Assigned;
    Ok(())
}

fn mixed_modes() -> Error {
    Error::new(ErrorKind::InvalidState, "a consumer cannot use both subscribe and assign")
}

pub(super) fn check_topic(topic: &str) -> Result<()> {
    require((1..=MAX_TOPIC_SIZE).contains(&topic.len()), "a topic's name must have 1 to 249 bytes")
}

pub(super) fn check_partition(partition: &TopicPartition) -> Result<()> {
    check_topic(partition.topic())?;
    require(partition.partition() >= 0, "a partition's number cannot be negative")
}

fn check_seek(to: Seek) -> Result<()> {
    let is_negative = matches!(to, Seek::Offset(..0) | Seek::Time(..0));
    require(!is_negative, "cannot seek to a negative offset or time")
}
