//! Reads a coordinator's partition from its start.

use std::rc::Rc;

use futures::lock::Mutex;
use skidway_records::{Batches, CheckedBatch, Codecs, Record};
use skidway_replica::ShardReplicas;
use skidway_storage::ReadError;

use super::context::in_context;
use super::writer::{PartitionWriter, RETRY};
use crate::{Context, RecordError};

/// As much as is replayed before other tasks get a turn.
const READ_BYTES: usize = 128 << 10;

/// What the coordinators that are loading on one shard share.
pub(crate) struct Loads {
    replicas: Rc<ShardReplicas>,
    /// Held for one step, so that many coordinators hold up the shard no longer than one.
    turn: Mutex<()>,
}

impl Loads {
    pub(crate) fn new(replicas: Rc<ShardReplicas>) -> Self {
        Self { replicas, turn: Mutex::new(()) }
    }
}

/// Gives `replay` every batch up to the log's end, or ends with `None` at one that it refuses. Serving
/// part of a log would undo what was acknowledged, so damage is waited out until it is repaired.
pub(crate) async fn read_log(
    loads: &Loads,
    writer: &PartitionWriter,
    mut replay: impl FnMut(&CheckedBatch, &mut Codecs) -> Result<(), RecordError>,
) -> Option<()> {
    let (partition, log) = (writer.partition.id, &writer.partition.log);
    let (shard, end) = (&loads.replicas, log.end());
    // The last leader may have acknowledged any of it, and none may be shown before it is committed.
    writer.replicated(shard, end).await;
    let mut next = log.start();
    while next < end {
        match log.read(next, end, READ_BYTES, true).await {
            Ok(read) => {
                let _turn = loads.turn.lock().await;
                let mut batches = read.slices.iter().cloned().flat_map(Batches::new);
                let replayed = batches.try_for_each(|batch| {
                    let batch = batch.or(Err(RecordError::Malformed))?;
                    replay(&batch, &mut shard.env.codecs.borrow_mut())
                });
                if let Err(error) = replayed {
                    let topic = shard.env.view().image.topic(partition.topic)?.name.clone();
                    tracing::error!(
                        "{topic}-{} cannot be coordinated: after offset {next}, {error}",
                        partition.index
                    );
                    return None;
                }
                next = read.end;
                shard.env.host.system.yield_now().await;
            }
            Err(ReadError::OutOfRange) if next < log.start() => next = log.start(),
            Err(_) => shard.env.host.sleep(RETRY).await,
        }
    }
    Some(())
}

/// Calls `step` until it gives false, with a turn for other tasks after each call.
pub(crate) async fn in_steps(loads: &Loads, mut step: impl FnMut(Context) -> bool) {
    let shard = &loads.replicas;
    loop {
        let _turn = loads.turn.lock().await;
        if !in_context(&shard.env, &mut step) {
            return;
        }
        shard.env.host.system.yield_now().await;
    }
}

/// Gives `replay` each record of `batch` that has a key, with that key.
pub(crate) fn each_record(
    batch: &CheckedBatch,
    codecs: &mut Codecs,
    mut replay: impl FnMut(&[u8], &Record) -> Result<(), RecordError>,
) -> Result<(), RecordError> {
    for record in batch.records(codecs).or(Err(RecordError::Malformed))? {
        let record = record.or(Err(RecordError::Malformed))?;
        if let Some(key) = record.key {
            replay(key, &record)?;
        }
    }
    Ok(())
}
