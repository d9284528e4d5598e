//! `skidway disk`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use clap::{Args, Subcommand, value_parser};
use serde_json::{Value, json};
use skidway_client::admin::LogDir;
use skidway_client::{Admin, Error, TopicPartition};

use crate::failure::{Failure, FailureKind, Result};
use crate::output::{Output, print_notice, print_tip, progress};
use crate::table::{Cell, Table, row};
use crate::target::Target;
use crate::{brokers, phrases};

pub(crate) const EXAMPLES: &str = "Examples:
  skidway disk list
  skidway disk list --broker 2
  skidway disk move orders --partition 3 --broker 2 --to /mnt/b/skidway";

/// In place of a directory, it leaves the choice to the broker again.
const ANY: &str = "any";
const POLL: Duration = Duration::from_millis(250);

/// Kafka's error codes.
const UNSUPPORTED_VERSION: i16 = 35;
const INVALID_REPLICA_ASSIGNMENT: i16 = 39;
const STORAGE_ERROR: i16 = 56;
const LOG_DIR_NOT_FOUND: i16 = 57;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List the brokers' data directories
    #[command(alias = "ls")]
    List {
        /// Only this broker's, with the replicas in each
        #[arg(long, value_name = "ID", value_parser = value_parser!(i32).range(0..))]
        broker: Option<i32>,
    },
    /// Move a broker's replicas of a topic to another of its data directories
    #[command(alias = "mv")]
    Move(Move),
}

#[derive(Debug, Args)]
pub struct Move {
    /// The topic
    topic: String,
    /// Only these partitions [default: all that the broker has]
    #[arg(short, long = "partition", value_name = "N", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(i32).range(0..))]
    partitions: Vec<i32>,
    /// The broker [default: the only one]
    #[arg(long, value_name = "ID", value_parser = value_parser!(i32).range(0..))]
    broker: Option<i32>,
    /// The directory, or `any` to let the broker choose again. The present one cancels a move
    #[arg(long, value_name = "DIRECTORY")]
    to: String,
    /// Start the moves, and don't wait for them
    #[arg(long)]
    no_wait: bool,
}

impl Command {
    pub(crate) async fn run(self, target: &Target, out: &mut Output) -> Result {
        let admin = &target.admin().await?;
        match self {
            Self::List { broker } => list(admin, target, broker, out).await,
            Self::Move(arguments) => arguments.run(admin, target, out).await,
        }
    }
}

/// The broker that was `named`, or else all that are up.
async fn live_brokers(admin: &Admin, named: Option<i32>) -> Result<Vec<i32>> {
    let cluster = admin.cluster().await?;
    let Some(id) = named else {
        return Ok(brokers::live(&cluster).collect());
    };
    match cluster.brokers.iter().find(|it| it.id == id) {
        Some(broker) if broker.is_fenced => {
            Err(Failure::new(FailureKind::Unavailable, format!("broker {id} is down")))
        }
        Some(_) => Ok(vec![id]),
        None => {
            let known = phrases::list(cluster.brokers.iter().map(|it| it.id));
            Err(Failure::failed(format!("there is no broker {id}"))
                .note(format!("the brokers are {known}")))
        }
    }
}

async fn directories(admin: &Admin, target: &Target, broker: i32) -> Result<Vec<LogDir>> {
    brokers::disks(admin, target, [broker]).await.remove(&broker).expect("it was asked")
}

