//! A snapshot of a node's replicas, groups and latencies, taken only when someone outside asks.
//!
//! Between two requests for them, a shard pays nothing but a few additions to memory of its own.

use std::future::poll_fn;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{join, join_all};
use skidway_controller::ControllerHandle;
use skidway_coordinator::driver::{GroupStats, group_stats};
use skidway_host::{Histogram, Host, Notifier, Space};
use skidway_metadata::Image;
use skidway_protocol::{ApiKey, ResponseError};
use skidway_records::{NodeId, PartitionId, TopicId};
use skidway_replica::{NodeReplicaStats, ReplicaStats, Traffic, replica_stats};
use skidway_report::clients::ClientsReport;
use skidway_shard::{NodeState, ShardMail};
use skidway_storage::{DataDir, DataDirs};

use crate::report::clients::for_metrics;
use crate::shard::Shard;

/// A disk that hangs must not hide everything else.
const DISK_TIMEOUT: Duration = Duration::from_millis(200);

/// A node at about one moment.
pub struct StatsSnapshot {
    /// How long it took to make.
    pub took: Duration,
    /// The cluster's metadata.
    pub image: Image,
    /// The data directories, in the order in which they were given.
    pub disks: Vec<DiskStats>,
    /// The busiest pairs of client id and user.
    pub clients: ClientsReport,
    /// By index.
    pub shards: Vec<ShardStats>,
    replicas: NodeReplicaStats,
}

/// One data directory.
pub struct DiskStats {
    /// Where it is.
    pub path: PathBuf,
    /// Whether it was opened, and has not failed.
    pub is_online: bool,
    /// Its file system, unless it is offline or did not answer.
    pub space: Option<Space>,
}

/// What one shard has done, and the groups that it coordinates.
pub struct ShardStats {
    /// For each API that it was asked, the time from starting on a request to having its reply.
    pub requests: Vec<(ApiKey, Histogram)>,
    /// How many of each error its replies have had.
    pub errors: Vec<(ApiKey, ResponseError, u64)>,
    /// The time that the disk took for each kind of operation.
    pub disk: [(&'static str, Histogram); 3],
    /// By topic.
    pub traffic: Vec<(TopicId, Traffic)>,
    /// Its groups.
    pub groups: GroupStats,
}

impl StatsSnapshot {
    /// Every replica on the node.
    pub fn replicas(&self) -> impl Iterator<Item = &ReplicaStats> {
        self.replicas.iter()
    }

    /// The node's replica of a partition, if it has one.
    pub fn replica(&self, id: PartitionId) -> Option<&ReplicaStats> {
        self.replicas.find(id)
    }
}

type Recipient = Box<dyn FnOnce(StatsSnapshot) + Send>;

/// Where any thread may ask for a snapshot.
pub(crate) struct StatsRequests {
    notifier: Arc<dyn Notifier>,
    recipient: Mutex<Option<Recipient>>,
    /// The latest metadata. Unlike a snapshot's, it waits for no shard.
    image: Mutex<Option<Image>>,
    /// The active controller and the voters.
    quorum: Mutex<(Option<NodeId>, Vec<NodeId>)>,
}

impl StatsRequests {
    /// Answers the requests, on the lifecycle thread. The shards do the work.
    pub(super) async fn serve(
        &self,
        host: &Host,
        mail: &Rc<ShardMail>,
        node: &NodeState,
        disks: (&[PathBuf], &DataDirs),
        control: &ControllerHandle,
    ) {
        let snapshots = collect_stats(self, host, mail, node, disks, control);
        join(self.keep_image_current(control), snapshots).await;
    }

    pub(crate) fn new(notifier: Arc<dyn Notifier>) -> Self {
        Self {
            notifier,
            recipient: Mutex::default(),
            image: Mutex::default(),
            quorum: Mutex::default(),
        }
    }

    pub(crate) fn image(&self) -> Option<Image> {
        self.image.lock().expect("a panic ends the process").clone()
    }

    pub(crate) fn quorum(&self) -> (Option<NodeId>, Vec<NodeId>) {
        self.quorum.lock().expect("a panic ends the process").clone()
    }

    async fn keep_image_current(&self, control: &ControllerHandle) {
        loop {
            let (index, leader) = (control.index(), control.leader());
            let voters = control.membership().voters().map(|it| it.node).collect();
            *self.quorum.lock().expect("a panic ends the process") = (leader, voters);
            *self.image.lock().expect("a panic ends the process") = Some(control.image());
            control.changed().until(|| control.index() > index || control.leader() != leader).await;
        }
    }

    pub(crate) fn ask(&self, recipient: Recipient) {
        self.swap(Some(recipient));
        self.notifier.notify();
    }

    fn swap(&self, with: Option<Recipient>) -> Option<Recipient> {
        let mut recipient = self.recipient.lock().expect("a panic ends the process");
        std::mem::replace(&mut recipient, with)
    }
}

async fn collect_stats(
    requests: &StatsRequests,
    host: &Host,
    mail: &Rc<ShardMail>,
    node: &NodeState,
    (paths, dirs): (&[PathBuf], &DataDirs),
    control: &ControllerHandle,
) {
    let notifier = Arc::clone(&requests.notifier).listen();
    let shards = || 0..node.shards.len();
    loop {
        poll_fn(|cx| notifier.poll_notified(cx)).await;
        let Some(recipient) = requests.swap(None) else {
            continue;
        };
        let began = host.now();
        let replicas = join_all(shards().map(|shard| mail.call(shard, replica_stats)));
        let disks =
            join_all(paths.iter().map(|path| disk_stats(host, path.clone(), dirs.opened())));
        let (replicas, disks) = join(replicas, disks).await;
        let replicas = NodeReplicaStats::new(replicas);
        let snapshots = shards().map(|shard| {
            let replicas = replicas.clone();
            mail.call(shard, |shard| shard_stats(shard, replicas))
        });
        let clients = join_all(shards().take(1).map(|shard| mail.call(shard, for_metrics)));
        let (shards, mut clients) = join(join_all(snapshots), clients).await;
        recipient(StatsSnapshot {
            took: host.now() - began,
            image: control.image(),
            disks,
            clients: clients.pop().unwrap_or_default(),
            shards,
            replicas,
        });
    }
}

pub(crate) async fn disk_stats(
    host: &Host,
    path: PathBuf,
    opened: impl IntoIterator<Item = &DataDir>,
) -> DiskStats {
    let works = |dir: &DataDir| dir.path() == path && !dir.has_failed();
    let is_online = opened.into_iter().any(works);
    let space =
        if is_online { host.within(DISK_TIMEOUT, host.disk.space(&path)).await } else { None };
    DiskStats { space: space.and_then(Result::ok).flatten(), path, is_online }
}

async fn shard_stats(shard: Rc<Shard>, replicas: NodeReplicaStats) -> ShardStats {
    ShardStats {
        groups: group_stats(&shard.coordinators, &replicas).await,
        requests: shard.request_times.all(),
        errors: shard.request_errors.all(),
        disk: shard.replicas.stores.disk_latencies(),
        traffic: shard.replicas.traffic(),
    }
}
