//! `skidway transaction`.

mod hanging;

use std::time::Duration;

use clap::{Subcommand, value_parser};
use serde_json::json;
use skidway_client::admin::Transaction;
use skidway_client::{Admin, ErrorKind};

use crate::failure::{Failure, Result};
use crate::output::{Output, confirm};
use crate::phrases::count;
use crate::table::{Table, row};
use crate::target::Target;
use crate::values::{self, show_time};

pub(crate) const EXAMPLES: &str = "Examples:
  skidway transaction list --open
  skidway transaction abort payments-1
  skidway transaction find-hanging --topic orders
  skidway transaction abort --topic orders --partition 0 --start-offset 1200";

/// The state of a transaction whose outcome is not decided.
const ONGOING: &str = "Ongoing";

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List the transactional ids, with the state of each one's latest transaction
    #[command(alias = "ls")]
    List {
        /// Only those whose transaction has not ended
        #[arg(long)]
        open: bool,
    },
    /// Show a transactional id's producer, and the age and partitions of its transaction
    Describe {
        /// The transactional id
        id: String,
    },
    /// Find transactions that are open in a partition, and that no coordinator will end
    FindHanging {
        /// Only in this topic; may be repeated [default: all]
        #[arg(short, long)]
        topic: Vec<String>,
        /// Pass over those that have a newer record than this
        #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = values::duration)]
        older_than: Duration,
    },
    /// Abort a transactional id's open transaction, or a hanging one in a partition
    Abort {
        /// The transactional id. Its producer is fenced
        #[arg(required_unless_present = "topic", conflicts_with_all = ["topic", "partition", "start_offset"])]
        id: Option<String>,
        /// The topic of a hanging transaction
        #[arg(short, long, requires_all = ["partition", "start_offset"])]
        topic: Option<String>,
        /// Its partition
        #[arg(short, long, value_name = "N", requires = "topic")]
        partition: Option<i32>,
        /// The offset of its first record, as `find-hanging` shows it
        #[arg(long, value_name = "OFFSET", requires = "topic", value_parser = value_parser!(i64).range(0..))]
        start_offset: Option<i64>,
        /// Don't ask first, even at a terminal
        #[arg(short, long)]
        yes: bool,
    },
}

impl Command {
    pub(crate) async fn run(self, target: &Target, out: &mut Output) -> Result {
        let admin = &target.admin().await?;
        match self {
            Self::List { open } => list(admin, out, open).await,
            Self::Describe { id } => describe(out, &find(admin, &id).await?),
            Self::FindHanging { topic, older_than } => {
                hanging::list(admin, out, &topic, older_than).await
            }
            Self::Abort { id: Some(id), yes, .. } => abort(admin, out, &id, yes).await,
            Self::Abort {
                topic: Some(topic),
                partition: Some(index),
                start_offset: Some(start),
                yes,
                ..
            } => hanging::abort(admin, out, (&topic, index), start, yes).await,
            Self::Abort { .. } => unreachable!("the flags require one of the two forms"),
        }
    }
}

fn is_open(state: &str) -> bool {
    state == ONGOING || state.starts_with("Prepare")
}

async fn find(admin: &Admin, id: &str) -> Result<Transaction> {
    match admin.transaction(id).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let known = admin.transactions().await.unwrap_or_default();
            Err(Failure::no_such(
                "transaction",
                id,
                &Vec::from_iter(known.iter().map(|it| &*it.id)),
            ))
        }
        found => Ok(found?),
    }
}

async fn list(admin: &Admin, out: &mut Output, only_open: bool) -> Result {
    let mut listed = admin.transactions().await?;
    listed.retain(|it| !only_open || is_open(&it.state));
    if out.is_json {
        return out.json(&Vec::from_iter(listed.iter().map(|it| {
            json!({
                "transactional_id": it.id, "state": it.state, "producer_id": it.producer_id,
                "coordinator": it.coordinator,
            })
        })));
    }
    let mut table = Table::new(&["TRANSACTIONAL-ID", "STATE", "PRODUCER", "COORDINATOR"]);
    for it in &listed {
        row!(table, &it.id, &it.state, it.producer_id, it.coordinator);
    }
    out.table_or_tip(&table, "There are no such transactions.")
}

fn describe(out: &mut Output, it: &Transaction) -> Result {
    let started = it.started.filter(|_| is_open(&it.state));
    if out.is_json {
        let partitions = it.partitions.iter();
        let partitions =
            partitions.map(|id| json!({ "topic": id.topic(), "partition": id.partition() }));
        return out.json(&json!({
            "transactional_id": it.id, "state": it.state, "producer_id": it.producer_id,
            "producer_epoch": it.producer_epoch, "coordinator": it.coordinator,
            "timeout_ms": it.timeout.as_millis() as u64, "started": started,
            "partitions": Vec::from_iter(partitions),
        }));
    }
    out.table(&Table::of_facts([
        ("Transactional id", (&it.id).into()),
        ("State", (&it.state).into()),
        ("Producer", format!("{}, in epoch {}", it.producer_id, it.producer_epoch).into()),
        ("Coordinator", it.coordinator.into()),
        ("Timeout", humantime::format_duration(it.timeout).to_string().into()),
        ("Started", started.map(time_and_age).into()),
    ]))?;
    let mut table = Table::new(&["TOPIC", "PARTITION"]);
    for id in &it.partitions {
        row!(table, id.topic(), id.partition());
    }
    out.section(&table)
}

fn time_and_age(time: i64) -> String {
    let age = Duration::from_secs(values::unix_now().saturating_sub(time).max(0) as u64 / 1000);
    format!("{} ({} ago)", show_time(time), humantime::format_duration(age))
}

async fn abort(admin: &Admin, out: &mut Output, id: &str, is_confirmed: bool) -> Result {
    let it = find(admin, id).await?;
    let value = |fenced| json!({ "transactional_id": id, "state": it.state, "fenced": fenced });
    if it.state.starts_with("Prepare") {
        let message = format!("the outcome of {id:?} is decided already: it is in {}", it.state);
        return Err(Failure::failed(message).hint(
            "it ends when each of its partitions takes writes; see `skidway cluster status`",
        ));
    }
    if it.state != ONGOING {
        let sentence = format!("{id:?} has no open transaction, so its producer was left alone.");
        return out.done(sentence, &value(false));
    }
    if !is_confirmed {
        let partitions = count(it.partitions.len(), "partition");
        confirm(format!(
            "Abort the transaction of {id:?} in {partitions}, and fence its producer?"
        ))?;
    }
    admin.fence_producer(id).await?;
    let sentence = format!(
        "Fenced the producer of {id:?}. Its transaction is aborted, unless it committed just before."
    );
    out.done(sentence, &value(true))
}
