//! Starting a node, and watching it from outside.

mod controller_thread;
mod lifecycle;
pub(crate) mod log;
mod shard_thread;
pub(crate) mod stats;
pub(crate) mod status;

use std::io;
use std::sync::Arc;

use skidway_host::{Host, Machine, Notifier, ThreadRole, mail};
use skidway_metadata::Image;
use skidway_records::{NodeId, PartitionId};
use skidway_report::{Query, ReportError, wire};
use skidway_security::acl::Caller;
use skidway_settings::Settings;
use skidway_shard::{Metric, NodeMemory, NodeState, Resources, ShardEnv, ShardMail};

use self::controller_thread::ControllerThread;
use self::lifecycle::{MoveRequests, NodeRequests, ReportRequests};
use self::log::NodeLog;
use self::shard_thread::ShardThread;
use self::stats::{StatsRequests, StatsSnapshot};
use self::status::{Event, Health, HealthCell};
use crate::report::peers;
use crate::shard::SharedByShards;

pub(crate) use self::lifecycle::{BrokerLifecycle, DirectoryRequest, DirectoryRoom};

/// A running node. Dropping the handle leaves it running.
#[derive(Clone)]
pub struct Node {
    shared: Arc<NodeState>,
    health: Arc<HealthCell>,
    requests: NodeRequests,
    stop: Arc<dyn Notifier>,
}

/// Starts a node's threads on `machine`, and returns without waiting for them.
///
/// `on_event` is called on the lifecycle thread, and must not block. Without a `log`, clients see
/// no events and cannot change log levels.
pub fn start(
    machine: &dyn Machine,
    settings: Settings,
    mut resources: Resources,
    log: Option<Arc<dyn NodeLog>>,
    on_event: impl Fn(Event) + Send + Sync + 'static,
) -> io::Result<Node> {
    resources.shards = if settings.roles.broker { resources.shards.max(1) } else { 0 };
    let node = Node {
        shared: Arc::new(NodeState::new(resources, &settings)),
        health: Arc::default(),
        requests: NodeRequests {
            stats: Arc::new(StatsRequests::new(machine.notifier()?)),
            moves: Arc::new(MoveRequests::new(machine.notifier()?)),
            reports: Arc::new(ReportRequests::new(machine.notifier()?)),
        },
        stop: machine.notifier()?,
    };

    let by_shards = Arc::new(SharedByShards::new(resources, log));
    let controller = ControllerThread::index(&settings, &node.shared);
    let mut mailboxes = mail::connect(machine, controller.unwrap_or(resources.shards) + 1)?;
    if let Some(mailbox) = controller.map(|index| mailboxes.remove(index)) {
        let main = move |host: Host| {
            let mail = ShardMail::open(host.clone(), mailbox);
            Box::pin(ControllerThread::run(host, mail)) as _
        };
        machine.spawn(ThreadRole::Controller, Box::new(main))?;
    }
    let last = mailboxes.pop().expect("the lifecycle thread has a mailbox");
    for (index, mailbox) in mailboxes.into_iter().enumerate() {
        let (shared, by_shards) = (Arc::clone(&node.shared), Arc::clone(&by_shards));
        let settings = settings.clone();
        let main = move |host: Host| {
            let mail = ShardMail::open(host.clone(), mailbox);
            let env = ShardEnv::new(index, host, mail, shared, settings);
            Box::pin(ShardThread::run(env, by_shards)) as _
        };
        machine.spawn(ThreadRole::Shard(index), Box::new(main))?;
    }
    let Node { shared, health, requests, stop } = node.clone();
    let main = move |host: Host| {
        let mail = ShardMail::open(host.clone(), last);
        let lifecycle = BrokerLifecycle::new(host, mail, settings, shared, health, requests);
        Box::pin(lifecycle::run(lifecycle, stop.listen(), Box::new(on_event))) as _
    };
    let role = if controller.is_some() { ThreadRole::Lifecycle } else { ThreadRole::Controller };
    machine.spawn(role, Box::new(main))?;
    Ok(node)
}

impl Node {
    /// Asks it to hand its leaderships over, flush and stop. [`Event::Stopped`] says when it has.
    pub fn shut_down(&self) {
        self.stop.notify();
    }

    /// Asks it to move its replica of a partition to the shard with this number, modulo their count.
    /// Nothing happens if it has no such replica, or that cannot move now.
    pub fn move_replica(&self, partition: PartitionId, shard: usize) {
        self.requests.moves.ask(partition, shard);
    }

    /// How it is.
    pub fn health(&self) -> Health {
        self.health.get()
    }

    /// Has `recipient` called on the lifecycle thread, where it must not block, once the node
    /// has recovered and every shard has answered. It replaces one whose snapshot has not begun.
    pub fn stats(&self, recipient: impl FnOnce(StatsSnapshot) + Send + 'static) {
        self.requests.stats.ask(Box::new(recipient));
    }

    /// Asks `broker`, which may be this node, and waits at most a few seconds. That broker applies
    /// its ACLs to `caller`; without one, none apply.
    pub fn report<Q: Query>(
        &self,
        broker: NodeId,
        caller: Option<Caller>,
        query: Q,
    ) -> impl Future<Output = Result<Q::Report, ReportError>> + use<Q> {
        let request = peers::request(caller.as_ref(), wire::encode_query(&query));
        let outcome = self.requests.reports.ask(broker, request);
        async { wire::decode_report::<Q>(&outcome.await?) }
    }

    /// The latest metadata that it has, once it has recovered.
    pub fn image(&self) -> Option<Image> {
        self.requests.stats.image()
    }

    /// The active controller, if it knows one, and the voters.
    pub fn quorum(&self) -> (Option<NodeId>, Vec<NodeId>) {
        self.requests.stats.quorum()
    }

    /// Its budget for memory, and the parts of that.
    pub fn memory(&self) -> &NodeMemory {
        &self.shared.memory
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
