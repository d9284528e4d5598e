//! ListOffsets.

use anyhow::Result;
use skidway_protocol::messages::ListOffsetsRequest;
use skidway_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use skidway_records::Codec;

use super::produce::compressed;
use super::setup::{EPOCH, Topic, batch, records};
use crate::session::Session;

const LATEST: i64 = -1;
pub(super) const EARLIEST: i64 = -2;

pub(super) fn at(partition: i32, timestamp: i64) -> ListOffsetsPartition {
    ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp)
}

pub(super) fn request(
    topic: &Topic,
    partitions: impl Into<Vec<ListOffsetsPartition>>,
) -> ListOffsetsRequest {
    let topic = ListOffsetsTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(partitions.into());
    ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_timeout_ms(20_000)
        .with_topics(vec![topic])
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 2, &[])?;
    s.append(topic, 0, batch(&[20, 10, 30]))?;
    s.append(topic, 0, compressed(records(&[25, 60, 40, 60]), Codec::Gzip))?;
    s.append(topic, 0, batch(&[50, 60]))?;

    // Partition 1 stays empty.
    let both = |timestamp| request(topic, [at(0, timestamp), at(1, timestamp)]);
    for special in -7..=0 {
        s.ask(&format!("timestamp {special}"), &both(special))?;
    }
    for time in [10, 21, 30, 31, 60, 61] {
        s.ask(&format!("time {time}"), &both(*EPOCH + time))?;
    }
    s.ask("unknown partitions", &request(topic, [at(2, LATEST), at(-1, LATEST)]))?;
    s.ask("a partition twice", &request(topic, [at(0, LATEST), at(0, EARLIEST), at(1, LATEST)]))?;
    s.ask("an unknown topic", &request(&s.missing(), [at(0, LATEST)]))?;
    s.ask("no topics", &both(LATEST).with_topics(Vec::new()))?;
    if s.version >= 2 {
        s.ask("read committed", &both(LATEST).with_isolation_level(1))?;
    }
    for epoch in [0, 1] {
        let partition = at(0, LATEST).with_current_leader_epoch(epoch);
        s.ask(&format!("leader epoch {epoch}"), &request(topic, [partition]))?;
    }
    Ok(())
}

pub(super) fn cluster(s: &mut Session) -> Result<()> {
    let topic = &s.create_on("a", &[&[1, 2], &[2, 1], &[2, 3]])?;
    s.append(topic, 0, batch(&[0, 1]))?;
    let each = request(topic, [0, 1, 2].map(|partition| at(partition, LATEST)));
    s.ask("of a leader, a follower and neither", &each)?;

    super::elect_leaders::move_leader(s, topic, &[2, 1])?;
    s.node = 2;
    s.append(topic, 0, batch(&[2]))?;
    for (step, timestamp) in [("earliest", EARLIEST), ("latest", LATEST), ("a time", *EPOCH + 1)] {
        s.ask(&format!("{step} under a second leader"), &request(topic, [at(0, timestamp)]))?;
    }
    s.ask("a stale leader epoch", &request(topic, [at(0, LATEST).with_current_leader_epoch(0)]))
}
