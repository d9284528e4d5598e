//! One list of clients from the reports of many brokers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use skidway_report::clients::{ClientField, ClientOrder, ClientReport, ClientsReport};

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct ClusterClient {
    #[serde(flatten)]
    pub(crate) client: ClientReport,
    /// Those whose numbers are in it.
    pub(crate) brokers: Vec<i32>,
}

/// The clients in `order`, and at least how many more the brokers have. Unless `per_broker`, a
/// client's numbers on all brokers are added up.
pub(crate) fn merge(
    reports: &BTreeMap<i32, ClientsReport>,
    order: ClientOrder,
    per_broker: bool,
) -> (Vec<ClusterClient>, u64) {
    let mut by_name = BTreeMap::<_, ClusterClient>::new();
    for (&broker, report) in reports {
        for client in &report.clients {
            let key = (ClientField::ALL.map(|it| client.name(it)), per_broker.then_some(broker));
            let first = || ClusterClient { client: client.clone(), brokers: Vec::new() };
            let sum = by_name.entry(key).and_modify(|sum| sum.client.add(client));
            sum.or_insert_with(first).brokers.push(broker);
        }
    }
    let mut clients = Vec::from_iter(by_name.into_values());
    clients.sort_by_key(|it| Reverse(order.rank(&it.client)));
    let totals = reports.values().map(|it| it.clients.len() as u64 + it.omitted);
    let total = if per_broker { totals.sum() } else { totals.max().unwrap_or(0) };
    let omitted = total.saturating_sub(clients.len() as u64);
    (clients, omitted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_is_second_on_every_broker_may_be_first_in_the_cluster() {
        let report = |local: &str, omitted| {
            let client = |(id, request_rate): (&str, f64)| ClientReport {
                client_id: id.into(),
                request_rate,
                ..ClientReport::default()
            };
            ClientsReport { clients: [(local, 3.0), ("all", 2.0)].map(client).into(), omitted }
        };
        let reports = BTreeMap::from([(1, report("one", 0)), (2, report("two", 5))]);
        let merged = |per_broker| {
            let (clients, omitted) = merge(&reports, ClientOrder::Busiest, per_broker);
            let row = |it: &ClusterClient| format!("{}{:?}", it.client.client_id, it.brokers);
            (Vec::from_iter(clients.iter().map(row)).join(" "), omitted)
        };
        assert_eq!(merged(false), ("all[1, 2] one[1] two[2]".into(), 4));
        assert_eq!(merged(true), ("one[1] two[2] all[1] all[2]".into(), 5));
    }
}
