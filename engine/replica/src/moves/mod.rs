//! Moving a replica to another shard, without its clients or its peers noticing.
//!
//! 1. The old shard has every shard *pause* the partition, and so hold back its appends. A shard's
//!    answer follows all the appends that it had sent.
//! 2. The old shard finishes those, and releases the log. Until then the replica keeps its role,
//!    serves reads and follows the metadata. So a move that takes too long is simply abandoned.
//! 3. It sends the replica's state to the new shard, which opens the log.
//! 4. Whichever shard has the replica now has every shard *resume*, and send what it held back.
//!
//! A move to another data [`directory`] ends in the same way.

pub(crate) mod balancing;
mod directory;
mod paused;
mod pending_appends;

use std::cell::Cell;
use std::future::ready;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use skidway_host::Instant;
use skidway_metadata::FormatVersion;
use skidway_protocol::ResponseError;
use skidway_records::{PartitionId, ProducerId};
use skidway_shard::PerShard;
use skidway_storage::{ReleaseError, Store};

pub use self::directory::{DirectoryMove, Roster};
use self::paused::PausedPartitions;
pub use self::pending_appends::PendingAppend;
use self::pending_appends::PendingAppends;
use crate::partition::{Partition, ReplicaState};
use crate::replicas::ShardReplicas;
use crate::replication::reports::ReceiverId;

/// How long a move waits for the appends that were sent before it.
const APPENDS_TIMEOUT: Duration = Duration::from_secs(1);

/// An append may wait in turn for the append queue, for its directory and for its producer's state,
/// and is a new [`PendingAppend`] each time.
const WAITS_OF_AN_APPEND: usize = 3;

/// No move begins on a disk that has sat on an operation for this long.
const SLOW_DISK: Duration = Duration::from_secs(1);

/// A shard's part in the moves of its node's replicas.
#[derive(Default)]
pub struct ReplicaMoves {
    paused: PausedPartitions,
    appends: PendingAppends,
    is_closing: Cell<bool>,
}

/// Why a replica stays where it is.
#[derive(Debug, thiserror::Error)]
pub(crate) enum MoveError {
    /// Nothing was held back for it.
    #[error("it cannot move now")]
    Refused,
    #[error("the replica has begun other work, or its node is stopping")]
    Interrupted,
    #[error("earlier appends are still waiting")]
    AppendsWait,
    #[error(transparent)]
    Release(#[from] ReleaseError),
}

/// A replica on its way to its new shard.
struct MovingReplica {
    id: PartitionId,
    from: usize,
    directory: usize,
    /// The metadata that it has acted on.
    metadata_index: u64,
    refused_first_batches: Vec<(ProducerId, Instant)>,
    state: ReplicaState,
}

impl ReplicaMoves {
    /// Whether appends for the partition must be sent with [`Self::after_move`]. Otherwise send them
    /// to its owner before yielding.
    #[inline]
    pub fn is_moving(&self, id: PartitionId) -> bool {
        self.paused.contains(id)
    }

    /// Calls `start` once the partition is not moving, in the order of these calls, whether or not
    /// its result is awaited.
    pub fn after_move<F, S>(
        &self,
        id: PartitionId,
        start: S,
    ) -> impl Future<Output = F::Output> + use<F, S>
    where
        F: Future + 'static,
        S: FnOnce() -> F + 'static,
    {
        let started = self.paused.hold(id, start);
        async move { started.await.expect("a pause drops no job").await }
    }

    /// Completes once the move that the partition is in now, if any, has ended.
    pub(crate) fn ended(&self, id: PartitionId) -> impl Future<Output = ()> + use<> {
        self.after_move(id, || ready(()))
    }

    /// Completes once no partition is moving.
    pub(crate) async fn all_ended(&self) {
        self.paused.until_empty().await;
    }

    /// An append that has reached this shard and must wait keeps this until it is in its log.
    #[inline]
    pub fn pending_append(&self) -> PendingAppend {
        self.appends.add()
    }

