//! `skidway group`.

mod describe;
mod reset;

use std::collections::{BTreeMap, BTreeSet};

use clap::Subcommand;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use skidway_client::admin::{Group, Member};
use skidway_client::{Admin, Commit, ErrorKind, TopicPartition};

use crate::deletion::Deletion;
use crate::failure::{Failure, Result};
use crate::output::Output;
use crate::phrases::count;
use crate::table::{Table, row};
use crate::target::Target;

/// Groups that `list` asks about at once.
const MAX_CONCURRENT_GROUPS: usize = 16;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List the groups, and how far behind each is
    #[command(alias = "ls")]
    List,
    /// Show how far behind a group is, by member and by partition, and why it last rebalanced
    Describe {
        /// Its name
        group: String,
    },
    /// Move the offsets of a group that has no members
    Reset(reset::Arguments),
    /// Delete groups that have no members, with their offsets
    #[command(alias = "rm")]
    Delete {
        /// Their names
        #[arg(required = true, value_name = "GROUP")]
        groups: Vec<String>,
        /// Don't ask first, even at a terminal
        #[arg(short, long)]
        yes: bool,
    },
}

impl Command {
    pub(crate) async fn run(self, target: &Target, out: &mut Output) -> Result {
        let admin = &target.admin().await?;
        match self {
            Self::List => list(admin, out).await,
            Self::Describe { group } => describe::describe(admin, out, &group).await,
            Self::Reset(arguments) => arguments.run(admin, out).await,
            Self::Delete { groups, yes } => delete(admin, out, groups, yes).await,
        }
    }
}

/// A group and its committed offsets.
struct GroupProgress {
    group: Group,
    commits: BTreeMap<TopicPartition, Commit>,
}

/// The end of each partition that has a leader to ask.
type Ends = BTreeMap<TopicPartition, i64>;

impl GroupProgress {
    async fn of(admin: &Admin, group: Group) -> skidway_client::Result<Self> {
        let commits = admin.group_offsets(&group.id).await?;
        Ok(Self { group, commits })
    }

    /// Each partition that it reads or has read, and the member that has it now.
    fn partitions(&self) -> BTreeMap<&TopicPartition, Option<&Member>> {
        let members = self.group.members.iter();
        let held =
            members.flat_map(|member| member.partitions.iter().map(move |it| (it, Some(member))));
        self.commits.keys().map(|it| (it, None)).chain(held).collect()
    }

    fn committed(&self, partition: &TopicPartition) -> Option<i64> {
        self.commits.get(partition).map(|commit| commit.offset)
    }

    fn lag_in(&self, partition: &TopicPartition, ends: &Ends) -> Option<i64> {
        Some(ends.get(partition)?.saturating_sub(self.committed(partition)?).max(0))
    }

    /// Not known if it has committed nothing, or while one of its partitions is offline.
    fn lag(&self, ends: &Ends) -> Option<i64> {
        let lags = self.commits.keys().map(|it| self.lag_in(it, ends));
        lags.reduce(|sum, lag| Some(sum?.saturating_add(lag?)))?
    }

    fn topics(&self) -> BTreeSet<&str> {
        self.partitions().into_keys().map(TopicPartition::topic).collect()
    }
}

async fn ends(admin: &Admin, groups: &[GroupProgress]) -> Result<Ends> {
    let wanted = BTreeSet::from_iter(groups.iter().flat_map(|it| it.partitions().into_keys()));
    // Asking about a partition that is offline would wait out the timeout.
    let partitions = crate::topic::all_partitions(admin).await?.into_iter();
    let led = partitions.filter(|it| it.leader.is_some() && wanted.contains(&it.id));
    let ends = admin.end_offsets(led.map(|it| it.id)).await.into_iter();
    Ok(ends.filter_map(|(id, end)| Some((id, end.ok()?))).collect())
}

async fn find(admin: &Admin, id: &str) -> Result<Group> {
    match admin.group(id).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Err(missing(admin, id).await),
        found => Ok(found?),
    }
}

async fn missing(admin: &Admin, id: &str) -> Failure {
    let groups = admin.groups().await.unwrap_or_default();
    let names = Vec::from_iter(groups.iter().map(|group| group.id.as_str()));
    Failure::no_such("group", id, &names)
}

fn require_empty(group: &Group) -> Result {
    let Some(member) = group.members.first() else {
        return Ok(());
    };
    let (id, members) = (&group.id, count(group.members.len(), "member"));
    let example = format!("such as {:?} on {}", member.client_id, member.host);
    Err(Failure::failed(format!("group {id:?} still has {members}, {example}"))
        .hint("stop its consumers first; one that was killed stays until its session times out"))
}

async fn list(admin: &Admin, out: &mut Output) -> Result {
    let described = stream::iter(admin.groups().await?).map(async |listed| {
        match admin.group(&listed.id).await {
            // It has just been deleted, or it is a share group or the like, which has no lag.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => GroupProgress::of(admin, found?).await.map(Some),
        }
    });
    let groups: Vec<_> = described.buffered(MAX_CONCURRENT_GROUPS).try_collect().await?;
    let groups = Vec::from_iter(groups.into_iter().flatten());
    let ends = ends(admin, &groups).await?;
    if out.is_json {
        return out.json(&Vec::from_iter(groups.iter().map(|it| {
            json!({
                "group": it.group.id, "state": it.group.state, "protocol": it.group.protocol,
                "members": it.group.members.len(), "lag": it.lag(&ends), "topics": it.topics(),
            })
        })));
    }
    let mut table = Table::new(&["GROUP", "STATE", "PROTOCOL", "MEMBERS", "LAG", "TOPICS"]);
    for it in &groups {
        let Group { id, state, protocol, members, .. } = &it.group;
        let topics = crate::phrases::list(it.topics());
        row!(table, id, state, protocol, members.len(), it.lag(&ends), topics);
    }
    let tip = "There are no groups yet. `skidway consume TOPIC --group NAME` makes one.";
    out.table_or_tip(&table, tip)
}

async fn delete(admin: &Admin, out: &mut Output, mut ids: Vec<String>, confirmed: bool) -> Result {
    ids.sort();
    ids.dedup();
    for id in &ids {
        require_empty(&find(admin, id).await?)?;
    }
    let deletion = Deletion { noun: "group", also_deleted: Some("offset") };
    deletion.run(out, &ids, confirmed, async |name| admin.delete_group(name).await).await
}
