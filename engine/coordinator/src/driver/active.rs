//! One partition's coordinator, for as long as this shard leads the partition.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;

use futures::future::{join, select};
use skidway_host::{Instant, Signal};
use skidway_protocol::ResponseError;
use skidway_records::{CheckedBatch, PartitionId};
use skidway_replica::{Leadership, Partition};

use super::context::in_context;
use super::shard::ShardCoordinators;
use super::writer::PartitionWriter;
use crate::{Context, Round};

/// With this much waiting for the log, nothing more is taken on.
const MAX_BACKLOG: usize = 4 << 20;

/// The state of one partition. A request changes it at once, and is answered when the records that
/// say so are committed.
pub trait StateMachine: Sized + 'static {
    /// The topic that holds its records.
    const TOPIC: &str;

    /// The shard's coordinators of this kind.
    fn active(shard: &ShardCoordinators) -> &ActiveCoordinators<Self>;

    /// The state as of the log's end, or `None` if it cannot be served.
    fn load(
        shard: &ShardCoordinators,
        writer: &PartitionWriter,
    ) -> impl Future<Output = Option<Self>>;

    /// When [`Self::on_deadline`] is next due.
    fn next_deadline(&self) -> Instant;

    /// Acts on the deadlines that have passed.
    fn on_deadline(&mut self, cx: Context);

    /// The bytes of records that are due to be written.
    fn backlog(&self) -> usize;

    /// Takes those records, with the number of their round.
    fn take_batches(&mut self) -> (Round, Vec<CheckedBatch>);

    /// The records of a round are committed.
    fn on_committed(&mut self, _round: Round) {}

    /// The round that must be committed before anyone is told anything of `key`.
    fn last_write(&self, key: &str) -> Round;

    /// Acts on whatever the last call has left to do.
    fn follow_up(
        &mut self,
        shard: &Rc<ShardCoordinators>,
        coordinator: &Rc<ActiveCoordinator<Self>>,
    );
}

/// One shard's coordinators of one kind.
pub struct ActiveCoordinators<R> {
    active: RefCell<BTreeMap<PartitionId, Rc<ActiveCoordinator<R>>>>,
    /// The log has said why their topic could not be created.
    pub warned_of_refusal: Cell<bool>,
}

impl<R: StateMachine> ActiveCoordinators<R> {
    pub(crate) fn new() -> Self {
        Self { active: RefCell::default(), warned_of_refusal: Cell::new(false) }
    }

    /// Starts and stops coordinators as the partitions of their topic gain and lose their leadership.
    pub(crate) fn review(&self, shard: &Rc<ShardCoordinators>) {
        let mut active = self.active.borrow_mut();
        active.retain(|_, coordinator| coordinator.continues());
        let Ok(topic) = shard.replicas.topics.named(R::TOPIC) else {
            return;
        };
        for (id, _) in topic.metadata.iter() {
            if let Ok(partition) = shard.replicas.topics.here(id)
                && let Ok(leadership) = partition.leadership()
            {
                let begin = || ActiveCoordinator::begin(shard, partition, leadership);
                active.entry(id).or_insert_with(begin);
            }
        }
    }

    pub(crate) fn get(
        &self,
        partition: PartitionId,
    ) -> Result<Rc<ActiveCoordinator<R>>, ResponseError> {
        self.active.borrow().get(&partition).cloned().ok_or(ResponseError::NotCoordinator)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.active.borrow().is_empty()
    }

    pub(crate) fn all(&self) -> Vec<Rc<ActiveCoordinator<R>>> {
        self.active.borrow().values().cloned().collect()
    }

    /// The sum of `count` over those that have loaded.
    pub(crate) fn sum(&self, count: impl Fn(&R) -> usize) -> u64 {
        let active = self.active.borrow();
        let counts = active.values().filter_map(|coordinator| coordinator.look(&count).ok());
        counts.sum::<usize>() as u64
    }
}

/// What a request does to its coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    /// It renews a session, and tells nothing that a crash could take back.
    Heartbeat,
    /// It looks.
    Read,
    /// It looks, and a client acts on what it finds, so a replaced coordinator must not answer.
    ConfirmedRead,
    /// It seldom writes, so it is worth trying while the log takes nothing.
    RareWrite,
    /// It writes.
    Write,
}

pub struct ActiveCoordinator<R> {
    /// `None` while it loads, and once it is over.
    rules: RefCell<Option<R>>,
    pub(crate) writer: PartitionWriter,
    /// When the rules will next be woken.
    alarm: Cell<Instant>,
    alarm_moved: Signal,
    has_batches: Signal,
    ended: Signal,
}

