//! Writes a shard's checkpoint. All who ask while one is being written share the next.

use std::cell::{Cell, RefCell};
use std::rc::Weak;

use bytes::Bytes;
use skidway_host::Signal;

use crate::checkpoint::{CHECKPOINT_FORMAT, CheckpointHeader};
use crate::{Log, Store, mirror};

/// Names a checkpoint that will hold everything that was in memory when it was asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CheckpointId(u64);

pub(crate) struct Checkpointer {
    pub(crate) header: RefCell<CheckpointHeader>,
    wanted: Cell<CheckpointId>,
    begun: Cell<CheckpointId>,
    durable: Cell<CheckpointId>,
    requested: Signal,
    written: Signal,
    /// Logs whose writes wait for the next checkpoint.
    gated: RefCell<Vec<Weak<Log>>>,
    size: Cell<usize>,
}

impl Checkpointer {
    pub(super) fn new(header: CheckpointHeader) -> Self {
        Self {
            header: RefCell::new(header),
            wanted: Cell::default(),
            begun: Cell::default(),
            durable: Cell::default(),
            requested: Signal::default(),
            written: Signal::default(),
            gated: RefCell::default(),
            size: Cell::new(0),
        }
    }

    /// The size of the last one, in bytes.
    pub(super) fn size(&self) -> usize {
        self.size.get()
    }

    pub(crate) fn request(&self) -> CheckpointId {
        self.wanted.set(CheckpointId(self.begun.get().0 + 1));
        self.requested.raise();
        self.wanted.get()
    }

    /// Requests one, and has `log` look for work once it is durable.
    pub(crate) fn request_for(&self, log: Weak<Log>) -> CheckpointId {
        self.gated.borrow_mut().push(log);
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

    /// Writes checkpoints, for as long as the thread lives.
    pub(super) async fn work(&self, store: &Store) {
        let copies = mirror::copies(&store.layout().shard_checkpoint(store.shard));
        loop {
            self.requested.until(|| self.wanted > self.begun).await;
            self.begun.set(self.wanted.get());
            let gated = self.gated.take();
            let encoded = self.encode(store);
            for copy in &copies {
                let write = async || mirror::write_copy(&*store.host.disk, copy, &encoded).await;
                store.io.retry("write", copy, write).await;
            }
            store.count(|counters| counters.checkpoints += 1);
            self.size.set(encoded.len());
            self.durable.set(self.begun.get());
            self.written.raise();
            for log in gated.iter().filter_map(Weak::upgrade) {
                log.on_io_completed();
            }
        }
    }

    fn encode(&self, store: &Store) -> Bytes {
        let mut body = self.header.borrow().encode();
        body.reserve(self.size());
        for log in store.logs.borrow().values() {
            log.encode(&mut body);
        }
        CHECKPOINT_FORMAT.encode(&body)
    }
}
