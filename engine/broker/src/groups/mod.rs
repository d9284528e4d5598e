//! Drives the rules of `skidway-coordinator`.
//!
//! A group belongs to a partition of `__consumer_offsets`, and is coordinated on the shard that leads
//! that partition, for one [`Term`]. A request goes there with [`ask`] or [`ask_and_wait`].

mod load;
mod term;
mod writer;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::join_all;
use skidway_cluster::{Image, Topic};
use skidway_coordinator::{Answer, Context, Coordinator, Listing, Text, Waiter, partition_for};
use skidway_host::Budget;
use skidway_protocol::{ResponseError, StrBytes};
use skidway_records::PartitionId;

pub(crate) use self::term::Access;
use self::term::Term;
use crate::shard::{Home, Shard};
use crate::supervisor::Update;

/// The coordinators on one shard.
pub(crate) struct Groups {
    terms: RefCell<BTreeMap<PartitionId, Rc<Term>>>,
    memory: Budget,
    /// The log has said why `__consumer_offsets` could not be created.
    pub(crate) warned_of_refusal: Cell<bool>,
}

impl Groups {
    pub(crate) fn new(memory: usize) -> Self {
        Self {
            terms: RefCell::default(),
            memory: Budget::new(memory),
            warned_of_refusal: Cell::new(false),
        }
    }

    /// Follows an `update` of the metadata, before any request can see it.
    pub(crate) fn apply(&self, shard: &Rc<Shard>, earlier: &Image, update: &Update) {
        self.review(shard);
        if self.terms.borrow().is_empty() {
            return;
        }
        let is_resized = |topic: &&Topic| {
            (earlier.topic(topic.id))
                .is_none_or(|old| old.partitions.len() != topic.partitions.len())
        };
        let resized = update
            .changed
            .iter()
            .map(|it| &*it.metadata)
            .filter(is_resized);
        let deleted = (update.deleted.iter()).filter_map(|&id| Some(&**earlier.topic(id)?));
        let mut names: Vec<Text> = resized.chain(deleted).map(|it| it.name.clone()).collect();
        names.sort();
        if !names.is_empty() {
            for term in self.terms.borrow().values() {
                // One that is still loading will start from the topics as they are then.
                let _ = term.with(shard, |rules, cx| rules.on_topics_changed(cx, &names));
            }
        }
    }

    /// Begins and ends terms as partitions of `__consumer_offsets` gain and lose their leadership.
    pub(crate) fn review(&self, shard: &Rc<Shard>) {
        let mut terms = self.terms.borrow_mut();
        terms.retain(|_, term| term.continues());
        if let Ok(topic) = shard.topics.named(Topic::CONSUMER_OFFSETS) {
            for (id, _) in topic.metadata.iter() {
                if let Some(Home::Here(partition)) = topic.home(id.index)
                    && let Ok(leadership) = partition.leadership()
                {
                    let begin = || Term::begin(shard, Rc::clone(partition), leadership);
                    terms.entry(id).or_insert_with(begin);
                }
            }
        }
        let groups: usize = terms.values().map(|term| term.group_count()).sum();
        shard.metrics().groups.set(groups as u64);
        (shard.metrics().group_memory_bytes).set(self.memory.used() as u64);
    }

    fn term(&self, partition: PartitionId) -> Result<Rc<Term>, ResponseError> {
        (self.terms.borrow().get(&partition).cloned()).ok_or(ResponseError::NotCoordinator)
    }
}

/// The partition of `offsets`, which is `__consumer_offsets`, that holds `group`.
pub(crate) fn partition_of(offsets: &Topic, group: &str) -> PartitionId {
    PartitionId {
        topic: offsets.id,
        index: partition_for(group, offsets.partitions.len()),
    }
}

/// The group's partition, and the shard that has this node's replica of it.
fn locate(shard: &Shard, group: &str) -> Result<(PartitionId, usize), ResponseError> {
    let found = shard
        .topics
        .named(Topic::CONSUMER_OFFSETS)
        .and_then(|offsets| {
            let partition = partition_of(&offsets.metadata, group);
            Ok((partition, shard.topics.owner(partition)?))
        });
    found.or(Err(ResponseError::NotCoordinator))
}

/// Runs `job` on the coordinator of `group`, and gives its result once that may be told.
pub(crate) async fn ask<R: Send + 'static>(
    shard: &Rc<Shard>,
    group: StrBytes,
    access: Access,
    job: impl FnOnce(&mut Coordinator, Context, &str) -> R + Send + 'static,
) -> Result<R, ResponseError> {
    let (partition, owner) = locate(shard, &group)?;
    let visit = move |shard: Rc<Shard>| async move {
        let term = shard.groups.term(partition)?;
        term.admit(access)?;
        let result = term.with(&shard, |rules, cx| job(rules, cx, &group))?;
        if access != Access::Session {
            term.committed(&group).await?;
        }
        Ok(result)
    };
    shard.on(owner, visit).await
}

/// As [`ask`], for a request that is answered when other members have done their part.
pub(crate) async fn ask_and_wait(
    shard: &Rc<Shard>,
    group: &str,
    job: impl FnOnce(&mut Coordinator, Context, &str, Waiter) + Send + 'static,
) -> Answer {
    // A copy, so that a long wait doesn't keep the request's buffer.
    let group = group.to_owned();
    let asked = async {
        let (partition, owner) = locate(shard, &group)?;
        let visit = move |shard: Rc<Shard>| async move {
            let term = shard.groups.term(partition)?;
            term.admit(Access::Write)?;
            let answer = term.wait(&shard, |rules, cx, waiter| job(rules, cx, &group, waiter));
            let answer = answer.await?;
            term.committed(&group).await?;
            Ok(answer)
        };
        shard.on(owner, visit).await
    };
    asked.await.unwrap_or_else(Answer::Refused)
}

/// Every group that this node coordinates.
pub(crate) async fn list(shard: &Rc<Shard>) -> Result<Vec<Listing>, ResponseError> {
    let list_here = |shard: Rc<Shard>| async move {
        shard.groups.review(&shard);
        let mut groups = Vec::new();
        for term in shard.groups.terms.borrow().values() {
            term.with(&shard, |rules, _| groups.extend(rules.list()))?;
        }
        Ok(groups)
    };
    let calls = (0..shard.node.shards.len()).map(|index| shard.on(index, list_here));
    let lists: Result<Vec<_>, ResponseError> = join_all(calls).await.into_iter().collect();
    Ok(lists?.into_iter().flatten().collect())
}
