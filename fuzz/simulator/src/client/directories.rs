//! Asking a broker to move replicas between its data directories.

use skidway_protocol::messages::AlterReplicaLogDirsRequest;
use skidway_protocol::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use skidway_records::NodeId;

use super::{Client, ClientError, topic_name};
use crate::TopicPartition;

impl Client {
    /// Starts moving `node`'s replica of a partition to the directory `path`. Gives the error code.
    pub async fn move_to_directory(
        &self,
        node: NodeId,
        (topic, index): TopicPartition<'_>,
        path: &str,
    ) -> Result<i16, ClientError> {
        let topic = AlterReplicaLogDirTopic::default().with_name(topic_name(topic));
        let dir = AlterReplicaLogDir::default()
            .with_path(path.to_owned().into())
            .with_topics(vec![topic.with_partitions(vec![index])]);
        let request = AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]);
        Ok(self.call(node, 2, &request).await?.results[0].partitions[0].error_code)
    }
}
