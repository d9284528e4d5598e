//! Flushes what was written straight to segments a little at a time, although nobody asks.
//!
//! A disk may serve no write while it flushes. Left to `flush.ms`, one flush would find most of a
//! second's writes in the disk's cache, and hold up every append for as long as those take.

use std::cell::{Cell, RefCell};
use std::rc::Weak;
use std::time::Duration;

use skidway_host::Signal;

use crate::{Log, Store};

/// A flush costs CPU time however little it finds.
const LEAST_REST: Duration = Duration::from_millis(4);
/// It rests this many times as long as a flush took. On a disk that is kept busy the flushes then
/// grow apart, until those of `flush.ms` are all that is left.
const RESTS: u32 = 3;

#[derive(Default)]
pub(crate) struct FlushAhead {
    /// Written to segments without a flush, since the last one.
    bytes: Cell<u64>,
    /// The log that wrote last. Flushing one file empties the disk's cache for all.
    last: RefCell<Weak<Log>>,
    due: Signal,
}

impl FlushAhead {
    pub(crate) fn on_unflushed_write(&self, store: &Store, log: &Weak<Log>, bytes: u64) {
        self.bytes.update(|sum| sum + bytes);
        if self.is_due(store) {
            self.last.replace(log.clone());
            self.due.raise();
        }
    }

    /// Notes that a flush begins, whoever asked for it.
    pub(crate) fn on_flush(&self) {
        self.bytes.set(0);
    }

    fn is_due(&self, store: &Store) -> bool {
        self.bytes.get() >= store.config.flush_ahead_bytes
    }

    /// Flushes when it is due, for as long as the thread lives.
    pub(super) async fn work(&self, store: &Store) {
        loop {
            self.due.until(|| self.is_due(store)).await;
            self.on_flush();
            let began = store.host.now();
            if let Some(log) = self.last.take().upgrade() {
                log.flush_stored().await;
            }
            let rest = (store.host.now() - began) * RESTS;
            store.host.sleep(rest.max(LEAST_REST)).await;
        }
    }
}
