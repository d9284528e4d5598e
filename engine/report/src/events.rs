//! What has lately happened on a node.

use serde::{Deserialize, Serialize};

use crate::Query;

/// Asks for a node's latest events. It takes `Alter` on the cluster, since events name everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EventsQuery {
    /// Keeps those whose message or fields contain this, or that have this `name=value`.
    pub filter: String,
    /// Keeps only the audit trail.
    pub audit_only: bool,
    /// The most events wanted. The node gives at most 1,000.
    pub limit: usize,
}

impl EventsQuery {
    /// Whether it asks for `event`.
    pub fn matches(&self, event: &EventReport) -> bool {
        let (filter, field) = (self.filter.as_str(), self.filter.split_once('='));
        let has_filter = |(name, value): &(String, String)| {
            value.contains(filter) || field == Some((name.as_str(), value.as_str()))
        };
        (event.is_audit || !self.audit_only)
            && (event.message.contains(filter) || event.fields.iter().any(has_filter))
    }
}

impl Query for EventsQuery {
    const NAME: &str = "events";
    type Report = EventsReport;
}

/// A node's latest events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EventsReport {
    /// The newest first.
    pub events: Vec<EventReport>,
    /// How many older ones matched.
    pub omitted: u64,
}

/// A line of the node's log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EventReport {
    /// When it happened.
    pub time: i64,
    /// `INFO`, `WARN` or `ERROR`.
    pub level: String,
    /// Whether it is a part of the audit trail.
    pub is_audit: bool,
    /// What happened.
    pub message: String,
    /// Names and values, such as `principal` and `User:admin`.
    pub fields: Vec<(String, String)>,
}
