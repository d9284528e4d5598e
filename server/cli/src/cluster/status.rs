//! `skidway cluster status`.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join4;
use serde_json::{Value, json};
use skidway_client::admin::{
    Broker, Cluster, LogDir, Partition, Quorum, QuorumMember, Reassignment, Topic, Versions,
};
use skidway_client::{Admin, TopicPartition};
use skidway_controller::admin::Racks;
use skidway_metadata::Nodes;
use skidway_records::NodeId;

use super::upgrade;
use crate::brokers::{cordoned, disks, live};
use crate::failure::{Failure, FailureKind, Result};
use crate::output::Output;
use crate::phrases::count;
use crate::table::{Cell, Table, row};
use crate::target::Target;
use crate::topic::problem_of;
use crate::voter::{is_silent, lag};

/// How many partitions with problems are shown without `--all`.
const MAX_ROWS: usize = 20;

/// Everything that `status` shows. The parts that need the active controller may be missing.
struct ClusterStatus {
    cluster: Cluster,
    racks: Racks,
    topics: Vec<Topic>,
    quorum: Result<Quorum>,
    versions: Option<Versions>,
    moving: BTreeMap<TopicPartition, Reassignment>,
    disks: BTreeMap<i32, Result<Vec<LogDir>>>,
    cordoned: BTreeSet<i32>,
}

/// One broker's state, and what it holds.
struct BrokerLoad<'a> {
    broker: &'a Broker,
    state: &'static str,
    leaders: usize,
    replicas: usize,
    out_of_sync: usize,
    bytes: Option<u64>,
    free_bytes: Option<u64>,
}

pub(super) async fn run(
    admin: &Admin,
    target: &Target,
    out: &mut Output,
    all: bool,
    check: bool,
) -> Result {
    let status = ClusterStatus::read(admin, target).await?;
    let problems = status.problems();
    if out.is_json {
        out.json(&status.to_json(all, &problems))?
    } else {
        status.show(out, all, &problems)?
    }
    if check && !problems.is_empty() {
        return Err(Failure::new(FailureKind::Unhealthy, problems.join("; ")));
    }
    Ok(())
}

impl ClusterStatus {
    async fn read(admin: &Admin, target: &Target) -> Result<Self> {
        let (cluster, topics) = (admin.cluster().await?, admin.topics().await?);
        // This command is needed most when there is no controller, so it waits for one only
        // briefly.
        let controlled = async { Ok((admin.quorum().await?, admin.reassignments().await?)) };
        let controlled = tokio::time::timeout(target.connect_timeout(), controlled);
        let versions = tokio::time::timeout(target.connect_timeout(), admin.versions());
        let disks = disks(admin, target, live(&cluster));
        let (controlled, versions, disks, cordoned) =
            join4(controlled, versions, disks, cordoned(admin, target, &cluster)).await;
        let (quorum, moves) = match controlled {
            Ok(Ok((quorum, moves))) => (Ok(quorum), moves),
            Ok(Err(failure)) => (Err(failure), Vec::new()),
            Err(_) => (Err(Failure::failed("no active controller answers")), Vec::new()),
        };
        let moving = moves.into_iter().map(|it| (it.partition.clone(), it)).collect();
        let brokers = cluster.brokers.iter();
        Ok(Self {
            racks: Racks::new(brokers.map(|it| (NodeId(it.id), it.rack.as_deref()))),
            cluster,
            topics,
            quorum,
            // If this failed, the cause is reported among the other problems.
            versions: versions.ok().and_then(Result::ok).flatten(),
            moving,
            disks,
            cordoned,
        })
    }

    fn partitions(&self) -> impl Iterator<Item = &Partition> + Clone {
        self.topics.iter().flat_map(|topic| &topic.partitions)
    }

