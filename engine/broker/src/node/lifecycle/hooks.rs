//! What the controller quorum asks of its node.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use skidway_controller::{Hooks, Job, JobResult};
use skidway_coordinator::driver::serve_call;
use skidway_host::{Host, Instant};
use skidway_peer::{Accepted, PeerConnection, Purpose, rpc};
use skidway_protocol::{ApiKey, Request};
use skidway_records::NodeId;
use skidway_replica::receive_replication;
use skidway_shard::{NodeState, ShardEnv, ShardMail, attach_broker};

use super::BrokerLifecycle;
use crate::report;
use crate::shard::Shard;

/// A shard that hasn't run its regular inspection for this long is stuck, not merely busy.
const STUCK: Duration = Duration::from_secs(5);

/// It lives on the controller's thread, and waits for no other and for no disk.
pub(super) struct BrokerHooks {
    host: Host,
    mail: Rc<ShardMail>,
    node: Arc<NodeState>,
    peers_accepted: Cell<usize>,
    handshakes: Cell<usize>,
}

impl BrokerHooks {
    pub(super) fn new(host: Host, mail: Rc<ShardMail>, node: Arc<NodeState>) -> Self {
        Self { host, mail, node, peers_accepted: Cell::new(0), handshakes: Cell::new(0) }
    }

    fn on_lifecycle_thread(&self, job: Job<Host>) -> JobResult {
        let run = |it: Rc<BrokerLifecycle>| job(it.host.clone());
        Box::pin(self.mail.call(self.node.lifecycle_thread(), run))
    }
}

pub(super) fn shards_make_progress(node: &NodeState, now: Instant) -> bool {
    let mut instants = node.shards.iter().map(|it| it.progressed_at.load(Relaxed));
    instants.all(|at| now - Instant::from_nanos(at) < STUCK)
}

impl Hooks for BrokerHooks {
    fn makes_progress(&self) -> bool {
        !self.node.is_disk_stalled() && shards_make_progress(&self.node, self.host.now())
    }

    fn has_room(&self) -> bool {
        self.node.without_room() != u64::MAX
    }

    fn accept_broker(&self, connection: Accepted) {
        let shards = self.node.shards.len();
        if shards == 0 {
            return;
        }
        let shard = match connection.shard {
            Some(dialler) => dialler.receiving_shard(connection.node, shards),
            None => self.peers_accepted.replace(self.peers_accepted.get() + 1) % shards,
        };
        self.mail.tell(shard, |shard: &Rc<Shard>| serve(shard, connection));
    }

    fn run_handshake(&self, _: &Host, job: Job<Host>) -> JobResult {
        let turn = self.handshakes.replace(self.handshakes.get() + 1);
        match turn.checked_rem(self.node.shards.len()) {
            Some(shard) => {
                Box::pin(self.mail.call(shard, |env: Rc<ShardEnv>| job(env.host.clone())))
            }
            None => self.on_lifecycle_thread(job),
        }
    }

    fn run_snapshot_job(&self, _: &Host, job: Job<Host>) -> JobResult {
        self.on_lifecycle_thread(job)
    }
}

fn serve(shard: &Rc<Shard>, accepted: Accepted) {
    let (purpose, node) = (accepted.purpose, accepted.node);
    match (attach_broker(&shard.env.host, accepted), purpose) {
        (Ok(connection), Purpose::Calls) => {
            shard.env.host.spawn(serve_calls(Rc::clone(shard), node, connection));
        }
        (Ok(connection), _) => receive_replication(&shard.replicas, node, connection),
        (Err(error), _) => tracing::warn!(%error, "cannot take over a connection from a broker"),
    }
}

/// Serves a connection that `node` has opened for requests, until it fails.
async fn serve_calls(shard: Rc<Shard>, node: NodeId, connection: PeerConnection) {
    let route = |request: &Request| match request.header().api {
        ApiKey::DescribeCluster => report::peers::serve(&shard, request),
        _ => serve_call(&shard.coordinators, request),
    };
    let cause = rpc::serve(&shard.env.host, connection, route).await;
    tracing::debug!(%node, %cause, "lost the connection for requests from a node");
}
