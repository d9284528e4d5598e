//! Finding positions: committed offsets, offsets by time, and the check after a change of leader.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;

use super::set_back;
use crate::consumer::Event;
use crate::consumer::backlog::Position;
use crate::consumer::cursor::{Cursor, Need};
use crate::consumer::state::Shared;
use crate::consumer::wire::{self, Answers, Question};
use crate::{Result, TopicPartition};

/// The questions of one round, gathered by whom they are for.
pub(super) struct Lookups {
    round: u64,
    committed: Vec<TopicPartition>,
    offsets: BTreeMap<i32, Vec<Question<i64>>>,
    epoch_ends: BTreeMap<i32, Vec<Question<i32>>>,
}

impl Lookups {
    pub(super) fn new(round: u64) -> Self {
        Self {
            round,
            committed: Vec::new(),
            offsets: BTreeMap::new(),
            epoch_ends: BTreeMap::new(),
        }
    }

    pub(super) fn add(&mut self, partition: &TopicPartition, cursor: &mut Cursor, need: Need) {
        let partition = partition.clone();
        match need {
            Need::Committed => self.committed.push(partition),
            Need::Offset(leader, timestamp) => (self.offsets.entry(leader.route.node).or_default())
                .push(Question::new(partition, leader.epoch, timestamp)),
            Need::EpochEnd(leader, epoch) => (self
                .epoch_ends
                .entry(leader.route.node)
                .or_default())
            .push(Question::new(partition, leader.epoch, epoch)),
            Need::Metadata | Need::Fetch(..) => return,
        }
        cursor.asking = Some(self.round);
    }

    pub(super) fn send(self, shared: &Arc<Shared>) -> Vec<BoxFuture<'static, ()>> {
        let asker = || Asker {
            shared: Arc::clone(shared),
            round: self.round,
        };
        let mut lookups: Vec<BoxFuture<'static, ()>> = Vec::new();
        if !self.committed.is_empty() {
            lookups.push(Box::pin(asker().committed(self.committed)));
        }
        for (leader, questions) in self.offsets {
            lookups.push(Box::pin(asker().offsets(leader, questions)));
        }
        for (leader, questions) in self.epoch_ends {
            lookups.push(Box::pin(asker().epoch_ends(leader, questions)));
        }
        lookups
    }
}

struct Asker {
    shared: Arc<Shared>,
    round: u64,
}

impl Asker {
    async fn committed(self, partitions: Vec<TopicPartition>) {
        self.shared.earlier_commits().await;
        let answers = match &self.shared.options.group {
            Some(group) => wire::fetch_committed(&self.shared.client, group, &partitions).await,
            None => Ok(Answers::all(&partitions, None)),
        };
        self.apply(&partitions, answers, |_, cursor, commit| {
            cursor.on_committed(commit.map(|commit| Position {
                offset: commit.offset,
                epoch: commit.leader_epoch,
            }));
            None
        });
    }

    async fn offsets(self, leader: i32, questions: Vec<Question<i64>>) {
        let (client, isolation) = (&self.shared.client, self.shared.options.isolation);
        let answers = wire::list_offsets(client, leader, isolation, &questions).await;
        let partitions = questions.iter().map(|question| &question.partition);
        self.apply(partitions, answers, |_, cursor, offset| {
            cursor.on_offset(offset);
            None
        });
    }

    async fn epoch_ends(self, leader: i32, questions: Vec<Question<i32>>) {
        let answers = wire::epoch_ends(&self.shared.client, leader, &questions).await;
        let partitions = questions.iter().map(|question| &question.partition);
        self.apply(partitions, answers, |partition, cursor, end| {
            let (previous, offset) = cursor.on_epoch_end(end, self.shared.options.offset_reset)?;
            tracing::warn!("{partition} was truncated to {offset}, after {previous} was reached");
            Some(Event::Truncated {
                partition: partition.clone(),
                offset,
                previous,
            })
        });
    }

    /// Gives each answer to its cursor, if that still waits for it.
    fn apply<'a, T>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
        mut answers: Result<Answers<T>>,
        take: impl Fn(&TopicPartition, &mut Cursor, T) -> Option<Event>,
    ) {
        let mut state = self.shared.lock();
        for partition in partitions {
            let answer = match &mut answers {
                Ok(answers) => answers.take(partition),
                Err(error) => Err(error.clone()),
            };
            let event = state.assignment.edit(partition, |cursor| {
                cursor.asking.take_if(|round| *round == self.round)?;
                let failed = |error| set_back(&self.shared.client, cursor, &error);
                let answer = answer.map_err(failed).ok()?;
                take(partition, cursor, answer)
            });
            if let Some(event) = event.flatten() {
                state.tell(event);
            }
        }
    }
}
