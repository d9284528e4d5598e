//! The permissions that reading and changing metadata take. Only what passes here is forwarded to
//! the controller, which trusts its brokers.

use skidway_protocol::messages::delete_topics_request::DeleteTopicState;
use skidway_protocol::messages::delete_topics_response::DeletableTopicResult;
use skidway_protocol::messages::describe_configs_response::DescribeConfigsResult;
use skidway_protocol::messages::describe_topic_partitions_request::TopicRequest;
use skidway_protocol::messages::describe_topic_partitions_response::DescribeTopicPartitionsResponseTopic;
use skidway_protocol::messages::describe_user_scram_credentials_response::DescribeUserScramCredentialsResult;
use skidway_protocol::messages::metadata_request::MetadataRequestTopic;
use skidway_protocol::messages::metadata_response::MetadataResponseTopic;
use skidway_protocol::messages::*;
use skidway_protocol::{ResponseError, Uuid};
use skidway_records::TopicId;
use skidway_security::acl::Operation::{self, Alter, Create, Delete, Describe};

use super::config_resource::TOPIC;
use super::failure::Failure;
use super::fields::{distinct, topic_name};
use super::forward::Change;
use super::*;
use crate::api::access::Resource::{self, Cluster, Group, Topic};
use crate::api::access::{Access, Guarded, TOPIC_DENIED, Verdict, guard_whole};

/// Among the resources that have configs.
const GROUP: i8 = 32;

fn denied(error: ResponseError) -> Failure {
    Failure::new(error, "Authorization failed.")
}

fn topic_denied() -> Failure {
    denied(ResponseError::TopicAuthorizationFailed)
}

/// Guards changes that take the permission to alter the cluster.
macro_rules! guard_changes {
    ($($request:ty: $api:ty;)*) => {$(
        impl Guarded for $request {
            fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
                let refuse = |_| <$api>::fail(self, &denied(Cluster.denial()));
                Verdict::whole(access.check(Alter, Cluster), refuse)
            }
        }
    )*};
}

guard_changes! {
    AlterPartitionReassignmentsRequest: AlterPartitionReassignments;
    UnregisterBrokerRequest: UnregisterBroker;
    UpdateFeaturesRequest: UpdateFeatures;
    CreateAclsRequest: acls::CreateAcls;
    DeleteAclsRequest: acls::DeleteAcls;
    AlterUserScramCredentialsRequest: scram_credentials::AlterUserScramCredentials;
}

/// Guards requests that take a permission on the cluster, and whose replies have one error.
macro_rules! guard_cluster {
    ($($request:ty: $operation:ident;)*) => {$(
        impl Guarded for $request {
            fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
                Verdict::whole(access.check($operation, Cluster), |code| {
                    let message = denied(Cluster.denial()).message;
                    Self::Response::default().with_error_code(code).with_error_message(message)
                })
            }
        }
    )*};
}

guard_cluster! {
    ListPartitionReassignmentsRequest: Describe;
    DescribeQuorumRequest: Describe;
    DescribeAclsRequest: Describe;
    AddRaftVoterRequest: Alter;
    RemoveRaftVoterRequest: Alter;
}

guard_whole! {
    DescribeLogDirsRequest: Describe Cluster;
}

impl Guarded for DescribeClientQuotasRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let refuse = |_| client_quotas::undescribed(denied(Cluster.denial()));
        Verdict::whole(access.check(Operation::DescribeConfigs, Cluster), refuse)
    }
}

impl Guarded for AlterClientQuotasRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let refuse = |_| AlterClientQuotas::fail(self, &denied(Cluster.denial()));
        Verdict::whole(access.check(Operation::AlterConfigs, Cluster), refuse)
    }
}

impl Guarded for ElectLeadersRequest {
    fn vet(&mut self, access: &Access, version: i16) -> Verdict<Self> {
        Verdict::whole(access.check(Alter, Cluster), |code| {
            let response = ElectLeaders::fail(self, &denied(Cluster.denial()));
            response.with_error_code(if version == 0 { 0 } else { code })
        })
    }
}

impl Guarded for DescribeUserScramCredentialsRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        Verdict::whole(access.check(Describe, Cluster), |code| {
            let message = denied(Cluster.denial()).message;
            let results = self.users.iter().flatten().map(|_| {
                (DescribeUserScramCredentialsResult::default().with_error_code(code))
                    .with_error_message(message.clone())
            });
            let response = Self::Response::default().with_results(results.collect());
            response.with_error_code(code).with_error_message(message)
        })
    }
}

