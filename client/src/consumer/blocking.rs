//! The consumer for programs without an async runtime.

use std::time::Duration;

use super::{ConsumerBuilder, Event, Offsets, Seek};
use crate::blocking::{block_on, forward};
use crate::{Executor, GroupMetadata, Result, TopicPartition};

/// A [`Consumer`](crate::Consumer) whose calls block. Make it with
/// [`build_blocking`](ConsumerBuilder::build_blocking).
///
/// ```no_run
/// use skidway_client::Consumer;
/// use skidway_client::consumer::Event;
///
/// let consumer = Consumer::builder("127.0.0.1:9092").group("billing").build_blocking()?;
/// consumer.subscribe(["orders"])?;
/// if let Event::Records(records) = consumer.poll()? {
///     println!("{} records", records.len());
/// }
/// consumer.close()?;
/// # Ok::<(), skidway_client::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Consumer(crate::Consumer);

impl ConsumerBuilder {
    /// Makes a consumer whose calls block, and a thread for its I/O.
    pub fn build_blocking(self) -> Result<Consumer> {
        self.executor(Executor::thread()).build().map(Consumer)
    }

    /// Like [`build_blocking`](Self::build_blocking), but fails if the cluster cannot be reached.
    pub fn connect_blocking(self) -> Result<Consumer> {
        block_on(self.executor(Executor::thread()).connect()).map(Consumer)
    }
}

impl Consumer {
    forward! { Consumer, 0, std::convert::identity:
        fn subscribe(topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()>;
        fn assign(starts: impl IntoIterator<Item = (TopicPartition, Seek)>) -> Result<()>;
        fn unassign(partitions: &[TopicPartition]) -> Result<()>;
        fn seek(partition: &TopicPartition, to: Seek) -> Result<()>;
        fn pause(partition: &TopicPartition) -> Result<()>;
        fn resume(partition: &TopicPartition) -> Result<()>;
        fn assignment() -> Vec<TopicPartition>;
        fn position(partition: &TopicPartition) -> Option<i64>;
        fn positions() -> Offsets;
        fn group_metadata() -> Option<GroupMetadata>;
    }

    forward! { Consumer, 0, block_on:
        fn poll() -> Result<Event>;
        fn poll_timeout(timeout: Duration) -> Result<Option<Event>>;
        fn commit() -> Result<()>;
        fn commit_offsets(offsets: &Offsets) -> Result<()>;
        fn committed(partitions: &[TopicPartition]) -> Result<Offsets>;
        fn partitions(topic: &str) -> Result<Vec<TopicPartition>>;
        fn beginning_offsets(partitions: &[TopicPartition]) -> Result<Offsets>;
        fn end_offsets(partitions: &[TopicPartition]) -> Result<Offsets>;
        fn close() -> Result<()>;
    }
}
