//! A node's life, from opening its data directories to its last flush.

use std::future::{pending, poll_fn};
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, join_all, select};
use skidway_controller::{Config, ControllerHandle};
use skidway_host::{LocalFuture, NotifierListener};
use skidway_metadata::{DirectoryId, Endpoint, Generation, Incarnation, Profile, Registration};
use skidway_settings::Address;
use skidway_shard::{Recipients, Resources, ShardEnv};
use skidway_storage::{DataDirs, OpenError, RecoveryJob, RecoveryLimits, RecoveryWorkers};
use uuid::Uuid;

use super::hooks::BrokerHooks;
use super::{BrokerLifecycle, on_every_shard};
use crate::connection;
use crate::error::NodeError;
use crate::node::controller_thread::ControllerThread;
use crate::node::shard_thread::ShardThread;
use crate::node::status::{Addresses, Event, NotReady};
use crate::shard::Shard;

/// A full disk would keep a store from closing for ever. Giving up is as safe as a crash.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// The life of the lifecycle thread.
pub(crate) async fn run(
    lifecycle: Rc<BrokerLifecycle>,
    stop: Box<dyn NotifierListener>,
    on_event: Box<dyn Fn(Event)>,
) {
    let (host, mail) = (&lifecycle.host, &lifecycle.mail);
    let recipients: Recipients =
        vec![Box::new(Rc::clone(&lifecycle)), Box::new(Rc::clone(&lifecycle.controller))];
    host.spawn(Rc::clone(mail).deliver(recipients));
    let shards = lifecycle.node.shards.len();
    let opened = recover(&lifecycle).await;
    let outcome = match opened.map(Arc::new) {
        Ok(dirs) => {
            let theirs = Arc::clone(&dirs);
            let start = move |it: Rc<ShardThread>| async move { it.start(&theirs) };
            // Awaited, since a shard that has started may write to one that has not.
            join_all((0..shards).map(|shard| mail.call(shard, start.clone()))).await;
            let outcome = live(&lifecycle, &dirs, &*stop, &*on_event).await;
            let closed = on_every_shard(&lifecycle, Shard::close);
            host.within(CLOSE_TIMEOUT, closed).await;
            if let Some(control) = lifecycle.controller.control.get() {
                control.stop().await;
            }
            outcome
        }
        Err(error) => Err(error.into()),
    };
    let stop = |it: Rc<ShardThread>| async move { it.stop() };
    join_all((0..shards).map(|shard| mail.call(shard, stop))).await;
    if let Some(index) = ControllerThread::index(&lifecycle.settings, &lifecycle.node) {
        mail.call(index, |it: Rc<ControllerThread>| async move { it.stop() }).await;
    }
    on_event(Event::Stopped(outcome));
}

/// Opens the data directories. The shards read the logs, if the node has any.
async fn recover(lifecycle: &BrokerLifecycle) -> Result<DataDirs, OpenError> {
    let (host, paths) = (&lifecycle.host, &lifecycle.settings.data_dirs);
    let Resources { shards, memory, open_files, .. } = lifecycle.node.resources;
    let workers: &dyn RecoveryWorkers = if shards == 0 { host } else { &ShardWorkers(lifecycle) };
    DataDirs::open_on(host, paths, shards, workers, RecoveryLimits { memory, open_files }).await
}

struct ShardWorkers<'a>(&'a BrokerLifecycle);

impl RecoveryWorkers for ShardWorkers<'_> {
    fn count(&self) -> usize {
        self.0.node.shards.len()
    }

    fn run(&self, index: usize, job: RecoveryJob) -> LocalFuture<()> {
        Box::pin(self.0.mail.call(index, |env: Rc<ShardEnv>| job(env.host.clone())))
    }
}

