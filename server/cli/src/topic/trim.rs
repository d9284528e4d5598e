//! `skidway topic trim`: moving the start of partitions forward.

use std::collections::BTreeMap;

use clap::{ArgGroup, Args, value_parser};
use serde_json::json;
use skidway_client::admin::Resource;
use skidway_client::{Admin, TopicPartition};

use crate::failure::{Failure, Result, all};
use crate::output::{Output, confirm};
use crate::phrases::{DRY_RUN, count};
use crate::table::{Table, row};
use crate::{topic, values};

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("cut").required(true)))]
pub struct Arguments {
    /// Its name
    topic: String,
    /// Delete the records with lower offsets
    #[arg(long, value_name = "OFFSET", group = "cut", value_parser = value_parser!(i64).range(0..))]
    before_offset: Option<i64>,
    /// Delete the records up to the first one at or after this time, such as 7days or 2026-03-01
    #[arg(long, value_name = "TIME", group = "cut", value_parser = values::time)]
    before_time: Option<i64>,
    /// Delete every record
    #[arg(long, group = "cut")]
    all: bool,
    /// Only in these partitions [default: all]
    #[arg(short, long, value_name = "N,...", value_delimiter = ',')]
    partition: Vec<i32>,
    /// Show what would be deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Don't ask first, even at a terminal
    #[arg(short, long)]
    yes: bool,
}

/// One partition's offsets.
struct Cut {
    id: TopicPartition,
    start: i64,
    new_start: i64,
    end: i64,
}

impl Arguments {
    pub(crate) async fn run(&self, admin: &Admin, out: &mut Output) -> Result {
        let cuts = self.plan(admin).await?;
        let due = Vec::from_iter(cuts.iter().filter(|it| it.new_start > it.start));
        // Markers and compaction leave offsets without a record.
        let offsets = due.iter().map(|it| it.new_start - it.start).fold(0, i64::saturating_add);
        let loss = format!(
            "up to {} from {} of {}",
            count(offsets, "record"),
            count(due.len(), "partition"),
            self.topic
        );
        if !out.is_json && !due.is_empty() {
            let mut table = Table::new(&["PARTITION", "START", "NEW-START", "END"]);
            for it in &cuts {
                row!(table, it.id.partition(), it.start, it.new_start, it.end);
            }
            out.table(&table)?;
            out.line("")?;
            out.flush()?;
        }
        if !self.dry_run && !due.is_empty() {
            if !self.yes {
                confirm(format!("Delete {loss}?"))?;
            }
            delete(admin, &due).await?;
        }
        let partitions = cuts.iter().map(|it| {
            json!({ "partition": it.id.partition(), "from": it.start, "to": it.new_start, "end": it.end })
        });
        let value = json!({
            "topic": self.topic, "dry_run": self.dry_run, "offsets": offsets,
            "partitions": Vec::from_iter(partitions),
        });
        let sentence = if due.is_empty() {
            "There are no such records to delete.".into()
        } else if self.dry_run {
            format!("That would delete {loss}. {DRY_RUN}")
        } else {
            format!("Deleted {loss}.")
        };
        out.done(sentence, &value)
    }

    async fn plan(&self, admin: &Admin) -> Result<Vec<Cut>> {
        let topic = topic::find(admin, &self.topic).await?;
        if topic.is_internal {
            let message = format!("{} belongs to the cluster, and cannot be trimmed", self.topic);
            return Err(Failure::invalid(message));
        }
        let partitions = topic::select(&topic, &self.partition)?;
        let mut offline = topic.partitions.iter().filter(|it| it.leader.is_none());
        if let Some(it) = offline.find(|it| partitions.binary_search(&it.id).is_ok()) {
            let hint = "bring it back first, or name the others with --partition";
            return Err(Failure::failed(format!("{} has no leader", it.id)).hint(hint));
        }
        self.check_policy(admin).await?;
        let each = || partitions.iter().cloned();
        // The ends are read first, so that a record which comes meanwhile is kept.
        let ends = all(admin.end_offsets(each()).await)?;
        let starts = all(admin.start_offsets(each()).await)?;
        let times = match self.before_time {
            Some(time) => all(admin.offsets_at(each(), time).await)?,
            None => BTreeMap::new(),
        };
        let cut = |id: TopicPartition| {
            let (start, end) = (starts[&id], ends[&id]);
            if let Some(offset) = self.before_offset.filter(|&offset| offset > end) {
                return Err(Failure::invalid(format!(
                    "{id} ends at offset {end}, before {offset}"
                ))
                .hint(
                    "each partition has its own offsets: name one with --partition, or give --all",
                ));
            }
            let wanted = self.before_offset.or(times.get(&id).copied().flatten()).unwrap_or(end);
            Ok(Cut { id, start, new_start: wanted.min(end).max(start), end })
        };
        each().map(cut).collect()
    }

    /// A broker refuses this too, but without saying why. The caller may not be allowed to look.
    async fn check_policy(&self, admin: &Admin) -> Result {
        let configs = admin.configs(&Resource::Topic(self.topic.clone())).await.unwrap_or_default();
        let policy = configs.into_iter().find(|it| it.name == "cleanup.policy");
        if policy.and_then(|it| it.value).is_some_and(|it| it.trim() == "compact") {
            let message = format!("{} is only compacted, so it cannot be trimmed", self.topic);
            return Err(Failure::failed(message)
                .hint("cleanup.policy=compact,delete allows it, and turns retention on too"));
        }
        Ok(())
    }
}

async fn delete(admin: &Admin, cuts: &[&Cut]) -> Result {
    let outcomes = admin.delete_records(cuts.iter().map(|it| (it.id.clone(), it.new_start))).await;
    let done = outcomes.values().filter(|it| it.is_ok()).count();
    let note = format!("{done} of {} were trimmed", count(cuts.len(), "partition"));
    all(outcomes).map(drop).map_err(|failure| failure.note(note))
}
