//! DescribeLogDirs.

use anyhow::Result;
use skidway_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use skidway_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::setup::{Topic, batch};
use crate::session::Session;

fn request(topic: &Topic, partitions: &[i32]) -> DescribeLogDirsRequest {
    let topic = DescribableLogDirTopic::default()
        .with_topic(topic.name.clone())
        .with_partitions(partitions.into());
    DescribeLogDirsRequest::default().with_topics(Some(vec![topic]))
}

fn normalize(s: &mut Session, reply: &mut DescribeLogDirsResponse) {
    for directory in &mut reply.results {
        directory.topics.retain(|topic| s.owns(&topic.name));
        if directory.log_dir.starts_with('/') {
            s.alias("log_dir", &directory.log_dir, "an absolute path");
        }
        // Both brokers use one file system, so its size is the same and its free space varies.
        if (1..=directory.total_bytes).contains(&directory.usable_bytes) {
            s.alias("usable_bytes", directory.usable_bytes, "some of the total");
        }
    }
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 2, &[])?;
    s.append(topic, 0, batch(&[0, 1, 2]))?;
    s.ask_and("all topics", &DescribeLogDirsRequest::default().with_topics(None), normalize)?;
    s.ask_and(
        "no topics",
        &DescribeLogDirsRequest::default().with_topics(Some(Vec::new())),
        normalize,
    )?;
    s.ask_and("known and unknown partitions", &request(topic, &[0, 5]), normalize)?;
    s.ask_and("no partitions", &request(topic, &[]), normalize)?;
    s.ask_and("an unknown topic", &request(&s.missing(), &[0]), normalize)
}
