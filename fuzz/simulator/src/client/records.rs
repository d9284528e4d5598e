//! Writing and reading one partition at one broker.

use bytes::Bytes;
use skidway_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use skidway_protocol::messages::fetch_response::PartitionData;
use skidway_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use skidway_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use skidway_protocol::messages::{
    BrokerId, FetchRequest, ListOffsetsRequest, ProduceRequest, ProduceResponse,
};
use skidway_records::{
    BatchBuilder, BatchError, Batches, CheckedBatch, Codecs, LeaderEpoch, NodeId, Offset, Timestamp,
};

use super::{Client, ClientError, topic_name};
use crate::TopicPartition;

/// The times that stand for a log's two ends in ListOffsets.
pub(crate) const LATEST: i64 = -1;
pub(crate) const EARLIEST: i64 = -2;

/// What a producer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// Nothing.
    None = 0,
    /// The leader's write.
    Leader = 1,
    /// Every in-sync replica.
    All = -1,
}

/// What one replica lets a consumer read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Log {
    /// Its first offset. The first batch may begin earlier.
    pub start: Offset,
    /// Its high watermark.
    pub end: Offset,
    /// The batches in between.
    pub batches: Vec<CheckedBatch>,
}

impl Log {
    /// The offset and value of each record that has a value, as text.
    pub fn values(&self) -> Vec<(Offset, String)> {
        let (mut values, mut codecs) = (Vec::new(), Codecs::default());
        for batch in &self.batches {
            let records = batch.records(&mut codecs).expect("the batch inflates");
            for record in records.map(|record| record.expect("the record is well formed")) {
                let value = record.value.filter(|_| record.offset >= self.start);
                values.extend(value.map(|it| (record.offset, String::from_utf8_lossy(it).into())));
            }
        }
        values
    }

    /// [`Log::values`] without their offsets.
    pub fn texts(&self) -> Vec<String> {
        self.values().into_iter().map(|(_, value)| value).collect()
    }
}

pub(super) fn base_offset(response: &ProduceResponse) -> Result<Offset, ClientError> {
    let result = &response.responses[0].partition_responses[0];
    ClientError::check(result.error_code, result.error_message.as_ref())?;
    Ok(Offset(result.base_offset))
}

/// A Fetch of one partition that does not wait.
pub fn fetch_request(
    (topic, index): TopicPartition<'_>,
    from: Offset,
    max_bytes: i32,
) -> FetchRequest {
    let partition = FetchPartition::default()
        .with_partition(index)
        .with_fetch_offset(from.0)
        .with_partition_max_bytes(max_bytes);
    let topic =
        FetchTopic::default().with_topic(topic_name(topic)).with_partitions(vec![partition]);
    FetchRequest::default().with_topics(vec![topic])
}

pub(super) fn whole_batches(records: Option<Bytes>) -> impl Iterator<Item = CheckedBatch> {
    let batches = Batches::new(records.unwrap_or_default());
    let whole = batches.filter(|batch| !matches!(batch, Err(BatchError::Truncated { .. })));
    whole.map(|batch| batch.expect("no damaged batch is served"))
}

impl Client {
    /// Sends one batch and waits for its base offset. With [`Acks::None`] no reply will come.
    pub async fn produce(
        &self,
        node: NodeId,
        partition: TopicPartition<'_>,
        batch: &CheckedBatch,
        acks: Acks,
    ) -> Result<Offset, ClientError> {
        let request = self.produce_request(partition, batch, acks);
        base_offset(&self.call(node, 12, &request).await?)
    }

    /// Sends one record with no key, stamped with the present time.
    pub async fn produce_value(
        &self,
        node: NodeId,
        partition: TopicPartition<'_>,
        value: &str,
        acks: Acks,
    ) -> Result<Offset, ClientError> {
        let (mut batch, now) = (BatchBuilder::new(), self.host.clock.unix_millis());
        batch.push(Timestamp(now), None, Some(value.as_bytes()), &[]);
        self.produce(node, partition, &batch.finish(), acks).await
    }

    pub(super) fn produce_request(
        &self,
        (topic, index): TopicPartition<'_>,
        batch: &CheckedBatch,
        acks: Acks,
    ) -> ProduceRequest {
        let partition = PartitionProduceData::default()
            .with_index(index)
            .with_records(Some(batch.bytes().clone()));
        let topic = TopicProduceData::default()
            .with_name(topic_name(topic))
            .with_partition_data(vec![partition]);
        ProduceRequest::default()
            .with_acks(acks as i16)
            .with_timeout_ms(self.timeout_ms())
            .with_topic_data(vec![topic])
    }

    /// Asks a leader for the first offset at or after `time`: -1 is the end and -2 the start.
    pub async fn list_offset(
        &self,
        node: NodeId,
        (topic, index): TopicPartition<'_>,
        epoch: Option<LeaderEpoch>,
        time: i64,
    ) -> Result<Offset, ClientError> {
        let partition = ListOffsetsPartition::default()
            .with_partition_index(index)
            .with_current_leader_epoch(LeaderEpoch::to_wire(epoch))
            .with_timestamp(time);
        let topic = ListOffsetsTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(vec![partition]);
        let request =
            ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic]);
        let result = &self.call(node, 7, &request).await?.topics[0].partitions[0];
        ClientError::check(result.error_code, None)?;
        Ok(Offset(result.offset))
    }

    /// Fetches once from a replica, leader or follower, without waiting.
    pub async fn fetch(
        &self,
        node: NodeId,
        partition: TopicPartition<'_>,
        from: Offset,
    ) -> Result<Log, ClientError> {
        let result = self.fetch_one(node, &fetch_request(partition, from, 1 << 20)).await?;
        Ok(Log {
            start: Offset(result.log_start_offset),
            end: Offset(result.high_watermark),
            batches: whole_batches(result.records).collect(),
        })
    }

    pub(super) async fn fetch_one(
        &self,
        node: NodeId,
        request: &FetchRequest,
    ) -> Result<PartitionData, ClientError> {
        let mut response = self.call(node, 12, request).await?;
        ClientError::check(response.error_code, None)?;
        let result = response.responses[0].partitions.remove(0);
        ClientError::check(result.error_code, None).map(|()| result)
    }

    /// Reads a replica from offset `from` to its high watermark.
    ///
    /// Compaction between two fetches may merge offsets that were read with later ones into one
    /// empty batch. The read then starts again. A second overlap at that offset is returned.
    pub async fn read_log(
        &self,
        node: NodeId,
        partition: TopicPartition<'_>,
        from: Offset,
    ) -> Result<Log, ClientError> {
        let (mut batches, mut position, mut overlap) = (Vec::new(), from, None);
        loop {
            let part = self.fetch(node, partition, position).await?;
            let base = part.batches.first().map(|it| it.header().base_offset());
            if position > from
                && base.is_some_and(|base| base < position)
                && overlap.replace(position) != Some(position)
            {
                tracing::debug!("node {node} rewrote {partition:?} at {position} during a read");
                (batches, position) = (Vec::new(), from);
                continue;
            }
            match part.batches.last() {
                Some(last) => position = last.header().end_offset(),
                None => assert!(position >= part.end, "node {node} serves nothing at {position}"),
            }
            batches.extend(part.batches);
            if position >= part.end {
                let (start, end) = (part.start.max(from), part.end);
                return Ok(Log { start, end, batches });
            }
        }
    }
}
