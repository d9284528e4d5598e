//! Requests about topics, leaders, offsets and producer ids.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use skidway_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use skidway_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use skidway_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use skidway_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use skidway_protocol::messages::metadata_request::MetadataRequestTopic;
use skidway_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use skidway_protocol::messages::*;
use skidway_protocol::{ApiRequest, ResponseError, shards};
use skidway_records::{Offset, Producer, ProducerEpoch, ProducerId};

use super::{Access, Connection, Endpoint, check, retry};

pub(super) const TIMEOUT_MS: i32 = 50_000;
const SOCKET_TIMEOUT: Duration = Duration::from_secs(60);

/// A topic to create.
#[derive(Clone, Debug)]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// How many partitions.
    pub partitions: i32,
    /// How many replicas of each.
    pub replicas: i16,
    /// Its settings.
    pub settings: Vec<(String, String)>,
}

impl Topic {
    /// A topic with default settings.
    pub fn new(name: impl Into<String>, partitions: i32, replicas: i16) -> Self {
        Self { name: name.into(), partitions, replicas, settings: Vec::new() }
    }

    /// Adds a setting.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.settings.push((key.into(), value.into()));
        self
    }

    /// Adds several settings.
    pub fn set_all(self, settings: &[(&str, &str)]) -> Self {
        settings.iter().fold(self, |topic, (key, value)| topic.set(key, value))
    }

    /// Its name, for a request.
    pub fn wire_name(&self) -> TopicName {
        TopicName(self.name.clone().into())
    }

    /// A request at `acks=all`, with a batch for each of these partitions.
    pub fn produce_request(
        &self,
        batches: impl IntoIterator<Item = (i32, Bytes)>,
    ) -> ProduceRequest {
        let partition = |(index, batch)| {
            PartitionProduceData::default().with_index(index).with_records(Some(batch))
        };
        let topic = TopicProduceData::default()
            .with_name(self.wire_name())
            .with_partition_data(batches.into_iter().map(partition).collect());
        let request = ProduceRequest::default().with_topic_data(vec![topic]);
        request.with_acks(-1).with_timeout_ms(30_000)
    }

    /// A request for up to 1 MiB from each of these partitions and offsets. It does not wait.
    pub fn fetch_request(&self, starts: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
        let partition = |(index, offset)| {
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(1 << 20)
        };
        let topic = FetchTopic::default()
            .with_topic(self.wire_name())
            .with_partitions(starts.into_iter().map(partition).collect());
        let topics = (!topic.partitions.is_empty()).then_some(topic);
        FetchRequest::default().with_topics(Vec::from_iter(topics))
    }

    /// A request for its metadata, which does not create it.
    pub fn metadata_request(&self) -> MetadataRequest {
        let wanted = MetadataRequestTopic::default().with_name(Some(self.wire_name()));
        MetadataRequest::default()
            .with_topics(Some(vec![wanted]))
            .with_allow_auto_topic_creation(false)
    }
}

/// Where a topic's partitions are, according to one broker.
#[derive(Clone, Debug)]
pub struct Routes {
    /// The live brokers, by id.
    pub brokers: BTreeMap<i32, Endpoint>,
    /// The partitions, by number.
    pub partitions: BTreeMap<i32, Partition>,
}

/// The state of one partition.
#[derive(Clone, Copy, Debug)]
pub struct Partition {
    /// The leader's id, or -1.
    pub leader: i32,
    /// Counts changes of leader.
    pub leader_epoch: i32,
    /// Whether every replica is in sync.
    pub is_in_sync: bool,
}

impl Routes {
    pub(super) fn read(response: &MetadataResponse) -> Result<Self> {
        let found = response.topics.first().context("no topic in the reply")?;
        check(found.error_code)?;
        let mut brokers = BTreeMap::new();
        for broker in &response.brokers {
            brokers.insert(broker.node_id.0, Endpoint::resolve(&broker.host, broker.port)?);
        }
        let partitions = found.partitions.iter().map(|partition| {
            let state = Partition {
                leader: partition.leader_id.0,
                leader_epoch: partition.leader_epoch,
                is_in_sync: partition.isr_nodes.len() == partition.replica_nodes.len(),
            };
            (partition.partition_index, state)
        });
        let partitions = partitions.collect();
        Ok(Self { brokers, partitions })
    }

    /// The address of a partition's leader, if it has a live one.
    pub fn leader(&self, partition: i32) -> Option<&Endpoint> {
        let leader = self.partitions.get(&partition)?.leader;
        self.brokers.get(&leader)
    }

