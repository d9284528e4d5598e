//! One partition's coordinator, for as long as this shard leads the partition.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;

use futures::future::{join, select};
use skidway_coordinator::Context;
use skidway_host::{Instant, Signal};
use skidway_protocol::ResponseError;

use super::{PartitionWriter, StateMachine, in_context};
use crate::partition::{Leadership, Partition};
use crate::shard::Shard;

/// With this much waiting for the log, nothing more is taken on.
const MAX_BACKLOG: usize = 4 << 20;

/// What a request does to its coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RequestKind {
    /// It renews a session, and tells nothing that a crash could take back.
    SaslSession,
    /// It looks.
    Read,
    /// It seldom writes, so it is worth trying while the log takes nothing.
    RareWrite,
    /// It writes.
    Write,
}

pub(crate) struct ActiveCoordinator<R> {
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
        shard: &Rc<Shard>,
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
        shard.host.spawn(async move {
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

    async fn serve(self: &Rc<Self>, shard: &Rc<Shard>) {
        if let Some(rules) = R::load(shard, &self.writer).await {
            self.rules.replace(Some(rules));
            join(self.keep_time(shard), self.keep_log(shard)).await;
        }
    }

    async fn keep_time(self: &Rc<Self>, shard: &Rc<Shard>) {
        while self.with(shard, R::on_deadline).is_ok() {
            let alarm = self.look(R::next_deadline).unwrap_or(Instant::NEVER);
            self.alarm.set(alarm);
            shard.host.before(alarm, self.alarm_moved.next()).await;
        }
    }

    /// One round is in flight at a time. What comes meanwhile, for any key, shares the next.
    async fn keep_log(self: &Rc<Self>, shard: &Rc<Shard>) {
        loop {
            let has_batches = || self.look(R::backlog).is_ok_and(|bytes| bytes > 0);
            self.has_batches.until(has_batches).await;
            let Ok((round, batches)) = self.with(shard, |rules, _| rules.take_batches()) else {
                return;
            };
            self.writer.write(shard, round, batches).await;
            let _ = self.with(shard, |rules, _| rules.on_committed(round));
        }
    }

    fn absence(&self) -> ResponseError {
        match self.writer.has_lost_leadership() {
            true => ResponseError::NotCoordinator,
            false => ResponseError::CoordinatorLoadInProgress,
        }
    }

    pub(crate) fn look<T>(&self, look: impl FnOnce(&R) -> T) -> Result<T, ResponseError> {
        let rules = self.rules.borrow();
        let rules = rules
            .as_ref()
            .filter(|_| !self.writer.has_lost_leadership());
        rules.map(look).ok_or_else(|| self.absence())
    }

    /// Refuses a request whose records could not be committed, before it changes anything.
    pub(crate) fn admit(&self, access: RequestKind) -> Result<(), ResponseError> {
        let backlog = self.look(R::backlog)?;
        let is_possible = match access {
            RequestKind::SaslSession | RequestKind::Read => true,
            RequestKind::RareWrite => backlog < MAX_BACKLOG,
            RequestKind::Write => backlog < MAX_BACKLOG && self.writer.can_commit(),
        };
        (is_possible.then_some(())).ok_or(ResponseError::CoordinatorNotAvailable)
    }

    /// Runs `job` on the rules, and sets in motion whatever follows from it.
    pub(crate) fn with<T>(
        self: &Rc<Self>,
        shard: &Rc<Shard>,
        job: impl FnOnce(&mut R, Context) -> T,
    ) -> Result<T, ResponseError> {
        let mut rules = self.rules.borrow_mut();
        let rules = rules
            .as_mut()
            .filter(|_| !self.writer.has_lost_leadership());
        let rules = rules.ok_or_else(|| self.absence())?;
        let result = in_context(shard, |cx| job(rules, cx));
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
    pub(crate) async fn confirm(&self, shard: &Shard) -> Result<(), ResponseError> {
        // Boxed, so that the futures of requests that succeed stay small.
        let confirmed = Box::pin(self.writer.partition.confirm_leadership(shard)).await;
        let is_current = confirmed.is_ok() && !self.writer.has_lost_leadership();
        (is_current.then_some(())).ok_or(ResponseError::NotCoordinator)
    }

    /// Completes when all that has been written of `key` so far is committed.
    pub(crate) async fn committed(&self, key: &str) -> Result<(), ResponseError> {
        let round = self.look(|rules| rules.last_write(key))?;
        self.writer.committed(round).await
    }
}
