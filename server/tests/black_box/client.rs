//! Just enough of a Kafka client: it finds a leader, asks once, and leaves retrying to the test.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use skidway_perf::client::Connection;
use skidway_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use skidway_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use skidway_protocol::messages::fetch_response::PartitionData;
use skidway_protocol::messages::metadata_request::MetadataRequestTopic;
use skidway_protocol::messages::metadata_response::MetadataResponsePartition;
use skidway_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use skidway_protocol::messages::produce_response::PartitionProduceResponse;
use skidway_protocol::messages::*;
use skidway_protocol::{ApiRequest, ResponseError, StrBytes};
use skidway_records::{self as records, BatchBuilder, Batches, CheckedBatch, Codecs, Timestamp};

use crate::eventually;

pub(crate) const PRODUCE_VERSION: i16 = 9;
const REQUEST_TIMEOUT_MS: i32 = 5_000;
/// It covers the disk, and a produce that is sent again after it is stored twice.
const PRODUCE_TIMEOUT_MS: i32 = 18_000;
/// Longer than any request asks the broker to wait.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(20);

/// Every test has one topic.
fn topic() -> TopicName {
    TopicName(StrBytes::from_static_str("orders"))
}

pub(crate) fn succeeded(code: i16) -> Result<()> {
    ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(error.into()))
}

pub(crate) fn batch_of(value: &[u8]) -> BatchBuilder {
    let mut batch = BatchBuilder::new();
    batch.push(now(), None, Some(value), &[]);
    batch
}

pub(crate) fn now() -> Timestamp {
    Timestamp(std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64)
}

pub(crate) fn produce_request(batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let partition = |(index, batch)| {
        let partition = PartitionProduceData::default().with_index(index);
        partition.with_records(Some(batch))
    };
    let topic = TopicProduceData::default()
        .with_name(topic())
        .with_partition_data(batches.into_iter().map(partition).collect());
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(PRODUCE_TIMEOUT_MS)
        .with_topic_data(vec![topic])
}

pub(crate) fn fetch_request(partition: i32, offset: i64) -> FetchRequest {
    let partition = FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().with_topic(topic());
    FetchRequest::default().with_topics(vec![topic.with_partitions(vec![partition])])
}

pub(crate) struct Client {
    bootstrap: Vec<SocketAddr>,
    connections: BTreeMap<SocketAddr, Connection>,
    leaders: BTreeMap<i32, SocketAddr>,
}

impl Client {
    pub(crate) fn new(bootstrap: Vec<SocketAddr>) -> Self {
        Self {
            bootstrap,
            connections: BTreeMap::new(),
            leaders: BTreeMap::new(),
        }
    }

    /// A client of the same nodes, with connections of its own.
    pub(crate) fn another(&self) -> Self {
        Self::new(self.bootstrap.clone())
    }

    /// Asks the nodes in turn, one a call.
    pub(crate) fn ask_any<R: ApiRequest>(&mut self, version: i16, it: &R) -> Result<R::Response> {
        self.bootstrap.rotate_left(1);
        self.ask(self.bootstrap[0], version, it)
    }

    fn ask<R: ApiRequest>(
        &mut self,
        node: SocketAddr,
        version: i16,
        it: &R,
    ) -> Result<R::Response> {
        let mut call = || match self.connections.entry(node) {
            Entry::Occupied(open) => open.into_mut().call(version, it),
            Entry::Vacant(slot) => slot
                .insert(Connection::open_with_timeout(node, SOCKET_TIMEOUT)?)
                .call(version, it),
        };
        call().inspect_err(|_| {
            self.connections.remove(&node);
            self.leaders.clear();
        })
    }

