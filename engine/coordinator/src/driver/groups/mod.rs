//! Drives the rules of consumer groups, whose records are in `__consumer_offsets`.
//!
//! A request goes to its group's coordinator with [`ask_group`] or [`ask_and_wait`].

pub(super) mod coordinator;
pub(super) mod lag;
mod load;
pub(super) mod outcome;
mod rebalance_log;
pub(super) mod transactions;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::{Rc, Weak};

use skidway_host::Budget;
use skidway_metadata::{Image, Topic};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_replica::MetadataUpdate;

use self::coordinator::GroupRules;
use self::lag::sampler::Sampler;
use self::outcome::GroupResult;
use self::rebalance_log::RebalanceLog;
use super::active::{ActiveCoordinators, RequestKind};
use super::routing::{self, on_coordinator};
use super::shard::ShardCoordinators;
use crate::{Answer, Context, Coordinator, Listing, Text, Waiter};

type GroupCoordinator = Rc<super::active::ActiveCoordinator<GroupRules>>;

/// The coordinators of groups on one shard.
pub(crate) struct Groups {
    active: ActiveCoordinators<GroupRules>,
    memory: Budget,
    /// For each coordinator that is resuming its groups, the topics that were deleted meanwhile.
    resuming: RefCell<Vec<Weak<DeletedTopics>>>,
    rebalance_log: RefCell<RebalanceLog>,
    sampler: Sampler,
}

type DeletedTopics = RefCell<BTreeSet<Text>>;

impl Groups {
    pub(crate) fn new(memory: Budget) -> Self {
        Self {
            active: ActiveCoordinators::new(),
            memory,
            resuming: RefCell::default(),
            rebalance_log: RefCell::default(),
            sampler: Sampler::default(),
        }
    }

    /// A set that gets the name of each topic that is deleted from now on.
    fn collect_deleted_topics(&self) -> Rc<DeletedTopics> {
        let (deleted, mut resuming) = (Rc::default(), self.resuming.borrow_mut());
        resuming.retain(|it| it.strong_count() > 0);
        resuming.push(Rc::downgrade(&deleted));
        deleted
    }

    /// Follows the topics that an `update` creates, resizes or deletes.
    pub(crate) fn follow_topics(
        &self,
        shard: &Rc<ShardCoordinators>,
        earlier: &Image,
        update: &MetadataUpdate,
    ) {
        if self.active.is_empty() {
            return;
        }
        let has_grown = |topic: &&Topic| {
            earlier.topic(topic.id).is_none_or(|old| old.partitions.len() != topic.partitions.len())
        };
        let grown = update.changed.iter().map(|it| &*it.metadata).filter(has_grown);
        let grown = Vec::from_iter(grown.map(|it| it.name.clone()));
        let deleted = update.deleted.iter().filter_map(|&id| Some(earlier.topic(id)?.name.clone()));
        let mut deleted = Vec::from_iter(deleted);
        if grown.is_empty() && deleted.is_empty() {
            return;
        }
        deleted.sort();
        for names in self.resuming.borrow().iter().filter_map(Weak::upgrade) {
            names.borrow_mut().extend(deleted.iter().cloned());
        }
        for coordinator in self.active.all() {
            // One that is still reading its log will start from the topics as they are then.
            let _ = coordinator.with(shard, |it, cx| {
                it.rules.on_topics_grown(&grown);
                it.rules.on_topics_deleted(cx, &deleted);
            });
        }
    }

    /// Starts and stops coordinators as partitions of `__consumer_offsets` gain and lose their
    /// leadership.
    pub(crate) fn review(&self, shard: &Rc<ShardCoordinators>) {
        self.active.review(shard);
        let groups = self.active.sum(|it| it.rules.list().len());
        self.sampler.review(shard, groups > 0);
        self.rebalance_log.borrow_mut().review(shard.env.host.now());
        shard.env.metrics().groups.set(groups);
        shard.env.metrics().group_memory_bytes.set(self.memory.used_here() as u64);
    }
}

/// Runs `job` on the coordinator of `group`, and gives its result once that may be told.
pub async fn ask_group<R: GroupResult>(
    shard: &Rc<ShardCoordinators>,
    group: StrBytes,
    kind: RequestKind,
    job: impl FnOnce(&mut Coordinator, Context, &str) -> R + Send + 'static,
) -> Result<R, ResponseError> {
    let ask = move |shard: Rc<ShardCoordinators>,
                    coordinator: GroupCoordinator,
                    group: StrBytes| async move {
        coordinator.admit(kind)?;
        if kind == RequestKind::ConfirmedRead {
            // Before the job, so that its result takes no memory during the wait.
            coordinator.confirm().await?;
        }
        let result = coordinator.with(&shard, |it, cx| job(&mut it.rules, cx, &group))?;
        if kind != RequestKind::Heartbeat {
            coordinator.committed(&group).await?;
        }
        if result.has_final_refusal() {
            coordinator.confirm().await?;
        }
        Ok(result)
    };
    on_coordinator(shard, group, ask).await
}

/// As [`ask_group`], for a request that is answered when other members have done their part.
pub async fn ask_and_wait(
    shard: &Rc<ShardCoordinators>,
    group: &str,
    job: impl FnOnce(&mut Coordinator, Context, &str, Waiter) + Send + 'static,
) -> Answer {
    let ask = move |shard: Rc<ShardCoordinators>, coordinator: GroupCoordinator, group: String| async move {
        coordinator.admit(RequestKind::Write)?;
        let answer = coordinator.with(&shard, |it, cx| {
            let (waiter, answer) = it.waiter();
            job(&mut it.rules, cx, &group, waiter);
            answer
        })?;
        let answer = answer.await.or(Err(ResponseError::NotCoordinator))?;
        coordinator.committed(&group).await?;
        if answer.has_final_refusal() {
            coordinator.confirm().await?;
        }
        Ok(answer)
    };
    // A copy, so that a long wait doesn't keep the request's buffer.
    let asked = on_coordinator(shard, group.to_owned(), ask);
    asked.await.unwrap_or_else(Answer::Refused)
}

/// Every group that this node coordinates.
pub async fn list_groups(shard: &Rc<ShardCoordinators>) -> Result<Vec<Listing>, ResponseError> {
    let list = |it: &GroupRules, groups: &mut Vec<_>| groups.extend(it.rules.list());
    routing::list_all(shard, list).await
}
