//! OffsetForLeaderEpoch: where an epoch ends, by which a consumer detects truncation.

use std::iter::repeat;
use std::ops::RangeInclusive;
use std::rc::Rc;

use skidway_protocol::ResponseError;
use skidway_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use skidway_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use skidway_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use skidway_records::{LeaderEpoch, Offset};
use skidway_replica::Partition;
use skidway_security::acl::Operation::{ClusterAction, Describe};

use super::handler::{Api, Call};
use crate::api::access::Resource::{Cluster, Topic};
use crate::api::access::{Authorization, Authorizer};

impl Api for OffsetForLeaderEpochRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=4;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        if access.allows(ClusterAction, Cluster) {
            return Authorization::Pass;
        }
        let denied = access.remove_denied(&mut self.topics, Describe, |it| Topic(&it.topic));
        let refusals = reply(denied, repeat(Err(ResponseError::TopicAuthorizationFailed)));
        Authorization::<Self>::amend(|response| response.topics.extend(refusals.topics))
    }

    async fn handle(call: &Call, request: Self) -> OffsetForLeaderEpochResponse {
        let mut requests = Vec::new();
        for asked in &request.topics {
            let topic = call.shard.replicas.topics.named(&asked.topic);
            requests.extend(asked.partitions.iter().map(|asked| {
                let id = topic.clone()?.partition_id(asked.partition);
                Ok((id, asked.clone()))
            }));
        }
        let answers = call.shard.replicas.on_partitions(requests, end_of_epoch).await;
        reply(request.topics, answers.into_iter())
    }
}

fn reply(
    topics: Vec<OffsetForLeaderTopic>,
    mut answers: impl Iterator<Item = Result<Option<(LeaderEpoch, Offset)>, ResponseError>>,
) -> OffsetForLeaderEpochResponse {
    let topics = topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers);
        let partitions = partitions.map(|(asked, answer)| {
            let (epoch, end) = answer.unwrap_or_default().unzip();
            EpochEndOffset::default()
                .with_partition(asked.partition)
                .with_error_code(answer.err().map_or(0, |error| error.code()))
                .with_leader_epoch(LeaderEpoch::to_wire(epoch))
                .with_end_offset(Offset::to_wire(end))
        });
        OffsetForLeaderTopicResult::default()
            .with_partitions(partitions.collect())
            .with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

async fn end_of_epoch(
    partition: Rc<Partition>,
    asked: OffsetForLeaderPartition,
) -> Result<Option<(LeaderEpoch, Offset)>, ResponseError> {
    partition.check_epoch(LeaderEpoch::from_wire(asked.current_leader_epoch))?;
    partition.leadership()?;
    let epoch = LeaderEpoch::from_wire(asked.leader_epoch);
    Ok(epoch.and_then(|epoch| partition.log.end_of_epoch(epoch)))
}
