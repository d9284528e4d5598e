//! What the coordinators of groups and of transactions have in common.
//!
//! Each keeps its state in an internal topic. A key, which is a group or a transactional id, belongs to
//! one of its partitions, and is coordinated on the shard that leads that partition, for one [`ActiveCoordinator`].
//! A request goes there with [`on_coordinator`].

mod coordinator;
mod load;
mod writer;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;

use futures::future::join_all;
use skidway_coordinator::{Context, Round, Text, Topic, Topics, partition_for};
use skidway_host::Instant;
use skidway_metadata::{Broker, Image};
use skidway_protocol::ResponseError;
use skidway_records::{CheckedBatch, PartitionId};

use crate::shard::{ReplicaLocation, Shard};

pub(crate) use self::coordinator::{ActiveCoordinator, RequestKind};
pub(crate) use self::load::{each_record, read_log};
pub(crate) use self::writer::PartitionWriter;

/// The state of one partition. A request changes it at once, and is answered when the records that
/// say so are committed.
pub(crate) trait StateMachine: Sized + 'static {
    /// The topic that holds its records.
    const TOPIC: &str;

    fn active(shard: &Shard) -> &ActiveCoordinators<Self>;

    /// The state as of the log's end, or `None` if it cannot be served.
    async fn load(shard: &Shard, writer: &PartitionWriter) -> Option<Self>;

    fn next_deadline(&self) -> Instant;

    fn on_deadline(&mut self, cx: Context);

    /// The bytes of records that are due to be written.
    fn backlog(&self) -> usize;

    fn take_batches(&mut self) -> (Round, Vec<CheckedBatch>);

    fn on_committed(&mut self, _round: Round) {}

    /// The round that must be committed before anyone is told anything of `key`.
    fn last_write(&self, key: &str) -> Round;

    /// Acts on whatever the last call has left to do.
    fn follow_up(&mut self, shard: &Rc<Shard>, coordinator: &Rc<ActiveCoordinator<Self>>);
}

/// One shard's coordinators of one kind.
pub(crate) struct ActiveCoordinators<R> {
    active: RefCell<BTreeMap<PartitionId, Rc<ActiveCoordinator<R>>>>,
    /// The log has said why their topic could not be created.
    pub(crate) warned_of_refusal: Cell<bool>,
}

impl<R: StateMachine> ActiveCoordinators<R> {
    pub(crate) fn new() -> Self {
        Self {
            active: RefCell::default(),
            warned_of_refusal: Cell::new(false),
        }
    }

    /// Begins and ends terms as the partitions of their topic gain and lose their leadership.
    pub(crate) fn review(&self, shard: &Rc<Shard>) {
        let mut active = self.active.borrow_mut();
        active.retain(|_, coordinator| coordinator.continues());
        let Ok(topic) = shard.topics.named(R::TOPIC) else {
            return;
        };
        for (id, _) in topic.metadata.iter() {
            if let Some(ReplicaLocation::Here(partition)) = topic.location(id.index)
                && let Ok(leadership) = partition.leadership()
            {
                let begin = || ActiveCoordinator::begin(shard, Rc::clone(partition), leadership);
                active.entry(id).or_insert_with(begin);
            }
        }
    }

    pub(crate) fn get(
        &self,
        partition: PartitionId,
    ) -> Result<Rc<ActiveCoordinator<R>>, ResponseError> {
        (self.active.borrow().get(&partition).cloned()).ok_or(ResponseError::NotCoordinator)
    }

    pub(crate) fn all(&self) -> Vec<Rc<ActiveCoordinator<R>>> {
        self.active.borrow().values().cloned().collect()
    }

    /// The sum of `count` over those that have loaded.
    pub(crate) fn sum(&self, count: impl Fn(&R) -> usize) -> u64 {
        let active = self.active.borrow();
        let counts = active
            .values()
            .filter_map(|coordinator| coordinator.look(&count).ok());
        counts.sum::<usize>() as u64
    }
}

