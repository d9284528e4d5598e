//! Moving a replica to another data directory. It stays on its shard.
//!
//! 1. Its files are copied in the background, in passes, until little is left.
//! 2. The roster lists the copy as a leftover, and the copy gets the name of a log.
//! 3. The partition is paused as for a move to another shard, and the copy is completed. If that
//!    takes too long, the replica goes on where it is, and the passes go on too.
//! 4. One change to the roster gives the copy the replica, and makes the old log the leftover.
//! 5. The replica opens the copy and resumes. The old log is deleted.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::join;
use skidway_host::Instant;
use skidway_records::{Offset, PartitionId};
use skidway_shard::ShardEnv;
use skidway_storage::{CopyError, CopyProgress, FrozenLog, FutureLog, LogRef};

use super::{hand_over, is_in_touch, pause, resume_everywhere};
use crate::partition::Partition;
use crate::replicas::ShardReplicas;

/// How long a paused partition waits for the rest of its copy.
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(2);
/// The wait before another look at a replica that cannot be paused.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A pause that was in vain has held appends back, so the next comes ever later, up to this.
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(30);
/// How often a throttled copy looks for a new rate, and whether it is cancelled.
const THROTTLE_STEPS_PER_SECOND: u64 = 4;

/// One move, as the shard that carries it out shares it with the lifecycle thread.
pub struct DirectoryMove {
    /// The replica.
    pub partition: PartitionId,
    /// The index of its new directory.
    pub to: usize,
    /// Whether the node's balancer chose it, and not an operator.
    pub is_automatic: bool,
    is_cancelled: AtomicBool,
    bytes: AtomicU64,
    end: AtomicI64,
}

impl DirectoryMove {
    /// One that has not begun.
    pub fn new(partition: PartitionId, to: usize, is_automatic: bool) -> Arc<Self> {
        let (is_cancelled, bytes, end) = Default::default();
        Arc::new(Self { partition, to, is_automatic, is_cancelled, bytes, end })
    }

    /// Has the shard give it up.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// Whether it was cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }

    /// How much has been copied.
    pub fn progress(&self) -> CopyProgress {
        CopyProgress { bytes: self.bytes.load(Relaxed), end: Offset(self.end.load(Relaxed)) }
    }

    fn check(&self) -> Result<(), CopyError> {
        if self.is_cancelled() { Err(CopyError::Cancelled) } else { Ok(()) }
    }
}

/// The node's roster, as one move changes it. Each method completes once its change is durable.
pub trait Roster {
    /// Notes whether a start is to delete this log.
    fn set_leftover(&self, log: LogRef, is_leftover: bool) -> impl Future<Output = ()>;

    /// Makes `new` the replica and `old` a leftover, unless the move may no longer happen.
    fn switch(&self, old: LogRef, new: LogRef) -> impl Future<Output = Result<(), CopyError>>;
}

impl ShardReplicas {
    /// Carries out a move of one of this shard's replicas. None if the replica is on another shard
    /// by now, or on none.
    pub async fn move_to_directory(
        self: Rc<Self>,
        order: Arc<DirectoryMove>,
        roster: impl Roster,
    ) -> Option<Result<(), CopyError>> {
        self.moves.ended(order.partition).await;
        let partition = self.topics.here(order.partition).ok()?;
        if self.moves.is_moving(partition.id) {
            return None;
        } else if partition.directory == order.to {
            return Some(Ok(()));
        }
        partition.is_changing_directory.set(true);
        let mover = Mover { shard: self, partition, order, roster };
        let outcome = mover.run().await;
        mover.partition.is_changing_directory.set(false);
        Some(outcome)
    }
}

struct Mover<R> {
    shard: Rc<ShardReplicas>,
    partition: Rc<Partition>,
    order: Arc<DirectoryMove>,
    roster: R,
}

impl<R: Roster> Mover<R> {
    async fn run(&self) -> Result<(), CopyError> {
        let (host, log) = (&self.shard.env.host, &self.partition.log);
        let mut future = self.shard.stores.get(self.order.to).future_of(log);
        let (old, new) = (log.reference(), future.reference());
        let (mut is_listed, mut retry_pause) = (false, RETRY_PAUSE);
        let cause = loop {
            let copied;
            (future, copied) = self.copy_in_background(future).await;
            if let Err(cause) = copied.and(self.order.check()) {
                break cause;
            } else if !future.is_nearly_complete() {
                continue;
            } else if !self.may_pause() {
                host.sleep(RETRY_PAUSE).await;
                continue;
            }
            if !std::mem::replace(&mut is_listed, true) {
                self.roster.set_leftover(new, true).await;
                match future.rename().await {
                    Ok(()) => continue,
                    Err(cause) => break cause,
                }
            }
            match self.switch(&mut future).await {
                Ok(Some(frozen)) => {
                    future.take_over(frozen);
                    let partition = Rc::clone(&self.partition);
                    let handed_over = hand_over(&self.shard, partition, self.destination());
                    _ = join(log.delete(), handed_over).await;
                    self.forget(old, self.partition.directory).await;
                    return Ok(());
                }
                Ok(None) => host.sleep(retry_pause).await,
                Err(cause) => break cause,
            }
            retry_pause = LONGEST_RETRY_PAUSE.min(2 * retry_pause);
        };
        future.discard().await;
        if is_listed {
            self.forget(new, self.order.to).await;
        }
        Err(cause)
    }

