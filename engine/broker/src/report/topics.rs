//! A broker's share of each topic.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;
use std::sync::Arc;

use skidway_metadata::Topic;
use skidway_replica::ShardReplicas;
use skidway_report::ReportError;
use skidway_report::node::{TopicLoad, TopicsQuery, TopicsReport};
use skidway_security::acl::Operation::Describe;
use skidway_shard::PerShard;

use super::{Answer, MAX_ROWS};
use crate::api::access::{Authorizer, Resource};
use crate::shard::Shard;
use crate::shard::topic_loads::Loads;

/// Replicas or topics visited between two turns for other tasks.
const STRIDE: usize = 128;

impl Answer for TopicsQuery {
    async fn answer(
        self,
        shard: &Rc<Shard>,
        access: Option<&Authorizer>,
    ) -> Result<TopicsReport, ReportError> {
        let (env, limit) = (&shard.env, self.limit.min(MAX_ROWS));
        let (loads, image) = (Arc::new(node_loads(&shard.replicas).await), env.image());
        let time = env.wall_clock().0;
        let is_visible = |topic: &&Arc<Topic>| {
            access.is_none_or(|it| it.allows(Describe, Resource::Topic(&topic.name)))
        };
        let (mut chosen, mut total) = (Vec::new(), 0);
        if self.names.is_empty() {
            let baseline = shard.earlier_loads.baseline(&loads, env.host.now());
            let traffic = |it: &TopicLoad| it.produced_bytes + it.fetched_bytes;
            let mut busiest = BinaryHeap::new();
            for (visited, (&id, load)) in loads.iter().enumerate() {
                if image.topic(id).filter(is_visible).is_some() {
                    let lately = traffic(load).saturating_sub(baseline.get(&id).map_or(0, traffic));
                    busiest.push(Reverse((lately, load.bytes, id)));
                    total += 1;
                }
                if busiest.len() > limit {
                    busiest.pop();
                }
                pause_after(visited, &shard.replicas).await;
            }
            chosen.extend(busiest.into_sorted_vec().into_iter().map(|Reverse((.., id))| id));
        } else {
            for (visited, name) in self.names.iter().enumerate() {
                let topic = image.topic_named(name).filter(is_visible);
                chosen.extend(topic.map(|it| it.id).filter(|id| loads.contains_key(id)));
                pause_after(visited, &shard.replicas).await;
            }
            total = chosen.len();
            chosen.truncate(limit);
        }
        let named =
            |id| Some(TopicLoad { name: image.topic(id)?.name.to_string(), ..loads[&id].clone() });
        let omitted = (total - chosen.len()) as u64;
        Ok(TopicsReport { time, topics: chosen.into_iter().filter_map(named).collect(), omitted })
    }
}

async fn pause_after(visited: usize, shard: &ShardReplicas) {
    if (visited + 1).is_multiple_of(STRIDE) {
        shard.env.host.system.yield_now().await;
    }
}

/// The load of every topic that the node has a replica of, without the names.
async fn node_loads(shard: &Rc<ShardReplicas>) -> Loads {
    let mut by_shard = shard.on_all(shard_loads).await.into_iter();
    let mut loads = by_shard.next().unwrap_or_default();
    for (visited, (id, part)) in by_shard.flatten().enumerate() {
        let sum = loads.entry(id).or_default();
        sum.leader_bytes += part.leader_bytes;
        sum.bytes += part.bytes;
        sum.produced_records += part.produced_records;
        sum.produced_bytes += part.produced_bytes;
        sum.fetched_bytes += part.fetched_bytes;
        pause_after(visited, shard).await;
    }
    loads
}

async fn shard_loads(shard: Rc<ShardReplicas>) -> Loads {
    let mut loads = Loads::new();
    for (visited, partition) in shard.topics.walk_local().enumerate() {
        let (sum, bytes) = (loads.entry(partition.id.topic).or_default(), partition.log.size());
        sum.bytes += bytes;
        sum.leader_bytes += if partition.leadership().is_ok() { bytes } else { 0 };
        pause_after(visited, &shard).await;
    }
    for (visited, (id, traffic)) in shard.traffic().into_iter().enumerate() {
        let sum = loads.entry(id).or_default();
        sum.produced_records = traffic.produced_records;
        sum.produced_bytes = traffic.produced_bytes;
        sum.fetched_bytes = traffic.fetched_bytes;
        pause_after(visited, &shard).await;
    }
    loads
}
