//! FindCoordinator: the broker that leads a group's partition of `__consumer_offsets`.

use std::ops::RangeInclusive;

use skidway_cluster::{Image, Topic};
use skidway_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use skidway_protocol::messages::find_coordinator_response::Coordinator;
use skidway_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_settings::Settings;

use super::fields::{text, topic_name};
use crate::api::admin::create_implicitly;
use crate::api::{Api, Call};
use crate::coordination::{Rules, coordinator_of};
use crate::groups::GroupRules;
use crate::shard::Shard;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub(super) struct FindCoordinator;

impl Api for FindCoordinator {
    type Request = FindCoordinatorRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=6;

    async fn handle(call: &Call, request: Self::Request) -> FindCoordinatorResponse {
        let shard = &call.shard;
        let is_missing = shard.image().topic_named(Topic::CONSUMER_OFFSETS).is_none();
        if is_missing && request.key_type == GROUP {
            create_offsets_topic(shard).await;
        }
        let image = shard.image();
        let find = |key: StrBytes| match request.key_type {
            GROUP => of_group(call, &image, &key).with_key(key),
            // An error that clients don't retry.
            TRANSACTION => nobody(
                ResponseError::TransactionalIdAuthorizationFailed,
                "This broker has no transactions.",
            )
            .with_key(key),
            _ => nobody(ResponseError::InvalidRequest, "The key type is unknown.").with_key(key),
        };
        let response = FindCoordinatorResponse::default();
        if call.version >= 4 {
            let coordinators = request.coordinator_keys.into_iter().map(find);
            return response.with_coordinators(coordinators.collect());
        }
        let found = find(request.key);
        // Kafka words even its success.
        let message = (found.error_code == 0).then(|| text("NONE"));
        response
            .with_error_code(found.error_code)
            .with_error_message(message.or(found.error_message))
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port)
    }
}

fn of_group(call: &Call, image: &Image, group: &str) -> Coordinator {
    let Some(leader) = coordinator_of::<GroupRules>(image, group) else {
        return nobody(
            ResponseError::CoordinatorNotAvailable,
            "The group's partition has no leader.",
        );
    };
    let address = call.address_of(leader);
    Coordinator::default()
        .with_node_id(leader.id.0.into())
        .with_host(address.host.into())
        .with_port(address.port.into())
}

fn nobody(error: ResponseError, why: &str) -> Coordinator {
    Coordinator::default()
        .with_error_message(Some(text(why)))
        .with_error_code(error.code())
        .with_node_id((-1).into())
        .with_port(-1)
}

async fn create_offsets_topic(shard: &Shard) {
    let reply = create_implicitly(shard, vec![offsets_topic(&shard.settings)]).await;
    let is_refusal = |code| ![0, ResponseError::TopicAlreadyExists.code()].contains(&code);
    if let Some(result) = reply.iter().flat_map(|it| &it.topics).find(|it| is_refusal(it.error_code))
        // Clients ask several times a second.
        && !GroupRules::terms(shard).warned_of_refusal.replace(true)
    {
        let cause = result.error_message.as_deref().unwrap_or_default();
        tracing::warn!(
            ?cause,
            "groups must wait, since __consumer_offsets cannot be created"
        );
    }
}

fn offsets_topic(settings: &Settings) -> CreatableTopic {
    let segment_bytes = settings.offsets_topic_segment_bytes.to_string();
    let configs = [
        ("cleanup.policy", "compact"),
        ("compression.type", "producer"),
        ("segment.bytes", &segment_bytes),
    ];
    let config = |(name, value)| {
        (CreatableTopicConfig::default().with_name(text(name))).with_value(Some(text(value)))
    };
    CreatableTopic::default()
        .with_name(topic_name(Topic::CONSUMER_OFFSETS))
        .with_num_partitions(settings.offsets_topic_partitions)
        .with_replication_factor(settings.offsets_topic_replicas.map_or(-1, |n| n as i16))
        .with_configs(configs.map(config).into())
}
