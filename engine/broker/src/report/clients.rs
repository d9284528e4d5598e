//! A broker's clients.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;
use std::sync::Arc;

use skidway_report::ReportError;
use skidway_report::clients::{ClientReport, ClientsQuery, ClientsReport};
use skidway_security::acl::Operation::Describe;
use skidway_shard::PerShard;

use super::{Answer, MAX_ROWS, require};
use crate::api::access::{Authorizer, Resource};
use crate::client::ranking::{Ranking, named};
use crate::client::table::{ClientName, Detail};
use crate::shard::Shard;

/// The pairs of client id and user that have metrics.
const MAX_IN_METRICS: usize = 100;

/// Clients visited between two turns for other tasks.
const STRIDE: usize = 128;

impl Answer for ClientsQuery {
    async fn answer(
        self,
        shard: &Rc<Shard>,
        access: Option<&Authorizer>,
    ) -> Result<ClientsReport, ReportError> {
        require(access, Describe, Resource::Cluster)?;
        Ok(find(shard, &self, Detail::Full).await)
    }
}

/// The busiest pairs of client id and user, with counts that never fall.
pub(crate) async fn for_metrics(shard: Rc<Shard>) -> ClientsReport {
    let query = ClientsQuery { limit: MAX_IN_METRICS, ..ClientsQuery::default() };
    find(&shard, &query, Detail::IdAndUser).await
}

async fn find(shard: &Rc<Shard>, query: &ClientsQuery, detail: Detail) -> ClientsReport {
    shard.active_clients.on_all(|active| active.flush()).await;
    let host = &shard.env.host;
    let mut ranking = Ranking::new(query.order, query.limit.min(MAX_ROWS));
    let mut groups = BTreeMap::<String, ClientReport>::new();
    for records in shard.active_clients.table.steps(detail) {
        let now = host.now();
        for record in records.iter().filter(|it| matches(&it.name, &query.filter)) {
            let numbers = record.numbers(now);
            let Some(field) = query.group_by else {
                ranking.offer(Arc::clone(&record.name), numbers);
                continue;
            };
            let mut client = named(&record.name, numbers);
            client.keep_only(field);
            match groups.entry(client.name(field).into()) {
                Entry::Occupied(sum) => sum.into_mut().add(&client),
                Entry::Vacant(place) => drop(place.insert(client)),
            }
        }
        host.system.yield_now().await;
    }
    for (visited, group) in groups.into_values().enumerate() {
        ranking.offer_named(group);
        pause_after(visited, shard).await;
    }
    let mut report = ClientsReport { clients: Vec::new(), omitted: ranking.omitted() };
    for (visited, client) in ranking.into_clients().enumerate() {
        report.clients.push(client);
        pause_after(visited, shard).await;
    }
    report
}

fn matches(name: &ClientName, filter: &str) -> bool {
    [&name.client_id, &name.user, &name.software].iter().any(|text| text.contains(filter))
        || name.address.is_some_and(|address| address.to_string().contains(filter))
}

async fn pause_after(visited: usize, shard: &Shard) {
    if (visited + 1).is_multiple_of(STRIDE) {
        shard.env.host.system.yield_now().await;
    }
}
