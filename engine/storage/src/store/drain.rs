//! A *drain* moves what the journal holds into the segments, and then writes a checkpoint. The
//! journal's files and the batches' memory can then be reused.

use futures::{StreamExt, stream};

use crate::env::StoreEnv;
use crate::log::OpenLogs;
use crate::log::writer::queues::WriteQueues;

/// How many logs an urgent drain takes at once. More would finish sooner, but delay the journal.
const CONCURRENCY: usize = 16;

pub(super) async fn work(env: &StoreEnv, queues: &WriteQueues, logs: &OpenLogs) {
    let journal = &queues.journal;
    loop {
        let (changed, bytes) = env.drain.begin().await;
        let logs = logs.find(&changed);
        // Each log's snapshot is taken after this, so it covers the log's entries in earlier rounds.
        let floor = journal.done().written + 1;
        let has_time = |done: usize| {
            let drained = bytes / logs.len() as u64 * (done as u64 + 1);
            env.drain.has_time(drained) && env.has_capacity() && !env.io.is_full()
        };
        // One log at a time leaves most of the disk to producers.
        let mut done = 0;
        while done < logs.len() && has_time(done) {
            logs[done].writer.write_behind().await;
            logs[done].save().await;
            done += 1;
        }
        stream::iter(&logs[done..]).for_each_concurrent(CONCURRENCY, |log| log.save()).await;
        env.checkpointer.note_drained(floor);
        env.checkpointer.commit().await;
        journal.release(env, floor);
        let indexes = stream::iter(&logs).for_each_concurrent(CONCURRENCY, async |log| {
            log.reader.save_indexes().await;
            log.transactions.save_txn_index().await;
            log.spill.remove_unsaved_files().await;
        });
        indexes.await;
        for log in &logs {
            log.retention.delete_expired_if_due();
        }
        env.drain.finish();
        if journal.is_half_full(env) || env.needs_memory() {
            env.drain.request();
        }
    }
}