    /// Groups `partitions` by leader, or fails if one has none.
    pub fn by_leader(
        &self,
        partitions: impl Iterator<Item = i32>,
    ) -> Result<BTreeMap<Endpoint, Vec<i32>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for partition in partitions {
            let leader = self.leader(partition);
            let leader = leader.with_context(|| format!("partition {partition} has no leader"))?;
            groups.entry(leader.clone()).or_default().push(partition);
        }
        Ok(groups)
    }
}

/// Sends each request to the first of some brokers that answers.
#[derive(Clone, Debug)]
pub struct Admin {
    pub(super) brokers: Vec<Endpoint>,
    access: Access,
}

impl Admin {
    /// Uses these brokers, in this order.
    pub fn new(brokers: Vec<SocketAddr>) -> Self {
        let brokers = brokers.into_iter().map(Endpoint::from);
        Self::with_access(brokers.collect(), Access::default())
    }

    /// As [`new`](Self::new), for a cluster that may ask for TLS or a login.
    pub fn with_access(brokers: Vec<Endpoint>, access: Access) -> Self {
        Self { brokers, access }
    }

    /// Connects to any broker of the cluster.
    pub fn connect(&self, broker: &Endpoint) -> Result<Connection> {
        self.connect_within(SOCKET_TIMEOUT, broker)
    }

    /// As [`connect`](Self::connect), with `timeout` on each operation.
    pub fn connect_within(&self, timeout: Duration, broker: &Endpoint) -> Result<Connection> {
        self.access.connect(broker, timeout)
    }

    fn call<R: ApiRequest>(&self, version: i16, request: &R) -> Result<R::Response> {
        self.call_within(SOCKET_TIMEOUT, version, request)
    }

    fn call_within<R: ApiRequest>(
        &self,
        timeout: Duration,
        version: i16,
        request: &R,
    ) -> Result<R::Response> {
        let mut result = Err(anyhow!("no broker was named"));
        for broker in &self.brokers {
            let call = || self.connect_within(timeout, broker)?.call(version, request);
            result = result.or_else(|_| call());
        }
        result
    }

    /// Fails, with a guess at the cause, unless some broker takes a request.
    pub fn check_reachable(&self) -> Result<()> {
        let no_topics = MetadataRequest::default().with_topics(Some(Vec::new()));
        let mut result = Err(anyhow!("no broker was named"));
        for broker in &self.brokers {
            result = result.or_else(|_| {
                let response = self.connect(broker)?.call(12, &no_topics);
                let guess = "it may need TLS, a certificate or a login, or be older than Kafka 3.1";
                response.with_context(|| format!("{} takes no request; {guess}", broker.address))
            });
        }
        result.map(drop)
    }

    /// Creates a topic and waits until all its partitions serve.
    pub fn create(&self, topic: &Topic) -> Result<()> {
        self.request_creation(topic, TIMEOUT_MS)?;
        self.wait_until_in_sync(topic)?;
        retry(|| self.end_offsets(topic)).map(drop)
    }

    /// Sends one CreateTopics, for which the broker may take `timeout_ms`.
    pub fn request_creation(&self, topic: &Topic, timeout_ms: i32) -> Result<()> {
        let setting = |(key, value): &(String, String)| {
            CreatableTopicConfig::default()
                .with_name(key.clone().into())
                .with_value(Some(value.clone().into()))
        };
        let new = CreatableTopic::default()
            .with_name(topic.wire_name())
            .with_num_partitions(topic.partitions)
            .with_replication_factor(topic.replicas)
            .with_configs(topic.settings.iter().map(setting).collect());
        let request =
            CreateTopicsRequest::default().with_topics(vec![new]).with_timeout_ms(timeout_ms);
        for result in self.call(7, &request)?.topics {
            let reason = result.error_message.unwrap_or_default();
            check(result.error_code)
                .with_context(|| format!("creating {:?}: {:?}", topic.name, reason.as_str()))?;
        }
        Ok(())
    }

