//! Client calls for tests. Each finds the right broker, and runs the simulation until it is done.

use skidway_protocol::ApiRequest;
use skidway_records::{NodeId, Offset, TopicId};

use super::{Cluster, TopicPartition};
use crate::client::EARLIEST;
use crate::{Acks, ClientError, Log, NewTopic, PartitionState};

impl Cluster {
    /// Sends one request to one node.
    pub fn call<R: ApiRequest>(
        &self,
        node: NodeId,
        version: i16,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        self.block_on(self.client.call(node, version, request))
    }

    /// Creates a topic through the first running broker, and waits until every broker knows it.
    #[track_caller]
    pub fn create_topic(&self, topic: NewTopic) -> Result<TopicId, ClientError> {
        let via = self.running_brokers()[0];
        let id = self.block_on(self.client.create_topic(via, &topic))?;
        self.settle();
        Ok(id)
    }

    /// Creates `topic`, and returns the cluster. Panics if that fails.
    #[must_use]
    #[track_caller]
    pub fn with_topic(self, topic: NewTopic) -> Self {
        self.create_topic(topic).expect("the topic is created");
        self
    }

    /// A partition, as told by the running broker that has its latest leader epoch.
    #[track_caller]
    pub fn partition(&self, (topic, index): TopicPartition<'_>) -> PartitionState {
        let ask = |node| {
            let metadata = self.block_on(self.client.metadata(node)).ok()?;
            let partitions = &metadata.topics.get(topic)?.partitions;
            partitions.get(index as usize).cloned()
        };
        let latest = || {
            let answers = self.running_brokers().into_iter().filter_map(ask);
            answers.max_by_key(|partition| partition.epoch).ok_or(())
        };
        self.eventually(latest).expect("a broker knows the partition")
    }

    /// Waits until a running broker leads the partition.
    #[track_caller]
    pub fn leader_of(&self, partition: TopicPartition<'_>) -> NodeId {
        let leader = self.eventually(|| {
            let state = self.partition(partition);
            let runs = |leader: &NodeId| self.running_brokers().contains(leader);
            state.leader.filter(runs).ok_or(state)
        });
        leader.expect("the partition gets a leader")
    }

    /// Waits until a running broker knows the active controller, and gives it and the voters.
    #[track_caller]
    pub fn quorum(&self) -> (NodeId, Vec<NodeId>) {
        let ask = |node| self.block_on(self.client.quorum(node)).ok();
        let quorum = self.eventually(|| self.running_brokers().into_iter().find_map(ask).ok_or(()));
        quorum.expect("the quorum gets a leader")
    }

    /// Sends one record to the partition's leader, once.
    #[track_caller]
    pub fn produce(
        &self,
        partition: TopicPartition<'_>,
        value: &str,
        acks: Acks,
    ) -> Result<Offset, ClientError> {
        self.produce_at(self.leader_of(partition), partition, value, acks)
    }

    /// Sends one record to `node`, once.
    pub fn produce_at(
        &self,
        node: NodeId,
        partition: TopicPartition<'_>,
        value: &str,
        acks: Acks,
    ) -> Result<Offset, ClientError> {
        self.block_on(self.client.produce_value(node, partition, value, acks))
    }

    /// Reads one replica from the leader's log start, once.
    pub fn log_at(&self, node: NodeId, partition: TopicPartition<'_>) -> Result<Log, ClientError> {
        let leader = self.leader_of(partition);
        self.block_on(async {
            let start = self.client.list_offset(leader, partition, None, EARLIEST).await?;
            self.client.read_log(node, partition, start).await
        })
    }

    /// Every value that the partition's leader serves.
    #[track_caller]
    pub fn read_all(&self, partition: TopicPartition<'_>) -> Vec<String> {
        let log = self.eventually(|| self.log_at(self.leader_of(partition), partition));
        log.expect("the leader serves").texts()
    }

    /// Waits until the leader serves `offset`, and gives the value there.
    #[track_caller]
    pub fn read(&self, partition: TopicPartition<'_>, offset: Offset) -> String {
        let value = self.eventually(|| {
            let log = self.log_at(self.leader_of(partition), partition);
            let log = log.map_err(|error| error.to_string())?;
            let found = log.values().into_iter().find(|(at, _)| *at == offset);
            found.ok_or_else(|| format!("the log is {}..{}", log.start, log.end))
        });
        value.expect("the leader serves the offset").1
    }
}
