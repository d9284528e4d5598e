//! What becomes of an operator's request to have replicas in certain data directories.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use skidway_protocol::ResponseError;
use skidway_records::PartitionId;

use super::BrokerLifecycle;
use super::log_dirs::LogDirAssignment;

/// One replica of an AlterReplicaLogDirs request.
pub(crate) struct DirectoryRequest {
    pub(crate) topic: Arc<str>,
    pub(crate) index: i32,
    /// The index of a working directory. None leaves the choice to the node again.
    pub(crate) to: Option<usize>,
}

/// What decides whether a replica fits in a directory.
pub(crate) struct DirectoryRoom {
    /// The bytes that may be moved to each directory.
    pub(crate) by_directory: Vec<u64>,
    pub(crate) replica_bytes: BTreeMap<PartitionId, u64>,
}

impl BrokerLifecycle {
    /// Answers each request once the choice is durable. The moves go on in the background.
    pub(crate) async fn choose_directories(
        self: Rc<Self>,
        requests: Vec<DirectoryRequest>,
        mut room: DirectoryRoom,
    ) -> Vec<Result<(), ResponseError>> {
        let this = Rc::clone(&self);
        let choose = move |log_dirs: &mut LogDirAssignment| {
            let image = this.control().image();
            let choose = |request: DirectoryRequest| {
                let topic = image.topic_named(&request.topic);
                let id = topic.map(|it| PartitionId { topic: it.id, index: request.index });
                match id.filter(|&id| image.partition(id).is_some()) {
                    Some(id) => this.choose_directory(log_dirs, id, request, &mut room),
                    None => prefer(log_dirs, request, ResponseError::UnknownTopicOrPartition),
                }
            };
            requests.into_iter().map(choose).collect()
        };
        self.with_log_dirs(choose).await
    }

    fn choose_directory(
        &self,
        log_dirs: &mut LogDirAssignment,
        id: PartitionId,
        request: DirectoryRequest,
        room: &mut DirectoryRoom,
    ) -> Result<(), ResponseError> {
        let Some(present) = log_dirs.of(id) else {
            if log_dirs.is_offline(id) {
                return Err(ResponseError::KafkaStorageError);
            }
            return prefer(log_dirs, request, ResponseError::ReplicaNotAvailable);
        };
        let moves = &self.directory_moves;
        match request.to.filter(|&to| to != present) {
            None => moves.cancel(id),
            Some(to) if moves.target(id) == Some(to) => moves.add(id, to, false),
            Some(to) if log_dirs.is_cordoned(to) => {
                return Err(ResponseError::InvalidReplicaAssignment);
            }
            Some(to) => {
                let bytes = room.replica_bytes.get(&id).copied().unwrap_or(0);
                let left = room.by_directory[to].checked_sub(bytes.max(1));
                room.by_directory[to] = left.ok_or(ResponseError::KafkaStorageError)?;
                moves.add(id, to, false);
            }
        }
        log_dirs.set_pin(id, request.to);
        Ok(())
    }
}

/// Notes the directory for a replica that the node does not have yet, and gives Kafka's `error`.
fn prefer(
    log_dirs: &mut LogDirAssignment,
    DirectoryRequest { topic, index, to }: DirectoryRequest,
    error: ResponseError,
) -> Result<(), ResponseError> {
    if to.is_some_and(|to| log_dirs.is_cordoned(to)) {
        return Err(ResponseError::InvalidReplicaAssignment);
    }
    log_dirs.preferred.set(topic, index, to);
    Err(error)
}
