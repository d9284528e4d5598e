//! CreatePartitions.

use std::ops::RangeInclusive;

use skidway_controller::Controller;
use skidway_controller::admin::{self, MAX_NEW_PARTITIONS};
use skidway_metadata::Draft;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use skidway_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use skidway_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::failure::Failure;
use super::fields::{distinct, nodes, repeated};
use super::forward::{Change, forward, too_large};
use crate::api::{Api, Call};

pub(super) struct CreatePartitions;

impl Api for CreatePartitions {
    type Request = CreatePartitionsRequest;

    const VERSIONS: RangeInclusive<i16> = 0..=3;

    async fn handle(call: &Call, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
        forward::<Self>(call, &request, Some(request.timeout_ms)).await
    }
}

impl Change for CreatePartitions {
    fn items(request: &CreatePartitionsRequest) -> usize {
        request.topics.len()
    }

    fn is_trial(request: &CreatePartitionsRequest) -> bool {
        request.validate_only
    }

    fn decide(
        controller: &mut Controller,
        draft: &mut Draft,
        request: &CreatePartitionsRequest,
    ) -> CreatePartitionsResponse {
        let limit = draft.image().partition_count() + MAX_NEW_PARTITIONS;
        let repeated = repeated(request.topics.iter().map(|topic| &topic.name));
        respond(request, |topic| {
            if repeated.contains(&topic.name) {
                return Err(Failure::invalid("Duplicate topic name."));
            }
            if draft.image().partition_count() >= limit {
                return Err(too_large());
            }
            let found = draft.image().topic_named(&topic.name);
            let id = found
                .ok_or(Failure::bare(ResponseError::UnknownTopicOrPartition))?
                .id;
            let assigned = (topic.assignments.as_ref())
                .map(|all| all.iter().map(|it| nodes(&it.broker_ids)).collect());
            Ok(admin::add_partitions(
                controller,
                draft,
                id,
                topic.count,
                assigned,
            )?)
        })
    }

    fn fail(request: &CreatePartitionsRequest, failure: &Failure) -> CreatePartitionsResponse {
        respond(request, |_| Err(failure.clone()))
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
