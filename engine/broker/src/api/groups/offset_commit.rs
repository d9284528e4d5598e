//! OffsetCommit: how far a group has read. It is answered once flushed on every in-sync replica.

use std::iter::repeat;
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
use crate::api::access::{Authorization, Authorizer, TOPIC_DENIED};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};

impl Api for OffsetCommitRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=9;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let allowed = access.check(Read, Group(&self.group_id));
        let (denied, code) = match allowed {
            Ok(()) => {
                (access.remove_denied(&mut self.topics, Read, |it| Topic(&it.name)), TOPIC_DENIED)
            }
            Err(error) => (std::mem::take(&mut self.topics), error.code()),
        };
        let refusals = reply(&denied, repeat(code));
        if self.topics.is_empty() {
            Authorization::Refuse(refusals)
        } else {
            Authorization::<Self>::amend(|response| response.topics.extend(refusals.topics))
        }
    }

    async fn handle(call: &Call, request: Self) -> OffsetCommitResponse {
        let (request, version) = (Arc::new(request), call.version);
        let (group, asked) = (request.group_id.0.clone(), Arc::clone(&request));
        let coordinators = &call.shard.coordinators;
        let results =
            ask_group(coordinators, group, RequestKind::Write, move |rules, cx, group| {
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
            });
        let results = results.await;
        reply(&request.topics, codes(&results))
    }
}

fn reply(
    topics: &[OffsetCommitRequestTopic],
    mut codes: impl Iterator<Item = i16>,
) -> OffsetCommitResponse {
    let topics = topics.iter().map(|topic| {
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

fn offsets(topic: &OffsetCommitRequestTopic) -> impl Iterator<Item = NewOffset<'_>> {
    topic.partitions.iter().map(|it| {
        let position = (it.committed_offset, it.committed_leader_epoch);
        new_offset(&topic.name, it.partition_index, position, &it.committed_metadata)
    })
}
