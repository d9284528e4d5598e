//! A leading shard's connection to one follower node.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::abortable;
use rustc_hash::FxHashMap;
use skidway_host::{Budget, Signal};
use skidway_metadata::{BrokerEpoch, FormatVersion, Nodes};
use skidway_peer::{ConnectionError, PeerConnection, Purpose, until_broken};
use skidway_records::{NodeId, PartitionId};
use skidway_shard::{ShardEnv, dial_broker, until_outdated};

use super::catch_up::CatchUpQueue;
use super::stream::{FollowerStream, Outgoing};
use crate::rules::{
    FULL_PAYLOAD, FollowerState, MAX_ENTRIES, ReplicationReport, ReplicationRequest, Round,
};

/// A follower that refuses has usually just not seen the newest metadata yet.
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_millis(500);

/// A follower that is silent for this much longer than a session, and yet is not fenced, is alive
/// but out of our reach.
const SILENCE_PAST_SESSION: Duration = Duration::from_secs(1);
/// It is more than the longest gap between the frames of a follower that is well.
const LEAST_SILENCE: Duration = Duration::from_millis(2500);
/// A sender that has been silent this long is kept without streams, until it works again. Otherwise
/// a node that cannot dial would forget so on losing its partitions, and be given them back.
const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(1);

/// What a shard's senders say of the other brokers.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Reachability {
    /// The active brokers from which it hears nothing, in order.
    pub unreachable: Nodes,
    /// Whether it hears from any.
    pub reaches_any: bool,
}

/// A shard's senders, by follower.
pub(crate) struct ReplicationSenders {
    env: Rc<ShardEnv>,
    /// For what is read from disk, until a socket has taken it.
    memory: Budget,
    by_follower: RefCell<BTreeMap<NodeId, Rc<ReplicationSender>>>,
}

impl ReplicationSenders {
    pub(crate) fn new(env: Rc<ShardEnv>, memory: Budget) -> Rc<Self> {
        let by_follower = RefCell::default();
        Rc::new(Self { env, memory, by_follower })
    }

    pub(super) fn to(self: &Rc<Self>, follower: NodeId) -> Rc<ReplicationSender> {
        let open = || {
            let sender = Rc::new(ReplicationSender { follower, ..ReplicationSender::default() });
            self.env.host.spawn(maintain(Rc::clone(self), Rc::clone(&sender)));
            sender
        };
        Rc::clone(self.by_follower.borrow_mut().entry(follower).or_insert_with(open))
    }

    /// Call it after every `interval`. Silence is added up so that our own pause doesn't count.
    pub(crate) fn review(&self, interval: Duration) -> Reachability {
        let env = &self.env;
        let limit = LEAST_SILENCE.max(env.settings.session_timeout + SILENCE_PAST_SESSION);
        let (view, mut found) = (env.view(), Reachability::default());
        for (&node, sender) in self.by_follower.borrow().iter() {
            let is_active = view.image.is_active(node);
            let is_silent = !sender.heard.take() && is_active;
            let silence = if is_silent { sender.silence.get() + interval } else { Duration::ZERO };
            sender.silence.set(silence);
            sender.unreachable.set(silence >= limit);
            found.unreachable.extend((silence >= limit).then_some(node));
            found.reaches_any |= is_active && silence < limit;
        }
        found
    }
}

#[derive(Default)]
pub(super) struct ReplicationSender {
    pub(super) follower: NodeId,
    streams: RefCell<FxHashMap<PartitionId, Weak<FollowerStream>>>,
    /// The streams that may have something to send.
    due: RefCell<VecDeque<Weak<FollowerStream>>>,
    /// Raised when there may be something to send.
    pub(super) work: Signal,
    backing_off: RefCell<Vec<Weak<FollowerStream>>>,
    backed_off: Signal,
    /// For followers that the high watermark waits for, and which therefore wait for no limit.
    urgent: CatchUpQueue,
    paced: CatchUpQueue,
    rounds: Cell<u32>,
    /// Whether a sign of life has come since the last review.
    heard: Cell<bool>,
    /// For how long none has, on any connection, while the follower was active.
    silence: Cell<Duration>,
    unreachable: Cell<bool>,
}

