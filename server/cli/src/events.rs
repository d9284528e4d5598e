//! `skidway events`.

use std::collections::BTreeMap;
use std::fmt::Write;

use clap::{Args, value_parser};
use serde_json::{Value, json};
use skidway_report::events::{EventReport, EventsQuery};

use crate::broker_reports::{ask, explain};
use crate::failure::Result;
use crate::output::{Output, print_notice, print_tip};
use crate::table::{Cell, Table, row};
use crate::target::Target;
use crate::{phrases, values};

pub(crate) const EXAMPLES: &str = "Examples:
  skidway events
  skidway events --audit orders
  skidway events --audit principal=User:alice
  skidway events orders-3 --json";

#[derive(Debug, Args)]
pub struct Arguments {
    /// Show only the events that contain this text, or that have this FIELD=VALUE
    #[arg(value_name = "TEXT")]
    filter: Option<String>,
    /// Show only the audit trail: who changed what
    #[arg(long)]
    audit: bool,
    /// How many of the latest to show, up to 1000
    #[arg(short = 'n', long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u16).range(1..=1000))]
    limit: u16,
}

impl Arguments {
    pub(crate) async fn run(self, target: &Target, out: &mut Output) -> Result {
        let admin = target.admin().await?;
        let (filter, limit) = (self.filter.unwrap_or_default(), self.limit.into());
        let query = EventsQuery { filter, audit_only: self.audit, limit };
        let brokers = admin.cluster().await?.brokers;
        let answers = ask(&admin, &brokers, &query, target.connect_timeout() * 3 / 2).await;
        answers.require_any()?;

        let (mut events, mut omitted) = (Vec::new(), 0);
        for (&broker, report) in &answers.reports {
            events.extend(report.events.iter().rev().map(|event| (broker, event)));
            omitted += report.omitted;
        }
        events.sort_by_key(|(_, event)| event.time);
        omitted += events.drain(..events.len().saturating_sub(limit)).count() as u64;
        let unanswered = answers.unanswered();
        for line in explain("events", &unanswered) {
            print_notice(format!("warning: {line}"));
        }
        if out.is_json {
            let events = Vec::from_iter(events.iter().map(|(broker, it)| to_json(*broker, it)));
            let document =
                json!({ "events": events, "omitted": omitted, "unanswered": unanswered });
            return out.json(&document);
        }
        if omitted > 0 {
            print_tip(format!("{} left out; see --limit.", phrases::count(omitted, "older event")));
        }
        let mut table = Table::new(&["TIME", "BROKER", "LEVEL", "EVENT"]);
        for (broker, event) in &events {
            let level = Cell::from(&event.level).red_if(event.level != "INFO");
            row!(table, values::show_time(event.time), *broker, level, text(event));
        }
        out.table_or_tip(&table, "No broker remembers such an event. Their logs go back further.")
    }
}

fn to_json(broker: i32, event: &EventReport) -> Value {
    json!({
        "time": event.time,
        "broker": broker,
        "level": event.level,
        "audit": event.is_audit,
        "message": event.message,
        "fields": BTreeMap::from_iter(event.fields.iter().map(|(name, value)| (name, value))),
    })
}

/// The message and the fields, as in the node's log.
fn text(event: &EventReport) -> String {
    let mut text = event.message.clone();
    for (name, value) in &event.fields {
        // Without quotes, a value could look like further fields.
        let _ = if value.is_empty() || value.contains([' ', '=', '"']) {
            write!(text, " {name}={}", Value::from(value.as_str()))
        } else {
            write!(text, " {name}={value}")
        };
    }
    text
}
