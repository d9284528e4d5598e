//! Drives the rules of consumer groups, whose records are in `__consumer_offsets`.
//!
//! A request goes to its group's coordinator with [`ask`] or [`ask_and_wait`].

mod lag;
mod load;
mod outcome;
mod term;
mod transactions;

use std::rc::Rc;

use skidway_coordinator::{Answer, Context, Coordinator, Listing, Text, Waiter};
use skidway_host::Budget;
use skidway_metadata::{Image, Topic};
use skidway_protocol::{ResponseError, StrBytes};

use self::outcome::Outcome;
use crate::coordination::{self, Terms, visit};
use crate::shard::Shard;
use crate::supervisor::Update;

pub(crate) use self::lag::survey;
pub use self::lag::{GroupLag, GroupSurvey, TopicLag};
pub(crate) use self::term::GroupRules;
pub(crate) use self::transactions::{Transaction, ask_in, write_marker};
pub(crate) use crate::coordination::RequestKind;

type Term = Rc<coordination::Term<GroupRules>>;

/// The coordinators of groups on one shard.
pub(crate) struct Groups {
    terms: Terms<GroupRules>,
    memory: Budget,
}

impl Groups {
    pub(crate) fn new(memory: usize) -> Self {
        Self {
            terms: Terms::new(),
            memory: Budget::new(memory),
        }
    }

    /// Follows an `update` of the metadata, before any request can see it.
    pub(crate) fn apply(&self, shard: &Rc<Shard>, earlier: &Image, update: &Update) {
        self.review(shard);
        let terms = self.terms.all();
        if terms.is_empty() {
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
            for term in terms {
                // One that is still loading will start from the topics as they are then.
                let _ = term.with(shard, |it, cx| it.rules.on_topics_changed(cx, &names));
            }
        }
    }

    /// Begins and ends terms as partitions of `__consumer_offsets` gain and lose their leadership.
    pub(crate) fn review(&self, shard: &Rc<Shard>) {
        self.terms.review(shard);
        (shard.metrics().groups).set(self.terms.sum(|it| it.rules.list().len()));
        (shard.metrics().group_memory_bytes).set(self.memory.used() as u64);
    }
}

/// Runs `job` on the coordinator of `group`, and gives its result once that may be told.
pub(crate) async fn ask<R: Outcome>(
    shard: &Rc<Shard>,
    group: StrBytes,
    access: RequestKind,
    job: impl FnOnce(&mut Coordinator, Context, &str) -> R + Send + 'static,
) -> Result<R, ResponseError> {
    let ask = move |shard: Rc<Shard>, term: Term, group: StrBytes| async move {
        term.admit(access)?;
        let result = term.with(&shard, |it, cx| job(&mut it.rules, cx, &group))?;
        if access != RequestKind::Session {
            term.committed(&group).await?;
        }
        if result.has_final_refusal() {
            term.confirm(&shard).await?;
        }
        Ok(result)
    };
    visit(shard, group, ask).await
}

/// As [`ask`], for a request that is answered when other members have done their part.
pub(crate) async fn ask_and_wait(
    shard: &Rc<Shard>,
    group: &str,
    job: impl FnOnce(&mut Coordinator, Context, &str, Waiter) + Send + 'static,
) -> Answer {
    let ask = move |shard: Rc<Shard>, term: Term, group: String| async move {
        term.admit(RequestKind::Write)?;
        let answer = term.with(&shard, |it, cx| {
            let (waiter, answer) = it.waiter();
            job(&mut it.rules, cx, &group, waiter);
            answer
        })?;
        let answer = answer.await.or(Err(ResponseError::NotCoordinator))?;
        term.committed(&group).await?;
        if answer.has_final_refusal() {
            term.confirm(&shard).await?;
        }
        Ok(answer)
    };
    // A copy, so that a long wait doesn't keep the request's buffer.
    let asked = visit(shard, group.to_owned(), ask);
    asked.await.unwrap_or_else(Answer::Refused)
}

/// Every group that this node coordinates.
pub(crate) async fn list(shard: &Rc<Shard>) -> Result<Vec<Listing>, ResponseError> {
    let list = |it: &GroupRules, groups: &mut Vec<_>| groups.extend(it.rules.list());
    coordination::list(shard, list).await
}
