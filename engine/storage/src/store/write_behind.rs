//! Copies what the journal holds of a busy log to its segment, a little at a time.
//!
//! Left to the next drain, all logs' backlogs would reach the disk at once, and the journal's rounds
//! would wait behind them. So would a large append, which goes to the segment after its log's backlog.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Weak;

use skidway_host::Signal;

use crate::Log;

#[derive(Default)]
pub(crate) struct WriteBehind {
    queue: RefCell<VecDeque<Weak<Log>>>,
    queued: Signal,
}

impl WriteBehind {
    pub(crate) fn add(&self, log: Weak<Log>) {
        self.queue.borrow_mut().push_back(log);
        self.queued.raise();
    }

    /// Takes one log after the other, for as long as the thread lives.
    pub(super) async fn work(&self) {
        loop {
            self.queued.until(|| !self.queue.borrow().is_empty()).await;
            let next = self.queue.borrow_mut().pop_front();
            if let Some(log) = next.and_then(|log| log.upgrade()) {
                log.write_behind().await;
            }
        }
    }
}
