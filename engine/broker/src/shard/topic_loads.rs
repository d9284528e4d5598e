//! The traffic of topics at earlier queries, by which a report ranks them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skidway_host::Instant;
use skidway_records::TopicId;
use skidway_report::node::TopicLoad;

/// Topics are ranked by their traffic since a query that is at least this old, if there is one.
const RANKING_PERIOD: Duration = Duration::from_secs(2);

pub(crate) type Loads = BTreeMap<TopicId, TopicLoad>;

/// What two earlier queries found, the older first.
#[derive(Default)]
pub(crate) struct EarlierLoads(Mutex<(Arc<Loads>, Instant, Arc<Loads>)>);

impl EarlierLoads {
    /// Gives what to compare `loads` with, and may keep them for a later query.
    pub(crate) fn baseline(&self, loads: &Arc<Loads>, now: Instant) -> Arc<Loads> {
        let (older, taken_at, newer) = &mut *self.0.lock().expect("a panic ends the process");
        if now >= *taken_at + RANKING_PERIOD {
            (*older, *taken_at) = (std::mem::replace(newer, Arc::clone(loads)), now);
        }
        Arc::clone(older)
    }
}
