//! Reading the timestamp of the record at an offset.

use futures::{StreamExt, stream};
use skidway_protocol::ResponseError::OffsetOutOfRange;
use skidway_protocol::messages::FetchRequest;
use skidway_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use skidway_protocol::messages::fetch_response::PartitionData;
use skidway_records::{Batches, Codecs, Offset, Timestamp};

use super::offsets::{LeaderRequest, PartitionValues, START, list_at};
use super::{Admin, PerPartition, missing_entry, only, topic_name};
use crate::network::Route;
use crate::{Error, ErrorKind, Result, TopicPartition};

/// Stands for the time of a record that is not there.
const NO_RECORD: i64 = i64::MIN;

/// A broker gives a whole batch, however large. This is room for some markers before one.
const FETCH_BYTES: i32 = 4 << 10;

/// A broker makes that exception only for a fetch's first partition, so each has its own fetch.
const CONCURRENT_FETCHES: usize = 4;

impl Admin {
    /// The timestamp of each partition's first record at or after the given offset, if there is one.
    /// It is -1 for a record that has none.
    ///
    /// It fetches a batch from each partition, so it needs the permission `Read` on the topics.
    /// Records of open and aborted transactions count, but the markers that end them do not.
    pub async fn record_times(
        &self,
        offsets: impl IntoIterator<Item = (TopicPartition, i64)>,
    ) -> PerPartition<Option<i64>> {
        let offsets = offsets.into_iter().map(|(id, offset)| (id, offset.max(0))).collect();
        let answers = self.ask_leaders(LeaderRequest::Times, offsets).await.into_iter();
        let found = |time: i64| (time != NO_RECORD).then_some(time);
        answers.map(|(id, answer)| (id, answer.map(found))).collect()
    }
}

pub(super) async fn times_at(
    admin: &Admin,
    leader: i32,
    offsets: &PartitionValues,
) -> PerPartition<i64> {
    let ask = |(id, offset)| async move {
        let time = time_at(admin, leader, &id, offset).await;
        (id, time)
    };
    stream::iter(offsets.clone()).map(ask).buffer_unordered(CONCURRENT_FETCHES).collect().await
}

async fn time_at(admin: &Admin, leader: i32, id: &TopicPartition, mut offset: i64) -> Result<i64> {
    loop {
        let fetched = fetch(admin, leader, id, offset).await?;
        let next = if fetched.error_code == OffsetOutOfRange.code() {
            let mut starts = list_at(admin, leader, &[(id.clone(), START)].into()).await?;
            starts.remove(id).ok_or_else(missing_entry)??
        } else {
            Error::check(fetched.error_code, None)?;
            match first_time(fetched, offset)? {
                (Some(time), _) => return Ok(time.max(-1)),
                (None, next) => next,
            }
        };
        if next <= offset {
            return Ok(NO_RECORD);
        }
        offset = next;
    }
}

async fn fetch(
    admin: &Admin,
    leader: i32,
    id: &TopicPartition,
    offset: i64,
) -> Result<PartitionData> {
    let partition = FetchPartition::default()
        .with_partition(id.partition())
        .with_fetch_offset(offset)
        .with_partition_max_bytes(FETCH_BYTES);
    let topic = FetchTopic::default().with_topic(topic_name(id.topic()));
    let request = FetchRequest::default()
        .with_max_bytes(FETCH_BYTES)
        .with_topics(vec![topic.with_partitions(vec![partition])]);
    let response = admin.client.call(Route::general(leader), 4..=12, |_| request).await?;
    Error::check(response.error_code, None)?;
    only(only(response.responses)?.partitions)
}

/// The time of the first record from `offset` on, and the offset after the batches that had none.
fn first_time(fetched: PartitionData, offset: i64) -> Result<(Option<i64>, i64)> {
    let (mut next, mut codecs) = (offset, Codecs::default());
    // Kafka may cut the last batch short.
    for batch in Batches::new(fetched.records.unwrap_or_default()).map_while(|it| it.ok()) {
        if !batch.header().is_control() {
            let found = batch.first_at_or_after(Timestamp(i64::MIN), Offset(offset), &mut codecs);
            if let Some(record) = found.map_err(|error| Error::new(ErrorKind::Protocol, error))? {
                return Ok((Some(record.timestamp.0), next));
            }
        }
        next = batch.header().end_offset().0;
    }
    if next <= offset && offset < fetched.high_watermark {
        return Err(Error::new(ErrorKind::Protocol, "the broker sent no whole batch"));
    }
    Ok((None, next))
}
