//! What the node may do with the log: change its levels, and read its latest events.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use skidway_broker::{LogLevel, NodeLog};
use skidway_report::events::EventReport;
use tracing::Metadata;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::{Registry, reload};

use super::levels::Levels;
use super::recent::RecentEvents;

pub(super) struct LogControl {
    levels: RwLock<Levels>,
    /// Each call site caches what this filter says of it, so one that is off takes no lock. The
    /// mutex keeps changes in order.
    filter: Mutex<reload::Handle<Targets, Registry>>,
    recent: Mutex<RecentEvents>,
}

impl LogControl {
    /// It, and the layer that decides which events are made.
    pub(super) fn new(levels: Levels) -> (Arc<Self>, reload::Layer<Targets, Registry>) {
        let (layer, filter) = reload::Layer::new(levels.filter());
        let (levels, recent) = (RwLock::new(levels), Mutex::new(RecentEvents::new()));
        (Arc::new(Self { levels, filter: Mutex::new(filter), recent }), layer)
    }

    /// Whether an event goes to standard error.
    pub(super) fn is_written(&self, event: &Metadata<'_>) -> bool {
        let levels = self.levels.read().unwrap_or_else(PoisonError::into_inner);
        *event.level() <= levels.of(event.target())
    }

    pub(super) fn remember(&self, kind: String, event: EventReport) {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner).push(kind, event);
    }
}

impl NodeLog for LogControl {
    fn levels(&self) -> Vec<(String, LogLevel)> {
        self.levels.read().unwrap_or_else(PoisonError::into_inner).all()
    }

    fn set_levels(&self, changes: &[(&str, Option<LogLevel>)]) {
        let filter = self.filter.lock().unwrap_or_else(PoisonError::into_inner);
        let mut levels = self.levels.write().unwrap_or_else(PoisonError::into_inner);
        changes.iter().for_each(|&(logger, level)| levels.set(logger, level));
        let targets = levels.filter();
        drop(levels);
        filter.reload(targets).expect("the subscriber lasts as long as the process");
    }

    fn events(&self) -> Vec<Arc<EventReport>> {
        let mut events = self.recent.lock().unwrap_or_else(PoisonError::into_inner).numbered();
        // A stable sort merges the runs that are already in order.
        events.sort_by_key(|it| Reverse(it.0));
        events.into_iter().map(|it| it.1).collect()
    }
}
