//! Metadata, which also creates topics on first use.

use std::ops::RangeInclusive;

use skidway_controller::admin::{MAX_NEW_PARTITIONS, check_topic_name};
use skidway_controller::api::{distinct, text};
use skidway_metadata::{Broker, Image, Topic};
use skidway_protocol::messages::create_topics_request::CreatableTopic;
use skidway_protocol::messages::metadata_request::MetadataRequestTopic;
use skidway_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponseTopic,
};
use skidway_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use skidway_protocol::{ResponseError, shards};
use skidway_records::{PartitionId, TopicId};
use skidway_security::acl::Operation::{Create, Describe};

use super::access::{filter_cluster_operations, name_of};
use super::create_topics::create_implicitly;
use super::fields::{
    CLUSTER_OPERATIONS, TOPIC_OPERATIONS, absence, cluster_id, controller_id, is_listed,
};
use super::hide_leaders::hide_leaders;
use super::topic_metadata::{Found, describe_topics};
use crate::api::access::Resource::{self, Cluster};
use crate::api::access::{Authorization, Authorizer, TOPIC_DENIED};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};
use crate::shard::Shard;

/// Earlier versions have the field, but Kafka refuses its use.
const FIRST_WITH_IDS: i16 = 12;

impl Api for MetadataRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=13;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, version: i16) -> Authorization<Self> {
        let creates =
            self.allow_auto_topic_creation && access.shard.env.settings.auto_create_topics;
        let shown = access.shard.env.image();
        let check = |asked: &MetadataRequestTopic| match (&asked.name, asked.topic_id) {
            (_, id) if !id.is_nil() => name_of(access, id)
                .map_or(Ok(()), |name| access.check(Describe, Resource::Topic(name))),
            (None, _) => Ok(()),
            (Some(name), _) => access.check(Describe, Resource::Topic(name)).and_then(|()| {
                let would_create = creates && shown.topic_named(name).is_none();
                if would_create && !access.allows(Create, Cluster) {
                    access.check(Create, Resource::Topic(name))
                } else {
                    Ok(())
                }
            }),
        };
        let topics = self.topics.iter_mut();
        let denied =
            Vec::from_iter(topics.flat_map(|all| all.extract_if(.., |it| check(it).is_err())));
        // In version 0, the list that is left would ask for all topics.
        let is_emptied = !denied.is_empty() && self.topics.as_ref().is_some_and(Vec::is_empty);
        let access = access.clone();
        Authorization::<Self>::amend(move |response| {
            response.topics.retain_mut(|topic| {
                let Some(name) = topic.name.as_ref().filter(|it| !it.is_empty()) else {
                    return true;
                };
                access.filter_operations(
                    &mut topic.topic_authorized_operations,
                    Resource::Topic(name),
                );
                !is_emptied && access.allows(Describe, Resource::Topic(name))
            });
            let refusals = distinct(&denied, |it| (&it.name, it.topic_id)).map(|asked| {
                let by_id = !asked.topic_id.is_nil() && version >= 12;
                MetadataResponseTopic::default()
                    .with_error_code(TOPIC_DENIED)
                    .with_name((!by_id).then(|| asked.name.clone().unwrap_or_default()))
                    .with_topic_id(asked.topic_id)
            });
            response.topics.extend(refusals);
            filter_cluster_operations(&access, &mut response.cluster_authorized_operations);
        })
    }

    async fn handle(call: &Call, request: Self) -> MetadataResponse {
        let mut image = call.shard.env.image();
        let wants_owners = shards::asks_owners(&request);
        // Version 0 has no null, and asks for all topics with an empty list.
        let asked = request.topics.filter(|topics| call.version > 0 || !topics.is_empty());
        let mut found = match &asked {
            Some(asked) if !asked.iter().all(|it| is_well_formed(it, call.version)) => {
                return refuse(asked);
            }
            asked => asked.as_ref().map(|asked| look_up(&image, asked)),
        };
        let may_create =
            request.allow_auto_topic_creation && call.shard.env.settings.auto_create_topics;
        if let Some((asked, found)) = asked.zip(found.as_mut()).filter(|_| may_create)
            && create_missing(call, found).await
        {
            // A group's leader that is told of no partitions assigns none, and may never ask again.
            image = call.shard.env.image();
            *found = look_up(&image, &asked);
        }
        let mut topics = describe_topics(call, &image, found).await;
        if request.include_topic_authorized_operations {
            for topic in &mut topics {
                topic.topic_authorized_operations = TOPIC_OPERATIONS;
            }
        }
        hide_unreachable_leaders(call, &image, &mut topics);
        if wants_owners {
            topics.iter_mut().for_each(|it| add_owners(&call.shard, it));
        }
        let brokers = image.brokers().filter(|broker| is_listed(broker));
        let mut response = MetadataResponse::default()
            .with_brokers(brokers.filter_map(|broker| address(call, broker)).collect())
            .with_cluster_id(cluster_id(&image))
            .with_controller_id(controller_id(&image, call.shard.env.node_id()))
            .with_topics(topics);
        if let Some(doubted) = call.doubted_leaderships().await {
            hide_leaders(&mut response, call.shard.env.node_id(), &doubted);
        }
        if request.include_cluster_authorized_operations {
            response.cluster_authorized_operations = CLUSTER_OPERATIONS;
        }
        response
    }
}

