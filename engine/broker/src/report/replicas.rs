//! A broker's replicas of one topic.

use std::rc::Rc;

use skidway_protocol::ResponseError::UnknownTopicOrPartition;
use skidway_records::PartitionId;
use skidway_report::ReportError;
use skidway_report::node::{ReplicaReport, ReplicasQuery};
use skidway_security::acl::Operation::Describe;
use skidway_shard::PerShard;

use super::{Answer, MAX_ROWS, require};
use crate::api::access::{Authorizer, Resource};
use crate::shard::Shard;

impl Answer for ReplicasQuery {
    async fn answer(
        self,
        shard: &Rc<Shard>,
        access: Option<&Authorizer>,
    ) -> Result<Vec<ReplicaReport>, ReportError> {
        require(access, Describe, Resource::Topic(&self.topic))?;
        let topic = shard.env.view().image.topic_named(&self.topic).map(|it| it.id);
        let unknown = || ReportError::new(UnknownTopicOrPartition, "there is no such topic");
        let (topic, first) = (topic.ok_or_else(unknown)?, self.first.max(0));
        let indexes = first..first.saturating_add(self.count.min(MAX_ROWS) as i32);
        let by_shard = shard.replicas.on_all(move |shard| async move {
            let held =
                indexes.filter_map(|index| shard.topics.here(PartitionId { topic, index }).ok());
            Vec::from_iter(held.map(|partition| ReplicaReport {
                partition: partition.id.index,
                shard: shard.env.index,
                is_leader: partition.leadership().is_ok(),
                start: partition.log.start().0,
                end: partition.log.high_watermark().0,
                bytes: partition.log.size(),
            }))
        });
        let mut replicas = by_shard.await.concat();
        replicas.sort_by_key(|it| it.partition);
        // Two shards may have seen a replica that moved between them.
        replicas.dedup_by_key(|it| it.partition);
        Ok(replicas)
    }
}
