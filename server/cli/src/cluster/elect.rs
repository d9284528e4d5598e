//! `skidway cluster elect`.

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;
use serde_json::json;
use skidway_client::admin::{Election, Partition, PerPartition};
use skidway_client::{Admin, TopicPartition};

use crate::brokers::live;
use crate::failure::{Failure, Result};
use crate::output::{Output, print_notice, require_consent};
use crate::phrases::{DRY_RUN, count, list};
use crate::table::{Table, row};
use crate::topic;

/// Controllers limit the work that one request may ask of them.
const PER_REQUEST: usize = 1000;

/// How many partitions are shown before a preferred election. A dry run shows all.
const MAX_ROWS: usize = 20;

#[derive(Debug, Args)]
pub struct Arguments {
    /// Only in this topic; may be repeated [default: all]
    #[arg(short, long)]
    topic: Vec<String>,
    /// Only in these partitions of it
    #[arg(short, long, value_name = "N,...", value_delimiter = ',', requires = "topic")]
    partition: Vec<i32>,
    /// Make any live replica the leader of each partition that has none. This can lose records
    #[arg(long)]
    unclean: bool,
    /// Show the partitions, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Don't ask before an unclean election
    #[arg(short, long)]
    yes: bool,
}

/// A partition that needs an election.
struct Due {
    partition: Partition,
    /// The replicas that can win it.
    candidates: Vec<i32>,
    /// The brokers that are down, and may hold records which the candidates lack.
    waits_for: Vec<i32>,
}

impl Arguments {
    pub(super) async fn run(&self, admin: &Admin, out: &mut Output) -> Result {
        let partitions = self.partitions(admin).await?;
        let due =
            if self.unclean { offline(admin, partitions).await? } else { displaced(partitions) };
        if !out.is_json && !due.is_empty() {
            self.show(out, &due)?;
        }
        let (ready, stuck): (Vec<_>, Vec<_>) = due.iter().partition(|it| !it.candidates.is_empty());
        let mut outcomes = PerPartition::new();
        if !self.dry_run && !ready.is_empty() {
            if self.unclean {
                self.confirm_loss(&ready)?;
            }
            let election = if self.unclean { Election::Unclean } else { Election::Preferred };
            for some in ready.chunks(PER_REQUEST) {
                let ids = some.iter().map(|it| it.partition.id.clone());
                outcomes.extend(admin.elect_leaders(election, ids).await?);
            }
        }
        self.report(out, &due, &outcomes)?;
        if let Some((id, Err(error))) = outcomes.iter().find(|it| it.1.is_err()) {
            return Err(Failure::from(error.clone()).about(id));
        }
        let Some(first) = stuck.first().filter(|_| !self.dry_run) else {
            return Ok(());
        };
        let why =
            if self.unclean { "no replica is up" } else { "the preferred leader is not in sync" };
        let (number, id) = (count(stuck.len(), "partition"), &first.partition.id);
        Err(Failure::failed(format!("{why} in {number}, such as {id}")))
    }

    async fn partitions(&self, admin: &Admin) -> Result<Vec<Partition>> {
        if self.topic.is_empty() {
            return topic::all_partitions(admin).await;
        }
        let mut partitions = Vec::new();
        for name in BTreeSet::from_iter(&self.topic) {
            let topic = topic::find(admin, name).await?;
            let named = topic::select(&topic, &self.partition)?;
            let all = topic.partitions.into_iter();
            partitions.extend(all.filter(|it| named.binary_search(&it.id).is_ok()));
        }
        Ok(partitions)
    }

    fn confirm_loss(&self, ready: &[&Due]) -> Result {
        let absent = BTreeSet::from_iter(ready.iter().flat_map(|it| &it.waits_for));
        let (holders, cure) = if absent.is_empty() {
            ("other replicas hold".into(), String::new())
        } else {
            let cure = " To lose nothing, start those brokers instead.";
            (format!("only broker {} holds", list(absent)), cure.into())
        };
        print_notice(format!(
            "warning: records that {holders} are lost, even if they were acknowledged, and their \
             offsets are used again.{cure}"
        ));
        let number = count(ready.len(), "partition");
        require_consent(self.yes, format!("Hold an unclean election in {number}?"))
    }

    fn show(&self, out: &mut Output, due: &[Due]) -> Result {
        let shown = if self.dry_run || self.unclean { due.len() } else { MAX_ROWS };
        let mut table = Table::new(if self.unclean {
            &["TOPIC", "PARTITION", "WAITS-FOR", "CANDIDATES"]
        } else {
            &["TOPIC", "PARTITION", "LEADER", "NEW-LEADER"]
        });
        for Due { partition, candidates, waits_for } in due.iter().take(shown) {
            let now = if self.unclean { waits_for } else { &Vec::from_iter(partition.leader) };
            row!(table, partition.id.topic(), partition.id.partition(), now, candidates);
        }
        out.table(&table)?;
        if due.len() > shown {
            out.line(format!("and {} more, which --dry-run shows", due.len() - shown))?;
        }
        out.line("")?;
        out.flush()
    }

    fn report(&self, out: &mut Output, due: &[Due], outcomes: &PerPartition<()>) -> Result {
        let is_elected = |id: &TopicPartition| outcomes.get(id).is_some_and(Result::is_ok);
        let listed = due.iter().map(|Due { partition, candidates, waits_for }| {
            json!({
                "topic": partition.id.topic(), "partition": partition.id.partition(),
                "previous_leader": partition.leader, "candidates": candidates,
                "waits_for": waits_for, "elected": is_elected(&partition.id),
            })
        });
        let value = json!({
            "unclean": self.unclean, "dry_run": self.dry_run, "partitions": Vec::from_iter(listed),
        });
        let elected = outcomes.keys().filter(|id| is_elected(id)).count();
        let sentence = match due {
            [] if self.unclean => "Every partition has a leader.".into(),
            [] => "Every partition has its preferred leader.".into(),
            _ if self.dry_run => DRY_RUN.into(),
            _ => format!("Elected a leader in {}.", count(elected, "partition")),
        };
        out.done(sentence, &value)
    }
}

/// The partitions that their first replica does not lead.
fn displaced(mut partitions: Vec<Partition>) -> Vec<Due> {
    partitions.retain(|it| it.leader != it.replicas.first().copied());
    let due = |partition: Partition| {
        let preferred = partition.replicas.first().filter(|id| partition.in_sync.contains(id));
        Due { candidates: Vec::from_iter(preferred.copied()), waits_for: Vec::new(), partition }
    };
    partitions.into_iter().map(due).collect()
}

async fn offline(admin: &Admin, mut partitions: Vec<Partition>) -> Result<Vec<Due>> {
    partitions.retain(|it| it.leader.is_none());
    let up = BTreeSet::from_iter(live(&admin.cluster().await?));
    let mut complete = BTreeMap::new();
    for name in BTreeSet::from_iter(partitions.iter().map(|it| it.id.topic())) {
        // An older Kafka does not tell.
        complete.extend(admin.eligible_replicas(name).await.unwrap_or_default());
    }
    let due = |partition: Partition| {
        let (candidates, mut waits_for): (Vec<_>, Vec<_>) =
            partition.replicas.iter().partition(|id| up.contains(id));
        let known = complete.remove(&partition.id).unwrap_or_default();
        let known = [&known.eligible[..], &known.last_known, &partition.in_sync].concat();
        waits_for.retain(|id| known.is_empty() || known.contains(id));
        Due { partition, candidates, waits_for }
    };
    Ok(partitions.into_iter().map(due).collect())
}
