//! CreatePartitions.

use std::ops::RangeInclusive;

use skidway_protocol::ResponseError;
use skidway_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use skidway_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use skidway_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::failure::Failure;
use super::fields::{distinct, nodes, repeated};
use super::request::{AdminRequest, mutate, too_large};
use crate::admin::{self, AdminContext, MAX_NEW_PARTITIONS};
use crate::rules::MutationAllowance;

impl AdminRequest for CreatePartitionsRequest {
    const SERVED_VERSIONS: RangeInclusive<i16> = 0..=3;
    const THROTTLED_FROM: Option<i16> = Some(3);

    fn items(&self) -> usize {
        self.topics.len()
    }

    fn is_trial(&self) -> bool {
        self.validate_only
    }

    fn decide(&self, cx: &mut AdminContext) -> Self::Response {
        self.decide_within(cx, &mut MutationAllowance::default())
    }

    fn decide_within(
        &self,
        cx: &mut AdminContext,
        allowance: &mut MutationAllowance,
    ) -> Self::Response {
        let limit = cx.draft.image().partition_count() + MAX_NEW_PARTITIONS;
        let repeated = repeated(self.topics.iter().map(|topic| &topic.name));
        respond(self, |topic| {
            if repeated.contains(&topic.name) {
                return Err(Failure::invalid("Duplicate topic name."));
            }
            if cx.draft.image().partition_count() >= limit {
                return Err(too_large());
            }
            let found = cx.draft.image().topic_named(&topic.name);
            let id = found.ok_or(Failure::bare(ResponseError::UnknownTopicOrPartition))?.id;
            let assigned = topic.assignments.as_ref();
            let assigned = assigned.map(|all| all.iter().map(|it| nodes(&it.broker_ids)).collect());
            mutate(cx, allowance, |cx| Ok(admin::add_partitions(cx, id, topic.count, assigned)?))
        })
    }

    fn fail(&self, failure: &Failure) -> CreatePartitionsResponse {
        respond(self, |_| Err(failure.clone()))
    }
}

fn respond(
    request: &CreatePartitionsRequest,
    mut grow: impl FnMut(&CreatePartitionsTopic) -> Result<(), Failure>,
) -> CreatePartitionsResponse {
    let results = distinct(&request.topics, |topic| &topic.name).map(|topic| {
        let (code, message) = Failure::fields(grow(topic));
        CreatePartitionsTopicResult::default()
            .with_name(topic.name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}
