//! Who is connected to a broker.

use serde::{Deserialize, Serialize};

use crate::Query;

/// Asks for a broker's clients, the busiest first. It takes `Describe` on the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientsQuery {
    /// Keeps those whose client id, user, address or software contains this.
    pub filter: String,
    /// The most rows wanted. The broker gives at most 1,000.
    pub limit: usize,
}

impl Query for ClientsQuery {
    const NAME: &str = "clients";
    type Report = ClientsReport;
}

/// A broker's clients.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientsReport {
    /// The busiest first.
    pub clients: Vec<ClientReport>,
    /// How many more matched.
    pub omitted: u64,
}

/// The connections that have the same client id, user, address and software.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientReport {
    /// The `client.id` of its requests.
    pub client_id: String,
    /// Its principal, such as `User:billing`.
    pub user: String,
    /// Its IP address.
    pub address: String,
    /// The name and version from its ApiVersions request, or nothing.
    pub software: String,
    /// Open connections.
    pub connections: u64,
    /// Requests.
    pub requests: u64,
    /// Bytes that it sent.
    pub bytes_in: u64,
    /// Bytes that it was sent.
    pub bytes_out: u64,
    /// Errors in the replies to it.
    pub errors: u64,
    /// The time that quotas have held it back.
    pub throttled_ms: u64,
    /// Recent requests a second.
    pub request_rate: f64,
    /// Recent bytes a second that it sent.
    pub bytes_in_rate: f64,
    /// Recent bytes a second that it was sent.
    pub bytes_out_rate: f64,
}
