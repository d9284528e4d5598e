//! Writes and reads the one topic of a test, `orders`.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use skidway_protocol::messages::fetch_response::PartitionData;
use skidway_protocol::messages::metadata_response::MetadataResponsePartition;
use skidway_protocol::messages::produce_response::PartitionProduceResponse;
use skidway_protocol::messages::*;
use skidway_protocol::{ApiRequest, ResponseError};
use skidway_records::{BatchBuilder, BatchError, Batches, CheckedBatch, Codecs, Timestamp};

use super::{Admin, Connection, Endpoint, Routes, Topic, admin, check};
use crate::eventually;

/// The version of the Produce requests that tests send.
pub const PRODUCE_VERSION: i16 = 9;
/// Long enough for a slow disk, since a batch that is sent again after a timeout is stored twice.
const PRODUCE_TIMEOUT_MS: i32 = 18_000;
/// Longer than any request asks the broker to wait.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(20);

fn orders() -> Topic {
    Topic::new("orders", -1, -1)
}

/// The name of the topic.
pub fn topic_name() -> TopicName {
    orders().wire_name()
}

/// The present time, for a record.
pub fn now() -> Timestamp {
    Timestamp(UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
}

/// A batch of one record, stamped with the present time.
pub fn batch_of(value: &[u8]) -> BatchBuilder {
    let mut batch = BatchBuilder::new();
    batch.push(now(), None, Some(value), &[]);
    batch
}

/// As [`Topic::produce_request`].
pub fn produce_request(batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let request = orders().produce_request(batches);
    request.with_timeout_ms(PRODUCE_TIMEOUT_MS)
}

/// As [`Topic::fetch_request`], for one partition.
pub fn fetch_request(partition: i32, offset: i64) -> FetchRequest {
    orders().fetch_request([(partition, offset)])
}

/// Keeps its connections, and remembers the leaders until a request fails. A method that returns a
/// `Result` asks once; the others wait for a leader or a coordinator, as any client does.
pub struct TopicClient {
    /// Uses the same brokers.
    pub admin: Admin,
    /// Counts the requests that any broker could have taken.
    rotation: usize,
    connections: BTreeMap<Endpoint, Connection>,
    routes: Option<Routes>,
}

impl TopicClient {
    /// A client of these brokers.
    pub fn new(bootstrap: Vec<SocketAddr>) -> Self {
        let admin = Admin::new(bootstrap);
        Self { admin, rotation: 0, connections: BTreeMap::new(), routes: None }
    }

    /// A client of the same brokers, with connections of its own.
    pub fn another(&self) -> Self {
        Self::new(self.admin.brokers.iter().map(|it| it.address).collect())
    }

    /// Sends a request to one broker, and at the next call to the next one.
    pub fn ask_any<R: ApiRequest>(&mut self, version: i16, it: &R) -> Result<R::Response> {
        self.rotation += 1;
        let brokers = &self.admin.brokers;
        self.ask(brokers[self.rotation % brokers.len()].clone(), version, it)
    }

    fn ask<R: ApiRequest>(&mut self, node: Endpoint, version: i16, it: &R) -> Result<R::Response> {
        let mut call = || match self.connections.entry(node.clone()) {
            Entry::Occupied(open) => open.into_mut().call(version, it),
            Entry::Vacant(slot) => {
                slot.insert(self.admin.connect_within(SOCKET_TIMEOUT, &node)?).call(version, it)
            }
        };
        call().inspect_err(|_| {
            self.connections.remove(&node);
            self.routes = None;
        })
    }

    /// The metadata of the brokers and the topic.
    pub fn metadata(&mut self) -> Result<MetadataResponse> {
        self.ask_any(12, &orders().metadata_request())
    }

    /// The metadata of the topic's partitions.
    pub fn partitions(&mut self) -> Result<Vec<MetadataResponsePartition>> {
        let topic = self.metadata()?.topics.remove(0);
        check(topic.error_code).map(|()| topic.partitions)
    }

    /// Creates the topic, and waits until every broker knows each partition's leader.
    pub fn create(&mut self, partitions: i32, replicas: i16, configs: &[(&str, &str)]) {
        let (admin, topic) = (&self.admin, Topic::new(orders().name, partitions, replicas));
        let topic = topic.set_all(configs);
        admin.request_creation(&topic, admin::TIMEOUT_MS).unwrap();
        admin.wait_until_in_sync(&topic).unwrap();
    }

    fn leader(&mut self, partition: i32) -> Result<Endpoint> {
        let leader = |routes: &Option<Routes>| routes.as_ref()?.leader(partition).cloned();
        if leader(&self.routes).is_none() {
            self.routes = Some(Routes::read(&self.metadata()?)?);
        }
        leader(&self.routes).context("no leader")
    }

    /// Sends a batch at `acks=all`, once.
    pub fn try_produce(
        &mut self,
        partition: i32,
        batch: &CheckedBatch,
    ) -> Result<PartitionProduceResponse> {
        let request = produce_request([(partition, batch.bytes().clone())]);
        let leader = self.leader(partition)?;
        let mut response = self.ask(leader, PRODUCE_VERSION, &request)?;
        let response = response.responses[0].partition_responses.remove(0);
        if response.error_code != 0 {
            self.routes = None;
        }
        Ok(response)
    }

    /// Sends a batch at `acks=all` until it is acknowledged, and returns its offset.
    pub fn produce(&mut self, partition: i32, batch: &CheckedBatch) -> i64 {
        eventually(|| {
            let response = self.try_produce(partition, batch)?;
            let error = ResponseError::try_from_code(response.error_code);
            assert!(error.is_none_or(|it| it.is_retriable()), "{response:?}");
            check(response.error_code).map(|()| response.base_offset)
        })
    }

    /// As [`produce`](Self::produce), for a batch of one record.
    pub fn write(&mut self, partition: i32, value: &[u8]) -> i64 {
        self.produce(partition, &batch_of(value).finish())
    }

    /// Fetches from `offset`, once.
    pub fn fetch(&mut self, partition: i32, offset: i64) -> Result<PartitionData> {
        let leader = self.leader(partition)?;
        let mut response = self.ask(leader, 12, &fetch_request(partition, offset))?;
        check(response.error_code)?;
        let data = response.responses[0].partitions.remove(0);
        if data.error_code != 0 {
            self.routes = None;
        }
        Ok(data)
    }

    /// Commits an offset for a group that has no members.
    pub fn commit(&mut self, group: &str, partition: i32, offset: i64) {
        let partition = offset_commit_request::OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset);
        let topic = offset_commit_request::OffsetCommitRequestTopic::default()
            .with_name(topic_name())
            .with_partitions(vec![partition]);
        let commit = OffsetCommitRequest::default()
            .with_group_id(GroupId(group.to_owned().into()))
            .with_topics(vec![topic]);
        eventually(|| {
            let coordinator = self.admin.coordinator(group)?;
            check(self.ask(coordinator, 8, &commit)?.topics[0].partitions[0].error_code)
        });
    }

    /// The values of a partition from offset 0, once it holds at least `count`.
    pub fn read(&mut self, partition: i32, count: usize) -> Vec<Vec<u8>> {
        let mut values = Vec::new();
        eventually(|| {
            loop {
                let data = self.fetch(partition, values.len() as i64)?;
                check(data.error_code)?;
                let records = records_in(data.records.unwrap());
                if records.is_empty() && values.len() >= count {
                    return Ok(());
                } else if records.is_empty() {
                    bail!("partition {partition} has {} of {count}", values.len());
                }
                for (offset, value) in records {
                    assert_eq!(offset, values.len() as i64, "in partition {partition}");
                    values.push(value);
                }
            }
        });
        values
    }
}

/// The batches of a fetch, less a last one that the size limit cut short.
pub fn whole_batches(records: Bytes) -> impl Iterator<Item = Result<CheckedBatch, BatchError>> {
    Batches::new(records).take_while(|batch| !matches!(batch, Err(BatchError::Truncated { .. })))
}

/// The offset and value of each record. Every batch must be whole and match its checksum.
pub fn records_in(batches: Bytes) -> Vec<(i64, Vec<u8>)> {
    let mut found = Vec::new();
    for batch in Batches::new(batches) {
        for record in batch.unwrap().records(&mut Codecs::default()).unwrap() {
            let record = record.unwrap();
            found.push((record.offset.0, record.value.unwrap().to_vec()));
        }
    }
    found
}
