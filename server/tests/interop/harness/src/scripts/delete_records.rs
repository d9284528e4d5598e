//! DeleteRecords.

use anyhow::Result;
use skidway_protocol::messages::DeleteRecordsRequest;
use skidway_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};

use super::list_offsets;
use super::setup::{Topic, batch};
use crate::session::Session;

fn request(topic: &Topic, partition: i32, offset: i64) -> DeleteRecordsRequest {
    let partition =
        DeleteRecordsPartition::default().with_partition_index(partition).with_offset(offset);
    let topic = DeleteRecordsTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(vec![partition]);
    DeleteRecordsRequest::default().with_timeout_ms(20_000).with_topics(vec![topic])
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    let topic = &s.create("a", 1, &[])?;
    s.append(topic, 0, batch(&[0, 1, 2]))?;
    s.append(topic, 0, batch(&[3, 4]))?;
    for offset in [2, 1, 6, -2, -1] {
        s.ask(&format!("before {offset}"), &request(topic, 0, offset))?;
        for time in [list_offsets::EARLIEST, 0] {
            s.note_reply(
                &format!("timestamp {time} after deleting before {offset}"),
                7,
                &list_offsets::request(topic, [list_offsets::at(0, time)]),
            )?;
        }
    }
    s.ask("an unknown partition", &request(topic, 1, 0))?;
    s.ask("an unknown topic", &request(&s.missing(), 0, 0))
}
