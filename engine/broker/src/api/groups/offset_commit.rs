//! OffsetCommit: how far a group has read. It is answered once flushed on every in-sync replica.

use std::ops::RangeInclusive;
use std::sync::Arc;

use skidway_coordinator::{Claim, Commit, NewOffset};
use skidway_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use skidway_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use skidway_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use skidway_records::{LeaderEpoch, Offset};

use super::fields::{code, duration};
use crate::api::{Api, Call};
use crate::groups::{Access, ask};

pub(super) struct OffsetCommit;

impl Api for OffsetCommit {
    type Request = OffsetCommitRequest;
    const VERSIONS: RangeInclusive<i16> = 2..=9;

    async fn handle(call: &Call, request: Self::Request) -> OffsetCommitResponse {
        let (request, version) = (Arc::new(request), call.version);
        let (group, asked) = (request.group_id.0.clone(), Arc::clone(&request));
        let results = ask(
            &call.shard,
            group,
            Access::Write,
            move |rules, cx, group| {
                let commit = Commit {
                    claim: Claim {
                        member: &asked.member_id,
                        instance: asked.group_instance_id.as_deref(),
                        generation: asked.generation_id_or_member_epoch,
                    },
                    knows_epochs: version >= 9,
                    retention: duration(asked.retention_time_ms),
                    producer: None,
                    offsets: &Vec::from_iter(asked.topics.iter().flat_map(offsets)),
                };
                rules.commit(cx, group, &commit)
            },
        );
        let results = results.await;
        let mut each = results.iter().flatten();
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|partition| {
                OffsetCommitResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(each.next().map_or(code(&results), code))
            });
            OffsetCommitResponseTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        OffsetCommitResponse::default().with_topics(topics.collect())
    }
}

fn offsets(topic: &OffsetCommitRequestTopic) -> impl Iterator<Item = NewOffset<'_>> {
    topic.partitions.iter().map(|partition| NewOffset {
        topic: &topic.name,
        partition: partition.partition_index,
        offset: Offset(partition.committed_offset),
        leader_epoch: LeaderEpoch::from_wire(partition.committed_leader_epoch),
        metadata: partition.committed_metadata.as_deref().unwrap_or_default(),
    })
}