impl Guarded for DescribeClusterRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let access = access.clone();
        Verdict::<Self>::amend(move |response| {
            narrow_cluster(&access, &mut response.cluster_authorized_operations);
        })
    }
}

fn narrow_cluster(access: &Access, operations: &mut i32) {
    access.narrow(operations, Cluster);
    if *operations > 0 && !access.allows(Describe, Cluster) {
        *operations = 0;
    }
}

/// The name of the topic with this id. An unknown id is nobody's secret.
fn name_of(access: &Access, id: Uuid) -> Option<&str> {
    Some(&access.image().topic(TopicId(id))?.name)
}

impl Guarded for MetadataRequest {
    fn vet(&mut self, access: &Access, version: i16) -> Verdict<Self> {
        let creates = self.allow_auto_topic_creation && access.shard.settings.auto_create_topics;
        let shown = access.shard.image();
        let check = |asked: &MetadataRequestTopic| match (&asked.name, asked.topic_id) {
            (_, id) if !id.is_nil() => {
                name_of(access, id).map_or(Ok(()), |name| access.check(Describe, Topic(name)))
            }
            (None, _) => Ok(()),
            (Some(name), _) => access.check(Describe, Topic(name)).and_then(|()| {
                let would_create = creates && shown.topic_named(name).is_none();
                match would_create && !access.allows(Create, Cluster) {
                    true => access.check(Create, Topic(name)),
                    false => Ok(()),
                }
            }),
        };
        let topics = self.topics.iter_mut();
        let denied =
            Vec::from_iter(topics.flat_map(|all| all.extract_if(.., |it| check(it).is_err())));
        // In version 0, the list that is left would ask for all topics.
        let is_emptied = !denied.is_empty() && self.topics.as_ref().is_some_and(Vec::is_empty);
        let access = access.clone();
        Verdict::<Self>::amend(move |response| {
            response.topics.retain_mut(|topic| {
                let Some(name) = topic.name.as_ref().filter(|it| !it.is_empty()) else {
                    return true;
                };
                access.narrow(&mut topic.topic_authorized_operations, Topic(name));
                !is_emptied && access.allows(Describe, Topic(name))
            });
            let refusals = distinct(&denied, |it| (&it.name, it.topic_id)).map(|asked| {
                let by_id = !asked.topic_id.is_nil() && version >= 12;
                (MetadataResponseTopic::default().with_error_code(TOPIC_DENIED))
                    .with_name((!by_id).then(|| asked.name.clone().unwrap_or_default()))
                    .with_topic_id(asked.topic_id)
            });
            response.topics.extend(refusals);
            narrow_cluster(&access, &mut response.cluster_authorized_operations);
        })
    }
}

impl Guarded for DescribeTopicPartitionsRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let from = self.cursor.as_ref().map(|it| it.topic_name.clone());
        let (from, mut denied) = (from.unwrap_or_default(), Vec::new());
        // A cursor that is not among the topics named is the handler's to refuse.
        let is_sound = self.topics.is_empty() || self.topics.iter().any(|it| it.name == from);
        if self.topics.is_empty() {
            let image = access.shard.image();
            let visible = (image.topics()).filter(|it| access.allows(Describe, Topic(&it.name)));
            let asked = visible.map(|it| TopicRequest::default().with_name(topic_name(&it.name)));
            self.topics.extend(asked);
        } else {
            denied = access.sift(&mut self.topics, Describe, |it| Topic(&it.name));
        }
        if is_sound && self.topics.iter().all(|it| it.name != from) {
            self.cursor = None;
            self.topics.retain(|it| it.name > from);
        }
        let denied = denied.into_iter().filter(move |it| it.name >= from);
        let refusals = denied.map(|topic| {
            (DescribeTopicPartitionsResponseTopic::default().with_error_code(TOPIC_DENIED))
                .with_name(Some(topic.name))
        });
        // An empty list would ask for all topics.
        if self.topics.is_empty() {
            return Verdict::Refuse(Self::Response::default().with_topics(refusals.collect()));
        }
        let access = access.clone();
        Verdict::<Self>::amend(move |response| {
            for topic in &mut response.topics {
                let name = topic.name.as_ref().map_or("", |name| name);
                access.narrow(&mut topic.topic_authorized_operations, Topic(name));
            }
            response.topics.extend(refusals);
        })
    }
}

