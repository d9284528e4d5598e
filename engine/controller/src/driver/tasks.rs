//! Tasks that end together.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::{AbortHandle, abortable};
use skidway_host::{Host, Signal};

#[derive(Default)]
pub(crate) struct Tasks {
    running: RefCell<BTreeMap<u64, AbortHandle>>,
    spawned: Cell<u64>,
    stopped: Cell<bool>,
    ended: Signal,
}

impl Tasks {
    pub(crate) fn spawn(self: &Rc<Self>, host: &Host, task: impl Future<Output = ()> + 'static) {
        if self.stopped.get() {
            return;
        }
        let (task, handle) = abortable(task);
        let id = self.spawned.replace(self.spawned.get() + 1);
        self.running.borrow_mut().insert(id, handle);
        let tasks = Rc::clone(self);
        host.spawn(async move {
            task.await.ok();
            tasks.running.borrow_mut().remove(&id);
            tasks.ended.raise();
        });
    }

    /// Completes once every task, and all that it owned, is dropped.
    pub(crate) async fn stop(&self) {
        self.stopped.set(true);
        self.running.borrow().values().for_each(AbortHandle::abort);
        self.ended.until(|| self.running.borrow().is_empty()).await;
    }
}
