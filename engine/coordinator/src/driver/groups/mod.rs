//! Drives the rules of consumer groups, whose records are in `__consumer_offsets`.
//!
//! A request goes to its group's coordinator with [`ask_group`] or [`ask_and_wait`].

pub(super) mod coordinator;
pub(super) mod lag;
mod load;
pub(super) mod outcome;
pub(super) mod transactions;

use std::rc::Rc;

use skidway_host::Budget;
use skidway_metadata::{Image, Topic};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_replica::MetadataUpdate;

use self::coordinator::GroupRules;
use self::outcome::GroupResult;
use super::active::{ActiveCoordinators, RequestKind};
use super::routing::{self, on_coordinator};
use super::shard::ShardCoordinators;
use crate::{Answer, Context, Coordinator, Listing, Text, Waiter};

type GroupCoordinator = Rc<super::active::ActiveCoordinator<GroupRules>>;

/// The coordinators of groups on one shard.
pub(crate) struct Groups {
    active: ActiveCoordinators<GroupRules>,
    memory: Budget,
}

impl Groups {
    pub(crate) fn new(memory: usize) -> Self {
        Self { active: ActiveCoordinators::new(), memory: Budget::new(memory) }
    }

    /// Follows an `update` of the metadata, before any request can see it.
    pub(crate) fn apply(
        &self,
        shard: &Rc<ShardCoordinators>,
        earlier: &Image,
        update: &MetadataUpdate,
    ) {
        self.review(shard);
        let active = self.active.all();
        if active.is_empty() {
            return;
        }
        let is_resized = |topic: &&Topic| {
            earlier.topic(topic.id).is_none_or(|old| old.partitions.len() != topic.partitions.len())
        };
        let resized = update.changed.iter().map(|it| &*it.metadata).filter(is_resized);
        let deleted = update.deleted.iter().filter_map(|&id| Some(&**earlier.topic(id)?));
        let mut names: Vec<Text> = resized.chain(deleted).map(|it| it.name.clone()).collect();
        names.sort();
        if !names.is_empty() {
            for coordinator in active {
                // One that is still loading will start from the topics as they are then.
                let _ = coordinator.with(shard, |it, cx| it.rules.on_topics_changed(cx, &names));
            }
        }
    }

    /// Starts and stops coordinators as partitions of `__consumer_offsets` gain and lose their
    /// leadership.
    pub(crate) fn review(&self, shard: &Rc<ShardCoordinators>) {
        self.active.review(shard);
        shard.env.metrics().groups.set(self.active.sum(|it| it.rules.list().len()));
        shard.env.metrics().group_memory_bytes.set(self.memory.used() as u64);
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
