//! Moving replicas between a broker's data directories.

use std::collections::BTreeSet;

use skidway_protocol::messages::AlterReplicaLogDirsRequest;
use skidway_protocol::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};

use super::{Admin, PerPartition, by_topic};
use crate::network::Route;
use crate::{Error, Result, TopicPartition};

impl Admin {
    /// Starts moving a broker's replicas to its data directory at `path`, as [`Admin::log_dirs`]
    /// gives it. A move has finished when that lists the replica there, and no longer as incoming.
    ///
    /// The directory that a replica is in cancels its move. Skidway's balancer leaves these replicas
    /// alone from then on, until `path` is `any`. A replica that the broker does not have gets an
    /// error, but goes to that directory if it arrives.
    pub async fn move_to_log_dir(
        &self,
        broker: i32,
        path: &str,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Result<PerPartition<()>> {
        let partitions = BTreeSet::from_iter(partitions);
        let topics = by_topic(partitions.iter().map(|id| (id, id.partition())), |name, indexes| {
            AlterReplicaLogDirTopic::default().with_name(name).with_partitions(indexes)
        });
        let dir = AlterReplicaLogDir::default().with_path(path.to_owned().into());
        let request =
            AlterReplicaLogDirsRequest::default().with_dirs(vec![dir.with_topics(topics)]);
        let attempt = || self.client.call(Route::general(broker), 1..=2, |_| request.clone());
        let response = self.with_retries(attempt).await?;
        let outcomes = response.results.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| {
                let id = TopicPartition::new(topic.topic_name.as_str(), it.partition_index);
                let outcome = Error::check(it.error_code, None).map_err(|error| error.context(&id));
                (id, outcome)
            })
        });
        Ok(outcomes.collect())
    }
}
