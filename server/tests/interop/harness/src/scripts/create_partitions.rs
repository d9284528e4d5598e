//! CreatePartitions.

use anyhow::Result;
use skidway_protocol::messages::CreatePartitionsRequest;
use skidway_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};

use super::metadata;
use super::setup::Topic;
use crate::session::Session;

fn request(topic: &Topic, count: i32, replicas: Option<&[&[i32]]>) -> CreatePartitionsRequest {
    let assignment = |brokers: &&[i32]| {
        CreatePartitionsAssignment::default()
            .with_broker_ids(brokers.iter().map(|&id| id.into()).collect())
    };
    let topic = CreatePartitionsTopic::default()
        .with_name(topic.name.clone())
        .with_count(count)
        .with_assignments(replicas.map(|replicas| replicas.iter().map(assignment).collect()));
    CreatePartitionsRequest::default().with_timeout_ms(20_000).with_topics(vec![topic])
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 2, &[])?;
    for count in [-1, 1, 2] {
        s.ask(&format!("to {count}"), &request(topic, count, None))?;
    }
    s.ask("an unknown topic", &request(&s.missing(), 3, None))?;
    let mut twice = request(topic, 3, None);
    twice.topics.extend_from_within(..);
    s.ask("a topic twice", &twice)?;
    s.ask("too few assignments", &request(topic, 4, Some(&[&[1]])))?;
    s.ask("no assignments", &request(topic, 3, Some(&[])))?;
    s.ask("an unknown broker", &request(topic, 3, Some(&[&[7]])))?;
    s.ask("a broker twice", &request(topic, 3, Some(&[&[1, 1]])))?;
    s.ask("only validating", &request(topic, 3, None).with_validate_only(true))?;
    metadata::note(s, "after refusals", &topic.name)?;
    s.ask("growing", &request(topic, 3, None))?;
    s.ask("growing by assignment", &request(topic, 5, Some(&[&[1], &[1]])))?;
    metadata::note(s, "after growing", &topic.name)
}
