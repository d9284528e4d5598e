//! Finding positions: committed offsets, offsets by time, and the check after a change of leader.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;

use super::on_request_error;
use crate::consumer::Event;
use crate::consumer::backlog::Position;
use crate::consumer::cursor::{Cursor, Need};
use crate::consumer::requests::{self, PartitionQuery, PartitionResults};
use crate::consumer::state::Shared;
use crate::{Result, TopicPartition};

/// The queries of one round, grouped by broker.
#[derive(Default)]
pub(super) struct Lookups {
    round: u64,
    committed: Vec<TopicPartition>,
    offsets: BTreeMap<i32, Vec<PartitionQuery<i64>>>,
    epoch_ends: BTreeMap<i32, Vec<PartitionQuery<i32>>>,
}

impl Lookups {
    pub(super) fn new(round: u64) -> Self {
        Self { round, ..Self::default() }
    }

    pub(super) fn add(&mut self, partition: &TopicPartition, cursor: &mut Cursor, need: Need) {
        let partition = partition.clone();
        match need {
            Need::Committed => self.committed.push(partition),
            Need::Offset(leader, timestamp) => {
                let queries = self.offsets.entry(leader.route.node).or_default();
                queries.push(PartitionQuery::new(partition, leader.epoch, timestamp));
            }
            Need::EpochEnd(leader, epoch) => {
                let queries = self.epoch_ends.entry(leader.route.node).or_default();
                queries.push(PartitionQuery::new(partition, leader.epoch, epoch));
            }
            Need::Metadata | Need::Fetch(..) => return,
        }
        cursor.asking = Some(self.round);
    }

    pub(super) fn send(self, shared: &Arc<Shared>) -> Vec<BoxFuture<'static, ()>> {
        let lookup_round = || LookupRound { shared: Arc::clone(shared), round: self.round };
        let mut lookups: Vec<BoxFuture<'static, ()>> = Vec::new();
        if !self.committed.is_empty() {
            lookups.push(Box::pin(lookup_round().committed(self.committed)));
        }
        for (leader, queries) in self.offsets {
            lookups.push(Box::pin(lookup_round().offsets(leader, queries)));
        }
        for (leader, queries) in self.epoch_ends {
            lookups.push(Box::pin(lookup_round().epoch_ends(leader, queries)));
        }
        lookups
    }
}

struct LookupRound {
    shared: Arc<Shared>,
    round: u64,
}

impl LookupRound {
    async fn committed(self, partitions: Vec<TopicPartition>) {
        self.shared.earlier_commits().await;
        let answers = match &self.shared.options.group {
            Some(group) => requests::fetch_committed(&self.shared.client, group, &partitions).await,
            None => Ok(PartitionResults::all(&partitions, || None)),
        };
        self.apply(&partitions, answers, |_, cursor, commit| {
            cursor.on_committed(
                commit.map(|it| Position { offset: it.offset, epoch: it.leader_epoch }),
            );
            None
        });
    }

    async fn offsets(self, leader: i32, queries: Vec<PartitionQuery<i64>>) {
        let (client, isolation) = (&self.shared.client, self.shared.options.isolation);
        let answers = requests::list_offsets(client, leader, isolation, &queries).await;
        let partitions = queries.iter().map(|query| &query.partition);
        self.apply(partitions, answers, |_, cursor, offset| {
            cursor.on_offset(offset);
            None
        });
    }

    async fn epoch_ends(self, leader: i32, queries: Vec<PartitionQuery<i32>>) {
        let answers = requests::epoch_ends(&self.shared.client, leader, &queries).await;
        let partitions = queries.iter().map(|query| &query.partition);
        self.apply(partitions, answers, |partition, cursor, end| {
            let (previous, offset) = cursor.on_epoch_end(end, self.shared.options.offset_reset)?;
            tracing::warn!("{partition} was truncated to {offset}; the position was {previous}");
            Some(Event::Truncated { partition: partition.clone(), offset, previous })
        });
    }

    /// Gives each answer to its cursor, if that still waits for it.
    fn apply<'a, T>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
        mut answers: Result<PartitionResults<T>>,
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
                let failed = |error| on_request_error(&self.shared.client, cursor, &error);
                let answer = answer.map_err(failed).ok()?;
                take(partition, cursor, answer)
            });
            if let Some(event) = event.flatten() {
                state.push_event(event);
            }
        }
    }
}
