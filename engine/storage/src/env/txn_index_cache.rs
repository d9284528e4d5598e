//! The few files of aborted transactions that a shard keeps in memory.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use crate::layout::LogId;
use crate::manifest::{AbortedTxn, TxnIndexFile};

const CAPACITY: usize = 32;

/// A log, the version of its index of aborted transactions, and one file of that.
pub(crate) type TxnIndexKey = (LogId, u64, TxnIndexFile);

/// The one used last is at the back.
#[derive(Default)]
pub(crate) struct TxnIndexCache(RefCell<VecDeque<(TxnIndexKey, Rc<[AbortedTxn]>)>>);

impl TxnIndexCache {
    pub(crate) fn get(&self, id: TxnIndexKey) -> Option<Rc<[AbortedTxn]>> {
        let mut cached = self.0.borrow_mut();
        let index = cached.iter().rposition(|(known, _)| *known == id)?;
        let (_, entries) = cached.remove(index)?;
        cached.push_back((id, Rc::clone(&entries)));
        Some(entries)
    }

    pub(crate) fn insert(&self, id: TxnIndexKey, entries: Rc<[AbortedTxn]>) {
        let mut cached = self.0.borrow_mut();
        if cached.len() == CAPACITY {
            cached.pop_front();
        }
        cached.push_back((id, entries));
    }

    pub(crate) fn clear(&self) {
        self.0.take();
    }
}
