//! `skidway topic`.

mod alter;
mod trim;

use clap::{Subcommand, value_parser};
use serde_json::{Map, Value, json};
use skidway_client::admin::{ConfigSource, NewTopic, Partition, Resource, Topic};
use skidway_client::{Admin, ErrorKind, TopicPartition};

use crate::deletion::Deletion;
use crate::failure::{Failure, Result};
use crate::output::{Output, print_notice};
use crate::phrases::count;
use crate::table::{Cell, Table, row};
use crate::target::Target;
use crate::values;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Create a topic
    Create {
        /// Its name: letters, digits, `.`, `_` and `-`
        topic: String,
        /// How many partitions [default: the cluster's]
        #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// How many copies of each [default: the cluster's]
        #[arg(short, long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
        #[arg(alias = "replication-factor")]
        replicas: Option<i16>,
        /// A topic config, such as retention.ms=86400000; may be repeated
        #[arg(short, long, value_name = "NAME=VALUE", value_parser = values::pair, alias = "set")]
        config: Vec<(String, String)>,
        /// Succeed if it exists already, even with other settings
        #[arg(long)]
        if_not_exists: bool,
    },
    /// List the topics
    #[command(alias = "ls")]
    List {
        /// Include the cluster's own, such as __consumer_offsets
        #[arg(short, long)]
        all: bool,
    },
    /// Show a topic's partitions, offsets and configs
    Describe {
        /// Its name
        topic: String,
        /// Include the configs that were not set on it
        #[arg(short, long)]
        all: bool,
    },
    /// Add partitions to a topic, or change its configs or its number of replicas
    Alter(alter::Arguments),
    /// Delete a topic's oldest records, and keep the topic
    Trim(trim::Arguments),
    /// Delete topics and their records
    #[command(alias = "rm")]
    Delete {
        /// Their names
        #[arg(required = true, value_name = "TOPIC")]
        topics: Vec<String>,
        /// Succeed if one does not exist
        #[arg(long)]
        if_exists: bool,
        /// Don't ask first, even at a terminal
        #[arg(short, long)]
        yes: bool,
    },
}

impl Command {
    pub(crate) async fn run(self, target: &Target, out: &mut Output) -> Result {
        let admin = &target.admin().await?;
        match self {
            Self::Create { topic, partitions, replicas, config, if_not_exists } => {
                let mut new = NewTopic::new(&topic);
                new = partitions.into_iter().fold(new, NewTopic::partitions);
                new = replicas.into_iter().fold(new, NewTopic::replication_factor);
                new = config.into_iter().fold(new, |new, (name, value)| new.config(name, value));
                let (found, created) = match admin.create_topic(&new).await {
                    Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                        return Err(error.into());
                    }
                    Err(_) if if_not_exists => (admin.topic(&topic).await?, false),
                    Err(_) => {
                        return Err(Failure::failed(format!("topic {topic:?} exists already")));
                    }
                    Ok(found) => (found, true),
                };
                report_creation(out, &found, created)
            }
            Self::List { all } => list(admin, out, all).await,
            Self::Describe { topic, all } => describe(admin, out, &topic, all).await,
            Self::Alter(it) => it.run(admin, target, out).await,
            Self::Trim(it) => it.run(admin, out).await,
            Self::Delete { mut topics, if_exists, yes } => {
                topics.sort();
                topics.dedup();
                let names = existing(admin, topics, if_exists).await?;
                let deletion = Deletion { noun: "topic", also_deleted: Some("record") };
                deletion.run(out, &names, yes, async |name| admin.delete_topic(name).await).await
            }
        }
    }
}

/// The topic, or an error that suggests a similar name.
pub(crate) async fn find(admin: &Admin, name: &str) -> Result<Topic> {
    match admin.topic(name).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Err(missing(admin, name).await),
        found => Ok(found?),
    }
}

pub(crate) async fn missing(admin: &Admin, name: &str) -> Failure {
    let topics = admin.topics().await.unwrap_or_default();
    let names = Vec::from_iter(topics.iter().map(|topic| topic.name.as_str()));
    Failure::no_such("topic", name, &names)
}

pub(crate) async fn all_partitions(admin: &Admin) -> Result<Vec<Partition>> {
    Ok(admin.topics().await?.into_iter().flat_map(|it| it.partitions).collect())
}

/// The partition of `topic` with this number.
pub(crate) fn partition(topic: &Topic, index: i32) -> Result<&Partition> {
    let found = usize::try_from(index).ok().and_then(|it| topic.partitions.get(it));
    found.ok_or_else(|| {
        let (name, last) = (&topic.name, topic.partitions.len().saturating_sub(1));
        Failure::invalid(format!("topic {name:?} has no partition {index}: its last is {last}"))
    })
}

/// The partitions of `topic` with these numbers, or all of them if there are none.
pub(crate) fn select(topic: &Topic, indexes: &[i32]) -> Result<Vec<TopicPartition>> {
    for &index in indexes {
        partition(topic, index)?;
    }
    let ids = topic.partitions.iter().map(|it| it.id.clone());
    Ok(ids.filter(|it| indexes.is_empty() || indexes.contains(&it.partition())).collect())
}

/// What is wrong with a partition, if anything.
pub(crate) fn problem_of(partition: &Partition) -> Option<&'static str> {
    if partition.leader.is_none() {
        return Some("offline");
    }
    (partition.in_sync.len() < partition.replicas.len()).then_some("under-replicated")
}

