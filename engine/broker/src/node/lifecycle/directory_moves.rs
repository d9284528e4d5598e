//! The moves of replicas between data directories: which wait, which run, and their changes to the
//! roster. The shards carry them out.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use skidway_metadata::Image;
use skidway_records::PartitionId;
use skidway_replica::{DirectoryMove, Roster, ShardReplicas};
use skidway_shard::ShardEnv;
use skidway_storage::{CopyError, DataDirs, LogRef};

use super::BrokerLifecycle;

/// The others wait. Each has one buffer and two open files.
const MOVES_AT_ONCE: usize = 4;

#[derive(Default)]
pub(super) struct DirectoryMoves {
    /// The latest move that was asked for each replica, until it has ended.
    wanted: RefCell<BTreeMap<PartitionId, Arc<DirectoryMove>>>,
    /// The replicas that a shard is moving, or for which it is clearing a cancelled move away.
    running: RefCell<BTreeSet<PartitionId>>,
}

impl DirectoryMoves {
    /// It replaces an earlier move of the replica, unless that is the same.
    pub(super) fn add(&self, id: PartitionId, to: usize, is_automatic: bool) {
        let is_same = |it: &Arc<DirectoryMove>| (it.to, it.is_automatic) == (to, is_automatic);
        if !self.wanted.borrow().get(&id).is_some_and(is_same) {
            self.cancel(id);
            self.wanted.borrow_mut().insert(id, DirectoryMove::new(id, to, is_automatic));
        }
    }

    pub(super) fn cancel(&self, id: PartitionId) {
        self.wanted.borrow_mut().remove(&id).inspect(|it| it.cancel());
    }

    /// The directory to which a replica is to move.
    pub(super) fn target(&self, id: PartitionId) -> Option<usize> {
        self.wanted.borrow().get(&id).map(|it| it.to)
    }

    pub(super) fn all(&self) -> Vec<Arc<DirectoryMove>> {
        self.wanted.borrow().values().cloned().collect()
    }

    pub(super) fn are_over(&self) -> bool {
        self.wanted.borrow().is_empty() && self.running.borrow().is_empty()
    }

    /// A move that may begin now.
    fn begin(&self) -> Option<Arc<DirectoryMove>> {
        let (wanted, mut running) = (self.wanted.borrow(), self.running.borrow_mut());
        let next = wanted.values().find(|it| !running.contains(&it.partition));
        let next = next.filter(|_| running.len() < MOVES_AT_ONCE)?;
        running.insert(next.partition);
        Some(Arc::clone(next))
    }

    fn end(&self, order: &DirectoryMove) {
        self.running.borrow_mut().remove(&order.partition);
        if !order.is_cancelled() {
            self.wanted.borrow_mut().remove(&order.partition);
        }
    }

    /// The replicas that have a move waiting, running or being cleared away.
    fn count(&self) -> usize {
        let (wanted, running) = (self.wanted.borrow(), self.running.borrow());
        wanted.len() + running.iter().filter(|id| !wanted.contains_key(id)).count()
    }
}

impl BrokerLifecycle {
    /// The moves that have not ended.
    pub(crate) fn directory_moves(&self) -> Vec<Arc<DirectoryMove>> {
        self.directory_moves.all()
    }

    /// Call it whenever a move was added or cancelled, once the shards have its replica.
    pub(super) fn start_directory_moves(self: &Rc<Self>, dirs: &Arc<DataDirs>) {
        while !self.stopping.get()
            && let Some(order) = self.directory_moves.begin()
        {
            self.host.spawn(Rc::clone(self).run_directory_move(Arc::clone(dirs), order));
        }
        self.node.metrics.disk_moves_pending.set(self.directory_moves.count() as u64);
    }

    async fn run_directory_move(self: Rc<Self>, dirs: Arc<DataDirs>, order: Arc<DirectoryMove>) {
        let (id, to, metrics) = (order.partition, order.to, &self.node.metrics);
        let from = self.with_log_dirs(move |it| it.of(id)).await;
        if let Some(from) = from.filter(|&from| from != to && !order.is_cancelled()) {
            let (name, began) = (name_of(&self.control().image(), id), self.host.now());
            let [from, path] = [from, to].map(|index| dirs.opened()[index].path());
            let cause = if order.is_automatic { "its disk is filling" } else { "it was asked for" };
            tracing::info!("moving {name} from {from:?} to {path:?}, because {cause}");
            match self.carry_out(&order).await {
                Ok(()) => {
                    let (bytes, took) = (order.progress().bytes, self.host.now() - began);
                    tracing::info!("moved {name} to {path:?}: about {bytes} bytes in {took:.1?}");
                    metrics.disk_moves.add(1);
                }
                Err(cause @ (CopyError::Cancelled | CopyError::Closed)) => {
                    tracing::info!("stopped moving {name} to {path:?}: {cause}");
                }
                Err(cause @ (CopyError::NoRoom | CopyError::Failed)) => {
                    tracing::warn!("cannot move {name} to {path:?}: {cause}");
                    metrics.disk_move_failures.add(1);
                    let order = Arc::clone(&order);
                    // If it is cancelled, any pin is that of a later request.
                    self.with_log_dirs(move |it| {
                        if !order.is_cancelled() {
                            it.set_pin(id, None);
                        }
                    })
                    .await;
                }
            }
        }
        self.directory_moves.end(&order);
        self.start_directory_moves(&dirs);
    }

    async fn carry_out(&self, order: &Arc<DirectoryMove>) -> Result<(), CopyError> {
        let (id, mut shard) = (order.partition, 0);
        loop {
            let order = Arc::clone(order);
            let attempt = async move |shard: Rc<ShardReplicas>| {
                let roster = MoveRoster { env: Rc::clone(&shard.env), order: Arc::clone(&order) };
                let outcome = Rc::clone(&shard).move_to_directory(order, roster).await;
                outcome.ok_or_else(|| shard.topics.owner(id))
            };
            match self.mail.call(shard, attempt).await {
                Ok(outcome) => return outcome,
                Err(Ok(owner)) => shard = owner,
                Err(Err(_)) => return Err(CopyError::Closed),
            }
        }
    }
}

/// As `topic-partition`.
fn name_of(image: &Image, id: PartitionId) -> String {
    let topic = image.topic(id.topic).map_or("(deleted topic)", |it| &it.name);
    format!("{topic}-{}", id.index)
}

/// The roster, from the shard that carries out `order`.
struct MoveRoster {
    env: Rc<ShardEnv>,
    order: Arc<DirectoryMove>,
}

impl Roster for MoveRoster {
    async fn set_leftover(&self, log: LogRef, is_leftover: bool) {
        let set = async move |lifecycle: Rc<BrokerLifecycle>| {
            lifecycle.with_log_dirs(move |it| it.set_leftover(log, is_leftover)).await
        };
        self.env.mail.call(self.env.node.lifecycle_thread(), set).await
    }

    async fn switch(&self, old: LogRef, new: LogRef) -> Result<(), CopyError> {
        let order = Arc::clone(&self.order);
        // Moves are cancelled on that thread too, so none is both cancelled and switched later.
        let switch = async move |lifecycle: Rc<BrokerLifecycle>| {
            let switched = lifecycle.with_log_dirs(move |it| {
                if order.is_cancelled() {
                    return Err(CopyError::Cancelled);
                }
                it.switch(order.partition, old, new)
            });
            switched.await
        };
        self.env.mail.call(self.env.node.lifecycle_thread(), switch).await
    }
}
