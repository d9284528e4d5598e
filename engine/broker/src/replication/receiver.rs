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
use skidway_replica::rules::{
    FollowerState, ReplicationAction, ReplicationReport, ReplicationRequest,
};

use super::repair;
use crate::mail::Address;
use crate::shard::Shard;
use crate::wire::{ConnectionError, MAX_ENTRIES, Wire, until_broken};

/// The bytes of frames that may be on their way into logs. Waiting for each would limit a feed to
/// one frame for every trip to another shard, and a busy leader sends more than that.
const WINDOW: usize = 4 << 20;

/// What a frame counts for at least, since a small one keeps a larger buffer alive.
const FRAME_COST: usize = 32 << 10;

/// Names a feed to any shard of this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReceiverId {
    /// The broker at the other end.
    pub(crate) node: NodeId,
    shard: usize,
    serial: u64,
}

/// The feeds that a shard holds, and its partitions' reports to feeds that other shards hold.
#[derive(Default)]
pub(crate) struct ReplicationReceivers {
    open: RefCell<BTreeMap<u64, Rc<ReplicationReceiver>>>,
    serials: Cell<u64>,
    outbound: RefCell<BTreeMap<usize, Vec<(ReceiverId, ReplicationReport)>>>,
    reported: Signal,
}

#[derive(Default)]
struct ReplicationReceiver {
    reports: RefCell<Vec<ReplicationReport>>,
    /// A `Resume` that the throttle holds back, and until when.
    held: Cell<Option<(Instant, ReplicationReport)>>,
    /// The shards whose replicas have been asked to follow through it.
    owners: RefCell<BTreeSet<usize>>,
    work: Signal,
    holding: Signal,
}

impl ReplicationReceivers {
    /// Serves a connection that a leader, or a damaged replica, has opened.
    pub(crate) fn accept(shard: &Rc<Shard>, node: NodeId, wire: Wire) {
        let id = ReceiverId {
            node,
            shard: shard.index,
            serial: shard
                .receivers
                .serials
                .replace(shard.receivers.serials.get() + 1),
        };
        let (owner, receiver) = (Rc::clone(shard), Rc::<ReplicationReceiver>::default());
        (shard.receivers.open.borrow_mut()).insert(id.serial, Rc::clone(&receiver));
        shard.host.spawn(async move {
            let cause = receiver.serve(&owner, id, &wire).await;
            tracing::debug!(leader = %id.node, %cause, "lost the link from a leader");
            owner.receivers.open.borrow_mut().remove(&id.serial);
            for &index in receiver.owners.borrow().iter() {
                let tell_replicas = move |shard: &Rc<Shard>| {
                    (shard.topics.local().iter()).for_each(|it| it.on_receiver_closed(id));
                };
                if index == owner.index {
                    tell_replicas(&owner);
                } else {
                    owner.mail.tell(Address::new(index), tell_replicas);
                }
            }
        });
    }

    /// Sends a report back down a feed, unless that has closed.
    pub(crate) fn report(shard: &Shard, to: ReceiverId, report: ReplicationReport) {
        let receivers = &shard.receivers;
        if to.shard != shard.index {
            let mut outbound = receivers.outbound.borrow_mut();
            outbound.entry(to.shard).or_default().push((to, report));
            receivers.reported.raise();
        } else if let Some(receiver) = receivers.open.borrow().get(&to.serial) {
            receiver.reports.borrow_mut().push(report);
            receiver.work.raise();
        }
    }

    /// Mails reports to the shards that hold their feeds, many to a letter.
    pub(crate) async fn carry_reports(shard: Rc<Shard>) {
        let receivers = &shard.receivers;
        loop {
            let any = || !receivers.outbound.borrow().is_empty();
            receivers.reported.until(any).await;
            for (holder, reports) in receivers.outbound.take() {
                let deliver = move |shard: &Rc<Shard>| {
                    for (to, report) in reports {
                        Self::report(shard, to, report);
                    }
                };
                shard.mail.tell(Address::new(holder), deliver);
            }
        }
    }
}

