//! The logs that one store has open.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use skidway_records::PartitionId;

use super::Log;
use crate::layout::LogKey;

/// A log removes itself when it is deleted or released.
#[derive(Default)]
pub(crate) struct OpenLogs {
    logs: RefCell<BTreeMap<PartitionId, Rc<Log>>>,
    compacted: RefCell<BTreeSet<PartitionId>>,
}

impl OpenLogs {
    pub(crate) fn len(&self) -> usize {
        self.logs.borrow().len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn get(&self, partition: PartitionId) -> Option<Rc<Log>> {
        self.logs.borrow().get(&partition).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Rc<Log>> {
        self.logs.borrow().values().cloned().collect()
    }

    /// Those whose topic is compacted.
    pub(crate) fn compacted(&self) -> Vec<Rc<Log>> {
        self.compacted.borrow().iter().filter_map(|&partition| self.get(partition)).collect()
    }

    /// The logs with these `keys` that are still open.
    pub(crate) fn find<'a>(&self, keys: impl IntoIterator<Item = &'a LogKey>) -> Vec<Rc<Log>> {
        let find = |key: &LogKey| self.get(key.partition).filter(|log| log.key == *key);
        keys.into_iter().filter_map(find).collect()
    }

    pub(super) fn insert(&self, log: &Rc<Log>) {
        self.logs.borrow_mut().insert(log.partition(), Rc::clone(log));
        self.note_config(log);
    }

    pub(super) fn note_config(&self, log: &Log) {
        let mut compacted = self.compacted.borrow_mut();
        if log.state.borrow().config().compaction.is_some() {
            compacted.insert(log.partition());
        } else {
            compacted.remove(&log.partition());
        }
    }

    pub(super) fn remove(&self, partition: PartitionId) {
        self.logs.borrow_mut().remove(&partition);
        self.compacted.borrow_mut().remove(&partition);
    }
}
