//! One partition's coordinator, for as long as this shard leads the partition.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::{join, select};
use skidway_cluster::Image;
use skidway_coordinator::consumer::Assignor;
use skidway_coordinator::{Answer, Config, Context, Coordinator, Text, Topic, Topics, Waiter};
use skidway_host::{Instant, Signal};
use skidway_protocol::ResponseError;
use skidway_settings::Settings;
use slab::Slab;

use super::load::load;
use super::writer::Writer;
use crate::partition::{Leadership, Partition};
use crate::shard::Shard;

/// With this much waiting for the log, nothing more is taken on.
const MAX_BACKLOG: usize = 4 << 20;

/// What a request does to its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// It renews a session, and tells nothing that a crash could take back.
    Session,
    /// It looks.
    Read,
    /// It seldom writes, so it is worth trying while the log takes nothing.
    Upkeep,
    /// It writes.
    Write,
}

pub(super) struct Term {
    /// `None` while it loads, and once it is over.
    rules: RefCell<Option<Coordinator>>,
    writer: Writer,
    waiters: RefCell<Slab<oneshot::Sender<Answer>>>,
    /// When the rules will next be woken.
    alarm: Cell<Instant>,
    alarm_moved: Signal,
    has_batches: Signal,
    ended: Signal,
}

impl Term {
    pub(super) fn begin(
        shard: &Rc<Shard>,
        partition: Rc<Partition>,
        leadership: Rc<Leadership>,
    ) -> Rc<Self> {
        let term = Rc::new(Self {
            rules: RefCell::default(),
            writer: Writer::new(partition, leadership),
            waiters: RefCell::default(),
            alarm: Cell::new(Instant::NEVER),
            alarm_moved: Signal::default(),
            has_batches: Signal::default(),
            ended: Signal::default(),
        });
        let (this, owner) = (Rc::clone(&term), Rc::clone(shard));
        shard.host.spawn(async move {
            let ended = this.ended.until(|| this.writer.is_deposed());
            select(ended, pin!(this.serve(&owner))).await;
        });
        term
    }

    /// Whether its leadership lasts. If not, it ends, and all who wait are sent elsewhere.
    pub(super) fn continues(&self) -> bool {
        if self.writer.is_deposed() {
            self.rules.take();
            self.waiters.take();
            self.writer.release_all();
            self.ended.raise();
        }
        !self.writer.is_deposed()
    }

    async fn serve(&self, shard: &Rc<Shard>) {
        let Some(loader) = load(shard, &self.writer).await else {
            return;
        };
        let (memory, seed) = (shard.groups.memory.clone(), shard.host.system.random());
        let finish = |cx: Context| loader.finish(cx, config(&shard.settings), memory, seed);
        self.rules.replace(Some(in_context(shard, finish)));
        shard.metrics().coordinator_loads.add(1);
        join(self.keep_time(shard), self.keep_log(shard)).await;
    }

    async fn keep_time(&self, shard: &Shard) {
        while self.with(shard, Coordinator::on_deadline).is_ok() {
            self.alarm.set(
                self.look(Coordinator::next_deadline)
                    .unwrap_or(Instant::NEVER),
            );
            shard
                .host
                .before(self.alarm.get(), self.alarm_moved.next())
                .await;
        }
    }

    /// One round is in flight at a time. What comes meanwhile, from any group, shares the next.
    async fn keep_log(&self, shard: &Rc<Shard>) {
        loop {
            let has_batches = || self.look(Coordinator::backlog).is_ok_and(|bytes| bytes > 0);
            self.has_batches.until(has_batches).await;
            let Ok((round, batches)) = self.with(shard, |rules, _| rules.take_batches()) else {
                return;
            };
            self.writer.write(shard, round, batches).await;
        }
    }

    fn absence(&self) -> ResponseError {
        match self.writer.is_deposed() {
            true => ResponseError::NotCoordinator,
            false => ResponseError::CoordinatorLoadInProgress,
        }
    }

