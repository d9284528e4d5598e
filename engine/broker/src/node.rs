//! Starting a node, and watching it from outside.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use skidway_host::{Bell, Host, Machine, ThreadRole, mail};
use skidway_metadata::Image;
use skidway_replica::rules::RateLimiter;
use skidway_settings::{Address, Settings};

use crate::connection::ReplyMemory;
use crate::mail::ShardMail;
use crate::metrics::{Metric, NodeMetrics, ShardMetrics};
use crate::quota::Accounts;
use crate::survey::{StatsRequests, StatsSnapshot};
use crate::{shard, supervisor};

/// How much of its machine a node may use.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    /// The threads that serve partitions and clients. A node that is only a controller has none.
    pub shards: usize,
    /// Bytes for buffers and cache, for all shards together.
    pub memory: usize,
    /// The process's limit on file descriptors, which logs and connections share.
    pub open_files: usize,
}

/// The ports that a node has bound.
#[derive(Clone, Debug)]
pub struct Addresses {
    /// For clients, in the order of [`Settings::listeners`].
    pub clients: Vec<SocketAddr>,
    /// For other nodes, unless it is alone.
    pub peers: Option<SocketAddr>,
}

/// A step in a node's life, in this order.
#[derive(Debug)]
pub enum Event {
    /// Its logs are recovered and its ports are bound. It may yet have to wait for its cluster.
    Listening(Addresses),
    /// It has joined its cluster, and answers clients.
    Serving,
    /// It has stopped or failed to start. Its threads are about to end.
    Stopped(Result<(), NodeError>),
}

/// Why a node could not start or go on.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    /// A data directory is unusable.
    #[error(transparent)]
    DataDir(#[from] skidway_storage::OpenError),
    /// A port for clients could not be bound.
    #[error(
        "cannot listen for clients on {address}: {error}; stop what holds that port, or choose \
         an address of this machine with --listen. One that only leads here goes in --advertise"
    )]
    Listen {
        /// The address asked for.
        address: Address,
        /// The system's answer.
        error: io::Error,
    },
    /// The metadata or the peer port is unusable.
    #[error(transparent)]
    Controller(#[from] skidway_controller::StartError),
    /// The cluster won't have this node.
    #[error(transparent)]
    Refused(#[from] skidway_controller::FatalError),
}

/// Whether a node should be restarted, and whether it should be relied on.
#[derive(Clone, Copy, Debug)]
pub struct Health {
    /// Its shards and its disk make progress.
    pub live: bool,
    /// It serves, and is in the ISR of all its partitions.
    pub ready: Result<(), NotReady>,
}

/// What a node is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotReady {
    /// It is reading what came after its last checkpoint.
    #[error("recovering its logs")]
    Recovering,
    /// It has not registered, or has been fenced.
    #[error("waiting for the controller")]
    Joining,
    /// It hears no controller, and either a peer says that it is fenced, or most of its replicas
    /// have lost their peers too.
    #[error("cut off from the active controller")]
    CutOff,
    /// Its connections to other brokers fail, though the controller hears from them.
    #[error("cannot connect to the other brokers")]
    CannotConnect,
    /// An operation on its main data directory has had no answer for many seconds.
    #[error("its disk does not answer")]
    DiskStalled,
    /// Some of its replicas are out of sync.
    #[error("catching up with its partitions' leaders")]
    CatchingUp,
    /// It has been asked to stop.
    #[error("shutting down")]
    Stopping,
}

const READINESS: [Result<(), NotReady>; 8] = [
    Err(NotReady::Recovering),
    Err(NotReady::Joining),
    Err(NotReady::CutOff),
    Err(NotReady::CannotConnect),
    Err(NotReady::DiskStalled),
    Err(NotReady::CatchingUp),
    Err(NotReady::Stopping),
    Ok(()),
];

/// All that a node's threads share. On the path of a record that is in sync, a shard writes only
/// to its own entries here, and to the account of a quota that binds the client.
pub(crate) struct NodeState {
    pub(crate) resources: Resources,
    pub(crate) metrics: NodeMetrics,
    pub(crate) shards: Box<[ShardStatus]>,
    /// For `replica.catch.up.rate`.
    pub(crate) catch_up: RateLimiter,
    pub(crate) leader_throttle: RateLimiter,
    pub(crate) follower_throttle: RateLimiter,
    pub(crate) accounts: Accounts,
    /// Each shard's. A reply is charged where its records are read, but held where it is sent.
    pub(crate) reply_memory: Box<[ReplyMemory]>,
    pub(crate) surveys: StatsRequests,
    pub(crate) live: AtomicBool,
    readiness: AtomicU8,
}

