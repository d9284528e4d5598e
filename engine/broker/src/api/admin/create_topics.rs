//! CreateTopics.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::BytesMut;
use skidway_controller::Controller;
use skidway_controller::admin::{self, Layout, MAX_NEW_PARTITIONS, NewTopic};
use skidway_metadata::{Configs, Draft};
use skidway_protocol::messages::create_topics_request::CreatableTopic;
use skidway_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use skidway_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use skidway_protocol::{LENGTH_SIZE, ResponseError, StrBytes, decode_response, encode_request};
use skidway_settings::Described;

use super::failure::Failure;
use super::fields::{distinct, nodes, repeated};
use super::forward::{Change, IMPLICIT, MAX_ITEMS, forward, too_large};
use crate::api::{Api, Call};
use crate::shard::Shard;

/// A client whose request made a broker want a topic waits no longer than this for it.
const IMPLICIT_PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct CreateTopics;

impl Api for CreateTopics {
    type Request = CreateTopicsRequest;

    const VERSIONS: RangeInclusive<i16> = 2..=7;

    async fn handle(call: &Call, request: CreateTopicsRequest) -> CreateTopicsResponse {
        let mut response = forward::<Self>(call, &request, Some(request.timeout_ms)).await;
        if request.topics.len() > MAX_ITEMS && !request.validate_only {
            report_refusal(call, &request).await;
        }
        if call.version >= 5 {
            add_configs(&call.shard, &request, &mut response).await;
        }
        response
    }
}

impl Change for CreateTopics {
    fn items(request: &CreateTopicsRequest) -> usize {
        request.topics.len()
    }

    fn is_trial(request: &CreateTopicsRequest) -> bool {
        request.validate_only
    }

    fn decide(
        controller: &mut Controller,
        draft: &mut Draft,
        request: &CreateTopicsRequest,
    ) -> CreateTopicsResponse {
        let response = create_all(controller, draft, request);
        for result in response.topics.iter().filter(|_| !request.validate_only) {
            let cause = result.error_message.as_deref().unwrap_or_default();
            controller.note_explicit_creation(draft, &result.name, cause);
        }
        response
    }

    fn decide_implicit(
        controller: &mut Controller,
        draft: &mut Draft,
        request: &CreateTopicsRequest,
    ) -> CreateTopicsResponse {
        let mut allowed = request.clone();
        (allowed.topics).retain(|topic| controller.may_auto_create(draft, &topic.name));
        create_all(controller, draft, &allowed)
    }

    fn fail(request: &CreateTopicsRequest, failure: &Failure) -> CreateTopicsResponse {
        let topics = distinct(&request.topics, |topic| &topic.name);
        let results = topics.map(|topic| failed(topic, failure.clone()));
        CreateTopicsResponse::default().with_topics(results.collect())
    }
}

/// A request that names too many topics is refused before it is forwarded. So that the controller
/// knows the names as refused, they go to it in parts that it must refuse too.
async fn report_refusal(call: &Call, request: &CreateTopicsRequest) {
    let too_large = |topic: &CreatableTopic| {
        (CreatableTopic::default().with_name(topic.name.clone()))
            .with_num_partitions(i32::MAX)
            .with_replication_factor(-1)
    };
    // A cluster could hold no more.
    for part in request
        .topics
        .chunks(MAX_ITEMS)
        .take(admin::MAX_PARTITIONS / MAX_ITEMS)
    {
        let part = CreateTopicsRequest::default().with_topics(part.iter().map(too_large).collect());
        let response = forward::<CreateTopics>(call, &part, Some(request.timeout_ms)).await;
        if (response.topics.iter()).any(|it| it.error_code == ResponseError::RequestTimedOut.code())
        {
            return;
        }
    }
}

/// Creates topics that this broker wants of its own accord. The image shows whether it worked, and
/// the controller's reply, if one came, why not.
pub(in crate::api) async fn create_implicitly(
    shard: &Shard,
    topics: Vec<CreatableTopic>,
) -> Option<CreateTopicsResponse> {
    let request = CreateTopicsRequest::default().with_topics(topics);
    let mut frame = BytesMut::new();
    let version = *CreateTopics::VERSIONS.end();
    encode_request(&mut frame, version, 0, Some(IMPLICIT), &request).ok()?;
    let frame = frame.freeze().slice(LENGTH_SIZE..);
    let deadline = shard.host.now() + IMPLICIT_PATIENCE;
    let reply = shard.forward(frame, deadline).await;
    let reply = reply.inspect_err(|error| tracing::debug!("topics were not created yet: {error}"));
    Some(decode_response(reply.ok()?, version).ok()?.1)
}

