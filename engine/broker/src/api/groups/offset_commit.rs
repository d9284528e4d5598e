//! OffsetCommit: how far a group has read. It is answered once flushed on every in-sync replica.

use std::ops::RangeInclusive;
use std::sync::Arc;

use skidway_coordinator::driver::{RequestKind, ask_group};
use skidway_coordinator::{Commit, MemberRef, NewOffset};
use skidway_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use skidway_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use skidway_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use skidway_security::acl::Operation::Read;

use super::fields::{codes, duration, new_offset};
use crate::api::access::Resource::{Group, Topic};
use crate::api::access::{Authorization, Authorize, Authorizer, GROUP_DENIED, TOPIC_DENIED};
use crate::api::handler::{Api, Call};

pub(super) struct OffsetCommit;

impl Api for OffsetCommit {
    type Request = OffsetCommitRequest;
    const VERSIONS: RangeInclusive<i16> = 2..=9;

    async fn handle(call: &Call, request: Self::Request) -> OffsetCommitResponse {
        let (request, version) = (Arc::new(request), call.version);
        let (group, asked) = (request.group_id.0.clone(), Arc::clone(&request));
        let results = ask_group(
            &call.shard.coordinators,
            group,
            RequestKind::Write,
            move |rules, cx, group| {
                let commit = Commit {
                    sender: MemberRef {
                        member: &asked.member_id,
                        instance: asked.group_instance_id.as_deref(),
                        generation: asked.generation_id_or_member_epoch,
                    },
                    supports_epochs: version >= 9,
                    retention: duration(asked.retention_time_ms),
                    producer: None,
                    offsets: &Vec::from_iter(asked.topics.iter().flat_map(offsets)),
                };
                rules.commit(cx, group, &commit)
            },
        );
        let results = results.await;
        let mut codes = codes(&results);
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut codes).map(|(it, code)| {
                OffsetCommitResponsePartition::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(code)
            });
            OffsetCommitResponseTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        OffsetCommitResponse::default().with_topics(topics.collect())
    }
}

impl Authorize for OffsetCommitRequest {
    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let refuse = |topics: Vec<OffsetCommitRequestTopic>, code| {
            Vec::from_iter(topics.into_iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|it| {
                    OffsetCommitResponsePartition::default()
                        .with_error_code(code)
                        .with_partition_index(it.partition_index)
                });
                OffsetCommitResponseTopic::default()
                    .with_partitions(partitions.collect())
                    .with_name(topic.name)
            }))
        };
        let refusals = match access.check(Read, Group(&self.group_id)) {
            Ok(()) => refuse(
                access.remove_denied(&mut self.topics, Read, |it| Topic(&it.name)),
                TOPIC_DENIED,
            ),
            Err(_) => refuse(std::mem::take(&mut self.topics), GROUP_DENIED),
        };
        if self.topics.is_empty() {
            Authorization::Refuse(OffsetCommitResponse::default().with_topics(refusals))
        } else {
            Authorization::<Self>::amend(|response| response.topics.extend(refusals))
        }
    }
}

fn offsets(topic: &OffsetCommitRequestTopic) -> impl Iterator<Item = NewOffset<'_>> {
    topic.partitions.iter().map(|it| {
        let position = (it.committed_offset, it.committed_leader_epoch);
        new_offset(&topic.name, it.partition_index, position, &it.committed_metadata)
    })
}
