//! Writes a shard's checkpoint. All who ask while one is being written share the next.

use std::cell::{Cell, RefCell};
use std::rc::Weak;

use bytes::Bytes;
use skidway_host::Signal;

use crate::checkpoint::{CHECKPOINT_FORMAT, Preamble};
use crate::{Log, Store, mirror};

/// Names a checkpoint that will hold everything that was in memory when it was asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

pub(crate) struct Checkpointer {
    pub(crate) preamble: RefCell<Preamble>,
    wanted: Cell<Ticket>,
    begun: Cell<Ticket>,
    durable: Cell<Ticket>,
    requested: Signal,
    written: Signal,
    /// Logs whose writes wait for the next checkpoint.
    gated: RefCell<Vec<Weak<Log>>>,
    size: Cell<usize>,
}

impl Checkpointer {
    pub(super) fn new(preamble: Preamble) -> Self {
        Self {
            preamble: RefCell::new(preamble),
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

    pub(crate) fn request(&self) -> Ticket {
        self.wanted.set(Ticket(self.begun.get().0 + 1));
        self.requested.raise();
        self.wanted.get()
    }

    /// Requests one, and has `log` look for work once it is durable.
    pub(crate) fn request_for(&self, log: Weak<Log>) -> Ticket {
        self.gated.borrow_mut().push(log);
        self.request()
    }

    #[inline]
    pub(crate) fn is_durable(&self, ticket: Ticket) -> bool {
        self.durable.get() >= ticket
    }

    /// Completes once what is in memory now is in a durable checkpoint.
    pub(crate) async fn commit(&self) {
        let ticket = self.request();
        self.written.until(|| self.is_durable(ticket)).await;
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
                store.io.insist("write", copy, write).await;
            }
            store.count(|counters| counters.checkpoints += 1);
            self.size.set(encoded.len());
            self.durable.set(self.begun.get());
            self.written.raise();
            for log in gated.iter().filter_map(Weak::upgrade) {
                log.take_stock();
            }
        }
    }

    fn encode(&self, store: &Store) -> Bytes {
        let mut body = self.preamble.borrow().encode();
        body.reserve(self.size());
        for log in store.logs.borrow().values() {
            log.encode(&mut body);
        }
        CHECKPOINT_FORMAT.encode(&body)
    }
}
