//! A leading shard's connection to one follower node.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures::FutureExt;
use rustc_hash::FxHashMap;
use skidway_host::Signal;
use skidway_metadata::{BrokerEpoch, FormatVersion, Nodes};
use skidway_peer::Purpose;
use skidway_records::{NodeId, PartitionId};
use skidway_replica::rules::{Order, Report, Round, State};

use super::catch_up::Lane;
use super::stream::{Outgoing, Stream};
use crate::shard::Shard;
use crate::wire::{Broken, FULL_PAYLOAD, MAX_ENTRIES, Wire, until_broken};

/// A follower that refuses has usually just not seen the newest metadata yet.
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_millis(500);

/// A follower that is silent for this much longer than a session, and yet is not fenced, is alive
/// but out of our reach.
const SILENCE_PAST_SESSION: Duration = Duration::from_secs(1);
/// It is more than the longest gap between the frames of a follower that is well.
const LEAST_SILENCE: Duration = Duration::from_millis(2500);
/// A link that has been silent this long is kept without streams, until it works again. Otherwise
/// a node that cannot dial would forget so on losing its partitions, and be given them back.
const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(1);

/// What a shard's links say of the other brokers.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Reachability {
    /// The active brokers from which it hears nothing, in order.
    pub(crate) unreachable: Nodes,
    /// Whether it hears from any.
    pub(crate) reaches_any: bool,
}

/// A shard's links, by follower.
#[derive(Default)]
pub(crate) struct Links(RefCell<BTreeMap<NodeId, Rc<Link>>>);

impl Links {
    pub(super) fn to(&self, shard: &Rc<Shard>, follower: NodeId) -> Rc<Link> {
        let open = || {
            let link = Rc::new(Link {
                follower,
                ..Link::default()
            });
            shard
                .host
                .spawn(maintain(Rc::clone(shard), Rc::clone(&link)));
            link
        };
        Rc::clone(self.0.borrow_mut().entry(follower).or_insert_with(open))
    }

    /// Call it after every `interval`. Silence is added up so that our own pause doesn't count.
    pub(crate) fn review(&self, shard: &Shard, interval: Duration) -> Reachability {
        let limit = LEAST_SILENCE.max(shard.settings.session_timeout + SILENCE_PAST_SESSION);
        let (view, mut found) = (shard.view(), Reachability::default());
        for (&node, link) in self.0.borrow().iter() {
            let is_active = view.image.is_active(node);
            let is_silent = !link.heard.take() && is_active;
            let silence = if is_silent {
                link.silence.get() + interval
            } else {
                Duration::ZERO
            };
            link.silence.set(silence);
            link.unreachable.set(silence >= limit);
            found.unreachable.extend((silence >= limit).then_some(node));
            found.reaches_any |= is_active && silence < limit;
        }
        found
    }
}

#[derive(Default)]
pub(super) struct Link {
    pub(super) follower: NodeId,
    streams: RefCell<FxHashMap<PartitionId, Weak<Stream>>>,
    /// The streams that may have something to send.
    due: RefCell<VecDeque<Weak<Stream>>>,
    /// Raised when there may be something to send.
    pub(super) work: Signal,
    stuck: RefCell<Vec<Weak<Stream>>>,
    got_stuck: Signal,
    /// For followers that the high watermark waits for, and which therefore wait for no limit.
    urgent: Lane,
    paced: Lane,
    rounds: Cell<u32>,
    /// Whether a sign of life has come since the last review.
    heard: Cell<bool>,
    /// For how long none has, on any connection, while the follower was active.
    silence: Cell<Duration>,
    unreachable: Cell<bool>,
}

impl Link {
    pub(super) fn add(&self, partition: PartitionId, stream: &Rc<Stream>) {
        (self.streams.borrow_mut()).insert(partition, Rc::downgrade(stream));
    }

    pub(super) fn remove(&self, partition: PartitionId, stream: &Stream) {
        let mut streams = self.streams.borrow_mut();
        if (streams.get(&partition)).is_some_and(|known| std::ptr::eq(known.as_ptr(), stream)) {
            streams.remove(&partition);
        }
    }

    pub(super) fn enqueue(&self, stream: &Rc<Stream>) {
        self.due.borrow_mut().push_back(Rc::downgrade(stream));
        self.work.raise();
    }

    /// Whichever lane reads for the stream first sends; the other finds that it has moved on.
    pub(super) fn hurry(&self, stream: &Rc<Stream>) {
        self.urgent.add(stream);
    }

