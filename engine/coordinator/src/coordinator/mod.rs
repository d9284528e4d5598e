//! The groups of one partition of `__consumer_offsets`.

mod loader;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use skidway_host::{Budget, Charge, Instant};
use skidway_protocol::ResponseError;
use skidway_records::{CheckedBatch, Marker, Producer, ProducerId, Timestamp};

pub use self::loader::{Loader, Resuming};
use crate::classic::{Join, Sync};
use crate::config::names_fit;
use crate::consumer::{Heartbeat, HeartbeatError, HeartbeatReply};
use crate::env::GroupEnv;
use crate::group::Group;
use crate::output::Output;
use crate::topic_changes::TopicChanges;
use crate::{
    Answer, Commit, Config, Context, Counters, Description, GroupResult, LagHistory, Leaving,
    Listing, MemberRef, Offsets, Permissions, RebalanceEvent, Rebalances, Round, Text, Waiter,
};

/// The groups in which each producer's open transaction has offsets.
type GroupsByProducer = BTreeMap<ProducerId, BTreeSet<Text>>;

/// A group, with its timer, its last write and its memory charge.
struct GroupEntry {
    id: Text,
    group: Group,
    wake_at: Instant,
    last_write: Round,
    rebalances: Rebalances,
    lag_history: LagHistory,
    /// The group's estimated memory in bytes, and the charge for it.
    charge: Option<(usize, Charge)>,
}

impl GroupEntry {
    fn new(id: Text, group: Group) -> Self {
        Self {
            id,
            group,
            wake_at: Instant::NEVER,
            last_write: Round::default(),
            rebalances: Rebalances::default(),
            lag_history: LagHistory::default(),
            charge: None,
        }
    }

    fn update_charge(&mut self, memory: &Budget) {
        let observed = self.rebalances.weight() + self.lag_history.weight();
        let weight = self.id.len() + self.group.weight() + observed;
        if self.charge.as_ref().is_none_or(|(old, _)| *old != weight) {
            self.charge = Some((weight, memory.charge(weight)));
        }
    }
}

/// What an operator is shown of a group, but for its members and offsets.
pub struct Overview<'a> {
    /// Its id, protocol and state.
    pub listing: Listing,
    /// How many members it has.
    pub members: usize,
    /// Its rebalances.
    pub rebalances: &'a Rebalances,
    /// What [`Coordinator::note_lag`] was told.
    pub lag_history: &'a LagHistory,
}

/// The groups of one partition of `__consumer_offsets`. A [`Loader`] builds it.
///
/// A request takes effect at once, before its records are durable. So the driver must:
///
/// - append the batches from [`take_batches`](Self::take_batches), in order;
/// - hold any reply about a group until its [`last_write`](Self::last_write) is committed;
/// - drop the coordinator if a batch is lost;
/// - check [`take_answers`](Self::take_answers) and [`next_deadline`](Self::next_deadline) after
///   each call.
pub struct Coordinator {
    entries: BTreeMap<Text, GroupEntry>,
    by_producer: GroupsByProducer,
    topic_changes: TopicChanges,
    timers: BTreeSet<(Instant, Text)>,
    next_expiry: Instant,
    /// The last write of any group that was removed.
    last_removal: Round,
    output: Output,
    rng: fastrand::Rng,
    config: Config,
    memory: Budget,
}

impl Coordinator {
    /// JoinGroup. The reply is an [`Answer`] to `waiter`.
    pub fn join(&mut self, cx: Context, group: &str, join: Join, waiter: Waiter) {
        let join = |group: &mut Group, env: &mut GroupEnv| group.join(join, waiter, env);
        let result = check_id(group).and_then(|()| self.with_group(cx, group, join));
        self.refuse_on(result, waiter);
    }

    /// SyncGroup. The reply is an [`Answer`] to `waiter`.
    pub fn sync(&mut self, cx: Context, group: &str, sync: &Sync, waiter: Waiter) {
        let sync = |group: &mut Group, env: &mut GroupEnv| group.classic()?.sync(sync, waiter, env);
        let result = check_id(group).and_then(|()| self.with_group(cx, group, sync));
        self.refuse_on(result, waiter);
    }

    fn refuse_on(&mut self, result: GroupResult, waiter: Waiter) {
        let failure = result.err().map(|error| (waiter, Answer::Refused(error)));
        self.output.answers.extend(failure);
    }

    /// A classic member's Heartbeat. It writes nothing, so its reply can be sent at once.
    pub fn heartbeat(
        &mut self,
        cx: Context,
        group: &str,
        sender: MemberRef,
        permissions: Permissions,
    ) -> GroupResult {
        check_id(group)?;
        self.with_group(cx, group, |group, env| {
            group.classic()?.heartbeat(sender, permissions, env)
        })
    }

