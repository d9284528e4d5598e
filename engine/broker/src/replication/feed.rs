//! A follower's end of a link: it passes orders to the shards that own their partitions, and sends
//! their reports back.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::convert::Infallible;
use std::rc::Rc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::join_all;
use skidway_host::{Instant, Signal};
use skidway_peer::Frame;
use skidway_records::NodeId;
use skidway_replica::rules::{Action, Order, Report, State};

use super::repair;
use crate::post::Address;
use crate::shard::Shard;
use crate::wire::{Broken, MAX_ENTRIES, Wire, until_broken};

/// The bytes of frames that may be on their way into logs. Waiting for each would limit a feed to
/// one frame for every trip to another shard, and a busy leader sends more than that.
const WINDOW: usize = 4 << 20;

/// What a frame counts for at least, since a small one keeps a larger buffer alive.
const FRAME_COST: usize = 32 << 10;

/// Names a feed to any shard of this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FeedId {
    /// The broker at the other end.
    pub(crate) node: NodeId,
    shard: usize,
    serial: u64,
}

/// The feeds that a shard holds, and its partitions' reports to feeds that other shards hold.
#[derive(Default)]
pub(crate) struct Feeds {
    open: RefCell<BTreeMap<u64, Rc<Feed>>>,
    serials: Cell<u64>,
    outbound: RefCell<BTreeMap<usize, Vec<(FeedId, Report)>>>,
    reported: Signal,
}

#[derive(Default)]
struct Feed {
    reports: RefCell<Vec<Report>>,
    /// A `Resume` that the throttle holds back, and until when.
    held: Cell<Option<(Instant, Report)>>,
    /// The shards whose replicas have been asked to follow through it.
    owners: RefCell<BTreeSet<usize>>,
    work: Signal,
    holding: Signal,
}

impl Feeds {
    /// Serves a connection that a leader, or a damaged replica, has opened.
    pub(crate) fn accept(shard: &Rc<Shard>, node: NodeId, wire: Wire) {
        let id = FeedId {
            node,
            shard: shard.index,
            serial: shard.feeds.serials.replace(shard.feeds.serials.get() + 1),
        };
        let (owner, feed) = (Rc::clone(shard), Rc::<Feed>::default());
        (shard.feeds.open.borrow_mut()).insert(id.serial, Rc::clone(&feed));
        shard.host.spawn(async move {
            let cause = feed.serve(&owner, id, &wire).await;
            tracing::debug!(leader = %id.node, %cause, "lost the link from a leader");
            owner.feeds.open.borrow_mut().remove(&id.serial);
            for &index in feed.owners.borrow().iter() {
                let tell_replicas = move |shard: &Rc<Shard>| {
                    (shard.topics.local().iter()).for_each(|it| it.on_feed_closed(id));
                };
                if index == owner.index {
                    tell_replicas(&owner);
                } else {
                    owner.post.tell(Address::new(index), tell_replicas);
                }
            }
        });
    }

    /// Sends a report back down a feed, unless that has closed.
    pub(crate) fn report(shard: &Shard, to: FeedId, report: Report) {
        let feeds = &shard.feeds;
        if to.shard != shard.index {
            let mut outbound = feeds.outbound.borrow_mut();
            outbound.entry(to.shard).or_default().push((to, report));
            feeds.reported.raise();
        } else if let Some(feed) = feeds.open.borrow().get(&to.serial) {
            feed.reports.borrow_mut().push(report);
            feed.work.raise();
        }
    }

    /// Mails reports to the shards that hold their feeds, many to a letter.
    pub(crate) async fn carry_reports(shard: Rc<Shard>) {
        let feeds = &shard.feeds;
        loop {
            let any = || !feeds.outbound.borrow().is_empty();
            feeds.reported.until(any).await;
            for (holder, reports) in feeds.outbound.take() {
                let deliver = move |shard: &Rc<Shard>| {
                    for (to, report) in reports {
                        Self::report(shard, to, report);
                    }
                };
                shard.post.tell(Address::new(holder), deliver);
            }
        }
    }
}

