//! `/api/clients`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};
use skidway_report::clients::{ClientField, ClientReport, ClientsQuery};
use skidway_security::acl::Operation::Describe;

use super::parameters::Parameters;
use super::{ApiCall, ApiError};

/// How many of its first clients each broker is asked for. A filter finds the others.
const MAX_CLIENTS: usize = 500;

pub(super) async fn list(call: &ApiCall<'_>, parameters: &Parameters) -> Result<Value, ApiError> {
    call.require_admission()?;
    call.require_on_cluster(Describe)?;
    let (filter, paging) = (parameters.filter()?, parameters.paging()?);
    let (order, group_by) =
        (parameters.choice("order")?.unwrap_or_default(), parameters.choice("by")?);
    let only = parameters.number::<i32>("broker")?;
    let brokers = call.all_brokers().filter(|id| only.is_none_or(|only| only == id.0));
    let query = ClientsQuery { filter, limit: MAX_CLIENTS, order, group_by };
    let answers = call.ask(brokers, query).await;
    let mut merged = BTreeMap::<_, (ClientReport, Vec<i32>)>::new();
    for (broker, report) in answers.reports() {
        for client in &report.clients {
            let entry = merged.entry(ClientField::ALL.map(|field| client.name(field)));
            let entry = entry.and_modify(|(sum, _)| sum.add(client));
            entry.or_insert_with(|| (client.clone(), Vec::new())).1.push(broker.0);
        }
    }
    let mut clients = Vec::from_iter(merged.into_values());
    clients.sort_by_key(|(client, _)| Reverse(order.rank(client)));
    let page = paging.of(&clients, |(client, brokers)| {
        let mut row = json!(client);
        row["brokers"] = json!(brokers);
        row
    });
    Ok(json!({
        "clients": page,
        "omitted": answers.reports().map(|(_, it)| it.omitted).sum::<u64>(),
        "silent": answers.silent(),
    }))
}
