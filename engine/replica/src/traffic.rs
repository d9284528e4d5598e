//! What a shard counts by topic.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use skidway_records::TopicId;

/// What went into and out of a topic's replicas.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Records appended as leader.
    pub produced_records: u64,
    /// Bytes of batches appended as leader.
    pub produced_bytes: u64,
    /// Bytes of batches read for consumers.
    pub fetched_bytes: u64,
}

impl Traffic {
    pub(crate) fn add_produced(&mut self, records: u64, bytes: usize) {
        self.produced_records += records;
        self.produced_bytes += bytes as u64;
    }
}

#[derive(Default)]
pub(crate) struct TrafficByTopic {
    traffic: RefCell<BTreeMap<TopicId, Rc<RefCell<Traffic>>>>,
}

impl TrafficByTopic {
    /// What a topic's replicas add to. It outlives them, so that a counter never falls.
    pub(crate) fn traffic_of(&self, topic: TopicId) -> Rc<RefCell<Traffic>> {
        Rc::clone(self.traffic.borrow_mut().entry(topic).or_default())
    }

    pub(crate) fn forget(&self, deleted: TopicId) {
        self.traffic.borrow_mut().remove(&deleted);
    }

    pub(crate) fn all(&self) -> Vec<(TopicId, Traffic)> {
        let traffic = self.traffic.borrow();
        traffic.iter().map(|(&id, it)| (id, *it.borrow())).collect()
    }
}
