//! The consumer as a program sees it.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use super::assignment::not_assigned;
use super::commits::Committing;
use super::cursor::{Cursor, EARLIEST, LATEST};
use super::lifetime::CloseOnDrop;
use super::state::{ConsumerState, Mode, Shared, Topics};
use super::{ConsumerBuilder, Event, Offsets, Seek, no_group};
use crate::config::require;
use crate::{Error, ErrorKind, GroupMetadata, Result, TopicPartition};

/// The longest name that a topic may have.
const MAX_TOPIC_SIZE: usize = 249;

/// Reads records. Either [`subscribe`](Self::subscribe) and let a group share out the partitions,
/// or [`assign`](Self::assign) them yourself; then [`poll`](Self::poll), and at last
/// [`close`](Self::close). Fetches, heartbeats and commits go on in the background.
///
/// Clones are cheap and are the same consumer. One task should poll, since each poll says that the
/// last one's event has been dealt with; any may commit, seek or pause. Every future is safe to
/// drop. A consumer that is dropped closes in the background, for as long as its executor runs,
/// and does not count the last poll's records as processed.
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
    /// Starts to make a consumer. `bootstrap` is a list of `host:port`, with commas between.
    pub fn builder(bootstrap: &str) -> ConsumerBuilder {
        ConsumerBuilder::new(bootstrap)
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.0.0
    }

    /// Joins the group to read these topics, in place of any named before. With none it gives up
    /// its partitions and leaves. A topic that does not exist is waited for.
    ///
    /// It fails if there is no group, or if partitions were ever [assigned](Self::assign).
    pub fn subscribe(&self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let Shared {
            client, options, ..
        } = self.shared();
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

    /// Reads these partitions too, each from where it says, without joining a group. One that
    /// does not exist is waited for. It fails if the consumer ever [subscribed](Self::subscribe).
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
        let Shared {
            client, options, ..
        } = self.shared();
        self.change(|state| {
            choose_assigning(state)?;
            if options.auto_commit.is_some() {
                drop(state.commit_processed(|it| partitions.contains(it)));
            }
            state.assignment.remove(partitions);
            let kept: Topics = (state.assignment.partitions().map(|it| it.topic.clone())).collect();
            let dropped = partitions.iter().filter(|it| !kept.contains(it.topic()));
            dropped.for_each(|partition| client.unwatch(partition.topic()));
            Ok(())
        })
    }

    /// Waits for the next event. If the future is dropped, the event goes to the next poll.
    ///
    /// Trouble that may pass, such as a broker that is down, is logged and waited out. After an
    /// error the consumer can be polled again, and the error comes again for as long as its cause
    /// lasts; only [`Fenced`](ErrorKind::Fenced) and [`Closed`](ErrorKind::Closed) are final.
    pub async fn poll(&self) -> Result<Event> {
        poll_fn(|cx| self.shared().poll(cx)).await
    }

    /// As [`poll`](Self::poll), but gives `None` if nothing comes in time.
    pub async fn poll_timeout(&self, timeout: Duration) -> Result<Option<Event>> {
        let client = &self.shared().client;
        let polled = client.before(client.now() + timeout, self.poll()).await;
        polled.transpose()
    }

    /// Moves a partition's position. No later poll gives records from the old one.
    pub fn seek(&self, partition: &TopicPartition, to: Seek) -> Result<()> {
        check_seek(to)?;
        self.edit(partition, |cursor| cursor.seek(to))
    }

    /// Has polls give nothing of a partition until it is resumed, or is revoked and assigned anew.
    pub fn pause(&self, partition: &TopicPartition) -> Result<()> {
        self.edit(partition, |cursor| cursor.paused = true)
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self, partition: &TopicPartition) -> Result<()> {
        self.edit(partition, |cursor| cursor.paused = false)
    }

    /// The partitions that it has, in order.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        let state = self.shared().lock();
        state.assignment.partitions().cloned().collect()
    }

    /// The offset from which the next poll reads a partition, if it is assigned and that is known.
    pub fn position(&self, partition: &TopicPartition) -> Option<i64> {
        let state = self.shared().lock();
        Some(state.assignment.get(partition).ok()?.position()?.offset)
    }

    /// Every position that is known: what [`commit`](Self::commit) would commit.
    pub fn positions(&self) -> Offsets {
        self.shared().lock().assignment.positions()
    }

    /// What a transaction needs in order to commit this consumer's offsets, if it has a group. Ask
    /// for it in each transaction, before polling again.
    pub fn group_metadata(&self) -> Option<GroupMetadata> {
        self.shared().lock().identity.clone()
    }

    /// Commits the position after all that has been polled. See
    /// [`commit_offsets`](Self::commit_offsets).
    pub fn commit(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.queue_commit(|state| state.assignment.positions())
    }

    /// Commits these offsets for the group. The commit is queued by this call, and goes on even if
    /// the future is dropped. Commits take effect in the order of their calls.
    ///
    /// It fails with [`Rebalanced`](ErrorKind::Rebalanced) if the consumer subscribes and one of
    /// the partitions is no longer its own.
    pub fn commit_offsets(
        &self,
        offsets: &Offsets,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        self.queue_commit(|_| offsets.clone())
    }

    /// The group's offsets in those of these partitions that have one.
    pub async fn committed(&self, partitions: &[TopicPartition]) -> Result<Offsets> {
        self.shared().committed(partitions).await
    }

    /// A topic's partitions. It fails if there is no such topic.
    pub async fn partitions(&self, topic: &str) -> Result<Vec<TopicPartition>> {
        check_topic(topic)?;
        self.shared().partitions(topic).await
    }

    /// The first offset that each of these partitions still has.
    pub async fn beginning_offsets(&self, partitions: &[TopicPartition]) -> Result<Offsets> {
        partitions.iter().try_for_each(check_partition)?;
        self.shared().offsets(partitions, EARLIEST).await
    }

    /// The end of what this consumer's [isolation](super::Isolation) lets it read in each.
    pub async fn end_offsets(&self, partitions: &[TopicPartition]) -> Result<Offsets> {
        partitions.iter().try_for_each(check_partition)?;
        self.shared().offsets(partitions, LATEST).await
    }

    /// Waits for its commits, leaves the group and disconnects. With automatic commits, it first
    /// commits all that was polled. It fails if that does, or takes over `request_timeout`.
    pub async fn close(&self) -> Result<()> {
        self.0.begin_closing(true);
        self.shared().find(|state| state.closed.clone()).await
    }

    fn change<T>(&self, change: impl FnOnce(&mut ConsumerState) -> Result<T>) -> Result<T> {
        (self.shared()).update(|state| state.check_open().and_then(|()| change(state)))
    }

    fn edit(&self, partition: &TopicPartition, change: impl FnOnce(&mut Cursor)) -> Result<()> {
        self.change(|state| {
            let edited = state.assignment.edit(partition, change);
            edited.ok_or_else(|| not_assigned(partition))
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
    let why = "a consumer either subscribes or is assigned partitions, and cannot change";
    Error::new(ErrorKind::InvalidState, why)
}

fn check_topic(topic: &str) -> Result<()> {
    let fits = (1..=MAX_TOPIC_SIZE).contains(&topic.len());
    require(fits, "a topic's name must have 1 to 249 bytes")
}

fn check_partition(partition: &TopicPartition) -> Result<()> {
    check_topic(partition.topic())?;
    let reason = "a partition's number cannot be negative";
    require(partition.partition() >= 0, reason)
}

fn check_seek(to: Seek) -> Result<()> {
    let is_negative = matches!(to, Seek::Offset(..0) | Seek::Time(..0));
    require(!is_negative, "cannot seek to a negative offset or time")
}