    /// LeaveGroup, with a result for each of `leaving`.
    pub fn leave(
        &mut self,
        cx: Context,
        group: &str,
        leaving: &[Leaving],
    ) -> GroupResult<Vec<GroupResult>> {
        check_id(group)?;
        Ok(self.with_group(cx, group, |group, env| group.leave(leaving, env)))
    }

    /// ConsumerGroupHeartbeat.
    pub fn consumer_heartbeat(
        &mut self,
        cx: Context,
        group: &str,
        request: &Heartbeat,
    ) -> Result<HeartbeatReply, HeartbeatError> {
        let invalid = |_| {
            HeartbeatError::new(ResponseError::InvalidRequest, "The group id is empty or too long.")
        };
        check_id(group.trim()).and(check_id(group)).map_err(invalid)?;
        request.check(&self.config)?;
        self.with_group(cx, group, |group, env| group.consumer_heartbeat(request, env))
    }

    /// OffsetCommit and TxnOffsetCommit, with a result for each offset. As in Kafka, the group's id
    /// may be empty.
    pub fn commit(&mut self, cx: Context, group: &str, commit: &Commit) -> Vec<GroupResult> {
        if !names_fit([group]) {
            return vec![Err(ResponseError::InvalidGroupId); commit.offsets.len()];
        }
        let Some(producer) = commit.producer else {
            return self.with_group(cx, group, |group, env| group.commit(commit, env));
        };
        self.output.unwritten.open_for(producer);
        let results = self.with_group(cx, group, |group, env| group.commit(commit, env));
        self.output.unwritten.close();
        if results.iter().any(Result::is_ok) {
            self.by_producer.entry(producer.id).or_default().insert(group.into());
        }
        results
    }

    /// Writes the `marker` of the transaction of `producer`, and returns the round that carries it.
    pub fn end_transaction(&mut self, cx: Context, producer: Producer, marker: Marker) -> Round {
        let round = self.output.unwritten.push_batch(marker.to_batch(producer, cx.wall));
        for id in self.by_producer.remove(&producer.id).unwrap_or_default() {
            self.with_group(cx, &id, |group, env| {
                group.offsets.end_transaction(producer.id, marker.outcome);
                env.last_write = round;
            });
        }
        round
    }

    /// OffsetFetch. A group that doesn't exist has no offsets.
    pub fn offsets(&self, group: &str, sender: MemberRef) -> GroupResult<&Offsets> {
        self.entries.get(group).map_or(Ok(Offsets::NONE), |entry| entry.group.fetch_offsets(sender))
    }

    /// OffsetDelete, with a result for each of `partitions`.
    pub fn delete_offsets(
        &mut self,
        cx: Context,
        group: &str,
        partitions: &[(&str, i32)],
    ) -> GroupResult<Vec<GroupResult>> {
        check_id(group)?;
        self.with_group(cx, group, |it, env| it.delete_offsets(partitions, env))
    }

    /// Deletes an empty group and its offsets.
    pub fn delete(&mut self, cx: Context, group: &str) -> GroupResult {
        self.with_group(cx, group, Group::delete)
    }

    /// Every group, by id.
    pub fn list(&self) -> impl ExactSizeIterator<Item = Listing> {
        self.entries.values().map(|entry| entry.group.list(entry.id.clone()))
    }

    /// The group, if it exists.
    pub fn describe(&self, group: &str) -> Option<Description> {
        Some(self.entries.get(group)?.group.describe(&self.config))
    }

    /// The id of the group after `previous`, or of the first.
    pub fn next_group(&self, previous: Option<&str>) -> Option<&Text> {
        let mut rest =
            self.entries.range::<str, _>((previous.map_or(Unbounded, Excluded), Unbounded));
        rest.next().map(|(id, _)| id)
    }

