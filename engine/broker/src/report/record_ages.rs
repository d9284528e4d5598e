//! How old the records at some offsets are, which tells how far behind in time a group is.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use skidway_host::Instant;
use skidway_metadata::FormatVersion;
use skidway_protocol::ResponseError::InvalidRequest;
use skidway_protocol::report::VERSION;
use skidway_records::{Batches, NodeId, Offset, PartitionId, Timestamp};
use skidway_replica::{Partition, ShardReplicas};
use skidway_report::groups::RecordAgesQuery;
use skidway_report::{ReportError, wire};
use skidway_security::acl::Operation::Describe;
use skidway_shard::{PerShard, ShardEnv};

use super::{Answer, peers};
use crate::api::access::{Authorizer, Resource};
use crate::shard::Shard;

/// How long a broker reads. The partitions that it has not come to by then get no age.
const READING_TIME: Duration = Duration::from_millis(250);
const CALL_TIMEOUT: Duration = Duration::from_millis(400);

/// The search for a record passes over markers of transactions, in so many reads of this size.
const MOST_READS: usize = 4;
const READ_BYTES: usize = 4 << 10;

type Ages = Vec<Option<u64>>;

impl Answer for RecordAgesQuery {
    async fn answer(
        self,
        shard: &Rc<Shard>,
        access: Option<&Authorizer>,
    ) -> Result<Ages, ReportError> {
        if self.offsets.len() > Self::LIMIT {
            let message = format!("a query may name at most {} partitions", Self::LIMIT);
            return Err(ReportError::new(InvalidRequest, message));
        }
        let (image, deadline) = (shard.env.image(), shard.env.host.now() + READING_TIME);
        let mut by_shard = BTreeMap::<usize, Vec<_>>::new();
        for (place, (name, index, offset)) in self.offsets.iter().enumerate() {
            let id = image.topic_named(name).map(|it| PartitionId { topic: it.id, index: *index });
            if access.is_none_or(|it| it.allows(Describe, Resource::Topic(name)))
                && let Some(id) = id
                && let Ok(owner) = shard.replicas.topics.owner(id)
            {
                by_shard.entry(owner).or_default().push((place, id, Offset(*offset)));
            }
        }
        let calls = by_shard.into_iter().map(|(owner, asked)| {
            shard.replicas.on(owner, move |shard| ages_on_shard(shard, asked, deadline))
        });
        Ok(in_order(self.offsets.len(), join_all(calls).await.concat()))
    }
}

/// As [`RecordAgesQuery`], from whichever brokers lead the partitions and answer soon.
pub(super) async fn ages_at_leaders(shard: &Rc<Shard>, offsets: Vec<(String, i32, i64)>) -> Ages {
    let (image, count) = (shard.env.image(), offsets.len());
    let mut by_leader = BTreeMap::<NodeId, (Vec<usize>, RecordAgesQuery)>::new();
    for (place, asked) in offsets.into_iter().enumerate() {
        let id = image.topic_named(&asked.0).map(|it| PartitionId { topic: it.id, index: asked.1 });
        if let Some(leader) = id.and_then(|id| image.partition(id)?.leader) {
            let (places, query) = by_leader.entry(leader).or_default();
            places.push(place);
            query.offsets.push(asked);
        }
    }
    let calls = by_leader.into_iter().map(async |(leader, (places, query))| {
        let ages = ask(shard, leader, query).await.unwrap_or_default();
        Vec::from_iter(places.into_iter().zip(ages))
    });
    in_order(count, join_all(calls).await.concat())
}

fn in_order(count: usize, found: Vec<(usize, Option<u64>)>) -> Ages {
    let mut ages = vec![None; count];
    found.into_iter().for_each(|(place, age)| ages[place] = age);
    ages
}

async fn ask(shard: &Rc<Shard>, leader: NodeId, query: RecordAgesQuery) -> Option<Ages> {
    let env = &shard.env;
    if leader == env.node_id() {
        return query.answer(shard, None).await.ok();
    } else if env.view().image.format() < FormatVersion::V2 {
        return None;
    }
    let request = peers::request(None, wire::encode_query(&query));
    let call = shard.coordinators.brokers().call(env, leader, VERSION, &request);
    let report = peers::outcome(env.host.within(CALL_TIMEOUT, call).await?.ok()?).ok()?;
    wire::decode_report::<RecordAgesQuery>(&report).ok()
}

/// One partition at a time, so that consumers keep the disk.
async fn ages_on_shard(
    shard: Rc<ShardReplicas>,
    asked: Vec<(usize, PartitionId, Offset)>,
    deadline: Instant,
) -> Vec<(usize, Option<u64>)> {
    let (env, mut ages) = (&shard.env, Vec::new());
    let read_all = async {
        for (place, id, offset) in asked {
            if let Some(partition) = shard.topics.here(id).ok().filter(|it| it.leadership().is_ok())
                && !partition.is_suspended()
            {
                let age = partition.unless_suspended(age(env, &partition, offset)).await;
                ages.push((place, age.ok().flatten()));
            }
        }
    };
    env.host.before(deadline, read_all).await;
    ages
}

async fn age(env: &ShardEnv, partition: &Partition, offset: Offset) -> Option<u64> {
    let (log, end) = (&partition.log, partition.log.high_watermark());
    let mut next = offset.max(log.start());
    for _ in 0..MOST_READS {
        if next >= end {
            return Some(0);
        }
        env.host.system.yield_now().await;
        let read = log.read(next, end, READ_BYTES, true).await.ok()?;
        for batch in read.slices.into_iter().flat_map(Batches::new) {
            let batch = batch.ok()?;
            if batch.header().is_control() {
                continue;
            }
            let codecs = &mut *env.codecs.borrow_mut();
            if let Some(record) = batch.first_at_or_after(Timestamp(i64::MIN), next, codecs).ok()? {
                // A negative timestamp means that the record has none.
                let time = u64::try_from(record.timestamp.0).ok()?;
                return Some(u64::try_from(env.wall_clock().0).ok()?.saturating_sub(time));
            }
        }
        next = read.end;
    }
    None
}
