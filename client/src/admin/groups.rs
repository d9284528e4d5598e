//! Groups and their members.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use futures::future::try_join_all;
use skidway_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest,
    GroupId, ListGroupsRequest, consumer_group_describe_response, describe_groups_response,
};
use skidway_protocol::{ApiRequest, ResponseError, StrBytes};

use super::{Admin, check, only};
use crate::cluster::CoordinatorKey;
use crate::consumer::decode_assignment;
use crate::network::Route;
use crate::types::text;
use crate::{Error, ErrorKind, Result, TopicPartition};

/// A summary of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupListing {
    /// Its name.
    pub id: String,
    /// The broker's name for it: `Stable`, `Empty`, `PreparingRebalance`, `Reconciling` and so on.
    pub state: String,
    /// The protocol that its members join by: `classic` or `consumer`, or one of Kafka's others.
    pub protocol: String,
    /// The broker that coordinates it.
    pub coordinator: i32,
}

/// A group and its members.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// Its name.
    pub id: String,
    /// As in [`GroupListing::state`].
    pub state: String,
    /// As in [`GroupListing::protocol`].
    pub protocol: String,
    /// The assignor in use, such as `range`.
    pub assignor: Option<String>,
    /// The broker that coordinates it.
    pub coordinator: i32,
    /// In order of id.
    pub members: Vec<Member>,
}

/// A member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Its member id.
    pub id: String,
    /// Its `group.instance.id`.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// Where it connects from.
    pub host: String,
    /// Its assigned partitions, in order. Empty unless it is a consumer.
    pub partitions: Vec<TopicPartition>,
}

impl Member {
    fn new(
        id: &str,
        instance_id: &Option<StrBytes>,
        client_id: &str,
        host: &str,
        mut partitions: Vec<TopicPartition>,
    ) -> Self {
        partitions.sort();
        Self {
            id: id.into(),
            instance_id: instance_id.as_deref().map(String::from),
            client_id: client_id.into(),
            // Java puts a slash before an address that has no host name.
            host: host.trim_start_matches('/').into(),
            partitions,
        }
    }

    fn classic(it: &describe_groups_response::DescribedGroupMember, is_consumer: bool) -> Self {
        let assignment = is_consumer.then(|| decode_assignment(&it.member_assignment).ok());
        let partitions = assignment.flatten().unwrap_or_default();
        Self::new(&it.member_id, &it.group_instance_id, &it.client_id, &it.client_host, partitions)
    }

    fn consumer(it: &consumer_group_describe_response::Member) -> Self {
        let partitions = it.assignment.topic_partitions.iter().flat_map(|topic| {
            let name = topic.topic_name.as_str();
            topic.partitions.iter().map(move |&index| TopicPartition::new(name, index))
        });
        let partitions = partitions.collect();
        Self::new(&it.member_id, &it.instance_id, &it.client_id, &it.client_host, partitions)
    }
}

pub(super) fn group_id(id: &str) -> GroupId {
    GroupId(text(id))
}

pub(super) fn about(group: &str, error: Error) -> Error {
    error.context(format!("group {group:?}"))
}

impl Admin {
    /// Every group, in order of name. It fails unless every live broker answers.
    pub async fn groups(&self) -> Result<Vec<GroupListing>> {
        let attempt = || async {
            let brokers = Vec::from_iter(self.client.refreshed().await?.brokers.keys().copied());
            try_join_all(brokers.into_iter().map(|id| self.groups_at(id))).await
        };
        let groups = self.with_retries(attempt).await?.into_iter().flatten();
        // Two brokers may list one whose coordinator is changing.
        let groups = BTreeMap::from_iter(groups.map(|group| (group.id.clone(), group)));
        Ok(groups.into_values().collect())
    }

    async fn groups_at(&self, coordinator: i32) -> Result<Vec<GroupListing>> {
        let (route, request) = (Route::general(coordinator), ListGroupsRequest::default());
        let response = self.client.call(route, 4..=5, |_| request).await?;
        Error::check(response.error_code, None)?;
        let groups = response.groups.iter().map(|group| GroupListing {
            id: group.group_id.as_str().into(),
            state: group.group_state.to_string(),
            protocol: match group.group_type.as_str() {
                "" => "classic".into(),
                other => other.to_lowercase(),
            },
            coordinator,
        });
        Ok(groups.collect())
    }

    /// One group, or [`ErrorKind::NotFound`].
    pub async fn group(&self, id: &str) -> Result<Group> {
        let attempt = || async {
            let coordinator = self.client.coordinator(&CoordinatorKey::Group(id.into())).await?;
            let may_be_classic = [ErrorKind::NotFound, ErrorKind::Unsupported];
            match self.consumer_group(id, coordinator).await {
                Err(it) if may_be_classic.contains(&it.kind()) => {
                    self.classic_group(id, coordinator).await
                }
                outcome => outcome,
            }
        };
        let mut group = self.with_retries(attempt).await.map_err(|it| about(id, it))?;
        group.members.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(group)
    }

    async fn consumer_group(&self, id: &str, coordinator: i32) -> Result<Group> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(id)]);
        let called = self.call_group(id, 0..=1, request, |response| {
            response.groups.first().map_or(0, |it| it.error_code)
        });
        let it = only(called.await?.groups)?;
        check(it.error_code, &it.error_message)?;
        Ok(Group {
            id: id.into(),
            state: it.group_state.to_string(),
            protocol: "consumer".into(),
            assignor: (!it.assignor_name.is_empty()).then(|| it.assignor_name.to_string()),
            coordinator,
            members: it.members.iter().map(Member::consumer).collect(),
        })
    }

    async fn classic_group(&self, id: &str, coordinator: i32) -> Result<Group> {
        let request = DescribeGroupsRequest::default().with_groups(vec![group_id(id)]);
        let called = self.call_group(id, 0..=6, request, |response| {
            response.groups.first().map_or(0, |it| it.error_code)
        });
        let it = only(called.await?.groups)?;
        check(it.error_code, &it.error_message)?;
        // Before version 6, a group that does not exist has this state and no error.
        if it.group_state.as_str() == "Dead" {
            return Err(Error::broker(ResponseError::GroupIdNotFound.code(), None));
        }
        let member = |member| Member::classic(member, it.protocol_type.as_str() == "consumer");
        Ok(Group {
            id: id.into(),
            state: it.group_state.to_string(),
            protocol: "classic".into(),
            assignor: (!it.protocol_data.is_empty()).then(|| it.protocol_data.to_string()),
            coordinator,
            members: it.members.iter().map(member).collect(),
        })
    }

    /// Deletes a group that has no members, with its offsets.
    pub async fn delete_group(&self, id: &str) -> Result<()> {
        let attempt = || async {
            let request = DeleteGroupsRequest::default().with_groups_names(vec![group_id(id)]);
            let code = |it: &DeleteGroupsResponse| it.results.first().map_or(0, |it| it.error_code);
            let response = self.call_group(id, 0..=2, request, code).await?;
            Error::check(only(response.results)?.error_code, None)
        };
        self.with_retries(attempt).await.map_err(|it| about(id, it))
    }

    /// Sends a request to a group's coordinator once. `code` finds the error code in the reply,
    /// which may say that the coordinator has moved.
    pub(super) async fn call_group<R: ApiRequest + Send>(
        &self,
        id: &str,
        versions: RangeInclusive<i16>,
        request: R,
        code: fn(&R::Response) -> i16,
    ) -> Result<R::Response> {
        let key = CoordinatorKey::Group(id.into());
        self.client.call_coordinator(&key, Duration::ZERO, versions, |_| request, code).await
    }
}
