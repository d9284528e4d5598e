//! Consumers that do nothing but commit offsets, each waiting for one commit before the next.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    GroupId, OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest,
};
use mio::{Poll, Token};
use skidway_test_kit::client::{Admin, Endpoint, Topic, check, decode_response, retry};

use super::Outcome;
use super::closed_loop::{self, Client};
use super::pipe::Pipe;

const COMMIT_VERSION: i16 = 8;

/// Groups of one consumer each, which commit ever higher offsets for a topic's first partition.
pub struct Committers {
    poll: Poll,
    groups: Vec<Group>,
}

struct Group {
    coordinator: Endpoint,
    pipe: Pipe,
    request: OffsetCommitRequest,
    offset: i64,
}

impl Committers {
    /// Finds each group's coordinator and waits until it takes commits. The topic must exist.
    pub fn new(admin: &Admin, topic: &Topic, groups: usize) -> Result<Self> {
        let poll = Poll::new()?;
        let join = |index| {
            let name = format!("{}-group-{index}", topic.name);
            let commits = OffsetCommitRequestTopic::default()
                .with_name(topic.wire_name())
                .with_partitions(vec![OffsetCommitRequestPartition::default()]);
            let request = OffsetCommitRequest::default()
                .with_group_id(GroupId(name.clone().into()))
                .with_topics(vec![commits]);
            let coordinator = retry(|| {
                let coordinator = admin.coordinator(&name)?;
                check_commit(&admin.connect(&coordinator)?.call(COMMIT_VERSION, &request)?)?;
                Ok(coordinator)
            })?;
            let pipe = Pipe::new(admin.connect(&coordinator)?, poll.registry(), Token(index))?;
            Ok(Group { coordinator, pipe, request, offset: 0 })
        };
        let groups = (0..groups).map(join).collect::<Result<_>>()?;
        Ok(Self { poll, groups })
    }

    /// Commits for `duration`. Any error fails the run.
    pub fn run_for(&mut self, duration: Duration) -> Result<Outcome> {
        closed_loop::run(&mut self.poll, &mut self.groups, duration)
    }

    /// Fails unless each group's stored offset is the last that it committed.
    pub fn verify(&self, admin: &Admin) -> Result<()> {
        for group in &self.groups {
            let wanted = OffsetFetchRequestTopic::default()
                .with_name(group.request.topics[0].name.clone())
                .with_partition_indexes(vec![0]);
            let request = OffsetFetchRequest::default()
                .with_group_id(group.request.group_id.clone())
                .with_topics(Some(vec![wanted]));
            let response = admin.connect(&group.coordinator)?.call(7, &request)?;
            check(response.error_code)?;
            let mut partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
            let stored = partitions.next().context("no offset in the reply")?.committed_offset;
            let (name, committed) = (group.request.group_id.as_str(), group.offset);
            ensure!(stored == committed, "{name:?} committed {committed}, but has {stored}");
        }
        Ok(())
    }
}

impl Client for Group {
    fn begin(&mut self) -> Result<()> {
        self.offset += 1;
        self.request.topics[0].partitions[0].committed_offset = self.offset;
        self.pipe.send(COMMIT_VERSION, self.offset as i32, &self.request)
    }

    fn receive(&mut self) -> Result<bool> {
        self.pipe.fill().context("waiting for a commit")?;
        let Some(frame) = self.pipe.next_frame()? else {
            return Ok(false);
        };
        let id = self.offset as i32;
        check_commit(&decode_response::<OffsetCommitRequest>(COMMIT_VERSION, id, frame)?)?;
        Ok(true)
    }
}

fn check_commit(response: &OffsetCommitResponse) -> Result<()> {
    let mut partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
    let result = partitions.next().context("no partition in the reply")?;
    check(result.error_code).context("committing an offset")
}
