//! The lifecycle thread: it starts and stops the node, keeps the shards informed of
//! the metadata, and reports the node's health.

mod directory_moves;
mod directory_requests;
mod disk_balancer;
mod disk_balancing;
mod disks;
mod first_users;
mod generation;
mod health;
mod hooks;
mod life;
mod log_dirs;
mod move_requests;
mod partition_log;
mod placement;
mod preferred_dirs;
mod publisher;
mod report_requests;
mod usage;
mod usage_meter;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::join_all;
use skidway_controller::ControllerHandle;
use skidway_host::Host;
use skidway_metadata::{Image, Resignation};
use skidway_records::PartitionId;
use skidway_replica::MetadataUpdate;
use skidway_settings::Settings;
use skidway_shard::{ControllerClient, MetadataView, NodeState, ShardMail};
use skidway_storage::DataDirs;

use self::directory_moves::DirectoryMoves;
use self::disks::LogDirsJob;
use self::health::HealthState;
use self::log_dirs::LogDirAssignment;
use self::partition_log::PartitionLog;
use self::publisher::MetadataPublisher;
use super::stats::StatsRequests;
use super::status::{HealthCell, NotReady};
use crate::shard::Shard;

pub(crate) use self::directory_requests::{DirectoryRequest, DirectoryRoom};
pub(crate) use self::life::run;
pub(crate) use self::move_requests::MoveRequests;
pub(crate) use self::report_requests::ReportRequests;

/// What the program that runs a node may ask of it, from any thread.
#[derive(Clone)]
pub(crate) struct NodeRequests {
    pub(crate) stats: Arc<StatsRequests>,
    pub(crate) moves: Arc<MoveRequests>,
    pub(crate) reports: Arc<ReportRequests>,
}

pub(crate) struct BrokerLifecycle {
    host: Host,
    mail: Rc<ShardMail>,
    node: Arc<NodeState>,
    settings: Settings,
    controller: Rc<ControllerClient>,
    reported_health: Arc<HealthCell>,
    requests: NodeRequests,
    /// Whether the published metadata has this run of the broker unfenced.
    active: Cell<bool>,
    /// Whether it has the broker in the ISR of all its partitions.
    in_sync: Cell<bool>,
    health: HealthState,
    partition_log: RefCell<PartitionLog>,
    stopping: Cell<bool>,
    /// The offline replicas that the controller may still take for complete.
    resignations: RefCell<Vec<Resignation>>,
    /// The removed replicas that the shards have deleted since the last update.
    deleted: RefCell<Vec<PartitionId>>,
    log_dirs_jobs: RefCell<Vec<LogDirsJob>>,
    directory_moves: DirectoryMoves,
}

impl BrokerLifecycle {
    pub(super) fn new(
        host: Host,
        mail: Rc<ShardMail>,
        settings: Settings,
        node: Arc<NodeState>,
        reported_health: Arc<HealthCell>,
        requests: NodeRequests,
    ) -> Rc<Self> {
        Rc::new(Self {
            controller: ControllerClient::new(host.clone(), &settings),
            active: Cell::new(false),
            in_sync: Cell::new(false),
            health: HealthState::default(),
            partition_log: RefCell::default(),
            stopping: Cell::new(false),
            resignations: RefCell::default(),
            deleted: RefCell::default(),
            log_dirs_jobs: RefCell::default(),
            directory_moves: DirectoryMoves::default(),
            host,
            mail,
            node,
            settings,
            reported_health,
            requests,
        })
    }

    fn control(&self) -> &Rc<ControllerHandle> {
        self.controller.control()
    }

    /// Completes once the node has a part in its cluster.
    async fn joined(&self) {
        if self.settings.roles.broker {
            self.controller.changed.until(|| self.active.get()).await
        } else {
            let control = self.control();
            control.changed().until(|| control.leader().is_some()).await;
        }
    }

    async fn keep_shards_informed(self: Rc<Self>, dirs: Arc<DataDirs>) {
        let control = self.control();
        // Older metadata could have us resume an epoch whose offsets we may have given out and lost.
        let broker_epoch = loop {
            match control.broker_epoch() {
                Some(epoch) => break epoch,
                None => control.changed().next().await,
            }
        };
        if let Err(error) = dirs.acknowledge(&self.host).await {
            tracing::warn!(%error, "cannot store that this recovery was reported to the controller");
        }
        self.begin_generations(&dirs).await;
        first_users::create(&self).await;
        let log_dirs = self.assign_log_dirs(&dirs, &control.image()).await;
        let view = MetadataView {
            image: Image::default(),
            index: 0,
            settings: Arc::new(self.settings.clone()),
            broker_epoch,
            identity: Some(control.identity()),
        };
        let mut publisher = MetadataPublisher::new(view, self.node.shards.len(), log_dirs);
        self.host.spawn(Rc::clone(&self).serve_move_requests());
        if dirs.opened().len() > 1 {
            self.host.spawn(Rc::clone(&self).balance_disks(Arc::clone(&dirs)));
        }
        loop {
            let (image, index) = (control.image(), control.index());
            // Another process has taken our id, and with it our partitions. The quorum will end us.
            let own = image.broker(self.settings.node_id);
            if own.is_some_and(|own| own.epoch != broker_epoch) {
                return;
            }
            let failed = disks::failed(&dirs);
            publisher.on_deleted(self.deleted.take());
            let update = self.place(&dirs, &mut publisher, image, &failed).await;
            self.publish(update, index, &publisher.log_dirs).await;
            control.shards_applied(index);
            let has_news = || {
                control.index() > index
                    || disks::failed(&dirs) != failed
                    || !self.deleted.borrow().is_empty()
            };
            self.run_log_dirs_jobs(&dirs, &mut publisher.log_dirs, has_news).await;
        }
    }