    pub(super) fn retry_later(&self, stream: &Rc<Stream>) {
        self.stuck.borrow_mut().push(Rc::downgrade(stream));
        self.got_stuck.raise();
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

    async fn serve(&self, shard: &Shard, wire: &Wire, life: BrokerEpoch) -> Broken {
        until_broken(vec![
            self.hear_reports(shard, wire).boxed_local(),
            self.urgent.run(shard, self, wire, false).boxed_local(),
            self.paced.run(shard, self, wire, true).boxed_local(),
            self.retry_stuck(shard).boxed_local(),
            self.watch_metadata(shard, life).boxed_local(),
            wire.until_outdated(shard).boxed_local(),
            (wire.keep_alive(&self.work, Order::encode_all(&[]))).boxed_local(),
            (wire.send_until_broken(&self.work, || self.fill_frame(shard, wire))).boxed_local(),
        ])
        .await
    }

    /// Queues one frame with what the streams have in memory.
    fn fill_frame(&self, shard: &Shard, wire: &Wire) {
        let (mut orders, mut payload, mut size) = (Vec::new(), Vec::new(), 0);
        while orders.len() < MAX_ENTRIES && size < FULL_PAYLOAD {
            let Some(stream) = self.due.borrow_mut().pop_front() else {
                break;
            };
            let Some(stream) = stream.upgrade() else {
                continue;
            };
            match stream.take_outgoing(shard, wire.version, FULL_PAYLOAD - size) {
                Outgoing::Nothing => {}
                Outgoing::Slow { in_sync: true } => self.urgent.add(&stream),
                Outgoing::Slow { in_sync: false } => self.paced.add(&stream),
                Outgoing::Order(order, slices) => {
                    size += order.payload_size();
                    orders.push(order);
                    payload.extend(slices);
                }
            }
        }
        if !orders.is_empty() {
            shard.metrics().replicated_out_bytes.add(size);
            wire.queue(&Order::encode_all(&orders), payload);
        }
    }

    async fn hear_reports(&self, shard: &Shard, wire: &Wire) -> Result<Infallible, Broken> {
        loop {
            let reports = Report::decode_all(&wire.receive().await?.header)?;
            // Only an empty frame shows that the follower hears us: it also reports what it does
            // by itself, such as retention. A follower of version 1 sends those only when idle.
            if reports.is_empty() || wire.version < FormatVersion::V2 {
                self.heard.set(true);
            }
            for report in reports {
                tracing::trace!(follower = %self.follower, ?report);
                let stream = self
                    .streams
                    .borrow()
                    .get(&report.partition)
                    .and_then(Weak::upgrade);
                match (report.state, stream) {
                    (State::Resume, _) => self.paced.resume(),
                    (state, Some(stream)) => stream.on_report(shard, report.round, state),
                    (_, None) => {}
                }
            }
        }
    }

    async fn retry_stuck(&self, shard: &Shard) -> Result<Infallible, Broken> {
        let (mut delay, mut retried_at) = (FIRST_RETRY, shard.host.now());
        loop {
            self.got_stuck
                .until(|| !self.stuck.borrow().is_empty())
                .await;
            if shard.host.now() - retried_at > LAST_RETRY {
                delay = FIRST_RETRY;
            }
            shard.host.sleep(delay).await;
            (delay, retried_at) = (LAST_RETRY.min(2 * delay), shard.host.now());
            let stuck = self.stuck.take();
            (stuck.iter().filter_map(Weak::upgrade)).for_each(|stream| stream.restart());
        }
    }

    async fn watch_metadata(&self, shard: &Shard, life: BrokerEpoch) -> Result<Infallible, Broken> {
        let replaced = || registration(shard, self.follower) != Some(life);
        shard
            .view_changed
            .until(|| self.is_unused() || replaced())
            .await;
        Err(if replaced() {
            Broken::Replaced
        } else {
            Broken::Unused
        })
    }

    /// Forgets all that was under way on a connection.
    fn reset(&self) {
        self.stuck.take();
        self.urgent.clear();
        self.paced.clear();
        let streams: Vec<_> = self.streams.borrow().values().cloned().collect();
        (streams.iter().filter_map(Weak::upgrade)).for_each(|stream| stream.restart());
    }
}

fn registration(shard: &Shard, node: NodeId) -> Option<BrokerEpoch> {
    shard.view().image.broker(node).map(|broker| broker.epoch)
}

/// Keeps a link connected for as long as it has streams.
async fn maintain(shard: Rc<Shard>, link: Rc<Link>) {
    let (follower, mut delay) = (link.follower, FIRST_RETRY);
    while !link.is_unused() {
        let known = registration(&shard, follower);
        match Wire::dial(&shard, Purpose::Replication, follower).await {
            Ok((wire, life)) => {
                let connected_at = shard.host.now();
                let cause = link.serve(&shard, &wire, life).await;
                tracing::debug!(%follower, %cause, "lost the link to a follower");
                link.reset();
                if shard.host.now() - connected_at > LAST_RETRY {
                    delay = FIRST_RETRY;
                }
            }
            Err(cause) => tracing::debug!(%follower, %cause, "cannot reach a follower"),
        }
        link.due
            .borrow_mut()
            .retain(|stream| stream.strong_count() > 0);
        let restarted = shard
            .view_changed
            .until(|| registration(&shard, follower) != known);
        shard.host.within(delay, restarted).await;
        delay = LAST_RETRY.min(2 * delay);
    }
    shard.links.0.borrow_mut().remove(&follower);
}