/// Adds `refusals`, a reply for what was taken out, to the `list` of the reply for what is left.
/// With nothing left, the controller is not troubled.
fn merge<R: Guarded, T: 'static>(
    nothing_left: bool,
    mut refusals: R::Response,
    list: fn(&mut R::Response) -> &mut Vec<T>,
) -> Verdict<R>
where
    R::Response: 'static,
{
    match nothing_left {
        true => Verdict::Refuse(refusals),
        false => Verdict::amend(move |response| list(response).append(list(&mut refusals))),
    }
}

impl Guarded for CreateTopicsRequest {
    fn vet(&mut self, access: &Access, version: i16) -> Verdict<Self> {
        let mut denied = Self::default();
        if !access.allows(Create, Cluster) {
            denied.topics = access.sift(&mut self.topics, Create, |it| Topic(&it.name));
        }
        let refusals = CreateTopics::fail(&denied, &topic_denied());
        if self.topics.is_empty() {
            return Verdict::Refuse(refusals);
        }
        let access = access.clone();
        Verdict::<Self>::amend(move |response| {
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
}

impl Guarded for DeleteTopicsRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        if access.allows(Delete, Cluster) {
            return Verdict::Pass;
        }
        let mut refusals = DeleteTopicsResponse::default();
        let mut passes = |name: Option<&TopicName>, id: Uuid| {
            let refusal = refuse_deletion(access, name, id);
            let passes = refusal.is_none();
            refusals.responses.extend(refusal);
            passes
        };
        (self.topic_names).retain(|name| passes(Some(name), Uuid::nil()));
        (self.topics)
            .retain(|DeleteTopicState { name, topic_id, .. }| passes(name.as_ref(), *topic_id));
        let nothing_left = self.topics.is_empty() && self.topic_names.is_empty();
        merge::<Self, _>(nothing_left, refusals, |it| &mut it.responses)
    }
}

fn refuse_deletion(
    access: &Access,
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
    Some(
        (result.with_topic_id(id).with_error_code(failure.code))
            .with_error_message(failure.message),
    )
}

impl Guarded for CreatePartitionsRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let denied = access.sift(&mut self.topics, Alter, |it| Topic(&it.name));
        let denied = Self::default().with_topics(denied);
        let refusals = CreatePartitions::fail(&denied, &Failure::bare(Topic("").denial()));
        merge::<Self, _>(self.topics.is_empty(), refusals, |it| &mut it.results)
    }
}

/// Whose permissions govern a resource's configs.
fn configured(kind: i8, name: &str) -> Resource<'_> {
    match kind {
        TOPIC => Topic(name),
        GROUP => Group(name),
        _ => Cluster,
    }
}

impl Guarded for DescribeConfigsRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let refused = access.sift(&mut self.resources, Operation::DescribeConfigs, |it| {
            configured(it.resource_type, &it.resource_name)
        });
        let refusals = refused.into_iter().map(|it| {
            let Failure { code, message } = denied(configured(it.resource_type, "").denial());
            (DescribeConfigsResult::default().with_error_code(code))
                .with_error_message(message)
                .with_resource_type(it.resource_type)
                .with_resource_name(it.resource_name)
        });
        Verdict::<Self>::amend(|response| response.results.extend(refusals))
    }
}

macro_rules! guard_configs {
    ($($request:ty: $api:ty;)*) => {$(
        impl Guarded for $request {
            fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
                let refused = access.sift(&mut self.resources, Operation::AlterConfigs, |it| {
                    configured(it.resource_type, &it.resource_name)
                });
                let refused = Self::default().with_resources(refused);
                let mut refusals = <$api>::fail(&refused, &topic_denied());
                for refusal in &mut refusals.responses {
                    refusal.error_code = configured(refusal.resource_type, "").denial().code();
                }
                merge::<Self, _>(self.resources.is_empty(), refusals, |it| &mut it.responses)
            }
        }
    )*};
}

guard_configs! {
    AlterConfigsRequest: AlterConfigs;
    IncrementalAlterConfigsRequest: IncrementalAlterConfigs;
}
