//! The permissions that it takes to look into a log, or to cut one.

use skidway_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use skidway_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use skidway_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use skidway_protocol::messages::{
    DeleteRecordsRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest,
};
use skidway_security::acl::Operation::{ClusterAction, Delete, Describe};

use super::Resource::{Cluster, Topic};
use super::{Access, Guarded, TOPIC_DENIED, Verdict};

impl Guarded for ListOffsetsRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let denied = access.sift(&mut self.topics, Describe, |it| Topic(&it.name));
        let refusals = denied.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| {
                (ListOffsetsPartitionResponse::default().with_error_code(TOPIC_DENIED))
                    .with_partition_index(it.partition_index)
            });
            (ListOffsetsTopicResponse::default().with_partitions(partitions.collect()))
                .with_name(topic.name)
        });
        Verdict::<Self>::amend(|response| response.topics.extend(refusals))
    }
}

impl Guarded for OffsetForLeaderEpochRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        if access.allows(ClusterAction, Cluster) {
            return Verdict::Pass;
        }
        let denied = access.sift(&mut self.topics, Describe, |it| Topic(&it.topic));
        let refusals = denied.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| {
                (EpochEndOffset::default().with_error_code(TOPIC_DENIED))
                    .with_partition(it.partition)
            });
            (OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()))
                .with_topic(topic.topic)
        });
        Verdict::<Self>::amend(|response| response.topics.extend(refusals))
    }
}

impl Guarded for DeleteRecordsRequest {
    fn vet(&mut self, access: &Access, _: i16) -> Verdict<Self> {
        let denied = access.sift(&mut self.topics, Delete, |it| Topic(&it.name));
        let refusals = denied.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| {
                (DeleteRecordsPartitionResult::default().with_error_code(TOPIC_DENIED))
                    .with_partition_index(it.partition_index)
                    .with_low_watermark(-1)
            });
            (DeleteRecordsTopicResult::default().with_partitions(partitions.collect()))
                .with_name(topic.name)
        });
        Verdict::<Self>::amend(|response| response.topics.extend(refusals))
    }
}