    /// Shards act on new metadata first, and show it to clients only once all of them have.
    async fn publish(
        self: &Rc<Self>,
        mut update: MetadataUpdate,
        index: u64,
        log_dirs: &LogDirAssignment,
    ) {
        update.view.index = index;
        let image = update.view.image.clone();
        self.node.metrics.leader_changes.add(update.leader_changes);
        self.apply(update).await;
        // Awaited, since a client that has its reply may next ask any shard, and a shard may read
        // its sockets before its mail.
        let shown = image.clone();
        on_every_shard(self, async move |shard| shard.env.publish(shown)).await;
        self.controller.published.set(index);
        self.update_metrics(&image, log_dirs);
        let unreachable = self.health.unreachable.borrow().clone();
        self.partition_log.borrow_mut().follow(&image, &self.settings, &unreachable);
        self.resignations.replace(log_dirs.resignations(&image));
        self.controller.changed.raise();
        self.report_health();
    }

    /// Completes once every shard has acted on `update`, which waits for no disk.
    async fn apply(self: &Rc<Self>, update: MetadataUpdate) {
        let (removed, update) = (update.removed.clone(), Arc::new(update));
        let apply = move |shard: Rc<Shard>| shard.apply(&update);
        let shards = 0..self.node.shards.len();
        let deletions = join_all(shards.map(|shard| self.mail.call(shard, apply.clone())));
        if removed.is_empty() {
            deletions.await;
            return;
        }
        let this = Rc::clone(self);
        self.host.spawn(async move {
            deletions.await;
            this.deleted.borrow_mut().extend(removed);
            this.control().changed().raise();
        });
        // A shard starts its jobs in order.
        on_every_shard(self, async |_| ()).await;
    }

    fn update_metrics(&self, image: &Image, log_dirs: &LogDirAssignment) {
        let (me, metrics) = (self.settings.node_id, &self.node.metrics);
        self.active.set(image.is_active(me));
        // Waiting would not help a replica that is offline, and the node's others are served.
        self.in_sync.set(image.load(me).out_of_sync == log_dirs.offline_out_of_sync(image));
        let active = image.brokers().filter(|broker| image.is_active(broker.id));
        metrics.active_brokers.set(active.count() as u64);
        metrics.offline_partitions.set(image.leaderless_partitions() as u64);
        metrics.offline_replicas.set(log_dirs.offline_replicas() as u64);
        metrics.replica_rebuilds.set(log_dirs.rebuilds());
        metrics.metadata_index.set(self.controller.published.get());
    }

    async fn serve_stats(self: Rc<Self>, dirs: Arc<DataDirs>) {
        let disks = (&self.settings.data_dirs[..], &*dirs);
        self.requests.stats.serve(&self.host, &self.mail, &self.node, disks, self.control()).await;
    }

    async fn watch_health(self: Rc<Self>) {
        loop {
            self.report_health();
            let changed = self.control().changed().next();
            self.host.within(Duration::from_secs(1), changed).await;
        }
    }

    fn report_health(&self) {
        let (control, node) = (self.control(), &self.node);
        let is_broker = self.settings.roles.broker;
        self.share_contact();
        self.partition_log.borrow_mut().log_if_due(self.host.now());
        self.reported_health.set_readiness(if self.stopping.get() {
            Err(NotReady::Stopping)
        } else if is_broker && control.image().is_decommissioned(self.settings.node_id) {
            Err(NotReady::Decommissioned)
        } else if let Some(fault) = self.diagnose() {
            Err(fault)
        } else if is_broker && !self.active.get() || !is_broker && control.leader().is_none() {
            Err(NotReady::Joining)
        } else if is_broker && !self.in_sync.get() {
            Err(NotReady::CatchingUp)
        } else {
            Ok(())
        });
        let live = hooks::shards_make_progress(node, self.host.now());
        self.reported_health.is_stuck.store(!live, Relaxed);
        let (counters, metrics) = (control.counters(), &node.metrics);
        metrics.active_controller.set(control.is_active().into());
        metrics.controller_elections.set(counters.elections);
        metrics.heals.set(counters.heals);
        metrics.balancer_moves.set(counters.balancer.moves);
        metrics.balancer_abandoned_moves.set(counters.balancer.abandoned_moves);
        metrics.balancer_leader_moves.set(counters.balancer.leader_moves);
        metrics.balancer_moving_replicas.set(counters.balancer.moving);
        metrics.balancer_waiting.set(counters.balancer.is_waiting.into());
        metrics.metadata_snapshots.set(counters.snapshots);
        metrics.metadata_snapshots_installed.set(counters.snapshots_installed);
    }
}

async fn on_every_shard<F>(
    lifecycle: &BrokerLifecycle,
    job: impl FnOnce(Rc<Shard>) -> F + Clone + Send + 'static,
) where
    F: Future<Output = ()> + 'static,
{
    let call = |shard| lifecycle.mail.call(shard, job.clone());
    join_all((0..lifecycle.node.shards.len()).map(call)).await;
}
