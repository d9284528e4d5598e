//! OffsetDelete: forgets a group's offsets in topics that it no longer reads.

use std::ops::RangeInclusive;
use std::sync::Arc;

use skidway_coordinator::driver::{RequestKind, ask_group};
use skidway_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use skidway_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};
use skidway_security::acl::Operation::{Delete, Read};

use super::fields::code;
use crate::api::access::Resource::{Group, Topic};
use crate::api::access::{Authorization, Authorizer, GROUP_DENIED, TOPIC_DENIED};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};

impl Api for OffsetDeleteRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        if access.check(Delete, Group(&self.group_id)).is_err() {
            return Authorization::Refuse(
                OffsetDeleteResponse::default().with_error_code(GROUP_DENIED),
            );
        }
        let denied = access.remove_denied(&mut self.topics, Read, |it| Topic(&it.name));
        let refusals = denied.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| {
                OffsetDeleteResponsePartition::default()
                    .with_error_code(TOPIC_DENIED)
                    .with_partition_index(it.partition_index)
            });
            OffsetDeleteResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        Authorization::<Self>::amend(|response| {
            if response.error_code == 0 {
                response.topics.extend(refusals);
            }
        })
    }

    async fn handle(call: &Call, request: Self) -> OffsetDeleteResponse {
        let (group, topics) = (request.group_id.0, Arc::new(request.topics));
        let asked = Arc::clone(&topics);
        let coordinators = &call.shard.coordinators;
        let results =
            ask_group(coordinators, group, RequestKind::Write, move |rules, cx, group| {
                let partitions = asked.iter().flat_map(|topic| {
                    topic.partitions.iter().map(|it| (topic.name.as_str(), it.partition_index))
                });
                rules.delete_offsets(cx, group, &Vec::from_iter(partitions))
            });
        let mut results = match results.await.flatten() {
            Ok(results) => results.into_iter(),
            Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
        };
        let topics = topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut results);
            let partitions = partitions.map(|(partition, result)| {
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(code(&result))
            });
            OffsetDeleteResponseTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        OffsetDeleteResponse::default().with_topics(topics.collect())
    }
}
