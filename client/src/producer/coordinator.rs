//! The task that gets the producer id and sends the requests of transactions, one at a time.
//!
//! Callers only change the [`ProducerState`] and wait, so dropping their futures interrupts nothing.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use skidway_protocol::ResponseError;
use skidway_records::{Outcome, Producer};

use super::Shared;
use super::requests::Requests;
use super::state::{ProducerState, QueueId};
use super::transaction::{GroupOffsets, Phase};
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

/// Short, because the previous transaction's markers take only milliseconds to write.
const FIRST_PAUSE_FOR_MARKERS: Duration = Duration::from_millis(2);

enum CoordinatorRequest {
    InitProducerId(Option<Producer>),
    AddPartitions(Producer, Vec<(Arc<str>, QueueId)>),
    CommitOffsets(Producer, GroupOffsets),
    End(Producer, Outcome),
}

pub(super) async fn run(shared: Arc<Shared>) {
    let mut failures = 0_u32;
    loop {
        let next = poll_fn(|cx| {
            let mut state = lock(&shared.state);
            state.coordinator.add(cx);
            let requests = Requests::new(&shared, state.identity.transaction_v2);
            state.next_request().map_or(Poll::Pending, |request| Poll::Ready((request, requests)))
        });
        let (request, requests) = next.await;
        let outcome = perform(&shared, &requests, &request).await;
        let retriable = lock(&shared.state).conclude(&request, outcome);
        let Some(error) = retriable else {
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

async fn perform(
    shared: &Shared,
    requests: &Requests<'_>,
    request: &CoordinatorRequest,
) -> Result<()> {
    match request {
        CoordinatorRequest::InitProducerId(previous) => {
            let (producer, transaction_v2) = requests.init_producer_id(*previous).await?;
            let identity = &mut lock(&shared.state).identity;
            identity.producer = Some(producer);
            identity.transaction_v2 = transaction_v2;
        }
        CoordinatorRequest::AddPartitions(producer, queue_ids) => {
            requests.add_partitions(*producer, queue_ids).await?;
            let mut state = lock(&shared.state);
            queue_ids.iter().for_each(|(_, queue_id)| state.queue(*queue_id).in_transaction = true);
        }
        CoordinatorRequest::CommitOffsets(producer, offsets) => {
            requests.commit_offsets(*producer, offsets).await?;
            lock(&shared.state).transaction()?.offsets.pop_front();
        }
        CoordinatorRequest::End(producer, outcome) => {
            let next = requests.end(*producer, *outcome).await?;
            lock(&shared.state).finish_transaction(*outcome, next);
        }
    }
    Ok(())
}

impl ProducerState {
    fn next_request(&mut self) -> Option<CoordinatorRequest> {
        if self.fatal.is_some() {
            return None;
        }
        let Some(producer) = self.identity.producer else {
            return Some(CoordinatorRequest::InitProducerId(self.identity.previous));
        };
        let is_drained = self.is_drained();
        let transaction = self.transaction.as_mut()?;
        if transaction.abort_reason().is_none() {
            let unlisted = self.active.iter().filter_map(|&queue_id| {
                let topic = &self.topics[queue_id.topic];
                let queue = &topic.queues[queue_id.partition];
                let due = !queue.in_transaction && queue.route().is_some();
                due.then(|| (topic.name.clone(), queue_id))
            });
            if !self.identity.transaction_v2
                && let mut queue_ids = Vec::from_iter(unlisted)
                && !queue_ids.is_empty()
            {
                queue_ids.sort_by_key(|(_, queue_id)| queue_id.topic);
                transaction.announced = true;
                return Some(CoordinatorRequest::AddPartitions(producer, queue_ids));
            }
            if let Some(offsets) = transaction.offsets.front() {
                transaction.announced = true;
                return Some(CoordinatorRequest::CommitOffsets(producer, offsets.clone()));
            }
        }
        match transaction.phase {
            Phase::Ending(outcome) if is_drained && transaction.announced => {
                Some(CoordinatorRequest::End(producer, outcome))
            }
            Phase::Ending(outcome) if is_drained => {
                transaction.in_doubt = false;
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
        let renewed = next.is_some() || transaction.in_doubt;
        transaction.finish(outcome);
        (self.reported, self.aborted) = (self.tracker.failed, self.tracker.failed);
        if renewed {
            self.identity.previous = self.identity.producer;
            self.identity.producer = next;
        }
        for queue in self.topics.iter_mut().flat_map(|topic| &mut topic.queues) {
            queue.in_transaction = false;
            if renewed {
                queue.restart_sequence(None);
            }
        }
    }

    /// Handles a request's outcome. Returns its error if the request should be retried.
    fn conclude(&mut self, request: &CoordinatorRequest, outcome: Result<()>) -> Option<Error> {
        use ResponseError::*;
        self.wake_all();
        self.identity.last_error = outcome.clone().err();
        let error = outcome.err()?;
        let Some(transaction) = &mut self.transaction else {
            if !error.is_retriable() {
                self.halt(error.clone());
            }
            return Some(error);
        };
        let ending = matches!(request, CoordinatorRequest::End(..));
        match (request, error.response()) {
            (CoordinatorRequest::InitProducerId(_), _) if error.is_retriable() => {
                return Some(error);
            }
            (_, code) if error.is_retriable() => {
                transaction.in_doubt |= code.is_none();
                return Some(error);
            }
            (_, Some(ProducerFenced | InvalidProducerEpoch | InvalidProducerIdMapping)) => {
                let why = "another producer has this transactional id, or a transaction timed out";
                self.halt(error.context(why).with_kind(ErrorKind::Fenced));
            }
            // The transaction never reached the coordinator.
            (CoordinatorRequest::End(_, Outcome::Abort), Some(InvalidTxnState))
                if transaction.in_doubt =>
            {
                self.finish_transaction(Outcome::Abort, None);
            }
            // The second generation's answer where the first says `ProducerFenced`.
            (CoordinatorRequest::End(_, Outcome::Commit), Some(InvalidTxnState)) => {
                let why =
                    "the coordinator has aborted the transaction, as it does after its timeout";
                self.halt(error.context(why).with_kind(ErrorKind::Fenced));
            }
            (CoordinatorRequest::End(_, Outcome::Commit), Some(TransactionAbortable)) => {
                transaction.fail(error)
            }
            (CoordinatorRequest::InitProducerId(_), _) => self.halt(error),
            _ if ending || error.kind() == ErrorKind::Fenced => self.halt(error),
            _ => transaction.fail(error),
        }
        None
    }
}
