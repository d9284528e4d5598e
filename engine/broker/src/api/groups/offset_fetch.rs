//! OffsetFetch: a group's committed offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use futures::{StreamExt, stream};
use skidway_coordinator::driver::{RequestKind, ask_group};
use skidway_coordinator::{MemberRef, Offsets};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use skidway_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use skidway_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};
use skidway_records::{LeaderEpoch, Offset};
use skidway_security::acl::Operation::Describe;

use super::fields::{distinct, text, topic_name};
use crate::api::access::Resource::{Group, Topic};
use crate::api::access::{Authorization, Authorizer, GROUP_DENIED, TOPIC_DENIED};
use crate::api::handler::{Api, Call};

/// Each group waits for a round trip to its coordinator's followers, which these many share.
const GROUPS_AT_ONCE: usize = 256;

impl Api for OffsetFetchRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=9;

    fn authorize(&mut self, access: &Authorizer, version: i16) -> Authorization<Self> {
        if version < 8 {
            return authorize_one_group(self, access, version);
        }
        let denied = access.remove_denied(&mut self.groups, Describe, |it| Group(&it.group_id));
        let mut hidden: BTreeMap<_, Vec<OffsetFetchRequestTopics>> = BTreeMap::new();
        for group in &mut self.groups {
            let topics = group.topics.iter_mut();
            let denied =
                topics.flat_map(|all| access.remove_denied(all, Describe, |it| Topic(&it.name)));
            hidden.entry(group.group_id.clone()).or_default().extend(denied);
        }
        let refuse_topic = |topic: OffsetFetchRequestTopics| {
            let partitions = topic.partition_indexes.iter().map(|&index| {
                OffsetFetchResponsePartitions::default()
                    .with_error_code(TOPIC_DENIED)
                    .with_partition_index(index)
                    .with_committed_offset(-1)
            });
            OffsetFetchResponseTopics::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        };
        let access = access.clone();
        Authorization::<Self>::amend(move |response| {
            for group in response.groups.iter_mut().filter(|it| it.error_code == 0) {
                group.topics.retain(|it| access.allows(Describe, Topic(&it.name)));
                let hidden = hidden.remove(&group.group_id).unwrap_or_default();
                group.topics.extend(hidden.into_iter().map(refuse_topic));
            }
            response.groups.extend(denied.into_iter().map(|group| {
                OffsetFetchResponseGroup::default()
                    .with_error_code(GROUP_DENIED)
                    .with_group_id(group.group_id)
            }));
        })
    }

    async fn handle(call: &Call, request: Self) -> OffsetFetchResponse {
        if call.version < 8 {
            return fetch_one_group(call, request).await;
        }
        let groups = stream::iter(distinct(&request.groups, |group| &group.group_id))
            .map(|group| fetch(call, group.clone(), request.require_stable))
            .buffered(GROUPS_AT_ONCE);
        let groups = groups.collect().await;
        OffsetFetchResponse::default().with_groups(groups)
    }
}

fn authorize_one_group(
    request: &mut OffsetFetchRequest,
    access: &Authorizer,
    version: i16,
) -> Authorization<OffsetFetchRequest> {
    let refuse = |topics: Option<Vec<OffsetFetchRequestTopic>>, code| {
        Vec::from_iter(topics.into_iter().flatten().map(|topic| {
            let partitions = topic.partition_indexes.iter().map(|&index| {
                OffsetFetchResponsePartition::default()
                    .with_error_code(code)
                    .with_partition_index(index)
                    .with_committed_offset(-1)
            });
            OffsetFetchResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        }))
    };
    if access.check(Describe, Group(&request.group_id)).is_err() {
        let response = OffsetFetchResponse::default();
        return Authorization::Refuse(match version {
            ..2 => response.with_topics(refuse(request.topics.take(), GROUP_DENIED)),
            _ => response.with_error_code(GROUP_DENIED),
        });
    }
    let topics = request.topics.as_mut();
    let denied = topics.map(|all| access.remove_denied(all, Describe, |it| Topic(&it.name)));
    let (refusals, access) = (refuse(denied, TOPIC_DENIED), access.clone());
    Authorization::<OffsetFetchRequest>::amend(move |response| {
        response.topics.retain(|it| access.allows(Describe, Topic(&it.name)));
        if response.error_code == 0 || version < 2 {
            response.topics.extend(refusals);
        }
    })
}

