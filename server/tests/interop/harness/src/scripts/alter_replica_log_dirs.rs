//! AlterReplicaLogDirs, on a broker with one data directory.

use anyhow::{Context, Result};
use skidway_protocol::StrBytes;
use skidway_protocol::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use skidway_protocol::messages::{AlterReplicaLogDirsRequest, DescribeLogDirsRequest};

use super::setup::Topic;
use crate::session::Session;

fn request(topic: &Topic, partition: i32, path: &StrBytes) -> AlterReplicaLogDirsRequest {
    let topic = AlterReplicaLogDirTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(vec![partition]);
    let dir = AlterReplicaLogDir::default().with_path(path.clone()).with_topics(vec![topic]);
    AlterReplicaLogDirsRequest::default().with_dirs(vec![dir])
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 1, &[])?;
    let described = s.call(4, &DescribeLogDirsRequest::default().with_topics(None))?;
    let path = &described.results.first().context("the broker has no directory")?.log_dir;
    s.ask("the present directory", &request(topic, 0, path))?;
    s.ask("an unknown directory", &request(topic, 0, &"/nowhere".into()))?;
    s.ask("a relative path", &request(topic, 0, &"nowhere".into()))?;
    s.ask("an unknown partition", &request(topic, 5, path))?;
    s.ask("an unknown topic", &request(&s.missing(), 0, path))?;
    s.ask("no directories", &AlterReplicaLogDirsRequest::default())?;
    Ok(())
}