    fn destination(&self) -> (usize, usize) {
        (self.shard.env.index, self.order.to)
    }

    /// A directory that has failed may still have the leftover at a later start.
    async fn forget(&self, leftover: LogRef, directory: usize) {
        if !self.shard.stores.get(directory).directory().has_failed() {
            self.roster.set_leftover(leftover, false).await;
        }
    }

    async fn copy_in_background(
        &self,
        mut future: FutureLog,
    ) -> (FutureLog, Result<(), CopyError>) {
        let (env, order) = (Rc::clone(&self.shard.env), Arc::clone(&self.order));
        let (sender, result) = oneshot::channel();
        self.shard.env.host.spawn_background(async move {
            let mut throttle = Throttle { env: &env, order: &order, due: Instant::default() };
            let pace = async |bytes, progress| throttle.pace(bytes, progress).await;
            let copied = future.copy(pace).await;
            throttle.publish(future.progress());
            _ = sender.send((future, copied));
        });
        match result.await {
            Ok(result) => result,
            // The thread is ending.
            Err(oneshot::Canceled) => std::future::pending().await,
        }
    }

    fn may_pause(&self) -> bool {
        is_in_touch(&self.shard)
            && self.partition.may_change_directory()
            && !self.shard.moves.is_moving(self.partition.id)
    }

    /// Pauses the partition, and has the roster give it to a complete copy. With any other outcome
    /// than the frozen log, the partition has resumed. None means that it may be tried again.
    async fn switch(&self, future: &mut FutureLog) -> Result<Option<FrozenLog<'_>>, CopyError> {
        let (shard, partition) = (&self.shard, &self.partition);
        let (old, new) = (partition.log.reference(), future.reference());
        let resume = |frozen: Option<FrozenLog<'_>>| {
            drop(frozen);
            resume_everywhere(shard, partition.id, None);
        };
        let is_paused = pause(shard, partition.id).await.is_ok();
        let mut frozen = None;
        if is_paused && partition.may_change_directory() {
            frozen = partition.log.freeze().await.ok();
        }
        if frozen.is_none() {
            resume(None);
            return Ok(None);
        }
        let mut completion = pin!(future.complete());
        let switched = match shard.env.host.within(COMPLETION_TIMEOUT, &mut completion).await {
            Some(Ok(())) => self.roster.switch(old, new).await,
            Some(Err(cause)) => Err(cause),
            None => {
                resume(frozen);
                return completion.await.map(|()| None);
            }
        };
        if let Err(cause) = switched {
            resume(frozen);
            return Err(cause);
        }
        Ok(frozen)
    }
}

/// Keeps the node's copies together within their rate.
struct Throttle<'a> {
    env: &'a ShardEnv,
    order: &'a DirectoryMove,
    /// When what it has let through is paid for.
    due: Instant,
}

impl Throttle<'_> {
    async fn pace(&mut self, bytes: u64, progress: CopyProgress) -> Result<(), CopyError> {
        let (env, mut unpaid) = (self.env, bytes);
        self.publish(progress);
        while unpaid > 0 {
            if self.due > env.host.now() {
                env.host.clock.sleep_until(self.due).await;
            }
            self.order.check()?;
            let settings = &env.view().settings;
            let mut rate = settings.directory_move_rate;
            if self.order.is_automatic {
                rate = rate.min(settings.balancer_rate);
            }
            let part = unpaid.min((rate / THROTTLE_STEPS_PER_SECOND).max(1));
            self.due = env.node.directory_moves.spend(env.host.now(), part as usize, rate);
            unpaid -= part;
        }
        env.metrics().disk_move_bytes.add(bytes as usize);
        Ok(())
    }

    fn publish(&self, progress: CopyProgress) {
        self.order.bytes.store(progress.bytes, Relaxed);
        self.order.end.store(progress.end.0, Relaxed);
    }
}