    /// The group in short, if it exists.
    pub fn overview(&self, group: &str) -> Option<Overview<'_>> {
        self.entries.get(group).map(|entry| Overview {
            listing: entry.group.list(entry.id.clone()),
            members: entry.group.size(),
            rebalances: &entry.rebalances,
            lag_history: &entry.lag_history,
        })
    }

    /// Adds to a group's history. None is begun while half of the memory for groups is in use.
    pub fn note_lag(&mut self, group: &str, time: Timestamp, lag: u64) {
        let has_room = self.memory.available() >= self.memory.limit() / 2;
        let entry = self.entries.get_mut(group);
        if let Some(entry) = entry.filter(|it| has_room || !it.lag_history.is_empty()) {
            entry.lag_history.add(time, lag);
            entry.update_charge(&self.memory);
        }
    }

    /// Frees a group's history.
    pub fn forget_lag(&mut self, group: &str) {
        if let Some(entry) = self.entries.get_mut(group) {
            entry.lag_history = LagHistory::default();
            entry.update_charge(&self.memory);
        }
    }

    /// Call this with the `names` of topics that were created or resized. It visits no group.
    pub fn on_topics_grown(&mut self, names: &[Text]) {
        self.topic_changes.add(names);
    }

    /// Call this with the sorted `names` of topics that were deleted, even if they exist again.
    pub fn on_topics_deleted(&mut self, cx: Context, names: &[Text]) {
        if names.is_empty() {
            return;
        }
        self.topic_changes.add(names);
        let affected = self.entries.values().filter(|it| it.group.offsets.mentions_any(names));
        for id in Vec::from_iter(affected.map(|entry| entry.id.clone())) {
            self.with_group(cx, &id, |it, env| it.offsets.forget_deleted_topics(Some(names), env));
        }
    }

    /// When [`on_deadline`](Self::on_deadline) must next be called.
    pub fn next_deadline(&self) -> Instant {
        match self.timers.first() {
            Some(&(timer, _)) => timer.min(self.next_expiry),
            None if self.entries.is_empty() => Instant::NEVER,
            None => self.next_expiry,
        }
    }

    /// Handles the sessions, rebalances and offsets that have timed out or expired.
    pub fn on_deadline(&mut self, cx: Context) {
        let due = self.timers.iter().take_while(|(at, _)| *at <= cx.now);
        for id in Vec::from_iter(due.map(|(_, id)| id.clone())) {
            self.with_group(cx, &id, |group, env| {
                env.wake_at = Instant::NEVER;
                group.on_deadline(env);
            });
        }
        if cx.now >= self.next_expiry {
            self.next_expiry = cx.now + self.config.retention_check_interval;
            self.for_each_group(cx, Group::expire);
        }
    }

    /// How many bytes [`take_batches`](Self::take_batches) would return.
    pub fn backlog(&self) -> usize {
        self.output.unwritten.size()
    }

    /// Takes the records written since the last call, which form one round.
    pub fn take_batches(&mut self) -> (Round, Vec<CheckedBatch>) {
        self.output.unwritten.take()
    }

    /// The round that must be committed before any reply about `group` is sent.
    pub fn last_write(&self, group: &str) -> Round {
        self.entries.get(group).map_or(self.last_removal, |entry| entry.last_write)
    }

    /// Takes the replies that are ready.
    pub fn take_answers(&mut self) -> Vec<(Waiter, Answer)> {
        std::mem::take(&mut self.output.answers)
    }

    /// Takes the events since the last call.
    pub fn take_events(&mut self) -> Vec<RebalanceEvent> {
        std::mem::take(&mut self.output.events)
    }

    /// Takes the counts since the last call.
    pub fn take_counters(&mut self) -> Counters {
        std::mem::take(&mut self.output.counters)
    }

    fn for_each_group(&mut self, cx: Context, mut act: impl FnMut(&mut Group, &mut GroupEnv)) {
        for id in Vec::from_iter(self.entries.keys().cloned()) {
            self.with_group(cx, &id, &mut act);
        }
    }

    /// Runs `act` on a group. A missing group starts blank, and a group that ends blank is removed.
    fn with_group<R>(
        &mut self,
        cx: Context,
        id: &str,
        act: impl FnOnce(&mut Group, &mut GroupEnv) -> R,
    ) -> R {
        let entry = match self.entries.get_mut(id) {
            Some(entry) => entry,
            None => self.entries.entry(id.into()).or_insert_with_key(|id| GroupEntry {
                last_write: self.last_removal,
                ..GroupEntry::new(id.clone(), Group::default())
            }),
        };
        let mut env = GroupEnv {
            group: id,
            now: cx.now,
            wall: cx.wall,
            topics: cx.topics,
            topic_changes: &self.topic_changes,
            config: &self.config,
            memory: &self.memory,
            rng: &mut self.rng,
            output: &mut self.output,
            rebalances: &mut entry.rebalances,
            wake_at: entry.wake_at,
            last_write: entry.last_write,
        };
        let result = act(&mut entry.group, &mut env);
        let is_gone = entry.group.is_blank();
        let wake_at = if is_gone { Instant::NEVER } else { env.wake_at };
        entry.last_write = env.last_write;
        self.output.unwritten.allow_cut();

        if wake_at != entry.wake_at {
            self.timers.remove(&(entry.wake_at, entry.id.clone()));
            entry.wake_at = wake_at;
            if wake_at != Instant::NEVER {
                self.timers.insert((wake_at, entry.id.clone()));
            }
        }
        if is_gone {
            self.last_removal = self.last_removal.max(entry.last_write);
            self.entries.remove(id);
        } else {
            entry.update_charge(&self.memory);
        }
        result
    }
}

fn check_id(group: &str) -> GroupResult {
    let is_valid = !group.is_empty() && names_fit([group]);
    is_valid.then_some(()).ok_or(ResponseError::InvalidGroupId)
}