    /// A replica that is still being copied to a new broker is not a problem.
    fn state_of(&self, partition: &Partition) -> &'static str {
        let adding = self.moving.get(&partition.id).map(|it| &it.adding);
        let is_fine =
            |id| partition.in_sync.contains(id) || adding.is_some_and(|it| it.contains(id));
        let is_healthy = partition.leader.is_some() && partition.replicas.iter().all(is_fine);
        match problem_of(partition) {
            Some(problem) if !is_healthy => problem,
            _ if adding.is_some() => "moving",
            _ if self.shares_a_rack(partition) => "shares-rack",
            _ => "ok",
        }
    }

    /// Whether it could span more racks than it does, once any move is over.
    fn shares_a_rack(&self, partition: &Partition) -> bool {
        let removing = self.moving.get(&partition.id).map(|it| &it.removing);
        let stays = |id: &&i32| removing.is_none_or(|it| !it.contains(id));
        let replicas = partition.replicas.iter().filter(stays).copied();
        self.racks.is_doubled_up(&Nodes::from_iter(replicas.map(NodeId)))
    }

    /// These do not fail `--check`: an operator may have chosen them, and a rolling restart must
    /// not wait for them.
    fn warnings(&self) -> Option<String> {
        let sharing = self.partitions().filter(|it| self.shares_a_rack(it)).count();
        (sharing > 0).then(|| {
            format!("{} with replicas doubled up in one rack", count(sharing, "partition"))
        })
    }

    fn has_problem(&self, partition: &Partition) -> bool {
        !matches!(self.state_of(partition), "ok" | "moving" | "shares-rack")
    }

    fn loads(&self) -> Vec<BrokerLoad<'_>> {
        let load = |broker| {
            let &Broker { id, is_fenced, .. } = broker;
            let held = self.partitions().filter(|it| it.replicas.contains(&id));
            let answer = self.disks.get(&id);
            let dirs = answer.and_then(|dirs| dirs.as_ref().ok());
            BrokerLoad {
                broker,
                state: match answer {
                    _ if is_fenced => "down",
                    Some(Err(failure)) if failure.kind == FailureKind::Unavailable => "unreachable",
                    _ => "up",
                },
                leaders: held.clone().filter(|it| it.leader == Some(id)).count(),
                out_of_sync: held.clone().filter(|it| !it.in_sync.contains(&id)).count(),
                replicas: held.count(),
                bytes: dirs.map(|it| {
                    let sizes = it.iter().flat_map(|dir| dir.replica_bytes.values().copied());
                    sizes.fold(0, u64::saturating_add)
                }),
                free_bytes: dirs.and_then(|it| {
                    it.iter().filter_map(|dir| dir.usable_bytes).reduce(u64::saturating_add)
                }),
            }
        };
        self.cluster.brokers.iter().map(load).collect()
    }

    fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        match &self.quorum {
            Ok(quorum) => {
                let silent = quorum.voters.iter().filter(|it| is_silent(quorum, it));
                problems.extend(silent.map(|it| format!("voter {} is silent", it.id)));
            }
            Err(failure) => problems.push(failure.message().into()),
        }
        for load in self.loads().iter().filter(|load| load.state != "up") {
            let problem = format!("broker {} is {}", load.broker.id, load.state);
            problems.push(match self.disks.get(&load.broker.id) {
                Some(Err(failure)) => format!("{problem} ({})", failure.message()),
                _ => problem,
            });
        }
        for kind in ["offline", "under-replicated"] {
            let number = self.partitions().filter(|it| self.state_of(it) == kind).count();
            problems.extend((number > 0).then(|| count(number, &format!("{kind} partition"))));
        }
        problems
    }

    fn to_json(&self, all: bool, problems: &[String]) -> Value {
        let quorum = self.quorum.as_ref().ok();
        let voters = quorum.into_iter().flat_map(|quorum| {
            quorum.voters.iter().map(|it| json!({ "id": it.id, "lag": lag(quorum, it), "silent": is_silent(quorum, it) }))
        });
        let versions = self.versions.as_ref();
        let brokers = self.loads().into_iter().map(|it| {
            json!({
                "id": it.broker.id, "host": it.broker.host, "port": it.broker.port,
                "rack": it.broker.rack, "state": it.state, "leaders": it.leaders,
                "replicas": it.replicas, "out_of_sync": it.out_of_sync,
                "bytes": it.bytes, "free_bytes": it.free_bytes,
                "cordoned": self.cordoned.contains(&it.broker.id),
                "release": versions.and_then(|all| all.releases.get(&it.broker.id)),
            })
        });
        let listed = self.partitions().filter(|it| all || self.state_of(it) != "ok");
        let listed = listed.map(|it| {
            json!({
                "topic": it.id.topic(), "partition": it.id.partition(), "leader": it.leader,
                "replicas": it.replicas, "in_sync": it.in_sync, "state": self.state_of(it),
                "shares_rack": self.shares_a_rack(it),
            })
        });
        json!({
            "cluster": self.cluster.id, "healthy": problems.is_empty(), "problems": problems,
            "warnings": Vec::from_iter(self.warnings()),
            "controller": quorum.map(|it| it.leader), "controller_epoch": quorum.map(|it| it.epoch),
            "voters": Vec::from_iter(voters), "brokers": Vec::from_iter(brokers),
            "version": versions.map(|it| it.current), "nodes": versions.map(upgrade::releases_as_json),
            "topic_count": self.topics.len(), "partition_count": self.partitions().count(),
            "partitions": Vec::from_iter(listed),
        })
    }

    fn show(&self, out: &mut Output, all: bool, problems: &[String]) -> Result {
        let quorum = self.quorum.as_ref().ok();
        let controller = quorum.map(|it| format!("node {}, in epoch {}", it.leader, it.epoch));
        let voters = quorum.map(|quorum| {
            let voter = |it: &QuorumMember| match lag(quorum, it) {
                _ if is_silent(quorum, it) => format!("{} (silent)", it.id),
                Some(lag @ 1..) => format!("{} ({lag} behind)", it.id),
                _ => it.id.to_string(),
            };
            Vec::from_iter(quorum.voters.iter().map(voter)).join(", ")
        });
        let (topics, partitions) = (self.topics.len(), self.partitions().count());
        let mut size = format!("{} in {}", count(partitions, "partition"), count(topics, "topic"));
        if !self.moving.is_empty() {
            size += &format!(", {} moving", self.moving.len());
        }
        let health = match problems {
            [] => "ok".into(),
            _ => Cell::from(problems.join("; ")).red_if(true),
        };
        let versions = self.versions.as_ref();
        let warning = self.warnings().map(|it| ("Warning", Cell::from(it).red_if(true)));
        let facts = [
            ("Cluster", (&self.cluster.id).into()),
            ("Controller", controller.into()),
            ("Voters", voters.into()),
            ("Version", versions.map(upgrade::describe_version).into()),
            ("Releases", versions.map(upgrade::describe_releases).into()),
            ("Size", size.into()),
            ("Health", health),
        ];
        out.table(&Table::of_facts(facts.into_iter().chain(warning)))?;
        out.line("")?;
        self.show_brokers(out)?;
        self.show_partitions(out, all)
    }

    fn show_brokers(&self, out: &mut Output) -> Result {
        let mut table = Table::new(&[
            "BROKER", "ADDRESS", "RACK", "STATE", "LEADERS", "REPLICAS", "IN-SYNC", "DATA", "FREE",
        ]);
        for it in self.loads() {
            let Broker { id, host, port, rack, .. } = it.broker;
            let address = if host.contains(':') {
                format!("[{host}]:{port}")
            } else {
                format!("{host}:{port}")
            };
            let is_cordoned = it.state == "up" && self.cordoned.contains(id);
            let state = if is_cordoned { "cordoned" } else { it.state };
            let state = Cell::from(state).red_if(it.state != "up");
            let in_sync = Cell::from(it.replicas - it.out_of_sync).red_if(it.out_of_sync > 0);
            let (data, free) = (it.bytes.map(Cell::size), it.free_bytes.map(Cell::size));
            row!(
                table,
                *id,
                address,
                rack.as_ref(),
                state,
                it.leaders,
                it.replicas,
                in_sync,
                data,
                free
            );
        }
        out.table(&table)
    }

    fn show_partitions(&self, out: &mut Output, all: bool) -> Result {
        let mut listed =
            Vec::from_iter(self.partitions().filter(|it| all || self.state_of(it) != "ok"));
        let shown = if all { listed.len() } else { MAX_ROWS };
        listed.sort_by_key(|it| (!all).then(|| (it.leader.is_some(), !self.has_problem(it))));
        let mut table =
            Table::new(&["TOPIC", "PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "STATE"]);
        for it in listed.iter().take(shown) {
            let state = Cell::from(self.state_of(it)).red_if(self.has_problem(it));
            let Partition { id, leader, replicas, in_sync, .. } = it;
            row!(table, id.topic(), id.partition(), *leader, replicas, in_sync, state);
        }
        out.section(&table)?;
        match listed.len().saturating_sub(shown) {
            0 => Ok(()),
            more => out.line(format!("and {more} more, which --all shows")),
        }
    }
}
