//! Reads a partition of `__consumer_offsets` into a new coordinator.

use skidway_records::Marker;

use crate::Loader;
use crate::driver::load::{Loads, each_record, read_log};
use crate::driver::writer::PartitionWriter;

/// The groups as of the log's end, or `None` if a record cannot be understood.
pub(super) async fn load(loads: &Loads, writer: &PartitionWriter) -> Option<Loader> {
    let mut loader = Loader::default();
    read_log(loads, writer, |batch, codecs| {
        let header = batch.header();
        let producer = header.producer().filter(|_| header.is_transactional());
        each_record(batch, codecs, |key, record| match producer {
            None => loader.replay(key, record.value, record.timestamp),
            Some(producer) if header.is_control() => {
                if let Some(marker) = Marker::parse(record) {
                    loader.replay_marker(producer.id, marker.outcome);
                }
                Ok(())
            }
            Some(producer) => loader.replay_pending(producer.id, key, record.value),
        })
    })
    .await?;
    Some(loader)
}
