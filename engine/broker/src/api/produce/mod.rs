//! Produce: each batch goes to the shard that owns its partition, and the reply waits for them all.

mod appends;
mod forwarded;
mod transactional;

use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use futures::FutureExt;
use skidway_host::Instant;
use skidway_protocol::produce::{self, PartitionReply, Produce};
use skidway_protocol::{Request, RequestHeader, ResponseError, TopicRef};
use skidway_records::{PartitionId, Timestamp};
use skidway_replica::{Acks, LocalTopic};
use skidway_security::acl::Operation;
use smallvec::SmallVec;

use self::appends::{Appends, PartitionBatches, ProduceOptions};
use self::forwarded::{Destination, ForwardedAppend, Forwarding};
use self::transactional::Transaction;
use super::access::{Authorizer, Resource, find_topic};
use super::handler::{endpoints, redirection};
use crate::client::Client;
use crate::error::BadRequest;
use crate::shard::Shard;
use crate::shard::request_memory::Lease;

/// Kafka's timeout covers only the followers. Ours covers the disk too, so it has a floor.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

/// A Produce request whose batches have been handed to their partitions.
pub(crate) struct PendingProduce {
    header: RequestHeader,
    topics: SmallVec<[produce::Topic; 1]>,
    here: Appends,
    elsewhere: SmallVec<[ForwardedAppend; 1]>,
    crosses_shards: bool,
    throttle_ms: i32,
    /// Keeps the request's buffer charged while other shards have yet to copy from it, or while
    /// refusals, which take more memory than the entries that caused them, wait their turn.
    lease: Option<Rc<Lease>>,
}

impl PendingProduce {
    #[inline]
    pub(crate) fn start(
        shard: &Rc<Shard>,
        client: &Client,
        request: &Request,
        lease: Rc<Lease>,
        now: Instant,
        wall_clock: Timestamp,
    ) -> Result<Self, BadRequest> {
        let (header, produce) = (request.header(), Produce::read(request)?);
        shard.env.metrics().produce_requests.add(1);
        let throttle_ms = client
            .meter_produce(&shard.quotas, request, produce.acks)
            .map_or(0, |meter| meter.count(request.frame().len(), now));
        let acks = Acks::from_wire(produce.acks).ok_or(ResponseError::InvalidRequiredAcks);
        let (transaction, refusal) = match Transaction::of(&produce) {
            Ok(transaction) => (transaction, acks.err()),
            Err(error) => (None, acks.err().or(Some(error))),
        };
        let access = Authorizer::of(shard, client);
        let allowed = match (&access, &transaction, &produce.transactional_id) {
            (Some(access), Some(_), Some(id)) => {
                access.check(Operation::Write, Resource::TransactionalId(id))
            }
            _ => Ok(()),
        };
        let timeout = Duration::from_millis(produce.timeout_ms.try_into().unwrap_or(0));
        let mut here = Appends::new(
            &shard.replicas,
            ProduceOptions {
                acks: acks.unwrap_or(Acks::Leader),
                version: header.version,
                is_transactional: transaction.is_some(),
                deadline: now + timeout.max(MIN_TIMEOUT),
            },
        );
        let mut forwarding = Forwarding::default();
        here.replies.reserve(produce.partitions.len());
        let (mut topics, mut partitions) = (produce.topics, produce.partitions.into_iter());
        let mut crosses_shards = false;
        for named in &mut topics {
            let topic = allowed
                .and_then(|()| find_topic(shard, access.as_ref(), Operation::Write, &named.topic));
            if let (Ok(topic), TopicRef::Name(name)) = (&topic, &mut named.topic) {
                name.clone_from(&topic.name);
            }
            for produce::Partition { index, records } in partitions.by_ref().take(named.partitions)
            {
                let part = PartitionBatches {
                    may_overtake: shard.replicas.first_batches.may_overtake(index, &records),
                    index,
                    records,
                };
                let routed =
                    topic.as_deref().map_err(|&e| e).and_then(|t| route(t, index, refusal));
                let (id, owner) = match routed {
                    Ok(routed) => routed,
                    Err(error) => {
                        here.append(&shard.replicas, Err(error), part, wall_clock);
                        continue;
                    }
                };
                client.routing.note_traffic(owner);
                let (is_here, is_moving) =
                    (owner == shard.env.index, shard.replicas.moves.is_moving(id));
                if is_here && !is_moving && transaction.is_none() {
                    let partition = shard.replicas.topics.here(id);
                    here.append(
                        &shard.replicas,
                        partition.as_ref().map_err(|&e| e),
                        part,
                        wall_clock,
                    );
                } else {
                    crosses_shards |= !is_here;
                    let to =
                        if is_moving { Destination::Moving(id) } else { Destination::Shard(owner) };
                    forwarding.add(to, here.replies.len(), (id, part));
                    here.replies.push(PartitionReply::error(index, 0));
                }
            }
        }
        let elsewhere = forwarding.send(shard, client, transaction.as_ref(), here.options);
        let refused = here.replies.iter().any(|reply| reply.error_code != 0);
        let is_copied = elsewhere.is_empty() && here.deferred.is_empty();
        Ok(Self {
            header,
            topics,
            here,
            lease: (refused || !is_copied).then_some(lease),
            crosses_shards,
            throttle_ms,
            elsewhere,
        })
    }

