//! How long a shard's requests take, by API.

use std::cell::RefCell;
use std::time::Duration;

use skidway_host::Histogram;
use skidway_protocol::ApiKey;

/// Produce is first, so that finding it takes one comparison.
pub(crate) struct RequestTimes(RefCell<Vec<(ApiKey, Histogram)>>);

impl RequestTimes {
    pub(crate) fn new() -> Self {
        let usual = [ApiKey::Produce, ApiKey::Fetch].map(|api| (api, Histogram::default()));
        Self(RefCell::new(usual.into()))
    }

    pub(crate) fn record(&self, api: ApiKey, took: Duration) {
        let mut requests = self.0.borrow_mut();
        let known = requests.iter().position(|&(it, _)| it == api);
        let place = known.unwrap_or_else(|| {
            requests.push((api, Histogram::default()));
            requests.len() - 1
        });
        requests[place].1.record(took);
    }

    pub(crate) fn all(&self) -> Vec<(ApiKey, Histogram)> {
        self.0.borrow().clone()
    }
}
