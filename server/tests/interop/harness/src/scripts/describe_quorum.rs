//! DescribeQuorum.

use anyhow::Result;
use skidway_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use skidway_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};

use super::setup::text;
use crate::session::Session;

const METADATA: &str = "__cluster_metadata";

fn request(name: &str, partition: i32) -> DescribeQuorumRequest {
    let partition = PartitionData::default().with_partition_index(partition);
    let topic =
        TopicData::default().with_topic_name(text(name).into()).with_partitions(vec![partition]);
    DescribeQuorumRequest::default().with_topics(vec![topic])
}

pub(super) fn of_metadata() -> DescribeQuorumRequest {
    request(METADATA, 0)
}

/// Who leads, and how long the log is, differ from one cluster to another.
fn normalize(s: &mut Session, reply: &mut DescribeQuorumResponse) {
    let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
    for partition in partitions.filter(|partition| partition.high_watermark > 0) {
        s.alias("high_watermark", partition.high_watermark, "an offset");
        s.alias("leader_epoch", partition.leader_epoch.max(1), "an epoch");
        for voter in &partition.current_voters {
            s.alias("leader_id", voter.replica_id, "a voter");
            s.alias("log_end_offset", voter.log_end_offset.max(1), "an offset");
        }
    }
    for listener in reply.nodes.iter().flat_map(|node| &node.listeners) {
        s.alias("port", listener.port.max(1), "a port");
    }
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    s.wait_until("every voter has caught up once", |s| {
        let reply = s.call(1, &of_metadata())?;
        let mut voters = reply.topics[0].partitions[0].current_voters.iter();
        Ok(voters.all(|voter| voter.last_caught_up_timestamp > 0))
    })?;
    for node in s.nodes() {
        s.node = node;
        s.ask_and(&format!("from node {node}"), &of_metadata(), normalize)?;
    }
    s.ask("another partition", &request(METADATA, 1))?;
    s.ask("another topic", &request("barrier", 0))?;
    s.ask("no topics", &DescribeQuorumRequest::default())
}