    pub(crate) fn holds_memory(&self) -> bool {
        self.lease.is_some()
    }

    /// When it must be polled even if nothing wakes it.
    pub(crate) fn deadline(&self) -> Instant {
        if self.here.is_waiting() { self.here.options.deadline } else { Instant::NEVER }
    }

    /// Ready when every batch has its answer.
    #[inline]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, now: Instant) -> Poll<()> {
        if self.here.poll(cx).is_pending() {
            if now < self.here.options.deadline {
                return Poll::Pending;
            }
            self.here.time_out();
        }
        while let Some(forwarded) = self.elsewhere.last_mut() {
            let replies = ready!(forwarded.replies.poll_unpin(cx));
            for (&place, reply) in forwarded.places.iter().zip(replies) {
                self.here.replies[place as usize] = reply;
            }
            self.elsewhere.pop();
        }
        Poll::Ready(())
    }

    /// Appends the response to `out`.
    #[inline]
    pub(crate) fn reply(
        &mut self,
        shard: &Shard,
        client: &Client,
        out: &mut BytesMut,
    ) -> Result<(), BadRequest> {
        let failed = self.here.replies.iter().find(|reply| reply.error_code != 0);
        let endpoints = match (self.here.options.acks, failed) {
            (Acks::None, None) => return Ok(()),
            // A closed connection is the only thing that such a producer would notice.
            (Acks::None, Some(reply)) => {
                self.count_errors(shard, client);
                return Err(BadRequest::Unacknowledged(reply.error_code));
            }
            (_, None) => Vec::new(),
            (_, Some(_)) => self.explain_errors(shard, client),
        };
        let reply = produce::Reply {
            topics: &self.topics,
            partitions: &self.here.replies,
            endpoints: &endpoints,
            throttle_ms: self.throttle_ms,
        };
        let start = out.len();
        reply.encode(out, self.header);
        if self.crosses_shards {
            client.routing.mark_misplaced(out, start, self.header);
        }
        Ok(())
    }

    /// Names the leaders of misdirected batches, and returns their addresses.
    fn explain_errors(
        &mut self,
        shard: &Shard,
        client: &Client,
    ) -> Vec<skidway_protocol::Endpoint> {
        client.routing.note_refusal(shard.env.host.now());
        let mut leaders = Vec::new();
        let mut replies = self.here.replies.iter_mut();
        for named in &self.topics {
            let topic = shard.replicas.topics.find(&named.topic);
            let replies = replies.by_ref().take(named.partitions);
            for reply in replies.filter(|reply| reply.error_code != 0) {
                shard.env.metrics().refused_batches.add(1);
                let id = topic.as_ref().map(|topic| topic.partition_id(reply.index));
                if let Some(leader) =
                    id.ok().and_then(|id| redirection(shard, id, reply.error_code))
                {
                    reply.detail.get_or_insert_default().current_leader = Some(leader);
                    leaders.push(leader);
                }
                // Version 3 predates the storage error, and would not retry it.
                let is_storage = reply.error_code == ResponseError::KafkaStorageError.code();
                if is_storage && self.header.version < 4 {
                    reply.error_code = ResponseError::NotLeaderOrFollower.code();
                }
            }
        }
        self.count_errors(shard, client);
        endpoints(shard, client, leaders.into_iter())
    }

    #[cold]
    fn count_errors(&self, shard: &Shard, client: &Client) {
        for reply in self.here.replies.iter().filter(|reply| reply.error_code != 0) {
            shard.request_errors.record(client, self.header.api, reply.error_code);
        }
    }
}

/// A partition, and the shard that owns it.
fn route(
    topic: &LocalTopic,
    index: i32,
    refusal: Option<ResponseError>,
) -> Result<(PartitionId, usize), ResponseError> {
    match (topic.owner(index), refusal) {
        (Err(error @ ResponseError::UnknownTopicOrPartition), _) | (_, Some(error)) => Err(error),
        _ if topic.metadata.is_internal() => Err(ResponseError::InvalidTopicException),
        (owner, None) => Ok((topic.partition_id(index), owner?)),
    }
}