fn create_all(
    controller: &mut Controller,
    draft: &mut Draft,
    request: &CreateTopicsRequest,
) -> CreateTopicsResponse {
    let before = draft.clone();
    let repeated = repeated(request.topics.iter().map(|topic| &topic.name));
    let mut results = Vec::new();
    for topic in distinct(&request.topics, |topic| &topic.name) {
        let created = if repeated.contains(&topic.name) {
            Err(Failure::invalid("Duplicate topic name."))
        } else {
            create(controller, draft, topic)
        };
        results.push(created.unwrap_or_else(|failure| failed(topic, failure)));
        if draft.image().partition_count() > before.image().partition_count() + MAX_NEW_PARTITIONS {
            *draft = before;
            return CreateTopics::fail(request, &too_large());
        }
    }
    CreateTopicsResponse::default().with_topics(results)
}

fn create(
    controller: &mut Controller,
    draft: &mut Draft,
    topic: &CreatableTopic,
) -> Result<CreatableTopicResult, Failure> {
    let new = NewTopic {
        name: &topic.name,
        configs: configs(topic)?,
        layout: layout(topic)?,
    };
    let id = admin::create_topic(controller, draft, new)?;
    let partitions = draft.image().topic(id).map_or(&[][..], |it| &it.partitions);
    let replicas = partitions.first().map_or(0, |it| it.replicas.len());
    Ok(CreatableTopicResult::default()
        .with_name(topic.name.clone())
        .with_topic_id(id.0)
        .with_error_message(None)
        .with_num_partitions(partitions.len() as i32)
        .with_replication_factor(replicas as i16))
}

fn failed(topic: &CreatableTopic, failure: Failure) -> CreatableTopicResult {
    CreatableTopicResult::default()
        .with_name(topic.name.clone())
        .with_error_code(failure.code)
        .with_error_message(failure.message)
}

fn configs(topic: &CreatableTopic) -> Result<Configs, Failure> {
    let pairs = topic.configs.iter().map(|config| {
        let name = config.name.as_str();
        let value = config.value.as_ref().ok_or_else(|| {
            let message = format!("Null value not supported for topic configs: {name:?}");
            Failure::new(ResponseError::InvalidConfig, message)
        })?;
        Ok((name.into(), value.as_str().into()))
    });
    pairs.collect()
}

fn layout(topic: &CreatableTopic) -> Result<Layout, Failure> {
    let partitions = Some(topic.num_partitions).filter(|&count| count != -1);
    let replicas = Some(topic.replication_factor).filter(|&count| count != -1);
    if topic.assignments.is_empty() {
        return Ok(Layout::Counted {
            partitions,
            replicas,
        });
    }
    if partitions.is_some() || replicas.is_some() {
        return Err(Failure::invalid(
            "A manual partition assignment was specified, but the number of partitions or the \
             replication factor was not set to -1.",
        ));
    }
    let mut assignments: Vec<_> = topic.assignments.iter().collect();
    assignments.sort_by_key(|assignment| assignment.partition_index);
    if (0..)
        .zip(&assignments)
        .any(|(index, it)| it.partition_index != index)
    {
        return Err(Failure::new(
            ResponseError::InvalidReplicaAssignment,
            "The assigned partitions should be a consecutive 0-based integer sequence.",
        ));
    }
    let assignments = assignments.iter().map(|it| nodes(&it.broker_ids));
    Ok(Layout::Assigned(assignments.collect()))
}

/// The defaults are a broker's to know, and listing them would keep the controller busy.
async fn add_configs(
    shard: &Shard,
    request: &CreateTopicsRequest,
    response: &mut CreateTopicsResponse,
) {
    let asked: BTreeMap<_, _> = request.topics.iter().map(|it| (&it.name, it)).collect();
    let field = |config: Described| {
        CreatableTopicConfigs::default()
            .with_name(StrBytes::from_static_str(config.name))
            .with_value(config.value.map(Into::into))
            .with_config_source(config.source as i8)
    };
    for result in response.topics.iter_mut().filter(|it| it.error_code == 0) {
        if let Some(Ok(own)) = asked.get(&result.name).map(|topic| configs(topic)) {
            let replicas = result.replication_factor as usize;
            let described = shard.view().settings.describe_topic(own, replicas);
            result.configs = Some(described.into_iter().map(field).collect());
            shard.host.system.yield_now().await;
        }
    }
}
