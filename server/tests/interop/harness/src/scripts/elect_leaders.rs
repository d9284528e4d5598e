//! ElectLeaders.

use anyhow::{Result, ensure};
use skidway_protocol::messages::ElectLeadersRequest;
use skidway_protocol::messages::elect_leaders_request::TopicPartitions;

use super::setup::Topic;
use super::{metadata, reassignments};
use crate::session::Session;

const UNCLEAN: i8 = 1;

fn request(topic: &Topic, partitions: &[i32]) -> ElectLeadersRequest {
    let topic = TopicPartitions::default()
        .with_topic(topic.name.clone())
        .with_partitions(partitions.into());
    ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic]))
}

/// Reorders the replicas of partition 0, and has the first of them lead it.
pub(super) fn move_leader(s: &mut Session, topic: &Topic, replicas: &[i32]) -> Result<()> {
    s.call(0, &reassignments::request(topic, 0, Some(replicas)))?;
    let reply = s.call(2, &request(topic, &[0]))?;
    ensure!(reply.replica_election_results[0].partition_result[0].error_code == 0, "{reply:?}");
    s.settle()
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    let topic = &s.create_on("a", &[&[1, 2, 3], &[2, 3, 1]])?;
    s.ask("the preferred leader leads", &request(topic, &[0]))?;
    s.ask("unknown partitions", &request(topic, &[2, -1]))?;
    s.ask("an unknown topic", &request(&s.missing(), &[0]))?;
    s.ask("no partitions", &request(topic, &[]))?;
    if s.version >= 1 {
        s.ask("unclean, with a leader", &request(topic, &[0]).with_election_type(UNCLEAN))?;
        s.ask("an unknown kind of election", &request(topic, &[0]).with_election_type(9))?;
    }

    s.call(0, &reassignments::request(topic, 0, Some(&[3, 2, 1])))?;
    s.ask("one of two needs it", &request(topic, &[0, 1]))?;
    metadata::note(s, "after the election", &topic.name)?;

    s.call(0, &reassignments::request(topic, 1, Some(&[1, 2, 3])))?;
    s.ask_and("all partitions", &request(topic, &[]).with_topic_partitions(None), |s, reply| {
        reply.replica_election_results.retain(|result| s.owns(&result.topic));
    })?;
    metadata::note(s, "after electing all", &topic.name)
}
