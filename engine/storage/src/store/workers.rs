//! A bounded number of tasks that write and flush segments, taking the logs in turn.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use crate::{Log, Store};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Job {
    Write,
    Flush,
}

pub(crate) struct Workers {
    limit: usize,
    running: Cell<usize>,
    queue: RefCell<VecDeque<(Weak<Log>, Job)>>,
}

impl Workers {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            running: Cell::new(0),
            queue: RefCell::default(),
        }
    }

    pub(crate) fn submit(&self, store: &Rc<Store>, log: Weak<Log>, job: Job) {
        self.queue.borrow_mut().push_back((log, job));
        if self.running.get() < self.limit {
            self.running.update(|count| count + 1);
            let owner = Rc::clone(store);
            store.host.spawn(async move { owner.workers.work().await });
        }
    }

    async fn work(&self) {
        let next = || self.queue.borrow_mut().pop_front();
        while let Some((log, job)) = next() {
            match (log.upgrade(), job) {
                (Some(log), Job::Write) => log.write_step().await,
                (Some(log), Job::Flush) => log.flush_step().await,
                (None, _) => {}
            }
        }
        self.running.update(|count| count - 1);
    }
}
