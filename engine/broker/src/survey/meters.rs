//! What a shard counts by API and by topic.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use skidway_host::Histogram;
use skidway_metadata::Image;
use skidway_protocol::ApiKey;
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

pub(crate) struct Meters {
    /// Produce is first, so that finding it takes one comparison.
    requests: RefCell<Vec<(ApiKey, Histogram)>>,
    traffic: RefCell<BTreeMap<TopicId, Rc<RefCell<Traffic>>>>,
}

impl Default for Meters {
    fn default() -> Self {
        let usual = [ApiKey::Produce, ApiKey::Fetch].map(|api| (api, Histogram::default()));
        Self {
            requests: RefCell::new(usual.into()),
            traffic: RefCell::default(),
        }
    }
}

impl Meters {
    pub(crate) fn time_request(&self, api: ApiKey, took: Duration) {
        let mut requests = self.requests.borrow_mut();
        let known = requests.iter().position(|&(it, _)| it == api);
        let place = known.unwrap_or_else(|| {
            requests.push((api, Histogram::default()));
            requests.len() - 1
        });
        requests[place].1.record(took);
    }

    /// What a topic's replicas add to. It outlives them, so that a counter never falls.
    pub(crate) fn traffic_of(&self, topic: TopicId) -> Rc<RefCell<Traffic>> {
        Rc::clone(self.traffic.borrow_mut().entry(topic).or_default())
    }

    pub(crate) fn forget_deleted_topics(&self, image: &Image) {
        (self.traffic.borrow_mut())
            .retain(|&id, traffic| Rc::strong_count(traffic) > 1 || image.topic(id).is_some());
    }

    pub(super) fn requests(&self) -> Vec<(ApiKey, Histogram)> {
        self.requests.borrow().clone()
    }

    pub(super) fn traffic(&self) -> Vec<(TopicId, Traffic)> {
        let traffic = self.traffic.borrow();
        traffic.iter().map(|(&id, it)| (id, *it.borrow())).collect()
    }
}
