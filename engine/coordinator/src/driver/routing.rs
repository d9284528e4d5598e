//! Finding the coordinator of a group or a transactional id, and running a job there.

use std::ops::Deref;
use std::rc::Rc;

use skidway_metadata::{Broker, Image};
use skidway_protocol::ResponseError;
use skidway_records::PartitionId;
use skidway_shard::PerShard;

use super::active::{ActiveCoordinator, StateMachine};
use super::errors::is_final;
use super::shard::ShardCoordinators;
use crate::partition_for;

/// The partition that holds `key`, once its topic exists.
pub fn partition_of<R: StateMachine>(image: &Image, key: &str) -> Option<PartitionId> {
    let topic = image.topic_named(R::TOPIC)?;
    Some(PartitionId { topic: topic.id, index: partition_for(key, topic.partitions.len()) })
}

/// The broker that coordinates `key`.
pub fn coordinator_of<'a, R: StateMachine>(image: &'a Image, key: &str) -> Option<&'a Broker> {
    image.broker(image.partition(partition_of::<R>(image, key)?)?.leader?)
}

/// Runs `job` on the shard that coordinates `key`, if this node has one.
pub(crate) async fn on_coordinator<R, K, T, F>(
    shard: &Rc<ShardCoordinators>,
    key: K,
    job: impl FnOnce(Rc<ShardCoordinators>, Rc<ActiveCoordinator<R>>, K) -> F + Send + 'static,
) -> Result<T, ResponseError>
where
    R: StateMachine,
    K: Deref<Target = str> + Send + 'static,
    T: Send + 'static,
    F: Future<Output = Result<T, ResponseError>> + 'static,
{
    let partition = partition_of::<R>(&shard.env.view().image, &key);
    let partition = partition.ok_or(ResponseError::NotCoordinator)?;
    let owner = shard.replicas.topics.owner(partition).or(Err(ResponseError::NotCoordinator))?;
    let on_coordinator = move |shard: Rc<ShardCoordinators>| async move {
        let coordinator = R::active(&shard).get(partition)?;
        let partition = &coordinator.writer.partition;
        if partition.is_suspended() {
            return Err(ResponseError::NotCoordinator);
        }
        let result =
            partition.unless_suspended(job(Rc::clone(&shard), Rc::clone(&coordinator), key));
        let result = result.await.or(Err(ResponseError::NotCoordinator))?;
        if result.as_ref().is_err_and(|&error| is_final(error)) {
            coordinator.confirm().await?;
        }
        result
    };
    shard.on(owner, on_coordinator).await
}

/// What `list` finds in every coordinator of this node.
pub async fn list_all<R: StateMachine, T: Send + 'static>(
    shard: &Rc<ShardCoordinators>,
    list: impl Fn(&R, &mut Vec<T>) + Clone + Send + 'static,
) -> Result<Vec<T>, ResponseError> {
    let list_here = |shard: Rc<ShardCoordinators>| async move {
        R::active(&shard).review(&shard);
        let mut found = Vec::new();
        for coordinator in R::active(&shard).all() {
            if !coordinator.writer.has_lost_leadership() {
                coordinator.look(|rules| list(rules, &mut found))?;
            }
            shard.env.host.system.yield_now().await;
        }
        Ok(found)
    };
    let lists: Result<Vec<_>, ResponseError> = shard.on_all(list_here).await.into_iter().collect();
    Ok(lists?.into_iter().flatten().collect())
}
