//! A follower's end of a replication connection: it passes requests to the shards that own their
//! partitions, and sends their reports back.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{join, join_all};
use skidway_host::{Charge, Instant, Signal};
use skidway_peer::{ConnectionError, Frame, PeerConnection, until_broken};
use skidway_records::{NodeId, Offset, PartitionId};
use skidway_shard::PerShard;

use super::reports::{ReceiverId, ReportQueue};
use crate::partition::{Partition, read_error};
use crate::replicas::ShardReplicas;
use crate::rules::{
    FULL_PAYLOAD, FollowerState, MAX_ENTRIES, ReplicationAction, ReplicationReport,
    ReplicationRequest,
};

/// The bytes of frames that may be on their way into logs. Waiting for each would limit a receiver to
/// one frame for every trip to another shard, and a busy leader sends more than that.
/// While the node's budget for replication is spent, the window is one frame.
const WINDOW: usize = 4 << 20;

/// What a frame counts for at least, since a small one keeps a larger buffer alive.
const FRAME_COST: usize = 32 << 10;

/// Requests, each with its part of a frame's payload.
type Requests = Vec<(ReplicationRequest, Bytes)>;

struct ReplicationReceiver {
    queue: Rc<ReportQueue>,
    /// A `Resume` that the throttle holds back, and until when.
    held: Cell<Option<(Instant, ReplicationReport)>>,
    holding: Signal,
}

/// Serves a connection that a leader, or a damaged replica, has opened, until it fails.
pub fn receive_replication(shard: &Rc<ShardReplicas>, node: NodeId, connection: PeerConnection) {
    let (id, queue) = shard.services.reports.open(node);
    let receiver = ReplicationReceiver { queue, held: Cell::new(None), holding: Signal::default() };
    let owner = Rc::clone(shard);
    shard.env.host.spawn(async move {
        let cause = receiver.serve(&owner, id, &connection).await;
        tracing::debug!(leader = %id.node, %cause, "lost the connection from a leader");
        // A replica that is between two shards would not hear of it.
        owner.moves.all_ended().await;
        let tell_replicas = move |shard: &Rc<ShardReplicas>| {
            shard.topics.local().iter().for_each(|it| it.on_receiver_closed(id));
        };
        for index in owner.services.reports.close(id) {
            if index == owner.env.index {
                tell_replicas(&owner);
            } else {
                owner.env.mail.tell(index, tell_replicas);
            }
        }
    });
}

impl ReplicationReceiver {
    async fn serve(
        &self,
        shard: &Rc<ShardReplicas>,
        id: ReceiverId,
        connection: &PeerConnection,
    ) -> ConnectionError {
        let send_reports = || {
            for reports in self.queue.reports.take().chunks(MAX_ENTRIES) {
                connection.queue(&ReplicationReport::encode_all(reports), []);
            }
        };
        until_broken(vec![
            self.receive_requests(shard, id, connection).boxed_local(),
            self.release_held(shard, id).boxed_local(),
            connection
                .answer_keep_alive(&self.queue.work, ReplicationReport::encode_all(&[]))
                .boxed_local(),
            connection.send_until_broken(&self.queue.work, send_reports).boxed_local(),
        ])
        .await
    }

    /// It stops reading while the logs are a window behind, which is what slows a leader.
    async fn receive_requests(
        &self,
        shard: &Rc<ShardReplicas>,
        id: ReceiverId,
        connection: &PeerConnection,
    ) -> Result<Infallible, ConnectionError> {
        let memory = &shard.services.replication_memory;
        let (mut passed_on, mut in_window) = (VecDeque::new(), 0);
        loop {
            let Frame { header, mut payload } = connection.receive().await?;
            let cost = FRAME_COST.max(header.len() + payload.len());
            let charge = Arc::new(memory.charge(cost));
            let (mut by_shard, mut held_back) = (BTreeMap::<usize, Requests>::new(), Vec::new());
            for request in ReplicationRequest::decode_all(&header, payload.len())? {
                let batches = payload.split_to(request.payload_size());
                match request.action {
                    ReplicationAction::Append(push) if push.throttled => self.hold(shard, request),
                    ReplicationAction::RepairFetch(from, purged_below) => {
                        let (lent, ours) =
                            read_for_repair(shard, request.partition, from, purged_below).await;
                        connection.queue(
                            &ReplicationReport::encode_all(&[reply(
                                request,
                                FollowerState::RepairData(ours),
                            )]),
                            lent,
                        );
                        self.queue.work.raise();
                        connection.drained().await;
                        continue;
                    }
                    _ => {}
                }
                if shard.moves.is_moving(request.partition) {
                    held_back.push(pass_on_after_move(shard, id, request, batches, &charge));
                } else {
                    let owner = owner_of(shard, request.partition);
                    by_shard.entry(owner).or_default().push((request, batches));
                }
            }
            let calls =
                by_shard.into_iter().map(|(owner, it)| pass_on(shard, id, owner, it, &charge));
            passed_on.push_back((cost, join(join_all(calls), join_all(held_back))));
            drop(charge);
            in_window += cost;
            while let Some((cost, applied)) = passed_on.front_mut() {
                if in_window > WINDOW || memory.available() == 0 {
                    applied.await;
                } else if applied.now_or_never().is_none() {
                    break;
                }
                in_window -= *cost;
                passed_on.pop_front();
            }
        }
    }

