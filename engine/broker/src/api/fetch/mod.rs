//! Fetch: each shard waits for, and reads, its own partitions; the replies are merged here.

mod admission;
mod session;

use std::time::Duration;

use bytes::Bytes;
use skidway_host::{Charge, Instant};
use skidway_protocol::messages::FetchRequest;
use skidway_protocol::{ApiKey, ResponseError, TopicRef, fetch};
use skidway_records::PartitionId;
use skidway_replica::{DelayedRead, ReadLimits};
use skidway_security::acl::Operation;

use self::session::FetchContext;
use super::access::{Authorizer, find_topic};
use super::handler::{Call, Response, Route, endpoints, redirection};
use crate::client::fetch_session::CachedPartition;
use crate::client::throttle::Meter;
use crate::error::BadRequest;
use crate::shard::Shard;

pub(super) const ROUTE: Route = Route {
    key: ApiKey::Fetch as i16,
    versions: fetch::VERSIONS,
    is_audited: false,
    answer: |call| Box::pin(answer(call)),
};

async fn answer(call: Call) -> Result<Response, BadRequest> {
    let env = &call.shard.env;
    if !env.reply_memory.admits_fetch() {
        admission::await_room(env).await;
    }
    let (response, hold_until) = fetch(&call).await?;
    // There was no room for it to wait, and its client would ask again at once.
    if let Some(until) = hold_until.filter(|&until| until > env.host.now()) {
        env.metrics().starved_fetches.add(1);
        let size = call.request.frame().len() + response.pieces[0].len();
        let _charge = env.reply_memory.charge_to_node(size);
        env.host.clock.sleep_until(until).await;
    }
    Ok(response)
}

/// The reply, and the time until which to hold it back.
async fn fetch(call: &Call) -> Result<(Response, Option<Instant>), BadRequest> {
    let shard = &call.shard;
    let (meter, mut limits, context) = {
        let request: FetchRequest = call.request.decode()?;
        let meter = call.client.meter(&shard.quotas, &call.request);
        let limits = limits(call, &request, meter.as_ref());
        (meter, limits, FetchContext::new(call, &request))
    };
    shard.env.metrics().fetch_requests.add(1);
    let context = match context {
        Ok(context) => context,
        Err(error) => {
            call.count_error(error.code());
            let throttle_ms = meter.map_or(0, |meter| meter.count(0, shard.env.host.now()));
            let reply =
                fetch::Reply { error_code: error.code(), throttle_ms, ..fetch::Reply::default() };
            let (pieces, charges) = (reply.encode(call.request.header()), Vec::new());
            return Ok((Response { pieces, charges }, None));
        }
    };
    let (_charge, pause) = admission::admit(call, &context, &mut limits);

    let max_bytes = limits.max_bytes;
    let (mut partitions, charges, forwarded) = gather(call, context.entries(), limits).await;
    trim(&mut partitions, context.entries(), max_bytes);
    // Its next request starts only once the socket has taken this reply.
    call.client.has_fetched.update(|before| before || !charges.is_empty());
    let pause =
        pause.filter(|_| partitions.iter().all(|it| it.is_ordinary() && it.records.is_empty()));
    let pieces = encode(call, context, partitions, meter, forwarded);
    Ok((Response { pieces, charges }, pause))
}

fn encode(
    call: &Call,
    mut context: FetchContext,
    mut partitions: Vec<fetch::Partition>,
    meter: Option<Meter>,
    forwarded: usize,
) -> Vec<Bytes> {
    let (shard, header) = (&call.shard, call.request.header());
    let mut leaders = Vec::new();
    for (entry, partition) in context.entries().iter().zip(&mut partitions) {
        if partition.error_code == 0 {
            continue;
        }
        if let Ok(id) = partition_id(shard, entry)
            && call.version >= 16
        {
            partition.current_leader = redirection(shard, id, partition.error_code);
            leaders.extend(partition.current_leader);
        }
        // Before version 6 a consumer doesn't know the storage error, and would not retry it.
        if partition.error_code == ResponseError::KafkaStorageError.code() && call.version < 6 {
            partition.error_code = ResponseError::NotLeaderOrFollower.code();
        }
        call.count_error(partition.error_code);
    }
    let bytes = || partitions.iter().map(fetch::Partition::records_size).sum();
    let reply = fetch::Reply {
        throttle_ms: meter.map_or(0, |meter| meter.count(bytes(), shard.env.host.now())),
        topics: by_topic(context.conclude(partitions)),
        session_id: context.keep(&call.client),
        endpoints: endpoints(shard, &call.client, leaders.into_iter()),
        ..fetch::Reply::default()
    };
    let mut pieces = reply.encode(header);
    if forwarded > 0 && call.client.routing.is_aware() {
        let mut head = pieces[0][..].into();
        call.client.routing.mark_misplaced(&mut head, 0, header);
        pieces[0] = head.freeze();
    }
    pieces
}

