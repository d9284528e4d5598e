//! The errors in a shard's replies, by API and code.

use std::cell::RefCell;
use std::collections::BTreeMap;

use skidway_protocol::{ApiKey, ResponseError};

use crate::client::Client;

/// The broker chooses the codes, so clients cannot make it grow.
#[derive(Default)]
pub(crate) struct RequestErrors(RefCell<BTreeMap<(i16, i16), u64>>);

impl RequestErrors {
    /// Counts an error in a reply to `client`. The code must not be 0.
    #[cold]
    pub(crate) fn record(&self, client: &Client, api: ApiKey, code: i16) {
        *self.0.borrow_mut().entry((api as i16, code)).or_default() += 1;
        client.stats.count_error();
    }

    pub(crate) fn all(&self) -> Vec<(ApiKey, ResponseError, u64)> {
        let entry = |(&(api, code), &count): (&(i16, i16), &u64)| {
            Some((ApiKey::try_from(api).ok()?, ResponseError::try_from_code(code)?, count))
        };
        self.0.borrow().iter().filter_map(entry).collect()
    }
}
