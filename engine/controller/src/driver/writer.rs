//! Raft's writes, flushed in the background and in batches.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use skidway_host::{Instant, Signal};

use super::state::Driver;
use super::store::{QuorumState, Store};
use crate::raft::Write;

const FULL_DISK_RETRY: Duration = Duration::from_millis(500);

/// A disk that sits on one write for this long is not making progress.
const STALL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Writer {
    /// The batch under way stays at the front until it is flushed.
    queue: RefCell<Vec<(Write, QuorumState)>>,
    snapshot_due: Cell<bool>,
    writing_since: Cell<Option<Instant>>,
    changed: Signal,
}

impl Writer {
    pub(crate) fn push(&self, write: Write, quorum_state: QuorumState) {
        self.queue.borrow_mut().push((write, quorum_state));
        self.changed.raise();
    }

    pub(crate) fn is_snapshot_due(&self) -> bool {
        self.snapshot_due.get() && !self.queue.borrow().iter().any(replaces)
    }

    pub(crate) fn is_stalled(&self, now: Instant) -> bool {
        self.writing_since.get().is_some_and(|since| now - since >= STALL)
    }

    pub(crate) async fn idle(&self) {
        self.changed.until(|| self.queue.borrow().is_empty()).await;
    }
}

fn replaces((write, _): &(Write, QuorumState)) -> bool {
    matches!(write, Write::Replace(_))
}

pub(crate) async fn run(driver: Rc<Driver>, mut store: Store) {
    let writer = &driver.writer;
    loop {
        writer.changed.until(|| !writer.queue.borrow().is_empty()).await;
        let batch = writer.queue.borrow().clone();
        if let Err(error) = flush(&driver, &mut store, &batch).await {
            let reason = format!("cannot write the metadata log in {:?}: {error}", store.dir);
            return driver.host.system.halt(&reason);
        }
        writer.queue.borrow_mut().drain(..batch.len());
        writer.snapshot_due.set(store.is_snapshot_due());
        writer.changed.raise();
        driver.update(|quorum| batch.iter().for_each(|_| quorum.written()));
    }
}

async fn flush(
    driver: &Driver,
    store: &mut Store,
    batch: &[(Write, QuorumState)],
) -> io::Result<()> {
    let replacement = batch.iter().rposition(replaces);
    let bytes = |(Write::Append(bytes) | Write::Replace(bytes), _): &(Write, _)| bytes.clone();
    let writes: Vec<_> = batch[replacement.unwrap_or(0)..].iter().map(bytes).collect();
    let quorum_state = batch[batch.len() - 1].1;
    let (host, mut warned) = (&driver.host, false);
    loop {
        driver.writer.writing_since.set(Some(host.now()));
        let flushed = match replacement {
            Some(_) => store.replace(&writes, quorum_state).await,
            None => store.append(&writes, quorum_state).await,
        };
        driver.writer.writing_since.set(None);
        match flushed {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {}
            other => return other,
        }
        if !std::mem::replace(&mut warned, true) {
            let dir = &store.dir;
            tracing::warn!(
                "the metadata in {dir:?} has used up the space reserved for it, and the disk is full"
            );
        }
        host.sleep(FULL_DISK_RETRY).await;
    }
}