impl ReplicationSender {
    pub(super) fn add(&self, partition: PartitionId, stream: &Rc<FollowerStream>) {
        self.streams.borrow_mut().insert(partition, Rc::downgrade(stream));
    }

    pub(super) fn remove(&self, partition: PartitionId, stream: &FollowerStream) {
        let mut streams = self.streams.borrow_mut();
        if streams.get(&partition).is_some_and(|known| std::ptr::eq(known.as_ptr(), stream)) {
            streams.remove(&partition);
        }
    }

    pub(super) fn enqueue(&self, stream: &Rc<FollowerStream>) {
        self.due.borrow_mut().push_back(Rc::downgrade(stream));
        self.work.raise();
    }

    /// Whichever catch-up queue reads for the stream first sends; the other finds that it has moved
    /// on.
    pub(super) fn prioritize(&self, stream: &Rc<FollowerStream>) {
        self.urgent.add(stream);
    }

    pub(super) fn pace(&self, stream: &Rc<FollowerStream>) {
        self.paced.add(stream);
    }

    pub(super) fn retry_later(&self, stream: &Rc<FollowerStream>) {
        self.backing_off.borrow_mut().push(Rc::downgrade(stream));
        self.backed_off.raise();
    }

    pub(super) fn next_round(&self) -> Round {
        self.rounds.set(self.rounds.get().wrapping_add(1));
        Round(self.rounds.get())
    }

    pub(super) fn is_unreachable(&self) -> bool {
        self.unreachable.get()
    }

    fn is_unused(&self) -> bool {
        self.streams.borrow().is_empty() && self.silence.get() < SUSPICIOUS_SILENCE
    }

    async fn serve(
        self: &Rc<Self>,
        senders: &Rc<ReplicationSenders>,
        connection: &Rc<PeerConnection>,
        broker_epoch: BrokerEpoch,
    ) -> ConnectionError {
        let env = &*senders.env;
        let shared = (Rc::clone(self), Rc::clone(senders), Rc::clone(connection));
        let (paced, paced_task) = abortable(async move {
            let (sender, senders, connection) = &shared;
            sender.paced.run(&senders.env, &senders.memory, sender, connection, true).await
        });
        env.host.spawn_background(paced.map(drop));
        let cause = until_broken(vec![
            self.receive_reports(env, connection).boxed_local(),
            self.urgent.run(env, &senders.memory, self, connection, false).boxed_local(),
            self.retry_after_back_off(env).boxed_local(),
            self.watch_metadata(env, broker_epoch).boxed_local(),
            until_outdated(env, connection).boxed_local(),
            connection.keep_alive(&self.work, ReplicationRequest::encode_all(&[])).boxed_local(),
            connection
                .send_until_broken(&self.work, || self.fill_frame(env, connection))
                .boxed_local(),
        ])
        .await;
        paced_task.abort();
        cause
    }

    /// Queues one frame with what the streams have in memory.
    fn fill_frame(&self, env: &ShardEnv, connection: &PeerConnection) {
        let (mut requests, mut payload, mut size) = (Vec::new(), Vec::new(), 0);
        while requests.len() < MAX_ENTRIES && size < FULL_PAYLOAD {
            let Some(stream) = self.due.borrow_mut().pop_front() else {
                break;
            };
            let Some(stream) = stream.upgrade() else {
                continue;
            };
            match stream.take_outgoing(env, connection.version, FULL_PAYLOAD - size) {
                Outgoing::Nothing => {}
                Outgoing::Slow { in_sync: true } => self.urgent.add(&stream),
                Outgoing::Slow { in_sync: false } => self.paced.add(&stream),
                Outgoing::Request(request, slices) => {
                    size += request.payload_size();
                    requests.push(request);
                    payload.extend(slices);
                }
            }
        }
        if !requests.is_empty() {
            env.metrics().replicated_out_bytes.add(size);
            connection.queue(&ReplicationRequest::encode_all(&requests), payload);
        }
    }

