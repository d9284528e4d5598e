//! Keeps recently used segment files open.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use skidway_host::{Budget, Charge, Disk, File, OpenMode};

/// Handles by segment version. One that is in use when it is dropped here closes afterwards.
pub(crate) struct OpenFiles {
    /// The files that all stores of the node keep open.
    budget: Budget,
    handles: RefCell<FxHashMap<u64, Handle>>,
    /// The order in which to consider them for closing.
    clock: RefCell<VecDeque<u64>>,
}

struct Handle {
    file: Rc<dyn File>,
    used: bool,
    _charge: Charge,
}

impl OpenFiles {
    pub(super) fn new(budget: Budget) -> Self {
        Self { budget, handles: RefCell::default(), clock: RefCell::default() }
    }

    pub(crate) fn len(&self) -> usize {
        self.handles.borrow().len()
    }

    pub(crate) async fn open(
        &self,
        disk: &dyn Disk,
        path: &Path,
        version: u64,
        mode: OpenMode,
    ) -> io::Result<Rc<dyn File>> {
        if let Some(handle) = self.handles.borrow_mut().get_mut(&version) {
            handle.used = true;
            return Ok(Rc::clone(&handle.file));
        }
        let file = disk.open(path, mode).await?;
        let handle = Handle { file: Rc::clone(&file), used: true, _charge: self.budget.charge(1) };
        if self.handles.borrow_mut().insert(version, handle).is_none() {
            self.clock.borrow_mut().push_back(version);
        }
        self.close_surplus();
        Ok(file)
    }

    /// Closes files while the node has too many. A store with more than an equal share leaves the
    /// last eighth to the others, which so need not wait for it.
    pub(crate) fn close_surplus(&self) {
        let (limit, share) = (self.budget.limit(), self.budget.limit() / self.budget.threads());
        let allowed =
            || if self.len() > share.max(1) && share < limit { limit - limit / 8 } else { limit };
        while self.len() > 0 && self.budget.used() > allowed() {
            self.consider_next();
        }
    }

    pub(crate) fn close(&self, version: u64) {
        self.handles.borrow_mut().remove(&version);
    }

    /// Closes the files that were not used since the last call.
    pub(crate) fn close_idle(&self) {
        let count = self.clock.borrow().len();
        (0..count).for_each(|_| self.consider_next());
    }

    fn consider_next(&self) {
        let (mut clock, mut handles) = (self.clock.borrow_mut(), self.handles.borrow_mut());
        let version = clock.pop_front().expect("every handle is on the clock");
        let handle = handles.get_mut(&version);
        if handle.is_some_and(|handle| std::mem::take(&mut handle.used)) {
            clock.push_back(version);
        } else {
            handles.remove(&version);
        }
    }
}
