//! The messages of one try at a read, on the shard that has the request.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::plan::{ReadPlan, Routes};
use super::request::ReadLimits;
use super::shard_read::{self, ReadResult};
use crate::replicas::ShardReplicas;

/// A part, and its result unless it declined.
type Answer = (usize, Option<ReadResult>);

/// The answers so far to each of a shard's plans, by number.
#[derive(Default)]
pub(super) struct Exchanges {
    next: Cell<u64>,
    open: RefCell<FxHashMap<u64, Inbox>>,
}

#[derive(Default)]
pub(super) struct Inbox {
    answers: SmallVec<[Answer; 1]>,
    /// Whom to wake, at how many answers.
    waiter: Option<(Waker, usize)>,
}

/// Answers the shard that made `plan`.
pub(super) fn send_answer(
    shard: &Rc<ShardReplicas>,
    plan: &ReadPlan,
    part: usize,
    result: Option<ReadResult>,
) {
    if plan.is_abandoned() {
        return;
    }
    let number = plan.number;
    tell(shard, plan.asker, move |asker| {
        if let Some(inbox) = asker.waiting_reads.exchanges.open.borrow_mut().get_mut(&number) {
            inbox.answers.push((part, result));
            let count = inbox.answers.len();
            if let Some((waker, _)) = inbox.waiter.take_if(|(_, awaited)| count >= *awaited) {
                waker.wake();
            }
        }
    });
}

/// Runs `job` on the shard at `index`, at once if that is this one.
fn tell(
    shard: &Rc<ShardReplicas>,
    index: usize,
    job: impl FnOnce(&Rc<ShardReplicas>) + Send + 'static,
) {
    if index == shard.env.index { job(shard) } else { shard.env.mail.tell(index, job) }
}

/// Dropping it before [`Exchange::finish`] has ended takes the read off every shard.
pub(super) struct Exchange<'a> {
    shard: &'a Rc<ShardReplicas>,
    pub(super) plan: Arc<ReadPlan>,
}

impl<'a> Exchange<'a> {
    /// Asks each owner for its part.
    pub(super) fn begin(shard: &'a Rc<ShardReplicas>, routes: Routes, limits: ReadLimits) -> Self {
        let (exchanges, here) = (&shard.waiting_reads.exchanges, shard.env.index);
        let number = exchanges.next.replace(exchanges.next.get() + 1);
        exchanges.open.borrow_mut().insert(number, Inbox::default());
        let this = Self { shard, plan: Arc::new(ReadPlan::new(here, number, limits, routes)) };
        let parts = 0..this.plan.routes.parts();
        // This shard goes first: if it has enough, the others need not be told to stop waiting.
        let local = parts.clone().find(|&part| this.plan.routes.owner(part) == here);
        for part in local.into_iter().chain(parts.filter(|&part| Some(part) != local)) {
            this.ask(part, shard_read::begin);
        }
        this
    }

    fn ask(
        &self,
        part: usize,
        job: impl FnOnce(&Rc<ShardReplicas>, Arc<ReadPlan>, usize) + Send + 'static,
    ) {
        let plan = Arc::clone(&self.plan);
        tell(self.shard, plan.routes.owner(part), move |owner| job(owner, plan, part));
    }

    /// Waits until the read is due, and gives the answers for all of its partitions.
    pub(super) async fn finish(&self) -> ReadResult {
        if !self.plan.is_due() {
            self.shard.env.host.before(self.plan.limits.deadline, self.answered(1)).await;
        }
        self.plan.end_waits().for_each(|part| self.ask(part, shard_read::end_wait));
        self.answered(self.plan.routes.parts()).await;
        self.ask_those_that_declined();
        self.answered(self.plan.routes.parts()).await;
        self.merge(self.inbox(|inbox| std::mem::take(&mut inbox.answers)))
    }

    fn inbox<T>(&self, look: impl FnOnce(&mut Inbox) -> T) -> T {
        let mut open = self.shard.waiting_reads.exchanges.open.borrow_mut();
        look(open.get_mut(&self.plan.number).expect("only a drop closes it"))
    }

    fn answered(&self, count: usize) -> impl Future<Output = ()> {
        poll_fn(move |cx| {
            self.inbox(|inbox| {
                if inbox.answers.len() >= count {
                    return Poll::Ready(());
                }
                inbox.waiter = Some((cx.waker().clone(), count));
                Poll::Pending
            })
        })
    }

    fn ask_those_that_declined(&self) {
        let (mut declined, mut taken) = (Vec::new(), 0);
        self.inbox(|inbox| {
            inbox.answers.retain(|(part, result)| {
                match result {
                    Some(result) => taken += result.bytes,
                    None => declined.push(*part),
                }
                result.is_some()
            });
        });
        if declined.is_empty() {
            return;
        }
        let memory = &self.shard.env.reply_memory;
        // Half of what was free before this fetch took any.
        let most = self.plan.limits.max_bytes.min(memory.for_one_fetch() + taken / 2);
        let allowances = self.plan.allot(most.saturating_sub(taken), &declined);
        for (part, allowance) in declined.into_iter().zip(allowances) {
            // Or the fetches that start before the owner has read would count on the same memory.
            let reservation = memory.charge(allowance.expected);
            self.ask(part, move |owner, plan, part| {
                drop(reservation);
                shard_read::answer_within(owner, plan, part, allowance);
            });
        }
    }

    fn merge(&self, answers: SmallVec<[Answer; 1]>) -> ReadResult {
        let routes = &self.plan.routes;
        let mut results = answers.into_iter().filter_map(|(part, it)| Some((part, it?)));
        if routes.parts() == 1 {
            return results.next().expect("a lone part never declines").1;
        }
        let mut all = ReadResult::default();
        let blank = skidway_protocol::fetch::Partition::empty(0, 0);
        all.partitions.resize(routes.wanted().len(), blank);
        for (part, mut result) in results {
            for ((place, _), partition) in routes.of_part(part).zip(result.partitions) {
                all.partitions[place] = partition;
            }
            all.charges.append(&mut result.charges);
            all.bytes += result.bytes;
            all.lacks = all.lacks.into_iter().chain(result.lacks).min();
            all.met_move |= result.met_move;
        }
        all
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        let mut open = self.shard.waiting_reads.exchanges.open.borrow_mut();
        open.remove(&self.plan.number);
        if open.capacity() > 8 * open.len().max(16) {
            open.shrink_to_fit();
        }
        drop(open);
        self.plan.abandon();
        self.plan.end_waits().for_each(|part| self.ask(part, shard_read::end_wait));
    }
}