    /// Lets no more moves begin, and waits for those under way.
    pub(crate) async fn close(&self) {
        self.is_closing.set(true);
        self.all_ended().await;
    }
}

/// Moves one of this shard's replicas to the shard `to`.
pub(crate) async fn move_replica(
    shard: Rc<ShardReplicas>,
    id: PartitionId,
    to: usize,
) -> Result<(), MoveError> {
    let partition = shard.topics.here(id).or(Err(MoveError::Refused))?;
    let store = shard.stores.get(partition.directory);
    if to == shard.env.index || !may_begin(&shard, store, &partition) {
        return Err(MoveError::Refused);
    }
    if let Err(cause) = release(&shard, store, &partition).await {
        tracing::debug!(partition = partition.name(), %cause, "abandoned a move to another shard");
        resume_everywhere(&shard, id, None);
        return Err(cause);
    }
    let directory = partition.directory;
    hand_over(&shard, partition, (to, directory)).await
}

/// Sends a paused replica, whose log waits in `directory`, to the shard `to`, and resumes it.
async fn hand_over(
    shard: &Rc<ShardReplicas>,
    partition: Rc<Partition>,
    (to, directory): (usize, usize),
) -> Result<(), MoveError> {
    let (env, id, from) = (&shard.env, partition.id, shard.env.index);
    if shard.topics.remove(id).is_none() {
        delete_released(shard.stores.get(directory), id).await;
        resume_everywhere(shard, id, None);
        return Err(MoveError::Interrupted);
    }
    let (state, leadership) = partition.hand_over();
    let replica = MovingReplica {
        id,
        from,
        directory,
        metadata_index: env.view().index,
        refused_first_batches: shard.first_batches.of_partition(id.index),
        state,
    };
    // A follower's reports from its new shard must not overtake those from here.
    shard.services.reports.flush();
    if let Some(receiver) = replica.state.receiver().filter(|it| it.shard != to) {
        shard.on(receiver.shard, |_| ready(())).await;
    }
    let committed = shard.on(to, move |shard| adopt(shard, replica));
    let mut adoption = Box::pin(async move {
        let committed = committed.await;
        if let Some(leadership) = leadership {
            leadership.settle(committed);
        }
    });
    // On this shard it begins at once, so a leader's connections never close for want of a stream.
    if adoption.as_mut().now_or_never().is_none() {
        env.host.spawn(adoption);
    }
    shard.moves.ended(id).await;
    Ok(())
}

fn may_begin(shard: &ShardReplicas, store: &Store, partition: &Partition) -> bool {
    let has_good_disk = !store.is_full() && store.stalled_for() < SLOW_DISK;
    // A follower of version 1 does not tell a leader that its round was displaced by a late request.
    let peers_allow_it = shard.env.view().image.format() >= FormatVersion::V2;
    let is_free = partition.is_movable() && !shard.moves.is_moving(partition.id);
    is_in_touch(shard) && has_good_disk && peers_allow_it && is_free
}

fn is_in_touch(shard: &ShardReplicas) -> bool {
    !shard.env.contact.is_fenced() && !shard.env.contact.may_be_cut_off()
}

/// Pauses the partition, and gives its log back to its directory.
async fn release(
    shard: &Rc<ShardReplicas>,
    store: &Store,
    partition: &Partition,
) -> Result<(), MoveError> {
    pause(shard, partition.id).await?;
    if !partition.is_movable() {
        return Err(MoveError::Interrupted);
    }
    Ok(store.release(&partition.log).await?)
}

/// Pauses the partition on every shard, and finishes its appends. It must be resumed after an error too.
async fn pause(shard: &Rc<ShardReplicas>, id: PartitionId) -> Result<(), MoveError> {
    let pause = move |shard: Rc<ShardReplicas>| {
        shard.moves.paused.pause(id);
        ready(shard.moves.is_closing.get())
    };
    if shard.on_all(pause).await.contains(&true) {
        return Err(MoveError::Interrupted);
    }
    let finished = async {
        for _ in 0..WAITS_OF_AN_APPEND {
            shard.moves.appends.until_finished().await;
        }
    };
    shard.env.host.within(APPENDS_TIMEOUT, finished).await.ok_or(MoveError::AppendsWait)
}

/// Takes a replica in. It succeeds once all that the replica appended as leader is committed.
async fn adopt(shard: Rc<ShardReplicas>, replica: MovingReplica) -> Result<(), ResponseError> {
    let (env, id, receiver) = (&shard.env, replica.id, replica.state.receiver());
    env.view_changed.until(|| env.view().index >= replica.metadata_index).await;
    let store = shard.stores.get(replica.directory);
    let topic = shard.topics.placed(id.topic);
    let topic = topic.filter(|it| it.owners.transfer(id.index, replica.from, env.index));
    let pending_ack = if let Some(topic) = topic {
        let assignment = topic.metadata.partition(id.index).expect("a topic never shrinks");
        let store = (replica.directory, store);
        let partition = Partition::open(&shard.services, id, store, &topic, assignment);
        shard.topics.insert(&partition);
        shard.first_batches.extend(id.index, replica.refused_first_batches);
        let pending_ack = partition.take_over(replica.state);
        partition.update(&topic.config, assignment);
        env.metrics().moved_replicas.add((replica.from != env.index).into());
        pending_ack
    } else {
        delete_released(store, id).await;
        None
    };
    resume_everywhere(&shard, id, receiver);
    pending_ack.ok_or(ResponseError::NotLeaderOrFollower)?.await
}

/// For a replica that was removed while no shard had its log.
async fn delete_released(store: &Store, id: PartitionId) {
    // Then it is only offline, and its files may be the last copy of its records.
    if !store.directory().has_failed() {
        store.delete(id).await;
    }
}

/// `receiver` is the one that the replica follows through, which must know of its new shard.
fn resume_everywhere(shard: &Rc<ShardReplicas>, id: PartitionId, receiver: Option<ReceiverId>) {
    let owner = shard.env.index;
    let resume = move |shard: &Rc<ShardReplicas>| {
        if let Some(receiver) = receiver.filter(|it| it.shard == shard.env.index) {
            shard.services.reports.add_owner(receiver, owner);
        }
        shard.moves.paused.resume(id);
    };
    for other in (0..shard.env.node.shards.len()).filter(|&other| other != owner) {
        shard.env.mail.tell(other, resume);
    }
    resume(shard);
}