    /// Deletes a topic.
    pub fn delete(&self, topic: &Topic) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic.wire_name()])
            .with_timeout_ms(TIMEOUT_MS);
        for result in self.call(5, &request)?.responses {
            check(result.error_code).with_context(|| format!("deleting {:?}", topic.name))?;
        }
        Ok(())
    }

    /// Changes some of a topic's settings.
    pub fn alter(&self, topic: &str, settings: &[(&str, &str)]) -> Result<()> {
        const TOPIC: i8 = 2;
        let change = |&(key, value): &(&str, &str)| {
            AlterableConfig::default()
                .with_name(key.to_owned().into())
                .with_value(Some(value.to_owned().into()))
        };
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(topic.to_owned().into())
            .with_configs(settings.iter().map(change).collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        for result in self.call(1, &request)?.responses {
            let reason = result.error_message.unwrap_or_default();
            check(result.error_code)
                .with_context(|| format!("altering {topic:?}: {:?}", reason.as_str()))?;
        }
        Ok(())
    }

    /// The address of a group's coordinator.
    pub fn coordinator(&self, group: &str) -> Result<Endpoint> {
        let request = FindCoordinatorRequest::default().with_key(group.to_owned().into());
        let response = self.call(3, &request)?;
        check(response.error_code)?;
        Endpoint::resolve(&response.host, response.port)
    }

    /// Asks where a topic's partitions are.
    pub fn routes(&self, topic: &Topic) -> Result<Routes> {
        let request = topic.metadata_request();
        // Short, so that a frozen broker does not hide the others for long.
        let response = self.call_within(Duration::from_secs(2), 12, &request)?;
        Routes::read(&response)
    }

    /// The shard that holds each partition that has a leader. A broker without shards names none.
    pub fn shards(&self, topic: &Topic, routes: &Routes) -> Result<BTreeMap<i32, u16>> {
        let mut request = topic.metadata_request();
        shards::ask_owners(&mut request);
        let mut owners = BTreeMap::new();
        // Only a partition's own broker knows.
        for broker in routes.brokers.values() {
            let response = self.connect(broker)?.call(12, &request)?;
            let held = response.topics.iter().flat_map(shards::owners);
            owners.extend(held.filter(|(partition, _)| routes.leader(*partition) == Some(broker)));
        }
        Ok(owners)
    }

    /// Waits until every broker says that all of a topic's replicas are in sync.
    pub fn wait_until_in_sync(&self, topic: &Topic) -> Result<()> {
        self.brokers.iter().try_for_each(|broker| {
            let alone = Self::with_access(vec![broker.clone()], self.access.clone());
            retry(|| {
                let routes = alone.routes(topic)?;
                routes.by_leader(0..topic.partitions)?;
                let is_in_sync = routes.partitions.values().all(|state| state.is_in_sync);
                ensure!(is_in_sync, "replicas of {:?} are out of sync", topic.name);
                Ok(())
            })
        })
    }

    /// Each partition's first offset.
    pub fn start_offsets(&self, topic: &Topic) -> Result<BTreeMap<i32, Offset>> {
        self.offsets(topic, -2)
    }

    /// Each partition's high watermark.
    pub fn end_offsets(&self, topic: &Topic) -> Result<BTreeMap<i32, Offset>> {
        self.offsets(topic, -1)
    }

    fn offsets(&self, topic: &Topic, timestamp: i64) -> Result<BTreeMap<i32, Offset>> {
        let query = |index| {
            ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
        };
        let mut offsets = BTreeMap::new();
        for (leader, partitions) in self.routes(topic)?.by_leader(0..topic.partitions)? {
            let wanted = ListOffsetsTopic::default()
                .with_name(topic.wire_name())
                .with_partitions(partitions.into_iter().map(query).collect());
            let request = ListOffsetsRequest::default()
                .with_replica_id((-1).into())
                .with_topics(vec![wanted]);
            let response = self.connect(&leader)?.call(7, &request)?;
            for found in response.topics.iter().flat_map(|topic| &topic.partitions) {
                check(found.error_code)?;
                offsets.insert(found.partition_index, Offset(found.offset));
            }
        }
        Ok(offsets)
    }

    /// Gets the id of a new idempotent producer.
    pub fn new_producer(&self) -> Result<Producer> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        retry(|| {
            let response = self.call(4, &request)?;
            check(response.error_code)?;
            Ok(Producer {
                id: ProducerId(response.producer_id.0),
                epoch: ProducerEpoch(response.producer_epoch),
            })
        })
    }

    /// The id of the active controller, and its epoch.
    pub fn active_controller(&self) -> Result<(i32, i32)> {
        let log = describe_quorum_request::TopicData::default()
            .with_topic_name(TopicName("__cluster_metadata".into()))
            .with_partitions(vec![Default::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![log]);
        retry(|| {
            let response = self.call(1, &request)?;
            check(response.error_code)?;
            let mut logs = response.topics.iter().flat_map(|topic| &topic.partitions);
            let log = logs.next().context("no quorum in the reply")?;
            check(log.error_code)?;
            ensure!(log.leader_id.0 >= 0, ResponseError::LeaderNotAvailable);
            Ok((log.leader_id.0, log.leader_epoch))
        })
    }
}
