//! Transactions as their partitions know them, and aborting one that no coordinator will end.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use skidway_protocol::messages::describe_producers_request::TopicRequest;
use skidway_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use skidway_protocol::messages::{DescribeProducersRequest, WriteTxnMarkersRequest};

use super::offsets::leader_of;
use super::{Admin, by_topic, check, only, topic_name};
use crate::network::Route;
use crate::{Error, Result, TopicPartition};

/// Keeps a request and its reply small, however many partitions a broker leads.
const PARTITIONS_PER_REQUEST: usize = 1000;

/// A transaction that has records in a partition, and no marker yet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct OpenTransaction {
    /// The partition.
    pub partition: TopicPartition,
    /// The offset of its first record, where `read_committed` consumers stop.
    pub start_offset: i64,
    /// Its producer.
    pub producer_id: i64,
    /// That producer's epoch.
    pub producer_epoch: i16,
    /// The epoch of the coordinator that last wrote a marker for the producer here.
    pub coordinator_epoch: Option<i32>,
    /// The timestamp of the producer's last record here, in milliseconds since 1970.
    pub last_timestamp: Option<i64>,
}

impl Admin {
    /// The open transactions of these partitions, in order. It fails unless every leader answers.
    pub async fn open_transactions(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Result<Vec<OpenTransaction>> {
        let mut open = Vec::new();
        for some in Vec::from_iter(BTreeSet::from_iter(partitions)).chunks(PARTITIONS_PER_REQUEST) {
            let attempt = || async {
                let shares = self.by_leader(some).await?;
                try_join_all(shares.iter().map(|(&leader, ids)| self.open_at(leader, ids))).await
            };
            open.extend(self.with_retries(attempt).await?.into_iter().flatten());
        }
        open.sort();
        Ok(open)
    }

    /// Writes an abort marker for `open` to its partition alone. Use it only for a transaction that
    /// its coordinator does not know: any other may still commit in its other partitions.
    pub async fn abort_open_transaction(&self, open: &OpenTransaction) -> Result<()> {
        let id = &open.partition;
        let attempt = || async {
            let shares = self.by_leader(std::slice::from_ref(id)).await?;
            let leader = only(shares.into_keys().collect())?;
            let topic = WritableTxnMarkerTopic::default()
                .with_name(topic_name(id.topic()))
                .with_partition_indexes(vec![id.partition()]);
            let marker = WritableTxnMarker::default()
                .with_producer_id(open.producer_id.into())
                .with_producer_epoch(open.producer_epoch)
                .with_coordinator_epoch(open.coordinator_epoch.unwrap_or(0))
                .with_transaction_result(false)
                .with_topics(vec![topic]);
            let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
            let reply = self.client.call(Route::general(leader), 1..=1, |_| request).await?;
            Error::check(only(only(only(reply.markers)?.topics)?.partitions)?.error_code, None)
        };
        self.with_retries(attempt).await.map_err(|error| error.context(id))
    }

    async fn by_leader(
        &self,
        ids: &[TopicPartition],
    ) -> Result<BTreeMap<i32, Vec<TopicPartition>>> {
        let names = BTreeSet::from_iter(ids.iter().map(TopicPartition::topic));
        let topics = BTreeMap::from_iter(self.describe_once(Some(Vec::from_iter(names))).await?);
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for id in ids {
            let leader = leader_of(id, &topics).map_err(|error| error.context(id))?;
            shares.entry(leader).or_default().push(id.clone());
        }
        Ok(shares)
    }

    async fn open_at(&self, leader: i32, ids: &[TopicPartition]) -> Result<Vec<OpenTransaction>> {
        let topics = by_topic(ids.iter().map(|id| (id, id.partition())), |name, indexes| {
            TopicRequest::default().with_name(name).with_partition_indexes(indexes)
        });
        let request = DescribeProducersRequest::default().with_topics(topics);
        let reply = self.client.call(Route::general(leader), 0..=0, |_| request).await?;
        let mut open = Vec::new();
        for topic in &reply.topics {
            for it in &topic.partitions {
                let id = TopicPartition::new(topic.name.as_str(), it.partition_index);
                check(it.error_code, &it.error_message).map_err(|error| error.context(&id))?;
                let busy = it.active_producers.iter().filter(|it| it.current_txn_start_offset >= 0);
                open.extend(busy.map(|it| OpenTransaction {
                    partition: id.clone(),
                    start_offset: it.current_txn_start_offset,
                    producer_id: it.producer_id.0,
                    producer_epoch: it.producer_epoch.try_into().unwrap_or(-1),
                    coordinator_epoch: Some(it.coordinator_epoch).filter(|&it| it >= 0),
                    last_timestamp: Some(it.last_timestamp).filter(|&it| it >= 0),
                }));
            }
        }
        Ok(open)
    }
}
