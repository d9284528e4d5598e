//! The producer for programs without an async runtime.

use std::sync::Arc;
use std::time::Duration;

use super::{Delivery, Record};
use crate::blocking::block_on;
use crate::{Commit, GroupMetadata, Result, TopicPartition};

/// A [`Producer`](super::Producer) whose methods block the calling thread. See there for details.
///
/// ```no_run
/// use skidway_client::producer::{Producer, Record};
///
/// let producer = Producer::builder("127.0.0.1:9092").connect_blocking()?;
/// let receipt = producer.send(Record::to("orders").value("paid"))?.wait()?;
/// println!("stored in partition {}", receipt.partition);
/// producer.close()?;
/// # Ok::<(), skidway_client::Error>(())
/// ```
///
/// Dropping the last clone closes the producer, and so waits for the records in its buffer.
#[derive(Clone, Debug)]
pub struct Producer {
    handle: super::Producer,
    _closer: Arc<Closer>,
}

#[derive(Debug)]
struct Closer(super::Producer);

impl Drop for Closer {
    fn drop(&mut self) {
        // A new handle reports only the failures that no other handle has reported.
        if !std::thread::panicking()
            && let Err(error) = block_on(self.0.clone().close())
        {
            tracing::warn!("{error}");
        }
    }
}

impl Producer {
    pub(super) fn new(producer: super::Producer) -> Self {
        Self {
            _closer: Arc::new(Closer(producer.clone())),
            handle: producer,
        }
    }

    /// Puts a record into the buffer, waiting for room.
    pub fn send(&self, record: Record<'_>) -> Result<Delivery> {
        block_on(self.handle.send(record))
    }

    /// Puts a record into the buffer if there is room.
    pub fn try_send(&self, record: Record<'_>) -> Result<Delivery> {
        self.handle.try_send(record)
    }

    /// Waits for the records in the buffer, and fails if any has failed since the last flush.
    pub fn flush(&self) -> Result<()> {
        block_on(self.handle.flush())
    }

    /// Flushes and disconnects.
    pub fn close(&self) -> Result<()> {
        block_on(self.handle.close())
    }

    /// Flushes for up to `limit`, and disconnects.
    pub fn close_within(&self, limit: Duration) -> Result<()> {
        block_on(self.handle.close_within(limit))
    }

    /// How many partitions a topic has.
    pub fn partition_count(&self, topic: &str) -> Result<i32> {
        block_on(self.handle.partition_count(topic))
    }

    /// Opens a transaction.
    pub fn begin_transaction(&self) -> Result<()> {
        block_on(self.handle.begin_transaction())
    }

    /// Makes a consumer's offsets part of the transaction.
    pub fn send_offsets(
        &self,
        group: &GroupMetadata,
        offsets: impl IntoIterator<Item = (TopicPartition, Commit)>,
    ) -> Result<()> {
        block_on(self.handle.send_offsets(group, offsets))
    }

    /// Commits the transaction.
    pub fn commit_transaction(&self) -> Result<()> {
        block_on(self.handle.commit_transaction())
    }

    /// Aborts the transaction.
    pub fn abort_transaction(&self) -> Result<()> {
        block_on(self.handle.abort_transaction())
    }
}
