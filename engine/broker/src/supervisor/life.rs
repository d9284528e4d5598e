//! A node's life, from opening its data directories to its last flush.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, select};
use skidway_controller::{Config, Control};
use skidway_host::{BellListener, Host};
use skidway_metadata::{DirectoryId, Endpoint, Generation, Incarnation, Profile, Registration};
use skidway_settings::{Address, Settings};
use skidway_storage::DataDirs;
use uuid::Uuid;

use super::hooks::BrokerHooks;
use super::{Supervisor, on_every_shard};
use crate::connection;
use crate::node::{Addresses, Event, NodeError, NotReady, Shared};
use crate::post::{self, Post};
use crate::shard::Shard;

/// A full disk would keep a store from closing for ever. Giving up is as safe as a crash.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// The life of the controller's thread.
pub(crate) async fn run(
    host: Host,
    post: Rc<Post>,
    node: Arc<Shared>,
    settings: Settings,
    stop: Box<dyn BellListener>,
    on_event: Box<dyn Fn(Event)>,
) {
    let supervisor = Supervisor::new(host.clone(), Rc::clone(&post), node, settings);
    host.spawn(Post::deliver(Rc::clone(&supervisor), Vec::new()));
    let shards = supervisor.node.shards.len();
    let opened = DataDirs::open(&host, &supervisor.settings.data_dirs, shards).await;
    let opened = opened.map(Arc::new);
    for shard in 0..shards {
        post.start(shard, opened.as_ref().ok().cloned());
    }
    let outcome = match opened {
        Ok(dirs) => {
            let outcome = live(&supervisor, &dirs, &*stop, &*on_event).await;
            let closed = on_every_shard(&supervisor, Shard::close);
            host.within(CLOSE_TIMEOUT, closed).await;
            if let Some(control) = supervisor.control.get() {
                control.stop().await;
            }
            on_every_shard(&supervisor, |shard| async move { shard.stop() }).await;
            outcome
        }
        Err(error) => Err(error.into()),
    };
    on_event(Event::Stopped(outcome));
}

/// Serves until it is told to stop, or can't go on.
async fn live(
    supervisor: &Rc<Supervisor>,
    dirs: &Arc<DataDirs>,
    stop: &dyn BellListener,
    on_event: &dyn Fn(Event),
) -> Result<(), NodeError> {
    let (host, settings) = (&supervisor.host, &supervisor.settings);
    let mut clients = Vec::new();
    if settings.roles.broker {
        let first_shard = post::Address::new(0);
        clients = (supervisor.post.call(first_shard, connection::listen)).await?;
    }
    let control = start_control(supervisor, dirs).await?;
    let peers = control.bound_address();
    let registration = registration(supervisor, dirs, &clients);
    on_event(Event::Listening(Addresses { clients, peers }));

    if settings.roles.broker {
        control.register(registration);
        host.spawn(Rc::clone(supervisor).keep_shards_informed(Arc::clone(dirs)));
        host.spawn(Rc::clone(supervisor).resign_offline_replicas());
    } else {
        host.spawn(Rc::clone(supervisor).keep_controller_generation(Arc::clone(dirs)));
    }
    host.spawn(Rc::clone(supervisor).watch_health());
    host.spawn(Rc::clone(supervisor).answer_surveys(Arc::clone(dirs)));
    let announce = async {
        supervisor.joined().await;
        on_event(Event::Serving);
        pending::<()>().await;
    };
    let (announce, fatal) = (pin!(announce), pin!(control.fatal()));
    let told_to_stop = select(poll_fn(|cx| stop.poll_rung(cx)), announce);
    let outcome = match select(told_to_stop, fatal).await {
        Either::Left(_) => Ok(()),
        Either::Right((fatal, _)) => Err(fatal.into()),
    };
    supervisor.stopping.set(true);
    supervisor.node.set_readiness(Err(NotReady::Stopping));
    control.hand_over().await;
    // So that the shards can tell waiting clients who leads now.
    let informed = supervisor.shards_have(control.index());
    host.within(Duration::from_millis(200), informed).await;
    outcome
}

async fn start_control(supervisor: &Supervisor, dirs: &DataDirs) -> Result<Rc<Control>, NodeError> {
    let config = Config {
        settings: supervisor.settings.clone(),
        dir: dirs.main().metadata_path(),
        holds_partitions: !dirs.main().partitions().is_empty() || !dirs.roster().0.is_empty(),
        generation: Generation(dirs.main().generation()),
    };
    let hooks = Rc::new(BrokerHooks {
        host: supervisor.host.clone(),
        post: Rc::clone(&supervisor.post),
        node: Arc::clone(&supervisor.node),
        peers_accepted: Cell::new(0),
    });
    let control = Control::start(supervisor.host.clone(), config, hooks).await?;
    Ok(Rc::clone(supervisor.control.get_or_init(|| control)))
}

fn registration(supervisor: &Supervisor, dirs: &DataDirs, bound: &[SocketAddr]) -> Registration {
    let (settings, system) = (&supervisor.settings, &supervisor.host.system);
    let listeners = settings.listeners().into_iter().zip(bound);
    let listeners = listeners.map(|(listener, bound)| {
        let advertised = settings.advertised(&listener, bound.port());
        let Address { host, port } = advertised.unwrap_or(Address {
            host: listener.address.host,
            port: bound.port(),
        });
        (listener.name, Endpoint { host, port })
    });
    let profile = Profile::new(
        settings,
        Incarnation(Uuid::from_u64_pair(system.random(), system.random())),
        DirectoryId(dirs.main().id()),
        listeners.collect(),
        supervisor.control().peer_address(),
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
