//! OffsetForLeaderEpoch.

use anyhow::Result;
use skidway_protocol::messages::OffsetForLeaderEpochRequest;
use skidway_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};

use super::setup::{Topic, batch};
use crate::session::Session;

fn request(
    topic: &Topic,
    partitions: &[i32],
    epoch: i32,
    current: i32,
) -> OffsetForLeaderEpochRequest {
    let partition = |&index| {
        OffsetForLeaderPartition::default()
            .with_partition(index)
            .with_leader_epoch(epoch)
            .with_current_leader_epoch(current)
    };
    let topic = OffsetForLeaderTopic::default()
        .with_topic(topic.name.clone())
        .with_partitions(partitions.iter().map(partition).collect());
    OffsetForLeaderEpochRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 2, &[])?;
    s.append(topic, 0, batch(&[0, 1, 2]))?;
    for epoch in [-1, 0, 1] {
        s.ask(&format!("epoch {epoch}"), &request(topic, &[0, 1], epoch, -1))?;
    }
    for current in [0, 1] {
        s.ask(&format!("current epoch {current}"), &request(topic, &[0], 0, current))?;
    }
    s.ask("unknown partitions", &request(topic, &[2, -1], 0, -1))?;
    s.ask("an unknown topic", &request(&s.missing(), &[0], 0, -1))
}

pub(super) fn cluster(s: &mut Session) -> Result<()> {
    let topic = &s.create_on("a", &[&[1, 2], &[2, 1], &[2, 3]])?;
    s.append(topic, 0, batch(&[0, 1, 2]))?;
    s.ask("of a leader, a follower and neither", &request(topic, &[0, 1, 2], 0, -1))?;

    super::elect_leaders::move_leader(s, topic, &[2, 1])?;
    s.node = 2;
    s.ask("a new epoch with no records", &request(topic, &[0], 1, -1))?;
    s.append(topic, 0, batch(&[3]))?;
    for epoch in [0, 1, 2] {
        s.ask(&format!("epoch {epoch}"), &request(topic, &[0], epoch, -1))?;
    }
    s.ask("a stale current epoch", &request(topic, &[0], 0, 0))
}
