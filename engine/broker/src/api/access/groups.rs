//! The permissions that groups and their offsets take.

use std::collections::BTreeMap;

use skidway_protocol::messages::delete_groups_response::DeletableGroupResult;
use skidway_protocol::messages::find_coordinator_response::Coordinator;
use skidway_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use skidway_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use skidway_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use skidway_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use skidway_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use skidway_protocol::messages::*;
use skidway_protocol::{ResponseError, StrBytes};
use skidway_security::acl::Operation::{ClusterAction, Delete, Describe, Read};

use super::Resource::{Cluster, Group, Topic, TransactionalId};
use super::{Access, GROUP_DENIED, Guarded, TOPIC_DENIED, Verdict, guard_whole};

guard_whole! {
    SyncGroupRequest: Read Group(group_id);
    HeartbeatRequest: Read Group(group_id);
    LeaveGroupRequest: Read Group(group_id);
}

impl Guarded for FindCoordinatorRequest {
    fn vet(&mut self, access: &Access, version: i16) -> Verdict<Self> {
        let kind = self.key_type;
        let check = |key: &str| match kind {
            0 => access.check(Describe, Group(key)),
            1 => access.check(Describe, TransactionalId(key)),
            _ => access.check(ClusterAction, Cluster),
        };
        if version < 4 {
            return Verdict::whole(check(&self.key), |code| {
                (FindCoordinatorResponse::default().with_error_code(code))
                    .with_error_message(Some("Authorization failed.".into()))
                    .with_node_id((-1).into())
                    .with_port(-1)
            });
        }
        let mut refusals = Vec::new();
        self.coordinator_keys.retain(|key| {
            let refuse = |error: &ResponseError| {
                let refusal = Coordinator::default().with_error_code(error.code());
                let refusal = refusal.with_node_id((-1).into()).with_port(-1);
                refusals.push(refusal.with_key(key.clone()));
            };
            check(key).inspect_err(refuse).is_ok()
        });
        // The handler would create the coordinators' topic even for no key.
        if self.coordinator_keys.is_empty() {
            return Verdict::Refuse(FindCoordinatorResponse::default().with_coordinators(refusals));
        }
        Verdict::<Self>::amend(|response| response.coordinators.extend(refusals))
    }
}

impl Guarded for JoinGroupRequest {
    fn vet(&mut self, access: &Access, version: i16) -> Verdict<Self> {
        Verdict::whole(access.check(Read, Group(&self.group_id)), |code| {
            (JoinGroupResponse::default().with_error_code(code))
                .with_protocol_name((version < 7).then(StrBytes::default))
        })
    }
}

impl Guarded for ConsumerGroupHeartbeatRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let mut topics = self.subscribed_topic_names.iter().flatten();
        let allowed = (access.check(Read, Group(&self.group_id)))
            .and_then(|()| topics.try_for_each(|name| access.check(Describe, Topic(name))));
        Verdict::whole(allowed, |code| {
            Self::Response::default().with_error_code(code)
        })
    }
}

impl Guarded for OffsetCommitRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let refuse = |topics: Vec<OffsetCommitRequestTopic>, code| {
            Vec::from_iter(topics.into_iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|it| {
                    (OffsetCommitResponsePartition::default().with_error_code(code))
                        .with_partition_index(it.partition_index)
                });
                (OffsetCommitResponseTopic::default().with_partitions(partitions.collect()))
                    .with_name(topic.name)
            }))
        };
        let refusals = match access.check(Read, Group(&self.group_id)) {
            Ok(()) => refuse(
                access.sift(&mut self.topics, Read, |it| Topic(&it.name)),
                TOPIC_DENIED,
            ),
            Err(_) => refuse(std::mem::take(&mut self.topics), GROUP_DENIED),
        };
        match self.topics.is_empty() {
            true => Verdict::Refuse(OffsetCommitResponse::default().with_topics(refusals)),
            false => Verdict::<Self>::amend(|response| response.topics.extend(refusals)),
        }
    }
}

impl Guarded for OffsetFetchRequest {
    fn vet(&mut self, access: &Access, version: i16) -> Verdict<Self> {
        if version < 8 {
            return vet_fetch_of_one_group(self, access, version);
        }
        let denied = access.sift(&mut self.groups, Describe, |it| Group(&it.group_id));
        let mut hidden: BTreeMap<_, Vec<OffsetFetchRequestTopics>> = BTreeMap::new();
        for group in &mut self.groups {
            let topics = group.topics.iter_mut();
            let denied = topics.flat_map(|all| access.sift(all, Describe, |it| Topic(&it.name)));
            (hidden.entry(group.group_id.clone()).or_default()).extend(denied);
        }
        let refuse_topic = |topic: OffsetFetchRequestTopics| {
            let partitions = topic.partition_indexes.iter().map(|&index| {
                (OffsetFetchResponsePartitions::default().with_error_code(TOPIC_DENIED))
                    .with_partition_index(index)
                    .with_committed_offset(-1)
            });
            (OffsetFetchResponseTopics::default().with_partitions(partitions.collect()))
                .with_name(topic.name)
        };
        let access = access.clone();
        Verdict::<Self>::amend(move |response| {
            for group in response.groups.iter_mut().filter(|it| it.error_code == 0) {
                (group.topics).retain(|it| access.allows(Describe, Topic(&it.name)));
                let hidden = hidden.remove(&group.group_id).unwrap_or_default();
                group.topics.extend(hidden.into_iter().map(refuse_topic));
            }
            response.groups.extend(denied.into_iter().map(|group| {
                (OffsetFetchResponseGroup::default().with_error_code(GROUP_DENIED))
                    .with_group_id(group.group_id)
            }));
        })
    }
}

