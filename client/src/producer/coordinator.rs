//! The task that gets the producer its id and speaks for its transactions, one request at a time.
//!
//! Callers only change the [`State`] and wait, so dropping their futures interrupts nothing.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use skidway_protocol::ResponseError;
use skidway_records::{Outcome, Producer};

use super::Shared;
use super::requests::Requests;
use super::state::{Place, State};
use super::transaction::{GroupOffsets, Phase};
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

/// The last transaction's markers take only milliseconds to write.
const FIRST_PAUSE_FOR_MARKERS: Duration = Duration::from_millis(2);

enum Job {
    Identify(Option<Producer>),
    Enlist(Producer, Vec<(Arc<str>, Place)>),
    CommitOffsets(Producer, GroupOffsets),
    End(Producer, Outcome),
}

pub(super) async fn run(shared: Arc<Shared>) {
    let mut failures = 0_u32;
    loop {
        let next = poll_fn(|cx| {
            let mut state = lock(&shared.state);
            state.coordinator.add(cx);
            let second_generation = state.identity.second_generation;
            (state.next_job()).map_or(Poll::Pending, |job| Poll::Ready((job, second_generation)))
        });
        let (job, second_generation) = next.await;
        let requests = Requests::new(&shared, second_generation);
        let outcome = perform(&shared, &requests, &job).await;
        let passing = lock(&shared.state).conclude(&job, outcome);
        let Some(error) = passing else {
            failures = 0;
            continue;
        };
        failures = failures.saturating_add(1);
        let mut pause = shared.client.backoff(failures);
        if error.is(ResponseError::ConcurrentTransactions) {
            pause = pause.min(FIRST_PAUSE_FOR_MARKERS * (1 << failures.min(8)) / 2);
        }
        shared.client.sleep(pause).await;
        if shared.client.is_stopped() {
            return;
        }
    }
}

async fn perform(shared: &Shared, requests: &Requests<'_>, job: &Job) -> Result<()> {
    match job {
        Job::Identify(previous) => {
            let (producer, second_generation) = requests.identify(*previous).await?;
            let identity = &mut lock(&shared.state).identity;
            identity.producer = Some(producer);
            identity.second_generation = second_generation;
        }
        Job::Enlist(producer, places) => {
            requests.enlist(*producer, places).await?;
            let mut state = lock(&shared.state);
            (places.iter()).for_each(|(_, place)| state.queue(*place).enlisted = true);
        }
        Job::CommitOffsets(producer, offsets) => {
            requests.commit_offsets(*producer, offsets).await?;
            lock(&shared.state).transaction()?.offsets.pop_front();
        }
        Job::End(producer, outcome) => {
            let next = requests.end(*producer, *outcome).await?;
            lock(&shared.state).finish_transaction(*outcome, next);
        }
    }
    Ok(())
}

impl State {
    fn next_job(&mut self) -> Option<Job> {
        if self.fatal.is_some() {
            return None;
        }
        let Some(producer) = self.identity.producer else {
            return Some(Job::Identify(self.identity.previous));
        };
        let is_drained = self.is_drained();
        let transaction = self.transaction.as_mut()?;
        if transaction.doom().is_none() {
            let unlisted = self.active.iter().filter_map(|&place| {
                let topic = &self.topics[place.topic];
                let queue = &topic.queues[place.partition];
                let due = !queue.enlisted && queue.route().is_some();
                due.then(|| (topic.name.clone(), place))
            });
            if !self.identity.second_generation
                && let mut places = Vec::from_iter(unlisted)
                && !places.is_empty()
            {
                places.sort_by_key(|(_, place)| place.topic);
                transaction.announced = true;
                return Some(Job::Enlist(producer, places));
            }
            if let Some(offsets) = transaction.offsets.front() {
                transaction.announced = true;
                return Some(Job::CommitOffsets(producer, offsets.clone()));
            }
        }
        match transaction.phase {
            Phase::Ending(outcome) if is_drained && transaction.announced => {
                Some(Job::End(producer, outcome))
            }
            Phase::Ending(outcome) if is_drained => {
                transaction.frayed = false;
                self.finish_transaction(outcome, None);
                self.wake_all();
                None
            }
            _ => None,
        }
    }

    /// `next` is the producer that the coordinator has given for the next transaction.
    fn finish_transaction(&mut self, outcome: Outcome, next: Option<Producer>) {
        let Some(transaction) = &mut self.transaction else {
            return;
        };
        let renewed = next.is_some() || transaction.frayed;
        transaction.finish(outcome);
        (self.reported, self.aborted) = (self.ledger.failed, self.ledger.failed);
        if renewed {
            self.identity.previous = self.identity.producer;
            self.identity.producer = next;
        }
        for queue in self.topics.iter_mut().flat_map(|topic| &mut topic.queues) {
            queue.enlisted = false;
            if renewed {
                queue.adopt(None);
            }
        }
    }

    /// Acts on how a job went, and returns its error if it is to be tried again.
    fn conclude(&mut self, job: &Job, outcome: Result<()>) -> Option<Error> {
        use ResponseError::*;
        self.wake_all();
        self.identity.trouble = outcome.clone().err();
        let error = outcome.err()?;
        let Some(transaction) = &mut self.transaction else {
            if !error.is_retriable() {
                self.halt(error.clone());
            }
            return Some(error);
        };
        let ending = matches!(job, Job::End(..));
        match (job, error.response()) {
            (Job::Identify(_), _) if error.is_retriable() => return Some(error),
            (_, code) if error.is_retriable() => {
                transaction.frayed |= code.is_none();
                return Some(error);
            }
            (_, Some(ProducerFenced | InvalidProducerEpoch | InvalidProducerIdMapping)) => {
                let why = "another producer has this transactional id, or a transaction timed out";
                self.halt(error.context(why).with_kind(ErrorKind::Fenced));
            }
            // The coordinator never heard of it.
            (Job::End(_, Outcome::Abort), Some(InvalidTxnState)) if transaction.frayed => {
                self.finish_transaction(Outcome::Abort, None);
            }
            (Job::End(_, Outcome::Commit), Some(TransactionAbortable)) => transaction.fail(error),
            (Job::Identify(_), _) => self.halt(error),
            _ if ending || error.kind() == ErrorKind::Fenced => self.halt(error),
            _ => transaction.fail(error),
        }
        None
    }
}
