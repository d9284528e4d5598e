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
    /// Which come first.
    pub order: ClientOrder,
    /// Asks for one row for each value of this name, with the other names empty.
    pub group_by: Option<ClientField>,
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

/// The connections that have the same client id, user, address and software. A client is remembered
/// for a while after its last connection has closed. Recent means in the last 5 to 10 seconds.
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
    /// Connections that it has opened, the closed ones included.
    pub opened_connections: u64,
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
    /// Recent errors a second.
    pub error_rate: f64,
    /// Recent milliseconds a second that quotas held its connections back.
    pub throttled_ms_rate: f64,
}

impl ClientReport {
    /// One of its names.
    pub fn name(&self, field: ClientField) -> &str {
        match field {
            ClientField::ClientId => &self.client_id,
            ClientField::User => &self.user,
            ClientField::Address => &self.address,
            ClientField::Software => &self.software,
        }
    }

    /// Empties its other names.
    pub fn keep_only(&mut self, field: ClientField) {
        let names = [&mut self.client_id, &mut self.user, &mut self.address, &mut self.software];
        for (name, _) in names.into_iter().zip(ClientField::ALL).filter(|it| it.1 != field) {
            name.clear();
        }
    }

    /// Adds the numbers of `other`, such as the same client's on another broker.
    pub fn add(&mut self, other: &Self) {
        self.connections += other.connections;
        self.opened_connections += other.opened_connections;
        self.requests += other.requests;
        self.bytes_in += other.bytes_in;
        self.bytes_out += other.bytes_out;
        self.errors += other.errors;
        self.throttled_ms += other.throttled_ms;
        self.request_rate += other.request_rate;
        self.bytes_in_rate += other.bytes_in_rate;
        self.bytes_out_rate += other.bytes_out_rate;
        self.error_rate += other.error_rate;
        self.throttled_ms_rate += other.throttled_ms_rate;
    }
}

/// One of the names of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs)]
pub enum ClientField {
    ClientId,
    User,
    Address,
    Software,
}

impl ClientField {
    /// All of them.
    pub const ALL: [Self; 4] = [Self::ClientId, Self::User, Self::Address, Self::Software];
}

/// Which clients come first: by a recent rate, and then by the total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientOrder {
    /// By requests and bytes together, with a request worth [`BYTES_PER_REQUEST`].
    #[default]
    Busiest,
    /// By requests.
    Requests,
    /// By bytes in both directions.
    Bytes,
    /// By errors.
    Errors,
    /// By the time that quotas have held it back.
    Throttled,
    /// By open connections, and then by those that it has opened.
    Connections,
}

/// About the bytes that take as much of a broker as one small request does.
pub const BYTES_PER_REQUEST: u64 = 4096;

/// A client's place in an order. The greater comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(u64, u64);

impl ClientOrder {
    /// The place of `client`.
    pub fn rank(self, client: &ClientReport) -> Rank {
        let bytes = client.bytes_in.saturating_add(client.bytes_out);
        let byte_rate = client.bytes_in_rate + client.bytes_out_rate;
        let (recent, total) = match self {
            Self::Busiest => (
                client.request_rate * BYTES_PER_REQUEST as f64 + byte_rate,
                client.requests.saturating_mul(BYTES_PER_REQUEST).saturating_add(bytes),
            ),
            Self::Requests => (client.request_rate, client.requests),
            Self::Bytes => (byte_rate, bytes),
            Self::Errors => (client.error_rate, client.errors),
            Self::Throttled => (client.throttled_ms_rate, client.throttled_ms),
            Self::Connections => (client.connections as f64, client.opened_connections),
        };
        // Floats that are not negative have the order of their bits.
        Rank(recent.to_bits(), total)
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use super::*;

    #[test]
    fn the_busiest_are_those_with_many_requests_or_many_bytes_now() {
        let client = |id: &str, request_rate, bytes_in_rate, requests| ClientReport {
            client_id: id.into(),
            request_rate,
            bytes_in_rate,
            requests,
            ..ClientReport::default()
        };
        let mut clients = [
            client("idle", 0.0, 0.0, 5),
            client("busy yesterday", 0.0, 0.0, u64::MAX),
            client("ordinary", 100.0, 200e3, 9_000_000),
            client("bulk", 10.0, 10e6, 100),
            client("polling", 5000.0, 200e3, 50_000),
        ];
        clients.sort_by_key(|it| Reverse(ClientOrder::Busiest.rank(it)));
        let order = clients.map(|it| it.client_id);
        assert_eq!(order, ["polling", "bulk", "ordinary", "busy yesterday", "idle"]);
    }
}