fn count_with(topic: &Topic, problem: &str) -> usize {
    topic.partitions.iter().filter(|it| problem_of(it) == Some(problem)).count()
}

/// As in "ok" and "1 offline, 2 under-replicated".
fn health(topic: &Topic) -> Cell {
    let counts = ["offline", "under-replicated"].map(|kind| (count_with(topic, kind), kind));
    let found = counts.iter().filter(|(number, _)| *number > 0);
    match Vec::from_iter(found.map(|(number, kind)| format!("{number} {kind}"))).join(", ") {
        problems if problems.is_empty() => "ok".into(),
        problems => Cell::from(problems).red_if(true),
    }
}

/// The fewest that any partition has, since one that is moving has more for a while.
fn replicas(topic: &Topic) -> usize {
    topic.partitions.iter().map(|it| it.replicas.len()).min().unwrap_or(0)
}

pub(crate) fn shape(topic: &Topic) -> String {
    let partitions = count(topic.partitions.len(), "partition");
    format!("{partitions} and {}", count(replicas(topic), "replica"))
}

fn summary(topic: &Topic) -> Value {
    json!({
        "topic": topic.name,
        "internal": topic.is_internal,
        "partitions": topic.partitions.len(),
        "replicas": replicas(topic),
        "offline": count_with(topic, "offline"),
        "under_replicated": count_with(topic, "under-replicated"),
    })
}

fn report_creation(out: &mut Output, topic: &Topic, created: bool) -> Result {
    let (name, mut value) = (&topic.name, summary(topic));
    value["created"] = created.into();
    let sentence = if created {
        format!("Created topic {name} with {}.", shape(topic))
    } else {
        format!("Topic {name} exists already, with {}.", shape(topic))
    };
    out.done(sentence, &value)
}

async fn list(admin: &Admin, out: &mut Output, all: bool) -> Result {
    let mut topics = admin.topics().await?;
    topics.retain(|topic| all || !topic.is_internal);
    if out.is_json {
        return out.json(&Vec::from_iter(topics.iter().map(summary)));
    }
    let mut table = Table::new(&["TOPIC", "PARTITIONS", "REPLICAS", "HEALTH"]);
    for topic in &topics {
        row!(table, &topic.name, topic.partitions.len(), replicas(topic), health(topic));
    }
    out.table_or_tip(&table, "There are no topics yet. `skidway topic create NAME` makes one.")
}

async fn describe(admin: &Admin, out: &mut Output, name: &str, all: bool) -> Result {
    let topic = find(admin, name).await?;
    let led = || topic.partitions.iter().filter(|it| it.leader.is_some()).map(|it| it.id.clone());
    let (starts, ends) =
        futures::future::join(admin.start_offsets(led()), admin.end_offsets(led())).await;
    if let Some(Err(error)) = starts.values().chain(ends.values()).find(|it| it.is_err()) {
        print_notice(format!("warning: some offsets are not known: {error}"));
    }
    let offsets = |it: &Partition| [&starts, &ends].map(|known| known.get(&it.id)?.clone().ok());
    let mut configs = admin.configs(&Resource::Topic(name.into())).await?;
    configs.retain(|config| all || config.source == ConfigSource::Topic);

    if out.is_json {
        let partitions = topic.partitions.iter().map(|it| {
            let [start, end] = offsets(it);
            json!({
                "partition": it.id.partition(), "leader": it.leader, "leader_epoch": it.leader_epoch,
                "replicas": it.replicas, "in_sync": it.in_sync,
                "start_offset": start, "end_offset": end,
            })
        });
        let configs = configs.into_iter().map(|it| (it.name, it.value.into()));
        return out.json(&json!({
            "topic": name, "id": topic.id, "internal": topic.is_internal,
            "partitions": Vec::from_iter(partitions), "configs": Map::from_iter(configs),
        }));
    }
    out.table(&Table::of_facts([
        ("Topic", name.into()),
        ("Id", topic.id.as_ref().into()),
        ("Health", health(&topic)),
    ]))?;
    let mut table = Table::new(&["PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "START", "END"]);
    for it in &topic.partitions {
        let [start, end] = offsets(it);
        let leader = Cell::from(it.leader).red_if(it.leader.is_none());
        let in_sync = Cell::from(&it.in_sync).red_if(problem_of(it).is_some());
        row!(table, it.id.partition(), leader, &it.replicas, in_sync, start, end);
    }
    out.line("")?;
    out.table(&table)?;
    let mut table = Table::new(&["CONFIG", "SET-ON", "VALUE"]);
    for config in &configs {
        let source = match config.source {
            ConfigSource::Topic => "topic",
            ConfigSource::Broker | ConfigSource::StartUp => "broker",
            ConfigSource::AllBrokers => "cluster",
            _ => "",
        };
        row!(table, &config.name, source, config.value.as_ref());
    }
    out.section(&table)
}

/// Those of `names` that are topics. One misspelt name fails it, before anything is deleted.
async fn existing(admin: &Admin, names: Vec<String>, is_lenient: bool) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for name in names {
        match admin.topic(&name).await {
            Ok(_) => found.push(name),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            Err(_) if is_lenient => {}
            Err(_) => return Err(missing(admin, &name).await),
        }
    }
    Ok(found)
}
