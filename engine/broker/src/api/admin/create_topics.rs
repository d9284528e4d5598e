//! CreateTopics.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::BytesMut;
use skidway_controller::admin;
use skidway_controller::api::{AdminRequest, MAX_ITEMS, MutationQuota, Origin, topic_configs};
use skidway_protocol::messages::create_topics_request::CreatableTopic;
use skidway_protocol::messages::create_topics_response::CreatableTopicConfigs;
use skidway_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use skidway_protocol::{LENGTH_SIZE, ResponseError, decode_response, encode_request};
use skidway_security::acl::Operation::{self, Create};
use skidway_settings::Described;

use super::access::topic_denied;
use super::fields::config_name;
use super::forward::forward;
use crate::api::access::Resource::{Cluster, Topic};
use crate::api::access::{Authorization, Authorizer, TOPIC_DENIED};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};
use crate::shard::Shard;

impl Api for CreateTopicsRequest {
    const VERSIONS: RangeInclusive<i16> = Self::SERVED_VERSIONS;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, version: i16) -> Authorization<Self> {
        let mut denied = Self::default();
        if !access.allows(Create, Cluster) {
            denied.topics = access.remove_denied(&mut self.topics, Create, |it| Topic(&it.name));
        }
        let refusals = denied.fail(&topic_denied());
        if self.topics.is_empty() {
            return Authorization::Refuse(refusals);
        }
        let access = access.clone();
        Authorization::<Self>::amend(move |response| {
            for topic in response.topics.iter_mut().filter(|it| it.error_code == 0) {
                if version >= 5 && !access.allows(Operation::DescribeConfigs, Topic(&topic.name)) {
                    (topic.topic_config_error_code, topic.configs) =
                        (TOPIC_DENIED, Some(Vec::new()));
                    (topic.num_partitions, topic.replication_factor) = (-1, -1);
                }
            }
            response.topics.extend(refusals.topics);
        })
    }

    async fn handle(call: &Call, request: Self) -> CreateTopicsResponse {
        let mut response = forward(call, &request, Some(request.timeout_ms)).await;
        if request.topics.len() > MAX_ITEMS && !request.validate_only {
            report_refusal(call, &request).await;
        }
        if call.version >= 5 {
            add_configs(&call.shard, &request, &mut response).await;
        }
        response
    }
}

/// A client whose request made a broker want a topic waits no longer than this for it.
const IMPLICIT_TIMEOUT: Duration = Duration::from_millis(500);

/// A request that names too many topics is refused before it is forwarded. So that the controller
/// knows the names as refused, they go to it in parts that it must refuse too.
async fn report_refusal(call: &Call, request: &CreateTopicsRequest) {
    let too_large = |topic: &CreatableTopic| {
        CreatableTopic::default()
            .with_name(topic.name.clone())
            .with_num_partitions(i32::MAX)
            .with_replication_factor(-1)
    };
    // A cluster could hold no more.
    for part in request.topics.chunks(MAX_ITEMS).take(admin::MAX_PARTITIONS / MAX_ITEMS) {
        let part = CreateTopicsRequest::default().with_topics(part.iter().map(too_large).collect());
        let response = forward(call, &part, Some(request.timeout_ms)).await;
        if response.topics.iter().any(|it| it.error_code == ResponseError::RequestTimedOut.code()) {
            return;
        }
    }
}

/// Creates topics that this broker wants of its own accord. The image shows whether it worked, and
/// the controller's reply, if one came, why not. They count against `quota`.
pub(in crate::api) async fn create_implicitly(
    shard: &Shard,
    topics: Vec<CreatableTopic>,
    quota: Option<MutationQuota>,
) -> Option<CreateTopicsResponse> {
    let request = CreateTopicsRequest::default().with_topics(topics);
    let mut frame = BytesMut::new();
    let version = *CreateTopicsRequest::SERVED_VERSIONS.end();
    let origin = Origin { is_implicit: true, quota }.to_client_id();
    encode_request(&mut frame, version, 0, origin.as_deref(), &request).ok()?;
    let frame = frame.freeze().slice(LENGTH_SIZE..);
    let deadline = shard.env.host.now() + IMPLICIT_TIMEOUT;
    let reply = shard.env.forward(frame, deadline).await;
    let reply = reply.inspect_err(|error| tracing::debug!("topics were not created yet: {error}"));
    Some(decode_response(reply.ok()?, version).ok()?.1)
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
            .with_name(config_name(config.name))
            .with_value(config.value.map(Into::into))
            .with_config_source(config.source as i8)
    };
    for result in response.topics.iter_mut().filter(|it| it.error_code == 0) {
        if let Some(Ok(own)) = asked.get(&result.name).map(|topic| topic_configs(topic)) {
            let replicas = result.replication_factor as usize;
            let described = shard.env.view().settings.describe_topic(own, replicas);
            result.configs = Some(described.into_iter().map(field).collect());
            shard.env.host.system.yield_now().await;
        }
    }
}