    fn look<R>(&self, look: impl FnOnce(&Coordinator) -> R) -> Result<R, ResponseError> {
        let rules = self.rules.borrow();
        let rules = rules.as_ref().filter(|_| !self.writer.is_deposed());
        rules.map(look).ok_or_else(|| self.absence())
    }

    pub(super) fn group_count(&self) -> usize {
        self.look(|rules| rules.list().len()).unwrap_or(0)
    }

    /// Refuses a request whose records could not be committed, before it changes anything.
    pub(super) fn admit(&self, access: Access) -> Result<(), ResponseError> {
        let backlog = self.look(Coordinator::backlog)?;
        let is_possible = match access {
            Access::Session | Access::Read => true,
            Access::Upkeep => backlog < MAX_BACKLOG,
            Access::Write => backlog < MAX_BACKLOG && self.writer.can_commit(),
        };
        (is_possible.then_some(())).ok_or(ResponseError::CoordinatorNotAvailable)
    }

    /// Runs `job` on the rules, and sets in motion whatever follows from it.
    pub(super) fn with<R>(
        &self,
        shard: &Shard,
        job: impl FnOnce(&mut Coordinator, Context) -> R,
    ) -> Result<R, ResponseError> {
        let mut rules = self.rules.borrow_mut();
        let rules = rules.as_mut().filter(|_| !self.writer.is_deposed());
        let rules = rules.ok_or_else(|| self.absence())?;
        let result = in_context(shard, |cx| job(rules, cx));
        self.follow_up(shard, rules);
        Ok(result)
    }

    fn follow_up(&self, shard: &Shard, rules: &mut Coordinator) {
        for (Waiter(key), answer) in rules.take_answers() {
            // Its client may have left.
            let _ = self.waiters.borrow_mut().remove(key).send(answer);
        }
        if rules.backlog() > 0 {
            self.has_batches.raise();
        }
        if rules.next_deadline() < self.alarm.get() {
            self.alarm_moved.raise();
        }
        let (counted, metrics) = (rules.take_counters(), shard.metrics());
        metrics.offset_commits.add(counted.offsets_committed);
        metrics.group_rebalances.add(counted.rebalances);
        metrics.group_members_expired.add(counted.members_expired);
    }

    /// Runs `job`, and waits for the answer to the waiter that it is given.
    pub(super) async fn wait(
        &self,
        shard: &Shard,
        job: impl FnOnce(&mut Coordinator, Context, Waiter),
    ) -> Result<Answer, ResponseError> {
        let (sender, receiver) = oneshot::channel();
        self.with(shard, |rules, cx| {
            let waiter = Waiter(self.waiters.borrow_mut().insert(sender));
            job(rules, cx, waiter);
        })?;
        receiver.await.or(Err(ResponseError::NotCoordinator))
    }

    /// Completes when all that has been written of `group` so far is committed.
    pub(super) async fn committed(&self, group: &str) -> Result<(), ResponseError> {
        let round = self.look(|rules| rules.last_write(group))?;
        self.writer.committed(round).await
    }
}

fn in_context<R>(shard: &Shard, job: impl FnOnce(Context) -> R) -> R {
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

fn config(settings: &Settings) -> Config {
    let assignors = settings.consumer_assignors.0.iter().copied();
    Config {
        classic_session_timeouts: settings.group_min_session_timeout
            ..=settings.group_max_session_timeout,
        initial_rebalance_delay: settings.group_initial_rebalance_delay,
        classic_max_size: settings.group_max_size,
        consumer_session_timeout: settings.consumer_session_timeout,
        consumer_heartbeat_interval: settings.consumer_heartbeat_interval,
        consumer_max_size: settings.consumer_max_size,
        assignors: assignors.filter_map(Assignor::named).collect(),
        offset_metadata_max_bytes: settings.offset_metadata_max_bytes,
        offsets_retention: Duration::from_secs(settings.offsets_retention_minutes * 60),
        retention_check_interval: settings.offsets_retention_check_interval,
    }
}
