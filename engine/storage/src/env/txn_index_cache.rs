//! The few files of aborted transactions that a store keeps in memory.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use skidway_host::{Budget, Charge};

use crate::layout::LogId;
use crate::manifest::{AbortedTxn, TxnIndexFile};

const CAPACITY: usize = 32;

/// A log, the version of its index of aborted transactions, and one file of that.
pub(crate) type TxnIndexKey = (LogId, u64, TxnIndexFile);

struct CachedFile {
    id: TxnIndexKey,
    entries: Rc<[AbortedTxn]>,
    _charge: Charge,
}

pub(crate) struct TxnIndexCache {
    /// The node's memory for such files.
    budget: Budget,
    /// The one used last is at the back.
    files: RefCell<VecDeque<CachedFile>>,
}

impl TxnIndexCache {
    pub(super) fn new(budget: Budget) -> Self {
        Self { budget, files: RefCell::default() }
    }

    pub(crate) fn get(&self, id: TxnIndexKey) -> Option<Rc<[AbortedTxn]>> {
        let mut files = self.files.borrow_mut();
        let index = files.iter().rposition(|file| file.id == id)?;
        let file = files.remove(index)?;
        let entries = Rc::clone(&file.entries);
        files.push_back(file);
        Some(entries)
    }

    pub(crate) fn insert(&self, id: TxnIndexKey, entries: Rc<[AbortedTxn]>) {
        let _charge = self.budget.charge(size_of_val(&*entries));
        self.files.borrow_mut().push_back(CachedFile { id, entries, _charge });
        self.shrink();
    }

    /// Drops the files that are over a limit, but for the last one.
    pub(crate) fn shrink(&self) {
        let mut files = self.files.borrow_mut();
        while files.len() > CAPACITY || files.len() > 1 && self.budget.available() == 0 {
            files.pop_front();
        }
    }

    pub(crate) fn clear(&self) {
        self.files.take();
    }
}