impl ReplicationReceiver {
    async fn serve(&self, shard: &Rc<Shard>, id: ReceiverId, wire: &Wire) -> ConnectionError {
        let send_reports = || {
            for reports in self.reports.take().chunks(MAX_ENTRIES) {
                wire.queue(&ReplicationReport::encode_all(reports), []);
            }
        };
        until_broken(vec![
            self.receive_requests(shard, id, wire).boxed_local(),
            self.release_held(shard, id).boxed_local(),
            (wire.answer_keep_alive(&self.work, ReplicationReport::encode_all(&[]))).boxed_local(),
            wire.send_until_broken(&self.work, send_reports)
                .boxed_local(),
        ])
        .await
    }

    /// It stops reading while the logs are a window behind, which is what slows a leader.
    async fn receive_requests(
        &self,
        shard: &Rc<Shard>,
        id: ReceiverId,
        wire: &Wire,
    ) -> Result<Infallible, ConnectionError> {
        let (mut passed_on, mut in_window) = (VecDeque::new(), 0);
        loop {
            let Frame {
                header,
                mut payload,
            } = wire.receive().await?;
            let cost = FRAME_COST.max(header.len() + payload.len());
            let mut by_shard = BTreeMap::<usize, Vec<(ReplicationRequest, Bytes)>>::new();
            for request in ReplicationRequest::decode_all(&header, payload.len())? {
                let batches = payload.split_to(request.payload_size());
                match request.action {
                    ReplicationAction::Ask(_) => {
                        (self.owners.borrow_mut()).extend(shard.topics.owner(request.partition));
                    }
                    ReplicationAction::Append(push) if push.throttled => self.hold(shard, request),
                    ReplicationAction::RepairFetch(from, purged_below) => {
                        let (lent, ours) =
                            repair::read_for_repair(shard, request.partition, from, purged_below)
                                .await;
                        wire.queue(
                            &ReplicationReport::encode_all(&[reply(
                                request,
                                FollowerState::RepairData(ours),
                            )]),
                            lent,
                        );
                        self.work.raise();
                        wire.drained().await;
                        continue;
                    }
                    _ => {}
                }
                match shard.topics.owner(request.partition) {
                    Ok(owner) => by_shard.entry(owner).or_default().push((request, batches)),
                    Err(_) => ReplicationReceivers::report(
                        shard,
                        id,
                        reply(request, FollowerState::Refused),
                    ),
                }
            }
            let pass_on = |(owner, requests)| {
                shard.on(owner, move |shard| apply_requests(shard, id, requests))
            };
            passed_on.push_back((cost, join_all(by_shard.into_iter().map(pass_on))));
            in_window += cost;
            while in_window > WINDOW
                && let Some((cost, applied)) = passed_on.pop_front()
            {
                applied.await;
                in_window -= cost;
            }
        }
    }

    fn hold(&self, shard: &Shard, request: ReplicationRequest) {
        let (now, rate) = (
            shard.host.now(),
            shard.view().settings.follower_throttled_rate,
        );
        let until = (shard.node.follower_throttle).spend(now, request.payload_size(), rate);
        self.held
            .set(Some((until, reply(request, FollowerState::Resume))));
        self.holding.raise();
    }

    async fn release_held(
        &self,
        shard: &Shard,
        id: ReceiverId,
    ) -> Result<Infallible, ConnectionError> {
        loop {
            let Some((until, resume)) = self.held.take() else {
                self.holding.next().await;
                continue;
            };
            shard.host.clock.sleep_until(until).await;
            ReplicationReceivers::report(shard, id, resume);
        }
    }
}

fn apply_requests(
    shard: Rc<Shard>,
    receiver: ReceiverId,
    requests: Vec<(ReplicationRequest, Bytes)>,
) -> impl Future<Output = ()> {
    let owner = Rc::clone(&shard);
    shard.append_queue.admit(&shard, move || {
        // The gate lets everything through on a fenced node, whose disk may take nothing.
        let is_stuck = owner.contact.is_fenced() && !owner.stores.have_room();
        for (request, batches) in requests {
            tracing::trace!(leader = %receiver.node, ?request);
            let partition = owner.topics.here(request.partition);
            if is_stuck
                || !partition.is_ok_and(|it| it.apply_request(&owner, receiver, request, batches))
            {
                ReplicationReceivers::report(
                    &owner,
                    receiver,
                    reply(request, FollowerState::Refused),
                );
            }
        }
    })
}

fn reply(request: ReplicationRequest, state: FollowerState) -> ReplicationReport {
    ReplicationReport {
        partition: request.partition,
        round: request.round,
        state,
    }
}
