//! DescribeProducers: what a replica remembers of each producer, and where its transaction began.

use std::collections::BTreeSet;
use std::iter::repeat;
use std::ops::RangeInclusive;
use std::rc::Rc;

use skidway_controller::admin::check_topic_name;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::describe_producers_request::TopicRequest;
use skidway_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use skidway_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};
use skidway_records::{Offset, Sequence};
use skidway_replica::Partition;
use skidway_security::acl::Operation::Read;

use super::handler::{Api, Call};
use crate::api::access::Resource::Topic;
use crate::api::access::{Authorization, Authorizer};

impl Api for DescribeProducersRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let denied = access.remove_denied(&mut self.topics, Read, |it| Topic(&it.name));
        let refusals = reply(denied, repeat(Err(ResponseError::TopicAuthorizationFailed)));
        Authorization::<Self>::amend(|response| response.topics.extend(refusals.topics))
    }

    async fn handle(call: &Call, mut request: Self) -> DescribeProducersResponse {
        // A partition is answered once, or a short request could ask for a reply of any size.
        let (mut seen, mut requests) = (BTreeSet::new(), Vec::new());
        for asked in &mut request.topics {
            let topic = call.shard.replicas.topics.named(&asked.name);
            let topic = topic.map_err(|unknown| match check_topic_name(&asked.name) {
                Ok(()) => unknown,
                Err(_) => ResponseError::InvalidTopicException,
            });
            asked.partition_indexes.retain(|&index| seen.insert((asked.name.clone(), index)));
            let request = |&index| Ok((topic.clone()?.partition_id(index), ()));
            requests.extend(asked.partition_indexes.iter().map(request));
        }
        let answers = call.shard.replicas.on_partitions(requests, describe).await;

        reply(request.topics, answers.into_iter())
    }
}

fn reply(
    topics: Vec<TopicRequest>,
    mut answers: impl Iterator<Item = Result<Vec<ProducerState>, ResponseError>>,
) -> DescribeProducersResponse {
    let topics = topics.into_iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().zip(&mut answers);
        let partitions = partitions.map(|(&index, answer)| {
            PartitionResponse::default()
                .with_partition_index(index)
                .with_error_code(answer.as_ref().err().map_or(0, ResponseError::code))
                .with_error_message(answer.as_ref().err().map(|it| cause(*it).into()))
                .with_active_producers(answer.unwrap_or_default())
        });
        TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

fn cause(error: ResponseError) -> &'static str {
    match error {
        ResponseError::TopicAuthorizationFailed => "Topic authorization failed.",
        ResponseError::InvalidTopicException => "No topic can have this name.",
        ResponseError::NotLeaderOrFollower => "This broker has no replica of the partition.",
        _ => "The topic or the partition does not exist.",
    }
}

/// As in Kafka, a follower answers too.
async fn describe(partition: Rc<Partition>, (): ()) -> Result<Vec<ProducerState>, ResponseError> {
    let states = partition.log.producers().into_iter().map(|producer| {
        let open = partition.log.open_transaction(producer.id);
        ProducerState::default()
            .with_producer_id(producer.id.0.into())
            .with_producer_epoch(producer.epoch.0.into())
            .with_last_sequence(Sequence::to_wire(producer.last_sequence))
            .with_last_timestamp(producer.last_timestamp.0)
            .with_coordinator_epoch(producer.coordinator_epoch.unwrap_or(-1))
            .with_current_txn_start_offset(Offset::to_wire(open.map(|open| open.first)))
    });
    Ok(states.collect())
}