/// What one shard tells the rest. It is aligned so that shards share no cache line.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct ShardStatus {
    pub(crate) metrics: ShardMetrics,
    /// The last instant, in nanoseconds, at which both the shard and its disk were working.
    pub(crate) progressed_at: AtomicU64,
    /// Whether the main directory's disk sits on one of the shard's operations.
    pub(crate) disk_stalled: AtomicBool,
    /// How many of its replicas have a peer.
    pub(crate) replicated: AtomicU64,
    /// A bit for each data directory, by index, which is clear if it can take more replicas.
    pub(crate) without_room: AtomicU64,
}

impl NodeState {
    /// [`ShardStatus::without_room`] by the word of any shard, since an idle one doesn't look.
    pub(crate) fn without_room(&self) -> u64 {
        let each = self.shards.iter().map(|it| it.without_room.load(Relaxed));
        each.fold(0, |all, bits| all | bits)
    }

    pub(crate) fn is_disk_stalled(&self) -> bool {
        self.shards.iter().any(|it| it.disk_stalled.load(Relaxed))
    }

    pub(crate) fn set_readiness(&self, readiness: Result<(), NotReady>) {
        let index = READINESS.iter().position(|&known| known == readiness);
        (self.readiness).store(index.expect("all are listed") as u8, Relaxed);
    }
}

/// A running node. Dropping the handle leaves it running.
#[derive(Clone)]
pub struct Node {
    shared: Arc<NodeState>,
    stop: Arc<dyn Bell>,
}

/// Starts a node's threads on `machine`, and returns without waiting for them.
///
/// `on_event` is called on the controller's thread, and must not block.
pub fn start(
    machine: &dyn Machine,
    settings: Settings,
    mut resources: Resources,
    on_event: impl Fn(Event) + Send + Sync + 'static,
) -> io::Result<Node> {
    resources.shards = match settings.roles.broker {
        true => resources.shards.max(1),
        false => 0,
    };
    let shared = Arc::new(NodeState {
        resources,
        metrics: NodeMetrics::default(),
        shards: (0..resources.shards).map(|_| <_>::default()).collect(),
        catch_up: RateLimiter::default(),
        leader_throttle: RateLimiter::default(),
        follower_throttle: RateLimiter::default(),
        accounts: Accounts::default(),
        reply_memory: (0..resources.shards)
            .map(|_| ReplyMemory::new(resources.memory / resources.shards / 8))
            .collect(),
        surveys: StatsRequests::new(machine.bell()?),
        live: AtomicBool::new(true),
        readiness: AtomicU8::new(0),
    });
    let node = Node {
        shared: Arc::clone(&shared),
        stop: machine.bell()?,
    };

    let mut mailboxes = mail::connect(machine, resources.shards + 1)?;
    let last = mailboxes.pop().expect("the controller has a mailbox");
    for (index, mailbox) in mailboxes.into_iter().enumerate() {
        let (shared, settings) = (Arc::clone(&shared), settings.clone());
        let main = move |host: Host| {
            let mail = ShardMail::open(host.clone(), mailbox);
            Box::pin(shard::run(host, mail, index, shared, settings)) as _
        };
        machine.spawn(ThreadRole::Shard(index), Box::new(main))?;
    }
    let stop = Arc::clone(&node.stop);
    let main = move |host: Host| {
        let mail = ShardMail::open(host.clone(), last);
        Box::pin(supervisor::run(
            host,
            mail,
            shared,
            settings,
            stop.listen(),
            Box::new(on_event),
        )) as _
    };
    machine.spawn(ThreadRole::Controller, Box::new(main))?;
    Ok(node)
}

impl Node {
    /// Asks it to hand its leaderships over, flush and stop. [`Event::Stopped`] says when it has.
    pub fn shut_down(&self) {
        self.stop.ring();
    }

    /// How it is.
    pub fn health(&self) -> Health {
        Health {
            live: self.shared.live.load(Relaxed),
            ready: READINESS[usize::from(self.shared.readiness.load(Relaxed))],
        }
    }

    /// Has `recipient` called on the controller's thread, where it must not block, once the node
    /// has recovered and every shard has answered. It replaces one whose survey has not begun.
    pub fn survey(&self, recipient: impl FnOnce(StatsSnapshot) + Send + 'static) {
        self.shared.surveys.ask(Box::new(recipient));
    }

    /// The latest metadata that it has, once it has recovered.
    pub fn image(&self) -> Option<Image> {
        self.shared.surveys.image()
    }

    /// Its counters and gauges, without disturbing a shard. Gauges may be half a second old.
    pub fn metrics(&self) -> Vec<Metric> {
        let mut all = Vec::new();
        self.shared.metrics.gather(None, &mut all);
        for (index, shard) in self.shared.shards.iter().enumerate() {
            shard.metrics.gather(Some(index), &mut all);
        }
        all.sort_by_key(|metric| metric.name);
        all
    }
}
