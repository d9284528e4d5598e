//! The producer for programs without an async runtime.

use std::sync::Arc;
use std::time::Duration;

use super::{Delivery, Record};
use crate::blocking::{block_on, forward};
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
        Self { _closer: Arc::new(Closer(producer.clone())), handle: producer }
    }

    forward! { Producer, handle, std::convert::identity:
        fn try_send(record: Record<'_>) -> Result<Delivery>;
    }

    forward! { Producer, handle, block_on:
        fn send(record: Record<'_>) -> Result<Delivery>;
        fn flush() -> Result<()>;
        fn close() -> Result<()>;
        fn close_within(limit: Duration) -> Result<()>;
        fn partition_count(topic: &str) -> Result<i32>;
        fn begin_transaction() -> Result<()>;
        fn send_offsets(group: &GroupMetadata, offsets: impl IntoIterator<Item = (TopicPartition, Commit)>)
            -> Result<()>;
        fn commit_transaction() -> Result<()>;
        fn abort_transaction() -> Result<()>;
    }
}