/// Serves until it is told to stop, or can't go on.
async fn live(
    lifecycle: &Rc<BrokerLifecycle>,
    dirs: &Arc<DataDirs>,
    stop: &dyn NotifierListener,
    on_event: &dyn Fn(Event),
) -> Result<(), NodeError> {
    let (host, settings) = (&lifecycle.host, &lifecycle.settings);
    let mut clients = Vec::new();
    if settings.roles.broker {
        clients = lifecycle.mail.call(0, connection::listen).await?;
    }
    let control = start_control(lifecycle, dirs).await?;
    let peers = control.bound_address();
    let registration = registration(lifecycle, dirs, &clients);
    on_event(Event::Listening(Addresses { clients, peers }));

    if settings.roles.broker {
        control.register(registration);
        host.spawn(Rc::clone(lifecycle).keep_shards_informed(Arc::clone(dirs)));
        host.spawn(Rc::clone(lifecycle).resign_offline_replicas());
        host.spawn(Rc::clone(lifecycle).report_usage(Arc::clone(dirs)));
    } else {
        host.spawn(Rc::clone(lifecycle).keep_controller_generation(Arc::clone(dirs)));
    }
    host.spawn(Rc::clone(lifecycle).watch_health());
    host.spawn(Rc::clone(lifecycle).serve_stats(Arc::clone(dirs)));
    host.spawn(Rc::clone(lifecycle).serve_report_requests());
    let announce = async {
        lifecycle.joined().await;
        on_event(Event::Serving);
        pending::<()>().await;
    };
    let (announce, fatal) = (pin!(announce), pin!(control.fatal()));
    let told_to_stop = select(poll_fn(|cx| stop.poll_notified(cx)), announce);
    let outcome = match select(told_to_stop, fatal).await {
        Either::Left(_) => Ok(()),
        Either::Right((fatal, _)) => Err(fatal.into()),
    };
    lifecycle.stopping.set(true);
    lifecycle.reported_health.set_readiness(Err(NotReady::Stopping));
    control.hand_over().await;
    // So that the shards can tell waiting clients who leads now.
    let informed = lifecycle.controller.shards_have(control.index());
    host.within(Duration::from_millis(200), informed).await;
    lifecycle.partition_log.borrow_mut().log();
    outcome
}

async fn start_control(
    lifecycle: &BrokerLifecycle,
    dirs: &DataDirs,
) -> Result<Rc<ControllerHandle>, NodeError> {
    let config = Config {
        settings: lifecycle.settings.clone(),
        dir: dirs.main().metadata_path(),
        holds_partitions: !dirs.main().partitions().is_empty()
            || !dirs.replica_locations().directories.is_empty(),
        generation: Generation(dirs.main().generation()),
    };
    let (host, mail, node) = (&lifecycle.host, &lifecycle.mail, Arc::clone(&lifecycle.node));
    let hooks = |host, mail| Rc::new(BrokerHooks::new(host, mail, node)) as _;
    let control = match ControllerThread::index(&lifecycle.settings, &lifecycle.node) {
        Some(index) => ControllerThread::start((host, mail), index, config, hooks).await?,
        None => {
            let hooks = hooks(host.clone(), Rc::clone(mail));
            ControllerHandle::start(host.clone(), config, hooks).await?
        }
    };
    Ok(Rc::clone(lifecycle.controller.control.get_or_init(|| control)))
}

fn registration(
    lifecycle: &BrokerLifecycle,
    dirs: &DataDirs,
    bound: &[SocketAddr],
) -> Registration {
    let (settings, system) = (&lifecycle.settings, &lifecycle.host.system);
    let listeners = settings.listeners().into_iter().zip(bound);
    let listeners = listeners.map(|(listener, bound)| {
        let advertised = settings.advertised(&listener, bound.port());
        let Address { host, port } =
            advertised.unwrap_or(Address { host: listener.address.host, port: bound.port() });
        (listener.name, Endpoint { host, port })
    });
    let profile = Profile::new(
        settings,
        Incarnation(Uuid::from_u64_pair(system.random(), system.random())),
        DirectoryId(dirs.main().id()),
        listeners.collect(),
        lifecycle.control().peer_address(),
    );
    Registration {
        node: settings.node_id,
        profile,
        generation: Generation(dirs.main().generation()),
        stopped_cleanly: dirs.stopped_cleanly(),
        intact: dirs.is_intact(),
        damaged: dirs.lost(),
        offline: dirs.offline(),
    }
}
