//! The groups of one partition, as a [`ActiveCoordinator`] drives them.

use std::rc::Rc;
use std::time::Duration;

use futures::channel::oneshot;
use skidway_host::Instant;
use skidway_metadata::Topic;
use skidway_records::CheckedBatch;
use skidway_settings::Settings;
use slab::Slab;

use super::load::load;
use crate::consumer::Assignor;
use crate::driver::active::{ActiveCoordinator, ActiveCoordinators, StateMachine};
use crate::driver::context::in_context;
use crate::driver::load::in_steps;
use crate::driver::shard::ShardCoordinators;
use crate::driver::writer::PartitionWriter;
use crate::{Answer, Config, Context, Coordinator, Round, Waiter};

/// A coordinator, and the requests that wait for its answers.
pub struct GroupRules {
    pub(super) rules: Coordinator,
    /// The round that carries the latest marker of a transaction.
    pub(super) last_marker: Round,
    waiters: Slab<oneshot::Sender<Answer>>,
}

impl GroupRules {
    /// A new waiter, and its answer. That fails if the leadership ends first.
    pub(super) fn waiter(&mut self) -> (Waiter, oneshot::Receiver<Answer>) {
        let (sender, receiver) = oneshot::channel();
        (Waiter(self.waiters.insert(sender)), receiver)
    }
}

impl StateMachine for GroupRules {
    const TOPIC: &str = Topic::CONSUMER_OFFSETS;

    fn active(shard: &ShardCoordinators) -> &ActiveCoordinators<Self> {
        &shard.groups.active
    }

    async fn load(shard: &ShardCoordinators, writer: &PartitionWriter) -> Option<Self> {
        let loader = load(&shard.loads, writer).await?;
        let (memory, seed) = (shard.groups.memory.clone(), shard.env.host.system.random());
        let config = config(&shard.env.settings);
        let mut resuming = in_context(&shard.env, |cx| loader.resume(cx, config, memory, seed));
        let deleted = shard.groups.collect_deleted_topics();
        in_steps(&shard.loads, |cx| resuming.step(cx)).await;
        let finish = |cx: Context| {
            let mut rules = resuming.finish(cx);
            rules.on_topics_deleted(cx, &Vec::from_iter(deleted.take()));
            rules
        };
        shard.env.metrics().coordinator_loads.add(1);
        Some(Self {
            rules: in_context(&shard.env, finish),
            last_marker: Round::default(),
            waiters: Slab::new(),
        })
    }

    fn next_deadline(&self) -> Instant {
        self.rules.next_deadline()
    }

    fn on_deadline(&mut self, cx: Context) {
        self.rules.on_deadline(cx);
    }

    fn backlog(&self) -> usize {
        self.rules.backlog()
    }

    fn take_batches(&mut self) -> (Round, Vec<CheckedBatch>) {
        self.rules.take_batches()
    }

    fn last_write(&self, group: &str) -> Round {
        self.rules.last_write(group)
    }

    fn follow_up(&mut self, shard: &Rc<ShardCoordinators>, _: &Rc<ActiveCoordinator<Self>>) {
        for (Waiter(key), answer) in self.rules.take_answers() {
            // Its client may have left.
            let _ = self.waiters.remove(key).send(answer);
        }
        for event in self.rules.take_events() {
            shard.groups.rebalance_log.borrow_mut().log(shard.env.host.now(), event);
        }
        let (counted, metrics) = (self.rules.take_counters(), shard.env.metrics());
        metrics.offset_commits.add(counted.offsets_committed);
        metrics.group_rebalances.add(counted.rebalances);
        metrics.group_members_expired.add(counted.members_expired);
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
