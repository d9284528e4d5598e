//! Fetch: each shard waits for, and reads, its own partitions; the replies are merged here.

mod read;
mod session;

use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{MaybeDone, join_all, maybe_done, select_all};
use skidway_host::Charge;
use skidway_metadata::Flow;
use skidway_protocol::messages::FetchRequest;
use skidway_protocol::{ApiKey, ResponseError, TopicRef, fetch};
use skidway_records::PartitionId;
use skidway_security::acl::Operation;

use self::read::{PartitionRead, ReadLimits, ReadResult};
use self::session::{CachedPartition, FetchContext};
use super::access::{Authorizer, find_topic};
use super::{BadRequest, Call, Response, Route, endpoints, redirection};
use crate::quota::Meter;
use crate::shard::Shard;

pub(crate) use self::read::WaitingReads;
pub(crate) use self::session::FetchSession;

pub(super) const ROUTE: Route = Route {
    key: ApiKey::Fetch as i16,
    versions: fetch::VERSIONS,
    answer: |call| Box::pin(answer(call)),
};

async fn answer(call: Call) -> Result<Response, BadRequest> {
    let request: FetchRequest = call.request.decode()?;
    let (shard, header) = (&call.shard, call.request.header());
    shard.metrics().fetch_requests.add(1);
    let meter = call.client.meter(shard, &call.request, Flow::Fetch);
    let limits = limits(&call, &request, meter.as_ref());
    let mut context = match FetchContext::new(&call, &request) {
        Ok(context) => context,
        Err(error) => {
            let reply = fetch::Reply {
                error_code: error.code(),
                ..fetch::Reply::default()
            };
            let (pieces, charges) = (reply.encode(header), Vec::new());
            return Ok(Response { pieces, charges });
        }
    };
    drop(request);

    let max_bytes = limits.max_bytes;
    let (mut partitions, charges, forwarded) = gather(&call, context.entries(), limits).await;
    trim(&mut partitions, context.entries(), max_bytes);
    // Its next request starts only once the socket has taken this reply.
    (call.client.has_fetched).update(|before| before || !charges.is_empty());
    let mut leaders = Vec::new();
    for (entry, partition) in context.entries().iter().zip(&mut partitions) {
        if partition.error_code != 0
            && let Ok(id) = partition_id(shard, entry)
            && call.version >= 16
        {
            partition.current_leader = redirection(shard, id, partition.error_code);
            leaders.extend(partition.current_leader);
        }
        // Before version 6 a consumer doesn't know the storage error, and would not retry it.
        if partition.error_code == ResponseError::KafkaStorageError.code() && call.version < 6 {
            partition.error_code = ResponseError::NotLeaderOrFollower.code();
        }
    }
    let bytes = || partitions.iter().map(fetch::Partition::records_size).sum();
    let reply = fetch::Reply {
        throttle_ms: meter.map_or(0, |meter| meter.count(bytes(), shard.host.now())),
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
    Ok(Response { pieces, charges })
}

fn limits(call: &Call, request: &FetchRequest, meter: Option<&Meter>) -> ReadLimits {
    let settings = &call.shard.settings;
    let size = |bytes: i32| usize::try_from(bytes).unwrap_or(0);
    let now = call.shard.host.now();
    let allowance = meter.map_or(usize::MAX, |meter| meter.allowance(now));
    let max_bytes = (size(request.max_bytes).min(settings.fetch_max_bytes)).min(allowance);
    let wait = Duration::from_millis(request.max_wait_ms.try_into().unwrap_or(0));
    let names_rack = settings.fetch_from_followers && !request.rack_id.is_empty();
    ReadLimits {
        version: call.version,
        min_bytes: size(request.min_bytes).min(max_bytes),
        max_bytes,
        withheld: allowance == 0,
        is_proven: call.client.has_fetched.get(),
        deadline: now + wait,
        read_committed: request.isolation_level == 1,
        rack: names_rack.then(|| request.rack_id.as_str().into()),
    }
}

fn partition_id(shard: &Shard, entry: &CachedPartition) -> Result<PartitionId, ResponseError> {
    Ok(shard.topics.find(&entry.topic)?.partition_id(entry.index))
}

/// The partitions of a fetch that one shard owns.
struct Group {
    owner: usize,
    places: Vec<usize>,
    wanted: Vec<(PartitionId, PartitionRead)>,
    /// The bytes that it had when it last answered.
    available: usize,
}

/// An answer for each entry, once they have enough bytes between them or time is up; and
/// how many of them other shards own.
async fn gather(
    call: &Call,
    entries: &[CachedPartition],
    mut limits: ReadLimits,
) -> (Vec<fetch::Partition>, Vec<Charge>, usize) {
    let (shard, access) = (&call.shard, Authorizer::of(&call.shard, &call.client));
    let mut partitions = Vec::with_capacity(entries.len());
    let mut groups: Vec<Group> = Vec::new();
    for (place, entry) in entries.iter().enumerate() {
        // A session's partitions are checked anew on every fetch, so a revoked permission ends it.
        let topic = find_topic(shard, access.as_ref(), Operation::Read, &entry.topic);
        let id = topic.map(|topic| topic.partition_id(entry.index));
        let routed = id.and_then(|id| Ok((id, shard.topics.owner(id)?)));
        let error_code = routed.err().map_or(0, |error| error.code());
        partitions.push(fetch::Partition::empty(entry.index, error_code));
        let Ok((id, owner)) = routed else {
            limits.min_bytes = 0;
            continue;
        };
        let known = groups.iter().position(|group| group.owner == owner);
        let group = match known {
            Some(known) => &mut groups[known],
            None => groups.push_mut(Group {
                owner,
                places: Vec::new(),
                wanted: Vec::new(),
                available: 0,
            }),
        };
        group.places.push(place);
        group.wanted.push((id, entry.wanted));
    }
    let elsewhere = groups.iter().filter(|group| group.owner != shard.index);
    let forwarded = elsewhere.map(|group| group.places.len()).sum();
    shard.metrics().forwarded_fetches.add(forwarded);

    let shares = loop {
        let shares = ask_owners(shard, &groups, &limits).await;
        for (group, share) in groups.iter_mut().zip(&shares) {
            group.available = share.available;
        }
        let available = groups.iter().map(|group| group.available);
        let enough = available.fold(0, usize::saturating_add) >= limits.min_bytes;
        if enough || groups.len() <= 1 || shard.host.now() >= limits.deadline {
            break shares;
        }
    };
    let mut charges = Vec::new();
    for (group, share) in groups.iter().zip(shares) {
        charges.extend(share.charges);
        for (&place, partition) in group.places.iter().zip(share.partitions) {
            partitions[place] = partition;
        }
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

/// Has each shard wait for its part of the bytes still missing. When one has them, all answer.
async fn ask_owners(shard: &Rc<Shard>, groups: &[Group], limits: &ReadLimits) -> Vec<ReadResult> {
    if groups.is_empty() {
        return Vec::new();
    }
    let partitions: usize = groups.iter().map(|group| group.places.len()).sum();
    let available: usize = groups.iter().map(|group| group.available).sum();
    let missing = limits.min_bytes.saturating_sub(available);
    let ask = |group: &Group| {
        let limits = ReadLimits {
            min_bytes: group.available + missing.div_ceil(groups.len()),
            max_bytes: limits.max_bytes * group.places.len() / partitions,
            ..limits.clone()
        };
        let (share, complete) = read::ask(shard, group.owner, group.wanted.clone(), limits);
        (maybe_done(share), complete)
    };
    let (mut shares, completions): (Vec<_>, Vec<_>) = groups.iter().map(ask).unzip();
    select_all(&mut shares).await;
    drop(completions);
    join_all(&mut shares).await;
    let shares = shares.iter_mut().map(Pin::new);
    shares.filter_map(MaybeDone::take_output).collect()
}

/// Each shard lets its first batch pass the limits, but only the reply's very first may.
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
            _ => topics.push(fetch::Topic {
                topic,
                partitions: vec![partition],
            }),
        }
    }
    topics
}