async fn list(admin: &Admin, target: &Target, named: Option<i32>, out: &mut Output) -> Result {
    let (mut all, mut failure) = (Vec::new(), None);
    for (broker, dirs) in brokers::disks(admin, target, live_brokers(admin, named).await?).await {
        match dirs {
            Ok(dirs) => all.extend(dirs.into_iter().map(|dir| (broker, dir))),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    if out.is_json {
        out.json(&Vec::from_iter(all.iter().map(|(broker, dir)| describe(*broker, dir))))?;
    } else if !all.is_empty() {
        out.table(&directory_table(&all))?;
        if named.is_some() {
            out.section(&replica_table(&all))?;
        } else {
            out.flush()?;
            print_tip("`skidway disk list --broker ID` shows which replica is where.");
        }
    }
    failure.map_or(Ok(()), Err)
}

fn describe(broker: i32, dir: &LogDir) -> Value {
    let replicas = dir.replica_bytes.iter().map(
        |(id, bytes)| json!({ "topic": id.topic(), "partition": id.partition(), "bytes": bytes }),
    );
    let incoming = dir.incoming.iter().map(|(id, copy)| {
        let (topic, partition) = (id.topic(), id.partition());
        json!({ "topic": topic, "partition": partition, "bytes": copy.bytes, "lag": copy.lag })
    });
    json!({
        "broker": broker,
        "path": dir.path,
        "online": dir.error.is_none(),
        "total_bytes": dir.total_bytes,
        "free_bytes": dir.usable_bytes,
        "replicas": Vec::from_iter(replicas),
        "incoming": Vec::from_iter(incoming),
    })
}

fn directory_table(all: &[(i32, LogDir)]) -> Table {
    let headings = ["BROKER", "DIRECTORY", "STATE", "REPLICAS", "INCOMING", "DATA", "FREE", "SIZE"];
    let mut table = Table::new(&headings);
    for (broker, dir) in all {
        let is_offline = dir.error.is_some();
        let state = Cell::from(if is_offline { "offline" } else { "online" }).red_if(is_offline);
        let [replicas, incoming] =
            [dir.replica_bytes.len(), dir.incoming.len()].map(|it| (!is_offline).then_some(it));
        let data = (!is_offline).then(|| dir.replica_bytes.values().sum());
        let [data, free, size] =
            [data, dir.usable_bytes, dir.total_bytes].map(|it| it.map(Cell::size));
        row!(table, *broker, &dir.path, state, replicas, incoming, data, free, size);
    }
    table
}

/// For the directories of one broker.
fn replica_table(all: &[(i32, LogDir)]) -> Table {
    let mut table = Table::new(&["DIRECTORY", "TOPIC", "PARTITION", "SIZE", "MOVING TO", "COPIED"]);
    for (_, dir) in all {
        for (id, &bytes) in &dir.replica_bytes {
            let copy = all.iter().find_map(|(_, to)| Some((&to.path, to.incoming.get(id)?.bytes)));
            let (to, copied) = (copy.map(|it| it.0), copy.map(|it| Cell::size(it.1)));
            row!(table, &dir.path, id.topic(), id.partition(), Cell::size(bytes), to, copied);
        }
    }
    table
}

impl Move {
    async fn run(self, admin: &Admin, target: &Target, out: &mut Output) -> Result {
        let [broker] = live_brokers(admin, self.broker).await?[..] else {
            let failure = Failure::invalid("the cluster has several brokers");
            return Err(failure.hint("name one with --broker ID"));
        };
        admin.topic(&self.topic).await?;
        let dirs = directories(admin, target, broker).await?;
        let (path, ids) = (self.path(broker, &dirs)?, self.replicas(broker, &dirs)?);
        let outcomes = admin.move_to_log_dir(broker, path, ids.iter().cloned()).await?;
        let refused = Vec::from_iter(outcomes.into_values().filter_map(|it| it.err()));
        if let Some(error) = refused.first() {
            let failure = explain(error, path);
            return Err(match ids.len().saturating_sub(refused.len()) {
                0 => failure,
                rest => failure.note(format!("it accepted {}", phrases::count(rest, "other move"))),
            });
        }
        let replicas = phrases::count(ids.len(), "replica");
        let sentence = if path == ANY {
            format!("Broker {broker} may place {replicas} of {} as it likes.", self.topic)
        } else if self.no_wait {
            format!("Broker {broker} is moving {replicas} of {} to {path}.", self.topic)
        } else {
            wait(admin, target, broker, path, &ids).await?;
            format!("Broker {broker} has {replicas} of {} in {path}.", self.topic)
        };
        let partitions = Vec::from_iter(ids.iter().map(TopicPartition::partition));
        let value = json!({
            "broker": broker,
            "topic": self.topic,
            "partitions": partitions,
            "path": path,
            "finished": path == ANY || !self.no_wait,
        });
        out.done(sentence, &value)
    }

    /// The directory as the broker spells it.
    fn path<'a>(&self, broker: i32, dirs: &'a [LogDir]) -> Result<&'a str> {
        match dirs.iter().find(|it| Path::new(&it.path) == Path::new(&self.to)) {
            Some(dir) if dir.error.is_some() => {
                Err(Failure::failed(format!("{} is offline on broker {broker}", dir.path)))
            }
            Some(dir) => Ok(&dir.path),
            None if self.to == ANY => Ok(ANY),
            None => {
                let known = phrases::list(dirs.iter().map(|it| &it.path));
                let message = format!("broker {broker} has no data directory {}", self.to);
                Err(Failure::failed(message).note(format!("it has {known}")))
            }
        }
    }

    fn replicas(&self, broker: i32, dirs: &[LogDir]) -> Result<BTreeSet<TopicPartition>> {
        let held = dirs.iter().flat_map(|dir| dir.replica_bytes.keys());
        let held = BTreeSet::from_iter(held.filter(|id| id.topic() == self.topic).cloned());
        let named = self.partitions.iter().map(|&it| TopicPartition::new(&*self.topic, it));
        let named = BTreeSet::from_iter(named);
        let missing = named.difference(&held).next().map(ToString::to_string);
        match missing.or_else(|| held.is_empty().then(|| self.topic.clone())) {
            Some(missing) => {
                let message = format!("broker {broker} has no replica of {missing} that is online");
                let hint = format!("`skidway topic describe {}` shows the brokers", self.topic);
                Err(Failure::failed(message).hint(hint))
            }
            None if named.is_empty() => Ok(held),
            None => Ok(named),
        }
    }
}