impl<R: StateMachine> ActiveCoordinator<R> {
    pub(super) fn begin(
        shard: &Rc<ShardCoordinators>,
        partition: Rc<Partition>,
        leadership: Rc<Leadership>,
    ) -> Rc<Self> {
        let coordinator = Rc::new(Self {
            rules: RefCell::default(),
            writer: PartitionWriter::new(partition, leadership),
            alarm: Cell::new(Instant::NEVER),
            alarm_moved: Signal::default(),
            has_batches: Signal::default(),
            ended: Signal::default(),
        });
        let (this, owner) = (Rc::clone(&coordinator), Rc::clone(shard));
        shard.env.host.spawn(async move {
            let ended = this.ended.until(|| this.writer.has_lost_leadership());
            select(ended, pin!(this.serve(&owner))).await;
        });
        coordinator
    }

    /// Whether its leadership lasts. If not, it ends, and all who wait are sent elsewhere.
    pub(super) fn continues(&self) -> bool {
        if self.writer.has_lost_leadership() {
            self.rules.take();
            self.writer.release_all();
            self.ended.raise();
        }
        !self.writer.has_lost_leadership()
    }

    async fn serve(self: &Rc<Self>, shard: &Rc<ShardCoordinators>) {
        if let Some(rules) = R::load(shard, &self.writer).await {
            self.rules.replace(Some(rules));
            join(self.check_deadlines(shard), self.write_records(shard)).await;
        }
    }

    async fn check_deadlines(self: &Rc<Self>, shard: &Rc<ShardCoordinators>) {
        while self.with(shard, R::on_deadline).is_ok() {
            let alarm = self.look(R::next_deadline).unwrap_or(Instant::NEVER);
            self.alarm.set(alarm);
            shard.env.host.before(alarm, self.alarm_moved.next()).await;
        }
    }

    /// One round is in flight at a time. What comes meanwhile, for any key, shares the next.
    async fn write_records(self: &Rc<Self>, shard: &Rc<ShardCoordinators>) {
        loop {
            let has_batches = || self.look(R::backlog).is_ok_and(|bytes| bytes > 0);
            self.has_batches.until(has_batches).await;
            let Ok((round, batches)) = self.with(shard, |rules, _| rules.take_batches()) else {
                return;
            };
            self.writer.write(&shard.replicas, round, batches).await;
            let _ = self.with(shard, |rules, _| rules.on_committed(round));
        }
    }

    fn absence(&self) -> ResponseError {
        if self.writer.has_lost_leadership() {
            ResponseError::NotCoordinator
        } else {
            ResponseError::CoordinatorLoadInProgress
        }
    }

    pub(crate) fn look<T>(&self, look: impl FnOnce(&R) -> T) -> Result<T, ResponseError> {
        let rules = self.rules.borrow();
        let rules = rules.as_ref().filter(|_| !self.writer.has_lost_leadership());
        rules.map(look).ok_or_else(|| self.absence())
    }

    /// Refuses a request whose records could not be committed, before it changes anything.
    pub(crate) fn admit(&self, kind: RequestKind) -> Result<(), ResponseError> {
        let backlog = self.look(R::backlog)?;
        let is_possible = match kind {
            RequestKind::Heartbeat | RequestKind::Read | RequestKind::ConfirmedRead => true,
            RequestKind::RareWrite => backlog < MAX_BACKLOG,
            RequestKind::Write => backlog < MAX_BACKLOG && self.writer.can_commit(),
        };
        is_possible.then_some(()).ok_or(ResponseError::CoordinatorNotAvailable)
    }

    /// Runs `job` on the rules, and sets in motion whatever follows from it.
    pub(crate) fn with<T>(
        self: &Rc<Self>,
        shard: &Rc<ShardCoordinators>,
        job: impl FnOnce(&mut R, Context) -> T,
    ) -> Result<T, ResponseError> {
        let mut rules = self.rules.borrow_mut();
        let rules = rules.as_mut().filter(|_| !self.writer.has_lost_leadership());
        let rules = rules.ok_or_else(|| self.absence())?;
        let result = in_context(&shard.env, |cx| job(rules, cx));
        rules.follow_up(shard, self);
        if rules.backlog() > 0 {
            self.has_batches.raise();
        }
        if rules.next_deadline() < self.alarm.get() {
            self.alarm_moved.raise();
        }
        Ok(result)
    }

    /// Succeeds if no other coordinator has taken over. A final refusal must wait for this.
    pub(crate) async fn confirm(&self) -> Result<(), ResponseError> {
        // Boxed, so that the futures of requests that succeed stay small.
        let confirmed = Box::pin(self.writer.partition.confirm_leadership()).await;
        let is_current = confirmed.is_ok() && !self.writer.has_lost_leadership();
        is_current.then_some(()).ok_or(ResponseError::NotCoordinator)
    }

    /// Completes when all that has been written of `key` so far is committed.
    pub(crate) async fn committed(&self, key: &str) -> Result<(), ResponseError> {
        let round = self.look(|rules| rules.last_write(key))?;
        self.writer.committed(round).await
    }
}
