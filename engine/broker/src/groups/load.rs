//! Reads a partition of `__consumer_offsets` into a new coordinator.

use skidway_coordinator::Loader;

use crate::coordination::{Writer, each_record, read_log};
use crate::shard::Shard;

/// The groups as of the log's end, or `None` if a record cannot be understood.
pub(super) async fn load(shard: &Shard, writer: &Writer) -> Option<Loader> {
    let mut loader = Loader::default();
    read_log(shard, writer, |batch, codecs| {
        each_record(batch, codecs, |key, record| {
            loader.replay(key, record.value, record.timestamp)
        })
    })
    .await?;
    Some(loader)
}
