//! Closing one log while its store goes on, so that another shard can open it.
//!
//! The log is put wholly into flushed segments, so no journal has anything that it needs. Its next
//! shard writes nothing before its own checkpoint lists the log, with a higher count of moves.
//! Until then the old shard's checkpoint counts, and any version of that leads to the same batches.

use std::mem::replace;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::lock::MutexGuard;

use super::Log;
use super::spill::ProducerSpill;
use super::state::{Mode, SharedState};
use crate::checkpoint::Record;
use crate::unopened_log::{Handoff, UnopenedLog};

/// Appends are refused during a release, and a move is not worth a long outage.
const TIME_LIMIT: Duration = Duration::from_secs(2);

/// Why a log has stayed on its shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReleaseError {
    /// The disk is slow, or a repair or a truncation is under way.
    #[error("the log could not be flushed in time")]
    Busy,
    /// Writes are waiting for space.
    #[error("the disk is full")]
    Full,
    /// Its directory has failed.
    #[error("the disk has failed")]
    Failed,
    /// It was deleted or released, or its store is closing.
    #[error("the log is closed")]
    Closed,
}

/// Keeps a log's files as they are, and refuses appends, until it is dropped.
pub struct FrozenLog<'a> {
    state: &'a SharedState,
    _files_lock: MutexGuard<'a, ()>,
}

impl Drop for FrozenLog<'_> {
    fn drop(&mut self) {
        let mode = &mut self.state.borrow_mut().mode;
        if *mode == Mode::Releasing {
            *mode = Mode::Open;
        }
    }
}

/// See [`crate::Store::release`].
pub(crate) async fn release(log: &Log) -> Result<(), ReleaseError> {
    let _frozen = freeze(log).await?;
    hand_over(log);
    Ok(())
}

/// See [`Log::freeze`].
pub(super) async fn freeze(log: &Log) -> Result<FrozenLog<'_>, ReleaseError> {
    let env = &log.env;
    let check_disk = || {
        if env.directory.has_failed() {
            Err(ReleaseError::Failed)
        } else if env.io.is_refused() {
            Err(ReleaseError::Full)
        } else {
            Ok(())
        }
    };
    check_disk()?;
    let flushing = pin!(flush(log));
    let flushed = env.host.within(TIME_LIMIT, env.io.failure.unless(flushing)).await;
    flushed.flatten().unwrap_or_else(|| check_disk().and(Err(ReleaseError::Busy)))
}

/// Ends all writing. Dropping it, or what it gives, leaves the log open.
async fn flush(log: &Log) -> Result<FrozenLog<'_>, ReleaseError> {
    let (state, writer) = (&*log.state, &log.writer);
    let check = |mode| (state.borrow().mode == mode).then_some(()).ok_or(ReleaseError::Closed);
    let frozen = FrozenLog { _files_lock: log.files.lock.lock().await, state };
    check(Mode::Open)?;
    state.borrow_mut().mode = Mode::Releasing;
    writer.save_snapshot().await;
    writer.trim(0);
    writer.schedule(&state.borrow());
    writer.until_idle().await;
    check(Mode::Releasing).map(|()| frozen)
}

fn hand_over(log: &Log) {
    let mut manifest = {
        let state = &mut *log.state.borrow_mut();
        state.mode = Mode::Deleted;
        // Tasks that still hold this handle go on looking at a manifest.
        let copy = state.manifest.clone();
        replace(&mut state.manifest, copy)
    };
    manifest.saved = manifest.snapshot();
    let handoff = Box::new(Handoff {
        moves: log.moves + 1,
        expired_segments: log.retention.take_expired(),
        ..Handoff::default()
    });
    let mut record = Vec::new();
    Record::Released { manifest: &manifest, moves: log.moves }.encode(&mut record);
    log.env.checkpointer.note_released(record, handoff.adoption.clone());
    log.leave_store();
    for segment in &handoff.expired_segments {
        log.env.open_files.close(segment.version);
    }
    log.truncation().free_memory();
    log.writer.wake_waiters();
    log.env.directory.give_back(UnopenedLog { manifest, handoff: Some(handoff) });
    log.env.host.spawn(remove_producer_files(Rc::clone(&log.spill)));
}

/// Removes the files that the log had stopped listing. Their names are random, so its next shard
/// never uses them.
async fn remove_producer_files(spill: Rc<ProducerSpill>) {
    spill.around_snapshot(spill.env.checkpointer.commit()).await;
    spill.remove_unsaved_files().await;
}
