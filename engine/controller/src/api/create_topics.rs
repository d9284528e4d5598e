//! CreateTopics.

use std::ops::RangeInclusive;

use skidway_metadata::Configs;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::create_topics_request::CreatableTopic;
use skidway_protocol::messages::create_topics_response::CreatableTopicResult;
use skidway_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};

use super::failure::Failure;
use super::fields::{distinct, nodes, repeated};
use super::request::{AdminRequest, mutate, too_large};
use crate::admin::{self, AdminContext, Layout, MAX_NEW_PARTITIONS, NewTopic};
use crate::rules::MutationAllowance;

impl AdminRequest for CreateTopicsRequest {
    const SERVED_VERSIONS: RangeInclusive<i16> = 2..=7;
    const THROTTLED_FROM: Option<i16> = Some(6);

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
        let response = create_all(cx, allowance, self);
        for result in response.topics.iter().filter(|_| !self.validate_only) {
            let cause = result.error_message.as_deref().unwrap_or_default();
            cx.controller.note_explicit_creation(cx.draft, &result.name, cause);
        }
        response
    }

    fn decide_implicit(
        &self,
        cx: &mut AdminContext,
        allowance: &mut MutationAllowance,
    ) -> Self::Response {
        let mut allowed = self.clone();
        allowed.topics.retain(|topic| cx.controller.may_auto_create(cx.draft, &topic.name));
        create_all(cx, allowance, &allowed)
    }

    fn fail(&self, failure: &Failure) -> CreateTopicsResponse {
        let topics = distinct(&self.topics, |topic| &topic.name);
        let results = topics.map(|topic| failed(topic, failure.clone()));
        CreateTopicsResponse::default().with_topics(results.collect())
    }
}

fn create_all(
    cx: &mut AdminContext,
    allowance: &mut MutationAllowance,
    request: &CreateTopicsRequest,
) -> CreateTopicsResponse {
    let before = cx.draft.clone();
    let limit = before.image().partition_count() + MAX_NEW_PARTITIONS;
    let repeated = repeated(request.topics.iter().map(|topic| &topic.name));
    let mut results = Vec::new();
    for topic in distinct(&request.topics, |topic| &topic.name) {
        let created = if repeated.contains(&topic.name) {
            Err(Failure::invalid("Duplicate topic name."))
        } else if cx.draft.image().topic_named(&topic.name).is_some() {
            // A client that only makes sure of its topics need not wait to hear that they exist.
            create(cx, topic)
        } else {
            mutate(cx, allowance, |cx| create(cx, topic))
        };
        results.push(created.unwrap_or_else(|failure| failed(topic, failure)));
        if cx.draft.image().partition_count() > limit {
            *cx.draft = before;
            *allowance = MutationAllowance::default();
            return request.fail(&too_large());
        }
    }
    CreateTopicsResponse::default().with_topics(results)
}

fn create(cx: &mut AdminContext, topic: &CreatableTopic) -> Result<CreatableTopicResult, Failure> {
    let new =
        NewTopic { name: &topic.name, configs: topic_configs(topic)?, layout: layout(topic)? };
    let id = admin::create_topic(cx, new)?;
    let partitions = &cx.draft.image().topic(id).expect("it was just created").partitions;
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

/// The configs that a new topic is given.
pub fn topic_configs(topic: &CreatableTopic) -> Result<Configs, Failure> {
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
        return Ok(Layout::Counted { partitions, replicas });
    }
    if partitions.is_some() || replicas.is_some() {
        return Err(Failure::invalid(
            "A manual partition assignment was specified, but the number of partitions or the \
             replication factor was not set to -1.",
        ));
    }
    let mut assignments: Vec<_> = topic.assignments.iter().collect();
    assignments.sort_by_key(|assignment| assignment.partition_index);
    if (0..).zip(&assignments).any(|(index, it)| it.partition_index != index) {
        return Err(Failure::new(
            ResponseError::InvalidReplicaAssignment,
            "The assigned partitions should be a consecutive 0-based integer sequence.",
        ));
    }
    let assignments = assignments.iter().map(|it| nodes(&it.broker_ids));
    Ok(Layout::Assigned(assignments.collect()))
}