impl Feed {
    async fn serve(&self, shard: &Rc<Shard>, id: FeedId, wire: &Wire) -> Broken {
        let send_reports = || {
            for reports in self.reports.take().chunks(MAX_ENTRIES) {
                wire.queue(&Report::encode_all(reports), []);
            }
        };
        until_broken(vec![
            self.hear_orders(shard, id, wire).boxed_local(),
            self.release_held(shard, id).boxed_local(),
            (wire.answer_keep_alive(&self.work, Report::encode_all(&[]))).boxed_local(),
            wire.send_until_broken(&self.work, send_reports)
                .boxed_local(),
        ])
        .await
    }

    /// It stops reading while the logs are a window behind, which is what slows a leader.
    async fn hear_orders(
        &self,
        shard: &Rc<Shard>,
        id: FeedId,
        wire: &Wire,
    ) -> Result<Infallible, Broken> {
        let (mut passed_on, mut in_window) = (VecDeque::new(), 0);
        loop {
            let Frame {
                header,
                mut payload,
            } = wire.receive().await?;
            let cost = FRAME_COST.max(header.len() + payload.len());
            let mut by_shard = BTreeMap::<usize, Vec<(Order, Bytes)>>::new();
            for order in Order::decode_all(&header, payload.len())? {
                let batches = payload.split_to(order.payload_size());
                match order.action {
                    Action::Ask(_) => {
                        (self.owners.borrow_mut()).extend(shard.topics.owner(order.partition));
                    }
                    Action::Append(push) if push.throttled => self.hold(shard, order),
                    Action::Lend(from, purged_below) => {
                        let (lent, ours) =
                            repair::lend(shard, order.partition, from, purged_below).await;
                        wire.queue(
                            &Report::encode_all(&[reply(order, State::Lent(ours))]),
                            lent,
                        );
                        self.work.raise();
                        wire.drained().await;
                        continue;
                    }
                    _ => {}
                }
                match shard.topics.owner(order.partition) {
                    Ok(owner) => by_shard.entry(owner).or_default().push((order, batches)),
                    Err(_) => Feeds::report(shard, id, reply(order, State::Refused)),
                }
            }
            let pass_on = |(owner, orders)| shard.on(owner, move |shard| obey(shard, id, orders));
            passed_on.push_back((cost, join_all(by_shard.into_iter().map(pass_on))));
            in_window += cost;
            while in_window > WINDOW
                && let Some((cost, obeyed)) = passed_on.pop_front()
            {
                obeyed.await;
                in_window -= cost;
            }
        }
    }

    fn hold(&self, shard: &Shard, order: Order) {
        let (now, rate) = (
            shard.host.now(),
            shard.view().settings.follower_throttled_rate,
        );
        let until = (shard.node.follower_throttle).spend(now, order.payload_size(), rate);
        self.held.set(Some((until, reply(order, State::Resume))));
        self.holding.raise();
    }

    async fn release_held(&self, shard: &Shard, id: FeedId) -> Result<Infallible, Broken> {
        loop {
            let Some((until, resume)) = self.held.take() else {
                self.holding.next().await;
                continue;
            };
            shard.host.clock.sleep_until(until).await;
            Feeds::report(shard, id, resume);
        }
    }
}

fn obey(shard: Rc<Shard>, feed: FeedId, orders: Vec<(Order, Bytes)>) -> impl Future<Output = ()> {
    let owner = Rc::clone(&shard);
    shard.gate.admit(&shard, move || {
        // The gate lets everything through on a fenced node, whose disk may take nothing.
        let is_stuck = owner.contact.is_fenced() && !owner.stores.have_room();
        for (order, batches) in orders {
            tracing::trace!(leader = %feed.node, ?order);
            let partition = owner.topics.here(order.partition);
            if is_stuck || !partition.is_ok_and(|it| it.obey(&owner, feed, order, batches)) {
                Feeds::report(&owner, feed, reply(order, State::Refused));
            }
        }
    })
}

fn reply(order: Order, state: State) -> Report {
    Report {
        partition: order.partition,
        round: order.round,
        state,
    }
}