    async fn receive_reports(
        &self,
        env: &ShardEnv,
        connection: &PeerConnection,
    ) -> Result<Infallible, ConnectionError> {
        loop {
            let reports = ReplicationReport::decode_all(&connection.receive().await?.header)?;
            // Only an empty frame shows that the follower hears us: it also reports what it does
            // by itself, such as retention. A follower of version 1 sends those only when idle.
            if reports.is_empty() || connection.version < FormatVersion::V2 {
                self.heard.set(true);
            }
            for report in reports {
                tracing::trace!(
                    partition = env.partition_name(report.partition),
                    follower = %self.follower, round = ?report.round, state = ?report.state,
                );
                let stream = self.streams.borrow().get(&report.partition).and_then(Weak::upgrade);
                match (report.state, stream) {
                    (FollowerState::Resume, _) => self.paced.resume(),
                    (state, Some(stream)) => stream.on_report(env, report.round, state),
                    (_, None) => {}
                }
            }
        }
    }

    async fn retry_after_back_off(&self, env: &ShardEnv) -> Result<Infallible, ConnectionError> {
        let (mut delay, mut retried_at) = (FIRST_RETRY, env.host.now());
        loop {
            self.backed_off.until(|| !self.backing_off.borrow().is_empty()).await;
            if env.host.now() - retried_at > LAST_RETRY {
                delay = FIRST_RETRY;
            }
            env.host.sleep(delay).await;
            (delay, retried_at) = (LAST_RETRY.min(2 * delay), env.host.now());
            let backing_off = self.backing_off.take();
            backing_off.iter().filter_map(Weak::upgrade).for_each(|stream| stream.restart());
        }
    }

    async fn watch_metadata(
        &self,
        env: &ShardEnv,
        broker_epoch: BrokerEpoch,
    ) -> Result<Infallible, ConnectionError> {
        let replaced = || registration(env, self.follower) != Some(broker_epoch);
        env.view_changed.until(|| self.is_unused() || replaced()).await;
        Err(if replaced() { ConnectionError::Replaced } else { ConnectionError::Unused })
    }

    /// Forgets all that was under way on a connection.
    fn reset(&self) {
        self.backing_off.take();
        self.urgent.clear();
        self.paced.clear();
        let streams: Vec<_> = self.streams.borrow().values().cloned().collect();
        streams.iter().filter_map(Weak::upgrade).for_each(|stream| stream.restart());
    }
}

fn registration(env: &ShardEnv, node: NodeId) -> Option<BrokerEpoch> {
    env.view().image.broker(node).map(|broker| broker.epoch)
}

/// Keeps a sender connected for as long as it has streams.
async fn maintain(senders: Rc<ReplicationSenders>, sender: Rc<ReplicationSender>) {
    let env = &*senders.env;
    let (follower, mut delay) = (sender.follower, FIRST_RETRY);
    while !sender.is_unused() {
        let known = registration(env, follower);
        match dial_broker(env, Purpose::Replication, follower).await {
            Ok((connection, broker_epoch)) => {
                let connected_at = env.host.now();
                let cause = sender.serve(&senders, &Rc::new(connection), broker_epoch).await;
                tracing::debug!(%follower, %cause, "lost the connection to a follower");
                sender.reset();
                if env.host.now() - connected_at > LAST_RETRY {
                    delay = FIRST_RETRY;
                }
            }
            Err(cause) => tracing::debug!(%follower, %cause, "cannot reach a follower"),
        }
        sender.due.borrow_mut().retain(|stream| stream.strong_count() > 0);
        let restarted = env.view_changed.until(|| registration(env, follower) != known);
        env.host.within(delay, restarted).await;
        delay = LAST_RETRY.min(2 * delay);
    }
    senders.by_follower.borrow_mut().remove(&follower);
}
