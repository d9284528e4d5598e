//! DescribeQuorum.

use std::ops::RangeInclusive;
use std::time::Duration;

use skidway_controller::ControllerError;
use skidway_controller::api::{Failure, text, topic_name};
use skidway_controller::raft::{MemberStatus, Status};
use skidway_metadata::Topic;
use skidway_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use skidway_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use skidway_protocol::{ResponseError, release};
use skidway_records::Timestamp;
use skidway_security::acl::Operation::Describe;
use skidway_settings::Address;

use super::access::require_cluster;
use super::forward::deadline;
use crate::api::access::{Authorization, Authorizer};
use crate::api::handler::{Api, Call};
use crate::shard::Shard;

impl Api for DescribeQuorumRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        require_cluster(access, Describe, |Failure { code, message }| {
            Self::Response::default().with_error_code(code).with_error_message(message)
        })
    }

    async fn handle(call: &Call, request: Self) -> DescribeQuorumResponse {
        if !asks_for_the_log(&request) {
            return unknown(&request);
        }
        match status(&call.shard).await {
            Ok(status) => describe(&status, call.shard.env.wall_clock(), call.version),
            Err(error) => {
                let Failure { code, message } = error.into();
                DescribeQuorumResponse::default().with_error_code(code).with_error_message(message)
            }
        }
    }
}

/// The quorum's status. A broker that is down has the release with which it last registered.
pub(crate) async fn status(shard: &Shard) -> Result<Status, ControllerError> {
    let deadline = deadline(shard, None);
    let status = shard
        .env
        .on_controller(move |control| async move { control.describe_quorum(deadline).await });
    let mut status = status.await?;
    let view = shard.env.view();
    for it in status.members.iter_mut().filter(|it| it.release.is_none()) {
        let broker = view.image.broker(it.member.node);
        it.release = broker.map(|broker| broker.profile.known_release().into());
    }
    Ok(status)
}

fn asks_for_the_log(request: &DescribeQuorumRequest) -> bool {
    matches!(&request.topics[..], [topic] if topic.topic_name.as_str() == Topic::METADATA_LOG
        && matches!(&topic.partitions[..], [partition] if partition.partition_index == 0))
}

fn unknown(request: &DescribeQuorumRequest) -> DescribeQuorumResponse {
    let message = text("The quorum keeps only partition 0 of __cluster_metadata.");
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            PartitionData::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(ResponseError::UnknownTopicOrPartition.code())
                .with_error_message(Some(message.clone()))
        });
        TopicData::default()
            .with_topic_name(topic.topic_name.clone())
            .with_partitions(partitions.collect())
    });
    DescribeQuorumResponse::default().with_topics(topics.collect())
}

fn describe(status: &Status, now: Timestamp, version: i16) -> DescribeQuorumResponse {
    let members = |votes| status.members.iter().filter(move |it| it.member.votes == votes);
    let replicas = |votes| members(votes).map(|it| replica(it, now, version)).collect();
    let partition = PartitionData::default()
        .with_leader_id(status.leader.0.into())
        .with_leader_epoch(status.term.try_into().unwrap_or(i32::MAX))
        .with_high_watermark(status.committed_end as i64)
        .with_current_voters(replicas(true))
        .with_observers(replicas(false));
    let topic = TopicData::default()
        .with_topic_name(topic_name(Topic::METADATA_LOG))
        .with_partitions(vec![partition]);
    let nodes = members(true).filter(|_| version >= 2).map(node);
    DescribeQuorumResponse::default().with_topics(vec![topic]).with_nodes(nodes.collect())
}

fn replica(status: &MemberStatus, now: Timestamp, version: i16) -> ReplicaState {
    let directory = (version >= 2).then_some(status.member.directory);
    let when =
        |ago: Option<Duration>| ago.map_or(-1, |ago| now.0.saturating_sub(ago.as_millis() as i64));
    let mut replica = ReplicaState::default()
        .with_replica_id(status.member.node.0.into())
        .with_replica_directory_id(directory.unwrap_or_default())
        .with_log_end_offset(status.end as i64)
        .with_last_fetch_timestamp(when(status.heard))
        .with_last_caught_up_timestamp(when(status.caught_up));
    if let Some(name) = &status.release {
        release::write(&mut replica, name);
    }
    replica
}

fn node(status: &MemberStatus) -> Node {
    // A node that runs alone has no peer port.
    let listener = status.member.address.parse().ok().map(|address: Address| {
        Listener::default()
            .with_name(text("CONTROLLER"))
            .with_host(text(&address.host))
            .with_port(address.port)
    });
    Node::default()
        .with_node_id(status.member.node.0.into())
        .with_listeners(listener.into_iter().collect())
}