    pub(crate) fn metadata(&mut self) -> Result<MetadataResponse> {
        let topic = MetadataRequestTopic::default().with_name(Some(topic()));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![topic]))
            .with_allow_auto_topic_creation(false);
        self.ask_any(12, &request)
    }

    pub(crate) fn partitions(&mut self) -> Result<Vec<MetadataResponsePartition>> {
        let topic = self.metadata()?.topics.remove(0);
        succeeded(topic.error_code).map(|()| topic.partitions)
    }

    pub(crate) fn try_create(&mut self, topic: CreatableTopic) -> Result<()> {
        let request = CreateTopicsRequest::default()
            .with_timeout_ms(REQUEST_TIMEOUT_MS)
            .with_topics(vec![topic]);
        let result = self.ask_any(7, &request)?.topics.remove(0);
        succeeded(result.error_code).with_context(|| format!("{:?}", result.error_message))
    }

    /// Creates the topic, and waits until each partition has a leader.
    pub(crate) fn create(&mut self, partitions: i32, replicas: i16, configs: &[(&str, &str)]) {
        let config = |&(name, value): &(&str, &str)| {
            CreatableTopicConfig::default()
                .with_name(name.to_owned().into())
                .with_value(Some(value.to_owned().into()))
        };
        let topic = CreatableTopic::default()
            .with_name(topic())
            .with_num_partitions(partitions)
            .with_replication_factor(replicas)
            .with_configs(configs.iter().map(config).collect());
        eventually(|| {
            let created = self.try_create(topic.clone());
            let led = |it: Vec<MetadataResponsePartition>| it.iter().all(|it| it.leader_id.0 >= 0);
            ensure!(self.partitions().is_ok_and(led), "{created:?}");
            Ok(())
        });
    }

    fn leader(&mut self, partition: i32) -> Result<SocketAddr> {
        if !self.leaders.contains_key(&partition) {
            let metadata = self.metadata()?;
            for partition in &metadata.topics[0].partitions {
                let mut brokers = metadata.brokers.iter();
                if let Some(broker) = brokers.find(|it| it.node_id == partition.leader_id) {
                    let address = SocketAddr::new(broker.host.parse()?, broker.port as u16);
                    self.leaders.insert(partition.partition_index, address);
                }
            }
        }
        self.leaders.get(&partition).copied().context("no leader")
    }

    pub(crate) fn new_producer(&mut self) -> Result<records::Producer> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let response = self.ask_any(4, &request)?;
        succeeded(response.error_code)?;
        Ok(records::Producer {
            id: records::ProducerId(response.producer_id.0),
            epoch: records::ProducerEpoch(response.producer_epoch),
        })
    }

    pub(crate) fn try_produce(
        &mut self,
        partition: i32,
        batch: &CheckedBatch,
    ) -> Result<PartitionProduceResponse> {
        let request = produce_request([(partition, batch.bytes().clone())]);
        let leader = self.leader(partition)?;
        let mut response = self.ask(leader, PRODUCE_VERSION, &request)?;
        let response = response.responses[0].partition_responses.remove(0);
        if response.error_code != 0 {
            self.leaders.clear();
        }
        Ok(response)
    }

    /// Sends a batch at `acks=all` until it is acknowledged, and returns its offset.
    pub(crate) fn produce(&mut self, partition: i32, batch: &CheckedBatch) -> i64 {
        eventually(|| {
            let response = self.try_produce(partition, batch)?;
            let error = ResponseError::try_from_code(response.error_code);
            assert!(error.is_none_or(|it| it.is_retriable()), "{response:?}");
            succeeded(response.error_code).map(|()| response.base_offset)
        })
    }

    pub(crate) fn fetch(&mut self, partition: i32, offset: i64) -> Result<PartitionData> {
        let leader = self.leader(partition)?;
        let mut response = self.ask(leader, 12, &fetch_request(partition, offset))?;
        succeeded(response.error_code)?;
        let data = response.responses[0].partitions.remove(0);
        if data.error_code != 0 {
            self.leaders.clear();
        }
        Ok(data)
    }

    /// Commits an offset for a group that has no members.
    pub(crate) fn commit(&mut self, group: &str, partition: i32, offset: i64) {
        let group = StrBytes::from_string(group.into());
        let partition = offset_commit_request::OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset);
        let topic = offset_commit_request::OffsetCommitRequestTopic::default()
            .with_name(topic())
            .with_partitions(vec![partition]);
        let find = FindCoordinatorRequest::default().with_key(group.clone());
        let commit = OffsetCommitRequest::default()
            .with_group_id(GroupId(group))
            .with_topics(vec![topic]);
        eventually(|| {
            let found = self.ask_any(3, &find)?;
            succeeded(found.error_code)?;
            let coordinator = SocketAddr::new(found.host.parse()?, found.port as u16);
            succeeded(self.ask(coordinator, 8, &commit)?.topics[0].partitions[0].error_code)
        });
    }

    /// The values of a partition from offset 0, once it holds at least `count`.
    pub(crate) fn read(&mut self, partition: i32, count: usize) -> Vec<Vec<u8>> {
        let mut values = Vec::new();
        eventually(|| {
            loop {
                let data = self.fetch(partition, values.len() as i64)?;
                succeeded(data.error_code)?;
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

/// The offset and value of each record. Every batch must be whole and match its checksum.
pub(crate) fn records_in(batches: Bytes) -> Vec<(i64, Vec<u8>)> {
    let mut found = Vec::new();
    for batch in Batches::new(batches) {
        for record in batch.unwrap().records(&mut Codecs::default()).unwrap() {
            let record = record.unwrap();
            found.push((record.offset.0, record.value.unwrap().to_vec()));
        }
    }
    found
}