/// If only `stable` offsets will do, one that a transaction may yet change is an error.
async fn fetch(
    call: &Call,
    asked: OffsetFetchRequestGroup,
    stable: bool,
) -> OffsetFetchResponseGroup {
    let group = asked.group_id.0.clone();
    let response = OffsetFetchResponseGroup::default().with_group_id(asked.group_id.clone());
    let (coordinators, kind) = (&call.shard.coordinators, RequestKind::ConfirmedRead);
    let topics = ask_group(coordinators, group, kind, move |rules, _, group| {
        let sender = MemberRef {
            member: asked.member_id.as_deref().unwrap_or_default(),
            instance: None,
            generation: asked.member_epoch,
        };
        rules.offsets(group, sender).map(|offsets| match &asked.topics {
            Some(topics) => chosen(offsets, topics, stable),
            None => all(offsets, stable),
        })
    });
    match topics.await.flatten() {
        Ok(topics) => response.with_topics(topics),
        Err(error) => response.with_error_code(error.code()),
    }
}

/// Each partition is answered once, so that a reply is no larger than its request and the group.
fn chosen(
    offsets: &Offsets,
    topics: &[OffsetFetchRequestTopics],
    stable: bool,
) -> Vec<OffsetFetchResponseTopics> {
    let mut seen = BTreeSet::new();
    let answers = topics.iter().map(|asked| {
        let indexes = asked.partition_indexes.iter().copied();
        let partitions = indexes.filter(|&index| seen.insert((&asked.name, index)));
        let found = partitions.map(|index| partition(offsets, &asked.name, index, stable));
        topic(asked.name.clone(), found)
    });
    answers.collect()
}

fn all(offsets: &Offsets, stable: bool) -> Vec<OffsetFetchResponseTopics> {
    let topics = offsets.topics().map(|(name, partitions)| {
        let found = partitions.keys().map(|&index| partition(offsets, name, index, stable));
        topic(topic_name(name), found)
    });
    topics.collect()
}

fn topic(
    name: TopicName,
    partitions: impl Iterator<Item = OffsetFetchResponsePartitions>,
) -> OffsetFetchResponseTopics {
    OffsetFetchResponseTopics::default().with_name(name).with_partitions(partitions.collect())
}

fn partition(
    offsets: &Offsets,
    topic: &str,
    index: i32,
    stable: bool,
) -> OffsetFetchResponsePartitions {
    let is_unstable = stable && offsets.is_pending(topic, index);
    let committed = offsets.get(topic, index).filter(|_| !is_unstable);
    OffsetFetchResponsePartitions::default()
        .with_error_code(if is_unstable { ResponseError::UnstableOffsetCommit.code() } else { 0 })
        .with_partition_index(index)
        .with_committed_offset(Offset::to_wire(committed.map(|it| it.offset)))
        .with_committed_leader_epoch(LeaderEpoch::to_wire(committed.and_then(|it| it.leader_epoch)))
        .with_metadata(Some(text(committed.map_or("", |it| &it.metadata))))
}

/// The versions from before a request could name several groups.
async fn fetch_one_group(call: &Call, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let topics = request.topics.map(|topics| {
        Vec::from_iter(topics.into_iter().map(|topic| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name)
                .with_partition_indexes(topic.partition_indexes)
        }))
    });
    let asked = OffsetFetchRequestGroup::default().with_group_id(request.group_id);
    let mut group = fetch(call, asked.with_topics(topics.clone()), request.require_stable).await;
    if group.error_code != 0 && call.version < 2 {
        // It has no field for the group's error, so every partition carries it.
        group.topics = chosen(&Offsets::default(), &topics.unwrap_or_default(), false);
    }
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(match group.error_code {
                    0 => partition.error_code,
                    code => code,
                })
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_topics(topics.collect()).with_error_code(group.error_code)
}
