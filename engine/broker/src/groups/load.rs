//! Reads a partition of `__consumer_offsets` into a new coordinator.

use skidway_coordinator::{Loader, RecordError};
use skidway_records::{Batches, Codecs, Offset};
use skidway_storage::{Read, ReadError};

use super::writer::{RETRY, Writer};
use crate::shard::Shard;

/// As much as is replayed before other tasks get a turn.
const READ_BYTES: usize = 128 << 10;

/// The groups as of the log's end, or `None` if a record cannot be understood. Serving part of a log
/// would move consumers back, so damage is waited out until a replica has repaired it.
pub(super) async fn load(shard: &Shard, writer: &Writer) -> Option<Loader> {
    let (partition, log) = (writer.partition.id.index, &writer.partition.log);
    let end = log.end();
    // The last leader may have acknowledged any of it, and none may be shown before it is committed.
    writer.replicated(shard, end).await;
    let (mut loader, mut next) = (Loader::default(), log.start());
    while next < end {
        match log.read(next, end, READ_BYTES, true).await {
            Ok(read) => {
                let replayed = replay(&mut loader, &read, next, &mut shard.codecs.borrow_mut());
                if let Err(error) = replayed {
                    tracing::error!(
                        "the groups of partition {partition} of __consumer_offsets cannot be \
                         served: after offset {next}, {error}"
                    );
                    return None;
                }
                next = read.end;
                shard.host.system.yield_now().await;
            }
            Err(ReadError::OutOfRange) if next < log.start() => next = log.start(),
            Err(_) => shard.host.sleep(RETRY).await,
        }
    }
    Some(loader)
}

fn replay(
    loader: &mut Loader,
    read: &Read,
    from: Offset,
    codecs: &mut Codecs,
) -> Result<(), RecordError> {
    for batch in read.slices.iter().cloned().flat_map(Batches::new) {
        let batch = batch.or(Err(RecordError::Malformed))?;
        for record in batch.records(codecs).or(Err(RecordError::Malformed))? {
            let record = record.or(Err(RecordError::Malformed))?;
            if let Some(key) = record.key.filter(|_| record.offset >= from) {
                loader.replay(key, record.value, record.timestamp)?;
            }
        }
    }
    Ok(())
}
