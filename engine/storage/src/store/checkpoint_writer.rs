//! Writes a shard's checkpoint: usually only the logs that have changed, and now and then all.

use std::rc::Rc;

use crate::checkpoint::CHECKPOINT_FORMAT;
use crate::env::StoreEnv;
use crate::growing_file::GrowingFile;
use crate::log::{Log, OpenLogs};

/// The bytes that are encoded before other tasks get a turn.
const BYTES_PER_TURN: usize = 32 << 10;

pub(super) async fn work(env: &StoreEnv, logs: &OpenLogs) {
    let (checkpointer, disk) = (&env.checkpointer, &*env.host.disk);
    let mut file = GrowingFile::new(CHECKPOINT_FORMAT, &env.layout().shard_checkpoint(env.shard));
    loop {
        let changes = checkpointer.begin().await;
        let mut is_appended = false;
        if !file.is_due_in_full() {
            let start = checkpointer.encode_changes(&changes);
            file.note_obsolete(start.len() + changes.obsolete);
            let replaced = encode(env, &mut file, start, logs.find(&changes.logs)).await;
            file.note_obsolete(replaced);
            is_appended = file.reserve(&env.io, disk).await;
        }
        if !is_appended {
            file.clear();
            encode(env, &mut file, checkpointer.encode_start(), logs.all()).await;
        }
        let size = file.write(&env.io, disk).await;
        env.count(|counters| counters.checkpoints += 1);
        checkpointer.finish(changes, size, file.full_len());
    }
}

/// Adds `out` to `file`, and then the `logs`. One may change before its turn comes, which only makes
/// its record newer than `out` needs it to be. Gives the size of their previous records.
async fn encode(
    env: &StoreEnv,
    file: &mut GrowingFile,
    mut out: Vec<u8>,
    logs: Vec<Rc<Log>>,
) -> usize {
    let mut replaced = 0;
    for log in logs {
        replaced += log.encode(&mut out);
        if out.len() >= BYTES_PER_TURN {
            file.extend(&out);
            out.clear();
            env.host.system.yield_now().await;
        }
    }
    file.extend(&out);
    replaced
}