    fn hold(&self, shard: &ShardReplicas, request: ReplicationRequest) {
        let (now, rate) = (shard.env.host.now(), shard.env.view().settings.follower_throttled_rate);
        let until = shard.env.node.follower_throttle.spend(now, request.payload_size(), rate);
        self.held.set(Some((until, reply(request, FollowerState::Resume))));
        self.holding.raise();
    }

    async fn release_held(
        &self,
        shard: &ShardReplicas,
        id: ReceiverId,
    ) -> Result<Infallible, ConnectionError> {
        loop {
            let Some((until, resume)) = self.held.take() else {
                self.holding.next().await;
                continue;
            };
            shard.env.host.clock.sleep_until(until).await;
            shard.services.reports.send(id, resume);
        }
    }
}

/// If the node has no replica, this shard refuses the request.
fn owner_of(shard: &ShardReplicas, partition: PartitionId) -> usize {
    shard.topics.owner(partition).unwrap_or(shard.env.index)
}

/// Has the shard `owner` apply `requests`, whether or not that is awaited.
fn pass_on(
    shard: &Rc<ShardReplicas>,
    receiver: ReceiverId,
    owner: usize,
    requests: Requests,
    charge: &Arc<Charge>,
) -> impl Future<Output = ()> + use<> {
    let mut forwarded = 0;
    for (request, _) in &requests {
        match request.action {
            ReplicationAction::Ask(_) => shard.services.reports.add_owner(receiver, owner),
            ReplicationAction::Append(push) if owner != shard.env.index => forwarded += push.size,
            _ => {}
        }
    }
    shard.env.metrics().forwarded_replicated_bytes.add(forwarded);
    let charge = Arc::clone(charge);
    shard.on(owner, move |shard| apply_requests(shard, receiver, requests, charge))
}

#[cold]
fn pass_on_after_move(
    shard: &Rc<ShardReplicas>,
    receiver: ReceiverId,
    request: ReplicationRequest,
    batches: Bytes,
    charge: &Arc<Charge>,
) -> impl Future<Output = ()> + use<> {
    let (source, charge) = (Rc::clone(shard), Arc::clone(charge));
    shard.moves.after_move(request.partition, move || {
        let owner = owner_of(&source, request.partition);
        pass_on(&source, receiver, owner, vec![(request, batches)], &charge)
    })
}

fn apply_requests(
    shard: Rc<ShardReplicas>,
    receiver: ReceiverId,
    requests: Requests,
    charge: Arc<Charge>,
) -> impl Future<Output = ()> {
    let (owner, pending) = (Rc::clone(&shard), shard.moves.pending_append());
    shard.append_queue.admit(move || {
        let _until_applied = (pending, charge);
        for (request, batches) in requests {
            tracing::trace!(
                partition = owner.env.partition_name(request.partition),
                leader = %receiver.node, round = ?request.round, action = ?request.action,
            );
            let partition = owner.topics.here(request.partition);
            let partition =
                partition.ok().filter(|it| !owner.append_queue.must_refuse(it.directory));
            if !partition.is_some_and(|it| it.apply_request(receiver, request, batches)) {
                owner.services.reports.send(receiver, reply(request, FollowerState::Refused));
            }
        }
    })
}

fn reply(request: ReplicationRequest, state: FollowerState) -> ReplicationReport {
    ReplicationReport { partition: request.partition, round: request.round, state }
}

/// Our committed batches from `from` on, for a replica that has lost them, and the offset below
/// which they may lack tombstones. None if we can't.
async fn read_for_repair(
    shard: &Rc<ShardReplicas>,
    partition: PartitionId,
    from: Offset,
    purged_below: Offset,
) -> (Vec<Bytes>, Offset) {
    let read = |partition: Rc<Partition>, (from, purged_below)| async move {
        let batches = partition.log.read_for_repair(from, purged_below, FULL_PAYLOAD).await;
        Ok((batches.map_err(read_error)?, partition.log.purged_below()))
    };
    let lent = shard.on_partitions(vec![Ok((partition, (from, purged_below)))], read).await;
    lent.into_iter().flatten().next().unwrap_or_default()
}