/// The partition that holds `key`, once its topic exists.
pub(crate) fn partition_of<R: StateMachine>(image: &Image, key: &str) -> Option<PartitionId> {
    let topic = image.topic_named(R::TOPIC)?;
    Some(PartitionId {
        topic: topic.id,
        index: partition_for(key, topic.partitions.len()),
    })
}

/// The broker that coordinates `key`.
pub(crate) fn coordinator_of<'a, R: StateMachine>(
    image: &'a Image,
    key: &str,
) -> Option<&'a Broker> {
    image.broker(image.partition(partition_of::<R>(image, key)?)?.leader?)
}

/// Runs `job` on the shard that coordinates `key`, if this node has one.
pub(crate) async fn on_coordinator<R, K, T, F>(
    shard: &Rc<Shard>,
    key: K,
    job: impl FnOnce(Rc<Shard>, Rc<ActiveCoordinator<R>>, K) -> F + Send + 'static,
) -> Result<T, ResponseError>
where
    R: StateMachine,
    K: Deref<Target = str> + Send + 'static,
    T: Send + 'static,
    F: Future<Output = Result<T, ResponseError>> + 'static,
{
    let partition = partition_of::<R>(&shard.view().image, &key);
    let partition = partition.ok_or(ResponseError::NotCoordinator)?;
    let owner = (shard.topics.owner(partition)).or(Err(ResponseError::NotCoordinator))?;
    let on_coordinator = move |shard: Rc<Shard>| async move {
        let coordinator = R::active(&shard).get(partition)?;
        let partition = &coordinator.writer.partition;
        if partition.is_suspended() {
            return Err(ResponseError::NotCoordinator);
        }
        let result =
            partition.unless_suspended(job(Rc::clone(&shard), Rc::clone(&coordinator), key));
        let result = result.await.or(Err(ResponseError::NotCoordinator))?;
        if result.as_ref().is_err_and(|&error| is_final(error)) {
            coordinator.confirm(&shard).await?;
        }
        result
    };
    shard.on(owner, on_coordinator).await
}

/// Whether a client acts on `error` in a way that asking another coordinator would not undo.
pub(crate) fn is_final(error: ResponseError) -> bool {
    use ResponseError::{ConcurrentTransactions, MemberIdRequired, RebalanceInProgress};
    let passes = matches!(
        error,
        ConcurrentTransactions | MemberIdRequired | RebalanceInProgress
    );
    !passes && !error.is_retriable()
}

/// What `list` finds in every coordinator of this node.
pub(crate) async fn list<R: StateMachine, T: Send + 'static>(
    shard: &Rc<Shard>,
    list: impl Fn(&R, &mut Vec<T>) + Clone + Send + 'static,
) -> Result<Vec<T>, ResponseError> {
    let list_here = |shard: Rc<Shard>| async move {
        R::active(&shard).review(&shard);
        let mut found = Vec::new();
        for coordinator in R::active(&shard).all() {
            if !coordinator.writer.has_lost_leadership() {
                coordinator.look(|rules| list(rules, &mut found))?;
            }
            shard.host.system.yield_now().await;
        }
        Ok(found)
    };
    let calls = (0..shard.node.shards.len()).map(|index| shard.on(index, list_here.clone()));
    let lists: Result<Vec<_>, ResponseError> = join_all(calls).await.into_iter().collect();
    Ok(lists?.into_iter().flatten().collect())
}

pub(crate) fn in_context<R>(shard: &Shard, job: impl FnOnce(Context) -> R) -> R {
    job(Context {
        now: shard.host.now(),
        wall: shard.wall_clock(),
        topics: &TopicsIn(&shard.view().image),
    })
}

struct TopicsIn<'a>(&'a Image);

impl Topics for TopicsIn<'_> {
    fn named(&self, name: &str) -> Option<Topic> {
        self.0.topic_named(name).map(|topic| Topic {
            id: topic.id,
            name: topic.name.clone(),
            partitions: topic.partitions.len() as i32,
        })
    }

    fn names(&self) -> Vec<Text> {
        self.0.topics().map(|topic| topic.name.clone()).collect()
    }
}
