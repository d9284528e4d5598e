//! Accounting for memory, and for other things that a node's threads share, such as open files.
//!
//! A [`NodeBudget`] has one limit for all threads. Each thread counts in a [`Budget`] of its own, and
//! tells the node only of whole steps. So a thread that holds little writes no shared memory, and
//! one that holds nothing keeps nothing from the others.

use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::pool::Pool;

/// What the threads have not told the node is at most this fraction of a limit.
const STEPS_FOR_EACH_THREAD: usize = 32;
const LARGEST_STEP: usize = 1 << 20;

/// A limit for all of a node's threads together. Any one of them may use all of it.
#[derive(Clone, Debug)]
pub struct NodeBudget(Arc<NodeCount>);

#[derive(Debug)]
#[repr(align(128))]
struct NodeCount {
    limit: usize,
    threads: usize,
    /// Below zero for a moment, if a release on one thread overtakes its charge on another.
    used: AtomicIsize,
    whole: Option<NodeBudget>,
}

impl NodeBudget {
    /// A budget of `limit`, which `threads` threads will share.
    pub fn new(limit: usize, threads: usize) -> Self {
        Self::with(limit, threads.max(1), None)
    }

    /// A budget of `limit` whose use also counts in this one. A part reserves nothing.
    pub fn part(&self, limit: usize) -> Self {
        Self::with(limit, self.0.threads, Some(self.clone()))
    }

    /// As [`NodeBudget::part`], where each thread may have several counts, `counts` in all.
    pub fn part_among(&self, limit: usize, counts: usize) -> Self {
        Self::with(limit, counts.max(1), Some(self.clone()))
    }

    fn with(limit: usize, threads: usize, whole: Option<Self>) -> Self {
        Self(Arc::new(NodeCount { limit, threads, used: AtomicIsize::new(0), whole }))
    }

    /// A count for one thread.
    pub fn for_thread(&self) -> Budget {
        self.count(None)
    }

    fn count(&self, pool: Option<Mutex<Pool>>) -> Budget {
        let step = (self.limit() / self.threads() / STEPS_FOR_EACH_THREAD).clamp(1, LARGEST_STEP);
        let (node, used) = (self.clone(), AtomicUsize::new(0));
        Budget(Arc::new(ThreadCount { node, below_step: (1 << step.ilog2()) - 1, used, pool }))
    }

    /// The most that may be in use.
    pub fn limit(&self) -> usize {
        self.0.limit
    }

    /// How many threads share it.
    pub fn threads(&self) -> usize {
        self.0.threads
    }

    /// What is in use, its parts included, less up to one step for each thread's count.
    #[inline]
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed).max(0).unsigned_abs()
    }

    /// What is left, or 0 if more than the limit is in use.
    pub fn available(&self) -> usize {
        self.limit().saturating_sub(self.used())
    }

    fn add(&self, change: isize) {
        self.0.used.fetch_add(change, Relaxed);
        if let Some(whole) = &self.0.whole {
            whole.add(change);
        }
    }
}

/// One thread's count in a [`NodeBudget`]. It only counts: its owner checks it before allocating,
/// and waits or evicts. The count is atomic because another thread may drop a buffer.
///
/// Nothing wakes a thread when another one frees memory, so whoever waits must also look on a timer.
#[derive(Clone, Debug)]
pub struct Budget(Arc<ThreadCount>);

/// Aligned, so that two threads' counts never share a cache line.
#[derive(Debug)]
#[repr(align(128))]
struct ThreadCount {
    node: NodeBudget,
    /// The bits of `used` that the node is not told of.
    below_step: usize,
    used: AtomicUsize,
    /// Contended only when another shard drops the last slice of a chunk.
    pool: Option<Mutex<Pool>>,
}

impl ThreadCount {
    #[inline]
    fn report(&self, before: usize, after: usize) {
        let change = (after & !self.below_step).wrapping_sub(before & !self.below_step);
        if change != 0 {
            self.node.add(change.cast_signed());
        }
    }
}

impl Budget {
    /// A budget of `limit` that no other thread shares.
    pub fn new(limit: usize) -> Self {
        NodeBudget::new(limit, 1).for_thread()
    }

