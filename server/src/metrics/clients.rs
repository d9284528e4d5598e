//! The metrics of errors, and of the busiest clients.

use std::collections::BTreeMap;
use std::time::Duration;

use skidway_broker::StatsSnapshot;
use skidway_report::clients::ClientsReport;

use super::page::MetricsPage;
use crate::viewer::Viewer;

pub(super) fn encode(page: &mut MetricsPage, stats: &StatsSnapshot, viewer: &Viewer) {
    errors(page, stats);
    let hidden = ClientsReport::default();
    busiest(page, if viewer.sees_cluster() { &stats.clients } else { &hidden });
}

fn errors(page: &mut MetricsPage, stats: &StatsSnapshot) {
    let mut sums = BTreeMap::<_, u64>::new();
    for (api, error, count) in stats.shards.iter().flat_map(|shard| &shard.errors) {
        *sums.entry((format!("{api:?}"), format!("{error:?}"))).or_default() += count;
    }
    for ((api, error), count) in sums {
        let help = "Errors in replies, with each topic or partition that has one counted";
        let labels = [("api", &*api), ("error", &*constant_case(&error))];
        page.counter("request_errors", help).add(&labels, count);
    }
}

/// `NotLeaderOrFollower` as Kafka writes it: `NOT_LEADER_OR_FOLLOWER`.
fn constant_case(name: &str) -> String {
    let mut words = String::new();
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && !words.is_empty() {
            words.push('_');
        }
        words.push(letter.to_ascii_uppercase());
    }
    words
}

fn busiest(page: &mut MetricsPage, report: &ClientsReport) {
    let help = "Pairs of client id and user with no series, as only the 100 busiest have them";
    page.gauge("clients_omitted", help).set(report.omitted);
    for client in &report.clients {
        let labels = &[("client_id", &*client.client_id), ("user", &*client.user)];
        page.gauge("client_connections", "The client's open connections")
            .add(labels, client.connections);
        page.counter("client_requests", "Requests from the client").add(labels, client.requests);
        page.counter("client_received_bytes", "Bytes of requests from the client")
            .add(labels, client.bytes_in);
        page.counter("client_sent_bytes", "Bytes of replies to the client")
            .add(labels, client.bytes_out);
        let help = "Errors in replies to the client, and its requests that closed a connection";
        page.counter("client_errors", help).add(labels, client.errors);
        let help = "Time for which the client's connections were not read because of a quota";
        page.counter("client_throttled_seconds", help)
            .add(labels, Duration::from_millis(client.throttled_ms));
    }
}