fn is_well_formed(topic: &MetadataRequestTopic, version: i16) -> bool {
    if topic.topic_id.is_nil() { topic.name.is_some() } else { version >= FIRST_WITH_IDS }
}

fn refuse(asked: &[MetadataRequestTopic]) -> MetadataResponse {
    let topics = asked.iter().map(|topic| {
        MetadataResponseTopic::default()
            .with_name(Some(topic.name.clone().unwrap_or_default()))
            .with_topic_id(topic.topic_id)
            .with_error_code(ResponseError::InvalidRequest.code())
    });
    MetadataResponse::default().with_topics(topics.collect())
}

fn look_up(image: &Image, asked: &[MetadataRequestTopic]) -> Vec<Found> {
    let by_id = |id| {
        image.topic(TopicId(id)).cloned().ok_or_else(|| {
            let answer = MetadataResponseTopic::default()
                .with_name(None)
                .with_topic_id(id)
                .with_error_code(ResponseError::UnknownTopicId.code());
            Box::new(answer)
        })
    };
    let by_name = |name: &TopicName| {
        image.topic_named(name).cloned().ok_or_else(|| {
            let answer = MetadataResponseTopic::default()
                .with_name(Some(name.clone()))
                .with_is_internal(Topic::is_internal_name(name))
                .with_error_code(absence(name));
            Box::new(answer)
        })
    };
    let keys = asked.iter().map(|topic| {
        let name = topic.name.as_ref().filter(|_| topic.topic_id.is_nil());
        (name, topic.topic_id)
    });
    let keys: Vec<_> = keys.collect();
    let answers =
        distinct(&keys, |key| key).map(|(name, id)| name.map_or_else(|| by_id(*id), by_name));
    answers.collect()
}

/// Returns whether the controller answered, so that this node's image may have more topics now.
async fn create_missing(call: &Call, found: &[Found]) -> bool {
    let settings = &call.shard.env.settings;
    // What this broker was not told is left to the controller's settings.
    let partitions = settings.is_set("num.partitions").then_some(settings.num_partitions);
    let replicas = settings.default_replication_factor.map(|count| count as i16);
    let missing = found
        .iter()
        .filter_map(|found| found.as_ref().err()?.name.as_ref())
        .filter(|name| check_topic_name(name).is_ok() && !Topic::is_internal_name(name));
    let topics = missing.map(|name| {
        CreatableTopic::default()
            .with_name(name.clone())
            .with_num_partitions(partitions.unwrap_or(-1))
            .with_replication_factor(replicas.unwrap_or(-1))
    });
    let at_once = MAX_NEW_PARTITIONS / settings.num_partitions as usize;
    let topics: Vec<_> = topics.take(at_once).collect();
    if topics.is_empty() {
        return false;
    }
    let audit = audit::begin_auto_creation(call, &topics);
    let quota = call.client.mutation_quota(&call.shard.quotas, &call.request);
    let Some(reply) = create_implicitly(&call.shard, topics, quota).await else {
        return false;
    };
    audit.finish(&reply).await;
    true
}

fn add_owners(shard: &Shard, answer: &mut MetadataResponseTopic) {
    let topic = TopicId(answer.topic_id);
    let owner = |index| shard.replicas.topics.owner(PartitionId { topic, index }).ok();
    shards::write_owners(answer, |index| owner(index).map(|shard| shard as u16));
}

fn address(call: &Call, broker: &Broker) -> Option<MetadataResponseBroker> {
    let address = call.address_of(broker)?;
    let entry = MetadataResponseBroker::default()
        .with_node_id(broker.id.0.into())
        .with_host(address.host.into())
        .with_port(address.port.into())
        .with_rack(broker.profile.rack.as_deref().map(text));
    Some(entry)
}

/// A broker that lacks the client's listener is no leader that the client could use.
fn hide_unreachable_leaders(call: &Call, image: &Image, topics: &mut [MetadataResponseTopic]) {
    let error = match call.version {
        ..6 => ResponseError::LeaderNotAvailable,
        _ => ResponseError::ListenerNotFound,
    };
    for broker in image.brokers().filter(|it| call.address_of(it).is_none()) {
        let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        for partition in partitions.filter(|it| it.leader_id == broker.id.0) {
            (partition.error_code, partition.leader_id) = (error.code(), (-1).into());
        }
    }
}
