//! Writes a shard's checkpoint. Requests that arrive during a write share the next one.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Weak;

use skidway_host::Signal;

use super::counters::Counters;
use super::io::Io;
use crate::checkpoint::{CHECKPOINT_FORMAT, CheckpointHeader};
use crate::layout::LogId;

/// Names a checkpoint that will hold everything that was in memory when it was asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CheckpointId(u64);

/// Waits for a checkpoint to become durable.
pub(crate) trait CheckpointWaiter {
    fn on_checkpoint(&self);
}

#[derive(Default)]
pub(crate) struct Checkpointer {
    pub(crate) header: RefCell<CheckpointHeader>,
    wanted: Cell<CheckpointId>,
    begun: Cell<CheckpointId>,
    durable: Cell<CheckpointId>,
    requested: Signal,
    written: Signal,
    /// Logs whose writes wait for the next checkpoint.
    waiters: RefCell<Vec<Weak<dyn CheckpointWaiter>>>,
    size: Cell<usize>,
}

impl Checkpointer {
    pub(super) fn new(header: CheckpointHeader) -> Self {
        Self { header: RefCell::new(header), ..Self::default() }
    }

    /// The size of the last one, in bytes.
    pub(crate) fn size(&self) -> usize {
        self.size.get()
    }

    pub(crate) fn request(&self) -> CheckpointId {
        self.wanted.set(CheckpointId(self.begun.get().0 + 1));
        self.requested.raise();
        self.wanted.get()
    }

    /// Requests a checkpoint, and calls `waiter` once it is durable.
    pub(crate) fn request_for(&self, waiter: Weak<dyn CheckpointWaiter>) -> CheckpointId {
        self.waiters.borrow_mut().push(waiter);
        self.request()
    }

    #[inline]
    pub(crate) fn is_durable(&self, id: CheckpointId) -> bool {
        self.durable.get() >= id
    }

    /// Completes once what is in memory now is in a durable checkpoint.
    pub(crate) async fn commit(&self) {
        let id = self.request();
        self.written.until(|| self.is_durable(id)).await;
    }

    /// Lists a log as deleted in every later checkpoint.
    pub(crate) fn note_deleted(&self, id: LogId) {
        self.header.borrow_mut().deleted.insert(id);
    }

    /// Writes checkpoints to `path` on request, until the thread ends.
    pub(crate) async fn work(
        &self,
        io: &Io,
        path: &Path,
        counters: &RefCell<Counters>,
        encode_logs: impl Fn(&mut Vec<u8>),
    ) {
        loop {
            self.requested.until(|| self.wanted > self.begun).await;
            self.begun.set(self.wanted.get());
            let waiters = self.waiters.take();
            let mut body = self.header.borrow().encode();
            body.reserve(self.size());
            encode_logs(&mut body);
            let encoded = CHECKPOINT_FORMAT.encode(&body);
            drop(body);
            io.write_mirrored(path, &encoded).await;
            counters.borrow_mut().checkpoints += 1;
            self.size.set(encoded.len());
            self.durable.set(self.begun.get());
            self.written.raise();
            for waiter in waiters.iter().filter_map(Weak::upgrade) {
                waiter.on_checkpoint();
            }
        }
    }
}