fn limits(call: &Call, request: &FetchRequest, meter: Option<&Meter>) -> ReadLimits {
    let settings = &call.shard.env.settings;
    let size = |bytes: i32| usize::try_from(bytes).unwrap_or(0);
    let now = call.shard.env.host.now();
    let allowance = meter.map_or(usize::MAX, |meter| meter.allowance(now));
    let max_bytes = size(request.max_bytes).min(settings.fetch_max_bytes).min(allowance);
    let wait = Duration::from_millis(request.max_wait_ms.try_into().unwrap_or(0));
    let names_rack = settings.fetch_from_followers && !request.rack_id.is_empty();
    ReadLimits {
        // Older consumers know nothing of fetching from followers.
        allows_followers: call.version >= 11,
        min_bytes: if wait.is_zero() { 0 } else { size(request.min_bytes).min(max_bytes) },
        max_bytes,
        withheld: allowance == 0,
        is_proven: call.client.has_fetched.get(),
        deadline: now + wait,
        read_committed: request.isolation_level == 1,
        rack: names_rack.then(|| request.rack_id.as_str().into()),
    }
}

fn partition_id(shard: &Shard, entry: &CachedPartition) -> Result<PartitionId, ResponseError> {
    Ok(shard.replicas.topics.find(&entry.topic)?.partition_id(entry.index))
}

/// An answer for each entry, once they have enough bytes between them or time is up; and
/// how many of them other shards own.
async fn gather(
    call: &Call,
    entries: &[CachedPartition],
    mut limits: ReadLimits,
) -> (Vec<fetch::Partition>, Vec<Charge>, usize) {
    let (shard, access) = (&call.shard, Authorizer::of(&call.shard, &call.client));
    let (mut read, mut refused) = (DelayedRead::with_capacity(entries.len()), Vec::new());
    for (place, entry) in entries.iter().enumerate() {
        // A session's partitions are checked anew on every fetch, so a revoked permission ends it.
        let topic = find_topic(shard, access.as_ref(), Operation::Read, &entry.topic);
        let id = topic.map(|topic| topic.partition_id(entry.index));
        if let Err(error) = id.and_then(|id| read.add(&shard.replicas, id, entry.wanted)) {
            refused.push((place, error));
            limits.min_bytes = 0;
        }
    }
    let forwarded = read.forwarded(&shard.env);
    shard.env.metrics().forwarded_fetches.add(forwarded);

    let on_records = |owner| call.client.routing.note_traffic(owner);
    let (mut partitions, charges) = read.run(&shard.replicas, limits, on_records).await;
    if !refused.is_empty() {
        let (mut read, mut refused) = (partitions.into_iter(), refused.into_iter().peekable());
        let answer = |(place, entry): (usize, &CachedPartition)| {
            let error = refused.next_if(|&(at, _)| at == place);
            error
                .map(|(_, it)| fetch::Partition::empty(entry.index, it.code()))
                .or_else(|| read.next())
        };
        partitions = entries.iter().enumerate().filter_map(answer).collect();
    }
    // It may have waited for records that were written after its permission was revoked.
    if let Some(access) = access.as_ref().and_then(Authorizer::if_changed) {
        for (partition, entry) in partitions.iter_mut().zip(entries) {
            if let Err(error) = find_topic(shard, Some(&access), Operation::Read, &entry.topic) {
                *partition = fetch::Partition::empty(entry.index, error.code());
            }
        }
    }
    (partitions, charges, forwarded)
}

/// Only the reply's first batch may pass the limits. Other shards may have read before it was known
/// how large that is.
fn trim(partitions: &mut [fetch::Partition], entries: &[CachedPartition], max_bytes: usize) {
    let mut total = 0;
    for (partition, entry) in partitions.iter_mut().zip(entries) {
        let size = partition.records_size();
        if total > 0 && (total + size > max_bytes || size > entry.wanted.max_bytes) {
            partition.records.clear();
            partition.aborted.iter_mut().for_each(Vec::clear);
        } else {
            total += size;
        }
    }
}

fn by_topic(partitions: Vec<(TopicRef, fetch::Partition)>) -> Vec<fetch::Topic> {
    let mut topics: Vec<fetch::Topic> = Vec::new();
    for (topic, partition) in partitions {
        match topics.last_mut() {
            Some(last) if last.topic == topic => last.partitions.push(partition),
            _ => topics.push(fetch::Topic { topic, partitions: vec![partition] }),
        }
    }
    topics
}
