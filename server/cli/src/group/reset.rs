//! `skidway group reset`.

use std::collections::{BTreeMap, BTreeSet};

use clap::{Args, value_parser};
use serde_json::json;
use skidway_client::{Admin, Commit, ErrorKind, TopicPartition};

use crate::failure::{Failure, Result, all};
use crate::output::Output;
use crate::phrases::count;
use crate::table::{Table, row};
use crate::{topic, values};

#[derive(Debug, Args)]
pub struct Arguments {
    /// Its name; with --topic, it is created if need be
    group: String,
    /// Only this topic; may be repeated [default: all in which it has offsets]
    #[arg(short, long)]
    topic: Vec<String>,
    /// Only these partitions
    #[arg(short, long, value_name = "N,...", value_delimiter = ',', requires = "topic")]
    partition: Vec<i32>,
    #[command(flatten)]
    to: Destination,
    /// Show the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
struct Destination {
    /// To the oldest record
    #[arg(long, alias = "to-earliest")]
    to_beginning: bool,
    /// Past the newest record
    #[arg(long, alias = "to-latest")]
    to_end: bool,
    /// To this offset, or the nearest that a partition has
    #[arg(long, value_name = "OFFSET", value_parser = value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// To the first record since then: 90m, 2026-03-01 or 2026-03-01T14:30:00Z
    #[arg(long, value_name = "TIME", value_parser = values::time, alias = "to-datetime")]
    to_time: Option<i64>,
    /// Forward by this many offsets, or back if it is negative
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    shift_by: Option<i64>,
}

impl Arguments {
    pub(super) async fn run(self, admin: &Admin, out: &mut Output) -> Result {
        let id = &self.group;
        match admin.group(id).await {
            Ok(group) => super::require_empty(&group)?,
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            Err(_) if self.topic.is_empty() => return Err(super::missing(admin, id).await),
            Err(_) => {}
        }
        let before = admin.group_offsets(id).await?;
        let partitions = self.partitions(admin, &before).await?;
        let after = self.to.offsets(admin, &partitions, &before).await?;
        if !self.dry_run {
            let commits = after.iter().map(|(it, &offset)| (it.clone(), Commit::new(offset)));
            all(admin.set_group_offsets(id, commits).await?)?;
        }

        let old = |partition| before.get(partition).map(|commit: &Commit| commit.offset);
        if out.is_json {
            let offsets = after.iter().map(|(it, new)| {
                json!({ "topic": it.topic(), "partition": it.partition(), "from": old(it), "to": new })
            });
            let offsets = Vec::from_iter(offsets);
            return out.json(&json!({ "group": id, "dry_run": self.dry_run, "offsets": offsets }));
        }
        let mut table = Table::new(&["TOPIC", "PARTITION", "FROM", "TO"]);
        for (it, &new) in &after {
            row!(table, it.topic(), it.partition(), old(it), new);
        }
        out.table(&table)?;
        out.line("")?;
        out.line(if self.dry_run {
            "This was a dry run: nothing has changed.".into()
        } else {
            format!("Reset group {id} in {}.", count(after.len(), "partition"))
        })
    }

    async fn partitions(
        &self,
        admin: &Admin,
        commits: &BTreeMap<TopicPartition, Commit>,
    ) -> Result<Vec<TopicPartition>> {
        let names: BTreeSet<&str> = if self.topic.is_empty() {
            commits.keys().map(TopicPartition::topic).collect()
        } else {
            self.topic.iter().map(String::as_str).collect()
        };
        if names.is_empty() {
            let message = format!("group {:?} has no offsets yet", self.group);
            return Err(Failure::invalid(message).hint("name a topic with --topic"));
        }
        let mut partitions = Vec::new();
        for name in names {
            partitions.extend(topic::select(&topic::find(admin, name).await?, &self.partition)?);
        }
        Ok(partitions)
    }
}

impl Destination {
    async fn offsets(
        &self,
        admin: &Admin,
        partitions: &[TopicPartition],
        commits: &BTreeMap<TopicPartition, Commit>,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let each = || partitions.iter().cloned();
        // The ends are read first, so that a record which comes meanwhile is not passed over.
        let ends = all(admin.end_offsets(each()).await)?;
        let starts = all(admin.start_offsets(each()).await)?;
        let times = match self.to_time {
            Some(time) => all(admin.offsets_at(each(), time).await)?,
            None => BTreeMap::new(),
        };
        let offsets = each().filter_map(|partition| {
            let (start, end) = (starts[&partition], ends[&partition]);
            let wanted = match self.shift_by {
                Some(shift) => commits.get(&partition)?.offset.saturating_add(shift),
                None if self.to_beginning => start,
                None if self.to_end => end,
                None => self.to_offset.or_else(|| times[&partition]).unwrap_or(end),
            };
            Some((partition, wanted.min(end).max(start)))
        });
        let offsets = Some(BTreeMap::from_iter(offsets)).filter(|it| !it.is_empty());
        offsets.ok_or_else(|| Failure::failed("the group has no offsets there to shift"))
    }
}
