//! AlterPartitionReassignments and ListPartitionReassignments.

use anyhow::Result;
use skidway_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use skidway_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use skidway_protocol::messages::{
    AlterPartitionReassignmentsRequest, ListPartitionReassignmentsRequest,
};

use super::alter_configs::{SET, edits};
use super::describe_configs::{BROKER, TOPIC};
use super::setup::{Topic, batch, records};
use super::{fetch, metadata};
use crate::session::Session;

pub(super) fn request(
    topic: &Topic,
    partition: i32,
    replicas: Option<&[i32]>,
) -> AlterPartitionReassignmentsRequest {
    let replicas = replicas.map(|replicas| replicas.iter().map(|&id| id.into()).collect());
    let partition =
        ReassignablePartition::default().with_partition_index(partition).with_replicas(replicas);
    let topic =
        ReassignableTopic::default().with_name(topic.name.clone()).with_partitions(vec![partition]);
    AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])
}

fn listing(topic: &Topic, partitions: &[i32]) -> ListPartitionReassignmentsRequest {
    let topic = ListPartitionReassignmentsTopics::default()
        .with_name(topic.name.clone())
        .with_partition_indexes(partitions.into());
    ListPartitionReassignmentsRequest::default().with_topics(Some(vec![topic]))
}

pub(super) fn alter(s: &mut Session) -> Result<()> {
    let topic = &s.create_on("a", &[&[1, 2]])?;
    s.append(topic, 0, batch(&[0, 1]))?;
    s.ask("an unknown topic", &request(&s.missing(), 0, Some(&[1])))?;
    s.ask("an unknown partition", &request(topic, 1, Some(&[1])))?;
    s.ask("an unknown broker", &request(topic, 0, Some(&[1, 7])))?;
    s.ask("a broker twice", &request(topic, 0, Some(&[1, 1])))?;
    s.ask("no brokers", &request(topic, 0, Some(&[])))?;
    s.ask("nothing to cancel", &request(topic, 0, None))?;
    s.ask("no change", &request(topic, 0, Some(&[1, 2])))?;
    if s.version >= 1 {
        let wider = request(topic, 0, Some(&[1, 2, 3])).with_allow_replication_factor_change(false);
        s.ask("a forbidden change of factor", &wider)?;
    }
    s.ask("reordering", &request(topic, 0, Some(&[2, 1])))?;
    metadata::note(s, "after reordering", &topic.name)?;

    s.ask("moving", &request(topic, 0, Some(&[3, 2])))?;
    s.wait_until("the move ends", |s| Ok(s.call(0, &listing(topic, &[0]))?.topics.is_empty()))?;
    metadata::note(s, "after moving", &topic.name)?;
    s.node = 3;
    fetch::note_log(s, "the new replica's log", topic, 0)
}

/// A throttle keeps the reassignment going for long enough to look at it.
pub(super) fn list(s: &mut Session) -> Result<()> {
    let topic = &s.create_on("a", &[&[1, 2], &[1, 2]])?;
    let all = ListPartitionReassignmentsRequest::default();
    s.ask("none", &all)?;

    let large = records(&[0; 40_000]).finish().into_bytes();
    for _ in 0..8 {
        s.append(topic, 0, large.clone())?;
    }
    for side in ["leader", "follower"] {
        let replicas = format!("{side}.replication.throttled.replicas");
        s.call(1, &edits((TOPIC, &topic.name), &[(SET, &replicas, Some("*"))]))?;
        for node in s.nodes() {
            s.node = node;
            let rate = format!("{side}.replication.throttled.rate");
            s.call(1, &edits((BROKER, &node.to_string()), &[(SET, &rate, Some("1000"))]))?;
        }
    }
    s.settle()?;
    s.call(0, &request(topic, 0, Some(&[3, 1])))?;

    s.ask("all", &all)?;
    s.ask("moving, still and unknown partitions", &listing(topic, &[0, 1, 2]))?;
    s.ask("only a still partition", &listing(topic, &[1]))?;
    s.ask("an unknown topic", &listing(&s.missing(), &[0]))?;
    metadata::note(s, "while moving", &topic.name)?;
    s.note_reply("cancelling", 0, &request(topic, 0, None))?;
    s.ask("after cancelling", &all)?;
    metadata::note(s, "the partition after cancelling", &topic.name)
}