/// The reply has only a code, so this says what it stands for here.
fn explain(error: &Error, path: &str) -> Failure {
    let failure = Failure::failed(error);
    match error.code() {
        Some(STORAGE_ERROR) => failure.note(format!("{path} has no room, or a disk has failed")),
        Some(INVALID_REPLICA_ASSIGNMENT) => failure.note(format!("{path} is in cordoned.log.dirs")),
        Some(UNSUPPORTED_VERSION) => failure.hint("run `skidway cluster upgrade` first"),
        Some(LOG_DIR_NOT_FOUND) if path == ANY => failure.note("only Skidway takes `any`"),
        _ => error.clone().into(),
    }
}

async fn wait(
    admin: &Admin,
    target: &Target,
    broker: i32,
    path: &str,
    ids: &BTreeSet<TopicPartition>,
) -> Result {
    let (bar, mut was_given_up, mut has_waited) = (progress(Some(0)), None, false);
    bar.set_message("Moving");
    loop {
        let dirs = directories(admin, target, broker).await?;
        let sizes = BTreeMap::from_iter(dirs.iter().flat_map(|dir| &dir.replica_bytes));
        let Some(to) = dirs.iter().find(|it| it.path == path && it.error.is_none()) else {
            return Err(Failure::failed(format!("{path} has gone offline on broker {broker}")));
        };
        let mut elsewhere = ids.iter().filter(|&id| !to.replica_bytes.contains_key(id)).peekable();
        if elsewhere.peek().is_none() {
            return Ok(());
        }
        // A replica may be in no list at the moment of its switch, so one look proves nothing.
        let given_up = elsewhere.find(|&id| !to.incoming.contains_key(id));
        if let Some(id) =
            std::mem::replace(&mut was_given_up, given_up).filter(|&it| Some(it) == given_up)
        {
            let failure = Failure::failed(format!("broker {broker} has stopped moving {id}"));
            return Err(failure.hint("the broker's log says why"));
        }
        let copied = |id| to.incoming.get(id).map(|it| it.bytes);
        bar.set_length(ids.iter().filter_map(|id| sizes.get(id).copied()).sum());
        let done = ids.iter().filter_map(|id| to.replica_bytes.get(id).copied().or(copied(id)));
        bar.set_position(done.sum());
        if !std::mem::replace(&mut has_waited, true) && !bar.is_hidden() {
            bar.suspend(|| print_notice("If you stop waiting, the broker goes on."));
        }
        tokio::time::sleep(POLL).await;
    }
}
