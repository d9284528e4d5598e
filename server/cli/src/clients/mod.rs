//! `skidway clients`.

pub(crate) mod merge;

use std::time::Duration;

use clap::{Args, ValueEnum};
use serde_json::json;
use skidway_report::clients::{ClientField, ClientOrder, ClientsQuery};

use self::merge::{ClusterClient, merge};
use crate::broker_reports::{ask, explain};
use crate::failure::{Failure, Result};
use crate::figures::{amount, bytes, time};
use crate::output::{Output, print_notice, print_tip};
use crate::phrases::list;
use crate::table::{Cell, Table};
use crate::target::Target;

pub(crate) const EXAMPLES: &str = "\
Examples:
  skidway clients
  skidway clients --sort errors --filter billing
  skidway clients --by software";

/// The most that a broker reports. Asking for all keeps the sums right for a shorter list too.
const MAX_CLIENTS: u16 = 1000;

#[derive(Debug, Args)]
pub struct Arguments {
    /// Only clients whose id, user, address or software contains this
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// Which clients come first
    #[arg(long, value_name = "KEY", default_value = "busiest")]
    sort: Sort,
    /// Add up the clients that have this in common
    #[arg(long, value_name = "NAME")]
    by: Option<By>,
    /// The most rows to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 50)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_CLIENTS)))]
    limit: u16,
    /// Ask only these brokers
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    broker: Vec<i32>,
    /// Show a client's share of each broker in a row of its own
    #[arg(long)]
    per_broker: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Sort {
    Busiest,
    Requests,
    Bytes,
    Errors,
    Throttled,
    Connections,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum By {
    ClientId,
    User,
    Address,
    Software,
}

impl Arguments {
    pub(crate) async fn run(self, target: &Target, out: &mut Output) -> Result {
        let admin = target.admin().await?;
        let mut brokers = admin.cluster().await?.brokers;
        if let Some(id) = self.broker.iter().find(|&&id| brokers.iter().all(|it| it.id != id)) {
            let known = list(brokers.iter().map(|it| it.id));
            let failure = Failure::failed(format!("there is no broker {id}"));
            return Err(failure.hint(format!("the brokers are {known}")));
        }
        brokers.retain(|it| self.broker.is_empty() || self.broker.contains(&it.id));
        let query = self.query();
        let answers = ask(&admin, &brokers, &query, target.connect_timeout() * 3 / 2).await;
        answers.require_any()?;

        let (mut clients, omitted) = merge(&answers.reports, query.order, self.per_broker);
        let omitted = omitted + clients.len().saturating_sub(self.limit.into()) as u64;
        clients.truncate(self.limit.into());
        let unanswered = answers.unanswered();
        if out.is_json {
            out.json(&json!({ "clients": clients, "omitted": omitted, "unanswered": unanswered }))?;
        } else {
            out.table_or_tip(&table(&clients, query.group_by), "No client matches.")?;
        }
        out.flush()?;
        if omitted > 0 && !out.is_json {
            print_tip(format!(
                "At least {omitted} more are not shown. Use --limit, --filter or --by."
            ));
        }
        for line in explain("clients", &unanswered) {
            print_notice(format!("warning: {line}"));
        }
        Ok(())
    }

    fn query(&self) -> ClientsQuery {
        ClientsQuery {
            filter: self.filter.clone().unwrap_or_default(),
            limit: MAX_CLIENTS.into(),
            order: match self.sort {
                Sort::Busiest => ClientOrder::Busiest,
                Sort::Requests => ClientOrder::Requests,
                Sort::Bytes => ClientOrder::Bytes,
                Sort::Errors => ClientOrder::Errors,
                Sort::Throttled => ClientOrder::Throttled,
                Sort::Connections => ClientOrder::Connections,
            },
            group_by: self.by.map(|by| match by {
                By::ClientId => ClientField::ClientId,
                By::User => ClientField::User,
                By::Address => ClientField::Address,
                By::Software => ClientField::Software,
            }),
        }
    }
}

fn table(clients: &[ClusterClient], group_by: Option<ClientField>) -> Table {
    const NAMES: [&str; 4] = ["CLIENT-ID", "USER", "ADDRESS", "SOFTWARE"];
    const NUMBERS: [&str; 11] = [
        "CONNS",
        "OPENED",
        "REQ/S",
        "IN/S",
        "OUT/S",
        "REQUESTS",
        "IN",
        "OUT",
        "ERRORS",
        "THROTTLED",
        "BROKERS",
    ];
    let names = ClientField::ALL.into_iter().zip(NAMES);
    let (fields, headings): (Vec<_>, Vec<_>) =
        names.filter(|&(field, _)| group_by.is_none_or(|by| by == field)).unzip();
    let mut table = Table::new(&[&headings[..], &NUMBERS].concat());
    for ClusterClient { client, brokers } in clients {
        let names = fields.iter().map(|&field| Cell::from(client.name(field)));
        let numbers = [
            client.connections.into(),
            client.opened_connections.into(),
            amount(client.request_rate),
            bytes(client.bytes_in_rate),
            bytes(client.bytes_out_rate),
            client.requests.into(),
            bytes(client.bytes_in as f64),
            bytes(client.bytes_out as f64),
            Cell::from(client.errors).red_if(client.error_rate > 0.0),
            time(Duration::from_millis(client.throttled_ms)).red_if(client.throttled_ms_rate > 0.0),
            brokers.into(),
        ];
        table.push(names.chain(numbers).collect());
    }
    table
}
