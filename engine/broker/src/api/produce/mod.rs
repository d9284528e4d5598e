//! Produce: each batch goes to the shard that owns its partition, and the reply waits for them all.

mod appends;

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use futures::FutureExt;
use skidway_host::Instant;
use skidway_protocol::produce::{self, PartitionReply, Produce};
use skidway_protocol::{Request, RequestHeader, ResponseError, TopicRef};
use skidway_records::PartitionId;
use smallvec::SmallVec;

use self::appends::{Appends, Part, Terms};
use super::{BadRequest, endpoints, redirection};
use crate::connection::{Client, Lease};
use crate::partition::Acks;
use crate::post::{Address, Answer};
use crate::shard::{Home, Shard, Topic};

/// Kafka's timeout covers only the followers. Ours covers the disk too, so it has a floor.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

/// A Produce request whose batches have been handed to their partitions.
pub(crate) struct PendingProduce {
    header: RequestHeader,
    topics: SmallVec<[produce::Topic; 1]>,
    here: Appends,
    elsewhere: Vec<Errand>,
    crosses_shards: bool,
    /// Keeps the request's buffer charged while other shards have yet to copy from it, or while
    /// refusals, which take more memory than the entries that caused them, wait their turn.
    lease: Option<Rc<Lease>>,
}

/// The batches that went to another shard.
struct Errand {
    places: Vec<usize>,
    replies: Answer<SmallVec<[PartitionReply; 1]>>,
}

impl PendingProduce {
    pub(crate) fn start(
        shard: &Rc<Shard>,
        request: &Request,
        lease: Rc<Lease>,
        now: Instant,
    ) -> Result<Self, BadRequest> {
        let (header, produce) = (request.header(), Produce::read(request)?);
        shard.metrics().produce_requests.add(1);
        let acks = Acks::from_wire(produce.acks).ok_or(ResponseError::InvalidRequiredAcks);
        let timeout = Duration::from_millis(produce.timeout_ms.try_into().unwrap_or(0));
        let mut here = Appends::new(
            shard,
            Terms {
                acks: acks.unwrap_or(Acks::Leader),
                version: header.version,
                deadline: now + timeout.max(MIN_TIMEOUT),
            },
        );
        let mut by_shard: Vec<Vec<(usize, PartitionId, Part)>> = Vec::new();
        let (mut topics, mut partitions) = (produce.topics, produce.partitions.into_iter());
        let wall_clock = shard.wall_clock();
        for named in &mut topics {
            let topic = shard.topics.find(&named.topic);
            if let (Ok(topic), TopicRef::Name(name)) = (&topic, &mut named.topic) {
                name.clone_from(&topic.name);
            }
            for produce::Partition { index, records } in partitions.by_ref().take(named.partitions)
            {
                let part = Part {
                    may_overtake: shard.first_batches.may_overtake(index, &records),
                    index,
                    records,
                };
                match topic
                    .as_deref()
                    .map_err(|&e| e)
                    .and_then(|t| route(t, index, acks))
                {
                    Ok((_, Home::Here(partition))) => {
                        here.append(shard, Ok(partition), part, wall_clock);
                    }
                    Ok((id, &Home::Shard(owner))) => {
                        by_shard.resize_with(shard.node.shards.len(), Vec::new);
                        by_shard[owner].push((here.replies.len(), id, part));
                        here.replies.push(PartitionReply::error(index, 0));
                    }
                    Ok((_, Home::Elsewhere)) => {
                        let error = ResponseError::NotLeaderOrFollower;
                        here.append(shard, Err(error), part, wall_clock);
                    }
                    Err(error) => here.append(shard, Err(error), part, wall_clock),
                }
            }
        }
        let elsewhere: Vec<_> = (by_shard.into_iter().enumerate())
            .filter(|(_, parts)| !parts.is_empty())
            .map(|(owner, parts)| Errand::send(shard, owner, parts, here.terms))
            .collect();
        let refused = here.replies.iter().any(|reply| reply.error_code != 0);
        Ok(Self {
            header,
            topics,
            here,
            lease: (refused || !elsewhere.is_empty()).then_some(lease),
            crosses_shards: !elsewhere.is_empty(),
            elsewhere,
        })
    }

