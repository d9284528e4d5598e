//! DeleteTopics.

use std::ops::RangeInclusive;

use skidway_metadata::Image;
use skidway_protocol::messages::delete_topics_response::DeletableTopicResult;
use skidway_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use skidway_protocol::{ResponseError, Uuid};
use skidway_records::TopicId;

use super::failure::Failure;
use super::fields::{distinct, repeated, topic_name};
use super::request::{AdminRequest, mutate};
use crate::admin::{self, AdminContext};
use crate::rules::MutationAllowance;

/// A topic's name, its id or both. The nil id is none.
type Target = (Option<TopicName>, Uuid);

impl AdminRequest for DeleteTopicsRequest {
    const SERVED_VERSIONS: RangeInclusive<i16> = 1..=6;
    const THROTTLED_FROM: Option<i16> = Some(5);

    fn items(&self) -> usize {
        self.topics.len() + self.topic_names.len()
    }

    fn decide(&self, cx: &mut AdminContext) -> Self::Response {
        self.decide_within(cx, &mut MutationAllowance::default())
    }

    fn decide_within(
        &self,
        cx: &mut AdminContext,
        allowance: &mut MutationAllowance,
    ) -> Self::Response {
        let targets = targets(self);
        let twice = repeated(&targets);
        let look_up = |target: &Target| {
            if twice.contains(target) {
                return (target.clone(), Err(Failure::invalid("Duplicate topic.")));
            }
            match resolve(cx.draft.image(), target) {
                Ok(found) => (found, Ok(())),
                Err(failure) => (target.clone(), Err(failure)),
            }
        };
        let found: Vec<_> = distinct(&targets, |it| it).map(look_up).collect();
        let both_ways = repeated(found.iter().map(|(target, _)| target));
        let results = distinct(&found, |(target, _)| target).map(|(target, found)| {
            let deleted = found.clone().and_then(|()| {
                if both_ways.contains(target) {
                    Err(Failure::invalid("The topic is given by its name and by its id."))
                } else {
                    mutate(cx, allowance, |cx| Ok(admin::delete_topic(cx, TopicId(target.1))?))
                }
            });
            result(target, deleted)
        });
        DeleteTopicsResponse::default().with_responses(results.collect())
    }

    fn fail(&self, failure: &Failure) -> DeleteTopicsResponse {
        let targets = targets(self);
        let results = distinct(&targets, |it| it).map(|it| result(it, Err(failure.clone())));
        DeleteTopicsResponse::default().with_responses(results.collect())
    }
}

fn targets(request: &DeleteTopicsRequest) -> Vec<Target> {
    let named = request.topic_names.iter().map(|name| (Some(name.clone()), Uuid::nil()));
    let either = request.topics.iter().map(|topic| (topic.name.clone(), topic.topic_id));
    named.chain(either).collect()
}

/// Both the name and the id of the topic.
fn resolve(image: &Image, (name, id): &Target) -> Result<Target, Failure> {
    let topic = match (name, id.is_nil()) {
        (Some(name), true) => image.topic_named(name).ok_or_else(|| Failure::unknown_topic(name)),
        (None, false) => image
            .topic(TopicId(*id))
            .ok_or_else(|| Failure::new(ResponseError::UnknownTopicId, "No topic has this id.")),
        _ => Err(Failure::invalid("Give either the topic's name or its id.")),
    }?;
    Ok((Some(topic_name(&topic.name)), topic.id.0))
}

fn result((name, id): &Target, outcome: Result<(), Failure>) -> DeletableTopicResult {
    let (code, message) = Failure::fields(outcome);
    DeletableTopicResult::default()
        .with_name(name.clone())
        .with_topic_id(*id)
        .with_error_code(code)
        .with_error_message(message)
}