fn vet_fetch_of_one_group(
    request: &mut OffsetFetchRequest,
    access: &Access,
    version: i16,
) -> Verdict<OffsetFetchRequest> {
    let refuse = |topics: Option<Vec<OffsetFetchRequestTopic>>, code| {
        Vec::from_iter(topics.into_iter().flatten().map(|topic| {
            let partitions = topic.partition_indexes.iter().map(|&index| {
                (OffsetFetchResponsePartition::default().with_error_code(code))
                    .with_partition_index(index)
                    .with_committed_offset(-1)
            });
            (OffsetFetchResponseTopic::default().with_partitions(partitions.collect()))
                .with_name(topic.name)
        }))
    };
    if access.check(Describe, Group(&request.group_id)).is_err() {
        let response = OffsetFetchResponse::default();
        return Verdict::Refuse(match version {
            ..2 => response.with_topics(refuse(request.topics.take(), GROUP_DENIED)),
            _ => response.with_error_code(GROUP_DENIED),
        });
    }
    let topics = request.topics.as_mut();
    let denied = topics.map(|all| access.sift(all, Describe, |it| Topic(&it.name)));
    let (refusals, access) = (refuse(denied, TOPIC_DENIED), access.clone());
    Verdict::<OffsetFetchRequest>::amend(move |response| {
        (response.topics).retain(|it| access.allows(Describe, Topic(&it.name)));
        if response.error_code == 0 || version < 2 {
            response.topics.extend(refusals);
        }
    })
}

impl Guarded for OffsetDeleteRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        if access.check(Delete, Group(&self.group_id)).is_err() {
            return Verdict::Refuse(OffsetDeleteResponse::default().with_error_code(GROUP_DENIED));
        }
        let denied = access.sift(&mut self.topics, Read, |it| Topic(&it.name));
        let refusals = denied.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| {
                (OffsetDeleteResponsePartition::default().with_error_code(TOPIC_DENIED))
                    .with_partition_index(it.partition_index)
            });
            (OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()))
                .with_name(topic.name)
        });
        Verdict::<Self>::amend(|response| {
            if response.error_code == 0 {
                response.topics.extend(refusals);
            }
        })
    }
}

impl Guarded for ListGroupsRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        if access.allows(Describe, Cluster) {
            return Verdict::Pass;
        }
        let access = access.clone();
        Verdict::<Self>::amend(move |response| {
            (response.groups).retain(|it| access.allows(Describe, Group(&it.group_id)));
        })
    }
}

impl Guarded for DescribeGroupsRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let denied = access.sift(&mut self.groups, Describe, |id| Group(id));
        let access = access.clone();
        Verdict::<Self>::amend(move |response| {
            for group in &mut response.groups {
                access.narrow(&mut group.authorized_operations, Group(&group.group_id));
            }
            response.groups.extend(denied.into_iter().map(|id| {
                let refusal = describe_groups_response::DescribedGroup::default();
                refusal.with_group_id(id).with_error_code(GROUP_DENIED)
            }));
        })
    }
}

impl Guarded for ConsumerGroupDescribeRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let denied = access.sift(&mut self.group_ids, Describe, |id| Group(id));
        let refusal = |id, code| {
            let refusal = consumer_group_describe_response::DescribedGroup::default();
            refusal.with_group_id(id).with_error_code(code)
        };
        let access = access.clone();
        Verdict::<Self>::amend(move |response| {
            for group in &mut response.groups {
                access.narrow(&mut group.authorized_operations, Group(&group.group_id));
                let members = group.members.iter();
                let assignments = members.flat_map(|it| [&it.assignment, &it.target_assignment]);
                let topics = assignments.flat_map(|it| &it.topic_partitions);
                let names = Vec::from_iter(topics.map(|it| &it.topic_name));
                if !names
                    .iter()
                    .all(|name| access.allows(Describe, Topic(name)))
                {
                    let why = "The group has topics that the client may not describe.";
                    *group = refusal(group.group_id.clone(), TOPIC_DENIED)
                        .with_error_message(Some(why.into()));
                }
            }
            (response.groups).extend(denied.into_iter().map(|id| refusal(id, GROUP_DENIED)));
        })
    }
}

impl Guarded for DeleteGroupsRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let denied = access.sift(&mut self.groups_names, Delete, |id| Group(id));
        let refusals = denied.into_iter().map(|id| {
            (DeletableGroupResult::default().with_group_id(id)).with_error_code(GROUP_DENIED)
        });
        Verdict::<Self>::amend(|response| response.results.extend(refusals))
    }
}
