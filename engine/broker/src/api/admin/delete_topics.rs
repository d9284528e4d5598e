//! DeleteTopics.

use std::ops::RangeInclusive;

use skidway_controller::api::{AdminRequest, Failure, topic_name};
use skidway_protocol::messages::delete_topics_request::DeleteTopicState;
use skidway_protocol::messages::delete_topics_response::DeletableTopicResult;
use skidway_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use skidway_protocol::{ResponseError, Uuid};
use skidway_security::acl::Operation::{Delete, Describe};

use super::access::{merge, name_of, topic_denied};
use super::forward::forward;
use crate::api::access::Resource::{Cluster, Topic};
use crate::api::access::{Authorization, Authorizer};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};

impl Api for DeleteTopicsRequest {
    const VERSIONS: RangeInclusive<i16> = Self::SERVED_VERSIONS;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        if access.allows(Delete, Cluster) {
            return Authorization::Pass;
        }
        let mut refusals = DeleteTopicsResponse::default();
        let mut passes = |name: Option<&TopicName>, id: Uuid| {
            let refusal = refuse_deletion(access, name, id);
            let passes = refusal.is_none();
            refusals.responses.extend(refusal);
            passes
        };
        self.topic_names.retain(|name| passes(Some(name), Uuid::nil()));
        self.topics
            .retain(|DeleteTopicState { name, topic_id, .. }| passes(name.as_ref(), *topic_id));
        let nothing_left = self.topics.is_empty() && self.topic_names.is_empty();
        merge::<Self, _>(nothing_left, refusals, |it| &mut it.responses)
    }

    async fn handle(call: &Call, request: Self) -> DeleteTopicsResponse {
        forward(call, &request, Some(request.timeout_ms)).await
    }
}

fn refuse_deletion(
    access: &Authorizer,
    given: Option<&TopicName>,
    id: Uuid,
) -> Option<DeletableTopicResult> {
    let name = given.map_or_else(|| name_of(access, id), |name| Some(name));
    let is_visible = name.is_some_and(|name| access.allows(Describe, Topic(name)));
    let failure = match name {
        // The controller may know the id already, but we can't tell whose it is.
        None => Failure::bare(ResponseError::UnknownTopicId),
        Some(name) if access.check(Delete, Topic(name)).is_ok() => return None,
        Some(name) if is_visible && access.image().topic_named(name).is_none() => {
            Failure::unknown_topic(name)
        }
        Some(_) => topic_denied(),
    };
    let name = name.filter(|_| is_visible || given.is_some());
    let result = DeletableTopicResult::default().with_name(name.map(topic_name));
    Some(result.with_topic_id(id).with_error_code(failure.code).with_error_message(failure.message))
}