    /// A count of one thread's chunks, which reuse each other's memory. All the memory that they
    /// have touched is charged to `backing`, until the owner has the [pool](Budget::pool) release it.
    pub fn pooled(backing: &Budget) -> Self {
        NodeBudget::new(backing.limit(), 1).count(Some(Mutex::new(Pool::new(backing))))
    }

    /// The pool of a [pooled](Budget::pooled) budget. Make or drop no chunk while holding it.
    pub fn pool(&self) -> Option<MutexGuard<'_, Pool>> {
        Some(self.0.pool.as_ref()?.lock().expect("a panic ends the process"))
    }

    /// The most that all threads together may use.
    #[inline]
    pub fn limit(&self) -> usize {
        self.0.node.limit()
    }

    /// How many counts share the limit.
    pub fn threads(&self) -> usize {
        self.0.node.threads()
    }

    /// What all threads use. This thread's part of it is exact.
    #[inline]
    pub fn used(&self) -> usize {
        self.0.node.used() + (self.used_here() & self.0.below_step)
    }

    /// What was charged to this thread's count.
    #[inline]
    pub fn used_here(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// What is left for all threads, or 0 if more than the limit is in use.
    #[inline]
    pub fn available(&self) -> usize {
        self.limit().saturating_sub(self.used())
    }

    /// Counts `bytes` as used until the charge is dropped.
    #[inline]
    pub fn charge(&self, bytes: usize) -> Charge {
        let before = self.0.used.fetch_add(bytes, Relaxed);
        self.0.report(before, before + bytes);
        Charge { budget: self.clone(), bytes }
    }

    /// As [`Budget::charge`], unless that exceeds the limit. Two threads that race may both fail.
    pub fn try_charge(&self, bytes: usize) -> Option<Charge> {
        Some(self.charge(bytes)).filter(|_| self.used() <= self.limit())
    }
}

/// Bytes counted against a [`Budget`].
#[derive(Debug)]
pub struct Charge {
    pub(crate) budget: Budget,
    pub(crate) bytes: usize,
}

impl Charge {
    /// What it counts.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Counts `bytes` instead.
    #[inline]
    pub fn resize(&mut self, bytes: usize) {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        if change != 0 {
            let before = self.budget.0.used.fetch_add(change, Relaxed);
            self.budget.0.report(before, before.wrapping_add(change));
        }
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        let before = self.budget.0.used.fetch_sub(self.bytes, Relaxed);
        self.budget.0.report(before, before - self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn one_of_many_threads_may_use_the_whole_limit() {
        let node = NodeBudget::new(256 << 20, 64);
        let (busy, idle) = (node.for_thread(), node.for_thread());
        assert_eq!(busy.available(), 256 << 20);
        let all = busy.charge(256 << 20);
        assert_eq!((idle.available(), idle.used_here()), (0, 0));
        drop(all);
        assert_eq!(idle.available(), 256 << 20);
    }

    proptest! {
        #[test]
        fn threads_see_nearly_all_that_is_in_use_and_nothing_more(
            threads in 1..=64usize,
            limit in 0..1usize << 30,
            steps in prop::collection::vec(
                (any::<prop::sample::Index>(), 0..1usize << 20, any::<Option<prop::sample::Index>>()),
                0..200,
            ),
        ) {
            let whole = NodeBudget::new(2 * limit, threads);
            let part = whole.part(limit);
            let counts: Vec<_> = (0..threads).map(|_| part.for_thread()).collect();
            let mut charges = Vec::new();
            for (thread, bytes, to_free) in steps {
                let count = thread.get(&counts);
                charges.push(count.charge(bytes));
                if let Some(index) = to_free {
                    index.get_mut(&mut charges).resize(bytes / 2);
                    charges.swap_remove(index.index(charges.len()));
                    charges.iter_mut().take(1).for_each(|it| it.resize(bytes));
                }
                let exact: usize = charges.iter().map(|it| it.bytes).sum();
                let unseen = if threads == 1 { 0 } else { limit / STEPS_FOR_EACH_THREAD };
                prop_assert!((exact.saturating_sub(unseen)..=exact).contains(&count.used()));
                prop_assert_eq!(whole.used(), part.used());
            }
            charges.clear();
            prop_assert_eq!(whole.used(), 0);
        }
    }
}
