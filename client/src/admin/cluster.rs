//! Brokers, their disks, and the controller quorum.

use std::collections::BTreeMap;

use skidway_protocol::messages::describe_log_dirs_response::DescribeLogDirsResult;
use skidway_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use skidway_protocol::messages::describe_quorum_response::{self, ReplicaState};
use skidway_protocol::messages::{
    DescribeClusterRequest, DescribeClusterResponse, DescribeLogDirsRequest, DescribeQuorumRequest,
    DescribeQuorumResponse, UnregisterBrokerRequest,
};

use super::{Admin, check, only, topic_name};
use crate::network::Route;
use crate::{Error, Result, TopicPartition};

/// A cluster and its brokers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cluster {
    /// The cluster id, chosen when the cluster was formed.
    pub id: String,
    /// In order of id. Kafka before 4.0 leaves out fenced brokers.
    pub brokers: Vec<Broker>,
}

/// A broker that has registered with the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Broker {
    /// Its node id.
    pub id: i32,
    /// The host that it advertises.
    pub host: String,
    /// The port that it advertises.
    pub port: u16,
    /// Its `broker.rack`.
    pub rack: Option<String>,
    /// Whether it is down, or still starting.
    pub is_fenced: bool,
}

/// The nodes that keep the cluster's metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quorum {
    /// The active controller.
    pub leader: i32,
    /// Rises with each election.
    pub epoch: i32,
    /// The end of what is committed in the metadata log.
    pub high_watermark: i64,
    /// The nodes that vote, in order of id.
    pub voters: Vec<QuorumMember>,
    /// The nodes that only follow, in order of id.
    pub observers: Vec<QuorumMember>,
}

/// A node that holds the metadata log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuorumMember {
    /// Its node id.
    pub id: i32,
    /// The end of its log, if the active controller knows it.
    pub end_offset: Option<i64>,
    /// When the active controller last heard from it, in milliseconds since 1970.
    pub last_heard: Option<i64>,
}

/// One of a broker's data directories.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LogDir {
    /// Where it is on the broker's machine.
    pub path: String,
    /// The reason that it cannot be used, if there is one.
    pub error: Option<Error>,
    /// The size of its file system.
    pub total_bytes: Option<u64>,
    /// The free space on its file system.
    pub usable_bytes: Option<u64>,
    /// The bytes in each replica that it holds.
    pub replica_bytes: BTreeMap<TopicPartition, u64>,
    /// The replicas that are moving here from another of the broker's directories.
    pub incoming: BTreeMap<TopicPartition, IncomingReplica>,
}

/// The copy of a replica that is moving to another data directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IncomingReplica {
    /// How much has been copied.
    pub bytes: u64,
    /// How many offsets it is behind the replica.
    pub lag: i64,
}

impl Cluster {
    fn read(response: DescribeClusterResponse) -> Result<Self> {
        check(response.error_code, &response.error_message)?;
        let mut brokers = Vec::from_iter(response.brokers.iter().map(|broker| Broker {
            id: broker.broker_id.0,
            host: broker.host.to_string(),
            port: broker.port.try_into().unwrap_or(0),
            rack: broker.rack.as_deref().map(String::from),
            is_fenced: broker.is_fenced,
        }));
        brokers.sort_by_key(|broker| broker.id);
        Ok(Self { id: response.cluster_id.to_string(), brokers })
    }
}

impl LogDir {
    fn read(dir: &DescribeLogDirsResult) -> Self {
        let (mut replica_bytes, mut incoming) = (BTreeMap::new(), BTreeMap::new());
        for topic in &dir.topics {
            for replica in &topic.partitions {
                let id = TopicPartition::new(topic.name.as_str(), replica.partition_index);
                let bytes = replica.partition_size.try_into().unwrap_or(0);
                if replica.is_future_key {
                    incoming.insert(id, IncomingReplica { bytes, lag: replica.offset_lag });
                } else {
                    replica_bytes.insert(id, bytes);
                }
            }
        }
        Self {
            path: dir.log_dir.to_string(),
            error: Error::check(dir.error_code, None).err(),
            total_bytes: dir.total_bytes.try_into().ok(),
            usable_bytes: dir.usable_bytes.try_into().ok(),
            replica_bytes,
            incoming,
        }
    }
}

fn members(replicas: &[ReplicaState]) -> Vec<QuorumMember> {
    let known = |number: i64| (number >= 0).then_some(number);
    let mut members = Vec::from_iter(replicas.iter().map(|replica| QuorumMember {
        id: replica.replica_id.0,
        end_offset: known(replica.log_end_offset),
        last_heard: known(replica.last_fetch_timestamp),
    }));
    members.sort_by_key(|member| member.id);
    members
}

pub(super) fn describe_quorum() -> DescribeQuorumRequest {
    let log = TopicData::default()
        .with_topic_name(topic_name("__cluster_metadata"))
        .with_partitions(vec![PartitionData::default()]);
    DescribeQuorumRequest::default().with_topics(vec![log])
}

pub(super) fn metadata_log(
    response: DescribeQuorumResponse,
) -> Result<describe_quorum_response::PartitionData> {
    check(response.error_code, &response.error_message)?;
    let log = only(only(response.topics)?.partitions)?;
    check(log.error_code, &log.error_message).map(|()| log)
}

impl Admin {
    /// The cluster's id and its brokers.
    pub async fn cluster(&self) -> Result<Cluster> {
        let request = |v| DescribeClusterRequest::default().with_include_fenced_brokers(v >= 2);
        let attempt = || async { Cluster::read(self.client.call_any(0..=2, request).await?) };
        self.with_retries(attempt).await
    }

    /// The controller quorum. It fails while there is no active controller.
    pub async fn quorum(&self) -> Result<Quorum> {
        let log = self.call(0..=2, describe_quorum(), metadata_log).await?;
        Ok(Quorum {
            leader: log.leader_id.0,
            epoch: log.leader_epoch,
            high_watermark: log.high_watermark,
            voters: members(&log.current_voters),
            observers: members(&log.observers),
        })
    }

    /// A broker's data directories. That broker must be reachable.
    pub async fn log_dirs(&self, broker: i32) -> Result<Vec<LogDir>> {
        let attempt = || async {
            let request = |_| DescribeLogDirsRequest::default().with_topics(None);
            let response = self.client.call(Route::general(broker), 1..=4, request).await?;
            Error::check(response.error_code, None).map(|()| response.results)
        };
        let dirs = self.with_retries(attempt).await?;
        Ok(dirs.iter().map(LogDir::read).collect())
    }

    /// Removes the registration of a broker that will not return.
    pub async fn unregister_broker(&self, broker: i32) -> Result<()> {
        let request = UnregisterBrokerRequest::default().with_broker_id(broker.into());
        self.call(0..=0, request, |it| check(it.error_code, &it.error_message)).await
    }
}
