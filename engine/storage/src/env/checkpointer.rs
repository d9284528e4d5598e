//! What a shard's next checkpoint has to record, and who waits for it. Requests that arrive during
//! a write share the next one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Weak;

use skidway_host::Signal;

use crate::checkpoint::{CheckpointHeader, Record};
use crate::layout::{LogId, LogKey};
use crate::unopened_log::Adoption;

/// Names a checkpoint that will hold every change that was noted when it was asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CheckpointId(u64);

/// Waits for a checkpoint to become durable.
pub(crate) trait CheckpointWaiter {
    fn on_checkpoint(&self);
}

/// What has happened since the last checkpoint began.
#[derive(Default)]
pub(crate) struct Changes {
    /// The records of deletions and releases. They go before those of `logs`, one of which may be a
    /// released log that has come back.
    pub(crate) records: Vec<u8>,
    pub(crate) logs: BTreeSet<LogKey>,
    /// The size of the last records of the logs that have left the store.
    pub(crate) obsolete: usize,
    /// Logs whose writes wait for the checkpoint.
    waiters: Vec<Weak<dyn CheckpointWaiter>>,
    adoptions: Vec<Adoption>,
}

#[derive(Default)]
pub(crate) struct Checkpointer {
    header: RefCell<CheckpointHeader>,
    changes: RefCell<Changes>,
    /// The records of released logs that no other checkpoint may have yet.
    released: RefCell<Vec<(Vec<u8>, Adoption)>>,
    /// Logs that came from another shard, whose checkpoint may list them until the next start.
    adopted: RefCell<BTreeSet<LogId>>,
    wanted: Cell<CheckpointId>,
    begun: Cell<CheckpointId>,
    durable: Cell<CheckpointId>,
    requested: Signal,
    written: Signal,
    size: Cell<usize>,
    full_size: Cell<u64>,
}

impl Checkpointer {
    pub(super) fn new(header: CheckpointHeader) -> Self {
        Self { header: RefCell::new(header), ..Self::default() }
    }

    /// The bytes that the last one wrote to each copy.
    pub(crate) fn size(&self) -> usize {
        self.size.get()
    }

    /// About how many bytes one would have that listed every log.
    pub(crate) fn full_size(&self) -> u64 {
        self.full_size.get()
    }

    /// Has the next checkpoint record a log as it is by then.
    pub(crate) fn note_changed(&self, log: LogKey) {
        self.changes.borrow_mut().logs.insert(log);
    }

    /// Notes that a log with a record of this size has left the store.
    pub(crate) fn note_obsolete(&self, bytes: usize) {
        self.changes.borrow_mut().obsolete += bytes;
    }

    /// Notes that recovery needs no round of the journal before `floor`.
    pub(crate) fn note_drained(&self, floor: u64) {
        self.header.borrow_mut().journal_floor = floor;
    }

    /// Notes that the shard has stopped, with everything in its segments.
    pub(crate) fn note_closed(&self) {
        self.header.borrow_mut().closed = true;
    }

    /// Lists a log as deleted in every later checkpoint.
    pub(crate) fn note_deleted(&self, id: LogId) {
        if self.header.borrow_mut().deleted.insert(id) {
            Record::Deleted(id).encode(&mut self.changes.borrow_mut().records);
        }
    }

    /// Notes that a deleted log's files are gone. It stays listed as deleted if another checkpoint
    /// may have it: the base, or that of a shard which it has been on.
    pub(crate) fn note_removed(&self, id: LogId) {
        let header = &mut *self.header.borrow_mut();
        if !self.adopted.borrow_mut().remove(&id) && id.run() == header.run {
            header.deleted.remove(&id);
        }
    }

    /// Keeps the `record` of a released log in every checkpoint, until its `adoption` is durable.
    pub(crate) fn note_released(&self, record: Vec<u8>, adoption: Adoption) {
        self.changes.borrow_mut().records.extend_from_slice(&record);
        self.released.borrow_mut().push((record, adoption));
        self.request();
    }

    /// Notes that this shard has taken a log that was released.
    pub(crate) fn note_adopted(&self, id: LogId) {
        self.adopted.borrow_mut().insert(id);
    }

    /// Makes `adoption` durable with the next checkpoint, which must list its log.
    pub(crate) fn confirm(&self, adoption: Adoption) {
        self.changes.borrow_mut().adoptions.push(adoption);
    }

    pub(crate) fn request(&self) -> CheckpointId {
        self.wanted.set(CheckpointId(self.begun.get().0 + 1));
        self.requested.raise();
        self.wanted.get()
    }

    /// Requests a checkpoint, and calls `waiter` once it is durable.
    pub(crate) fn request_for(&self, waiter: Weak<dyn CheckpointWaiter>) -> CheckpointId {
        self.changes.borrow_mut().waiters.push(waiter);
        self.request()
    }

    #[inline]
    pub(crate) fn is_durable(&self, id: CheckpointId) -> bool {
        self.durable.get() >= id
    }

    /// Completes once the changes noted by now are in a durable checkpoint.
    pub(crate) async fn commit(&self) {
        let id = self.request();
        self.written.until(|| self.is_durable(id)).await;
    }

    /// Waits for a request. [`Self::finish`] must follow.
    pub(crate) async fn begin(&self) -> Changes {
        self.requested.until(|| self.wanted > self.begun).await;
        self.begun.set(self.wanted.get());
        self.released.borrow_mut().retain(|(_, adoption)| !adoption.is_durable());
        self.changes.take()
    }

    /// What a checkpoint of every log has before the open ones.
    pub(crate) fn encode_start(&self) -> Vec<u8> {
        let mut out = self.header.borrow().encode();
        self.released.borrow().iter().for_each(|(record, _)| out.extend_from_slice(record));
        out
    }

    /// What a checkpoint of only the `changes` has before the open logs.
    pub(crate) fn encode_changes(&self, changes: &Changes) -> Vec<u8> {
        let mut out = changes.records.clone();
        Record::Progress(&self.header.borrow()).encode(&mut out);
        out
    }

    /// Notes that the `changes` are durable. The sizes are those that the getters give.
    pub(crate) fn finish(&self, changes: Changes, size: usize, full_size: u64) {
        self.size.set(size);
        self.full_size.set(full_size);
        self.durable.set(self.begun.get());
        self.written.raise();
        changes.adoptions.iter().for_each(Adoption::set_durable);
        for waiter in changes.waiters.iter().filter_map(Weak::upgrade) {
            waiter.on_checkpoint();
        }
    }
}
