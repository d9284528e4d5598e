//! DescribeTopicPartitions.

use anyhow::Result;
use skidway_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use skidway_protocol::messages::{DescribeTopicPartitionsRequest, TopicName};

use super::setup::text;
use crate::session::Session;

fn request(
    names: &[&TopicName],
    limit: i32,
    cursor: Option<(&TopicName, i32)>,
) -> DescribeTopicPartitionsRequest {
    let topic = |&name: &&TopicName| TopicRequest::default().with_name(name.clone());
    let cursor = cursor.map(|(name, index)| {
        Cursor::default().with_topic_name(name.clone()).with_partition_index(index)
    });
    DescribeTopicPartitionsRequest::default()
        .with_topics(names.iter().map(topic).collect())
        .with_response_partition_limit(limit)
        .with_cursor(cursor)
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    let (a, b) = (&s.create("a", 3, &[])?.name, &s.create("b", 2, &[])?.name);
    for limit in [100, 4, 3, 2, 0] {
        s.ask(&format!("a limit of {limit}"), &request(&[b, a], limit, None))?;
    }
    for (step, cursor) in [
        ("inside a topic", (a, 2)),
        ("at a topic", (b, 0)),
        ("past a topic", (a, 9)),
        ("before a topic", (a, -1)),
    ] {
        s.ask(&format!("a cursor {step}"), &request(&[a, b], 100, Some(cursor)))?;
    }
    s.ask("a cursor outside the list", &request(&[a], 100, Some((b, 0))))?;
    let names = [&s.missing().name, &text("no/slash").into()];
    s.ask("unknown and bad names", &request(&names, 100, None))?;
    s.ask("a topic twice", &request(&[b, b], 100, None))?;
    s.ask("all topics from a cursor", &request(&[], 3, Some((a, 1))))
}