    pub(crate) fn holds_memory(&self) -> bool {
        self.lease.is_some()
    }

    /// When it must be polled even if nothing wakes it.
    pub(crate) fn deadline(&self) -> Instant {
        match self.here.tickets.is_empty() {
            true => Instant::NEVER,
            false => self.here.terms.deadline,
        }
    }

    /// Ready when every batch has its answer.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, now: Instant) -> Poll<()> {
        if self.here.poll(cx).is_pending() {
            if now < self.here.terms.deadline {
                return Poll::Pending;
            }
            self.here.time_out();
        }
        while let Some(errand) = self.elsewhere.last_mut() {
            let replies = ready!(errand.replies.poll_unpin(cx));
            for (&place, reply) in errand.places.iter().zip(replies) {
                self.here.replies[place] = reply;
            }
            self.elsewhere.pop();
        }
        Poll::Ready(())
    }

    /// Appends the response to `out`.
    pub(crate) fn reply(
        &mut self,
        shard: &Shard,
        client: &Client,
        out: &mut BytesMut,
    ) -> Result<(), BadRequest> {
        let failed = self.here.replies.iter().find(|reply| reply.error_code != 0);
        let endpoints = match (self.here.terms.acks, failed) {
            (Acks::None, None) => return Ok(()),
            // A closed connection is the only thing that such a producer would notice.
            (Acks::None, Some(reply)) => return Err(BadRequest::Unacknowledged(reply.error_code)),
            (_, None) => Vec::new(),
            (_, Some(_)) => self.explain_errors(shard, client),
        };
        let reply = produce::Reply {
            topics: &self.topics,
            partitions: &self.here.replies,
            endpoints: &endpoints,
            throttle_ms: 0,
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
        let mut leaders = Vec::new();
        let mut replies = self.here.replies.iter_mut();
        for named in &self.topics {
            let topic = shard.topics.find(&named.topic);
            let replies = replies.by_ref().take(named.partitions);
            for reply in replies.filter(|reply| reply.error_code != 0) {
                shard.metrics().refused_batches.add(1);
                let id = topic.as_ref().map(|topic| topic.partition_id(reply.index));
                if let Some(leader) = id
                    .ok()
                    .and_then(|id| redirection(shard, id, reply.error_code))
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
        endpoints(shard, client, leaders.into_iter())
    }
}

fn route(
    topic: &Topic,
    index: i32,
    acks: Result<Acks, ResponseError>,
) -> Result<(PartitionId, &Home), ResponseError> {
    let home = topic.home(index);
    let home = home.ok_or(ResponseError::UnknownTopicOrPartition)?;
    acks?;
    match topic.metadata.is_internal() {
        true => Err(ResponseError::InvalidTopicException),
        false => Ok((topic.partition_id(index), home)),
    }
}

impl Errand {
    fn send(
        shard: &Shard,
        owner: usize,
        parts: Vec<(usize, PartitionId, Part)>,
        terms: Terms,
    ) -> Self {
        shard.metrics().forwarded_batches.add(parts.len());
        let places = parts.iter().map(|&(place, ..)| place).collect();
        let replies = shard
            .post
            .call(Address::new(owner), move |shard: Rc<Shard>| {
                let owner = Rc::clone(&shard);
                let appended = shard.gate.admit(&shard, move || {
                    let (mut appends, wall_clock) =
                        (Appends::new(&owner, terms), owner.wall_clock());
                    for (_, id, mut part) in parts {
                        part.may_overtake |=
                            owner.first_batches.may_overtake(id.index, &part.records);
                        let partition = owner.topics.here(id);
                        appends.append(
                            &owner,
                            partition.as_ref().map_err(|&e| e),
                            part,
                            wall_clock,
                        );
                    }
                    appends
                });
                async move {
                    let mut appends = appended.await;
                    let acknowledged = poll_fn(|cx| appends.poll(cx));
                    if shard
                        .host
                        .before(terms.deadline, acknowledged)
                        .await
                        .is_none()
                    {
                        appends.time_out();
                    }
                    appends.replies
                }
            });
        Self { places, replies }
    }
}
