//! Accounting for buffers.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::pool::Pool;

/// A share of a shard's memory. It only counts: its owner checks it before allocating, and waits or
/// evicts. The count is atomic because another shard may drop a buffer.
#[derive(Clone, Debug)]
pub struct Budget(Arc<BudgetState>);

/// Aligned, so that two shards' budgets never share a cache line.
#[derive(Debug)]
#[repr(align(128))]
struct BudgetState {
    limit: usize,
    used: AtomicUsize,
    /// Contended only when another shard drops the last slice of a chunk.
    pool: Option<Mutex<Pool>>,
}

impl Budget {
    /// A budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self::with(limit, None)
    }

    /// A budget whose chunks reuse each other's memory, for a shard's logs.
    pub fn pooled(limit: usize) -> Self {
        Self::with(limit, Some(Mutex::new(Pool::new(limit))))
    }

    fn with(limit: usize, pool: Option<Mutex<Pool>>) -> Self {
        Self(Arc::new(BudgetState { limit, used: AtomicUsize::new(0), pool }))
    }

    /// Reports the running total of bytes that the owner has put in chunks. A pooled budget's pool
    /// grows only while that total rises fast between two calls of [`Budget::tick`].
    pub fn note_filled(&self, total: u64) {
        if let Some(mut pool) = self.pool() {
            pool.note_filled(total);
        }
    }

    /// Call this at a fixed interval. A pooled budget measures its owner's rate between calls.
    pub fn tick(&self) {
        if let Some(mut pool) = self.pool() {
            pool.tick();
        }
    }

    /// Gives some of a pooled budget's unused memory back to the machine.
    pub fn shrink(&self) {
        if let Some(mut pool) = self.pool() {
            pool.shrink();
        }
    }

    pub(crate) fn pool(&self) -> Option<MutexGuard<'_, Pool>> {
        Some(self.0.pool.as_ref()?.lock().expect("a panic ends the process"))
    }

    /// The bytes that may be in use.
    pub fn limit(&self) -> usize {
        self.0.limit
    }

    /// The bytes in use.
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// The bytes left, or 0 if more than the limit is in use.
    pub fn available(&self) -> usize {
        self.limit().saturating_sub(self.used())
    }

    /// Counts `bytes` as used until the charge is dropped.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.used.fetch_add(bytes, Relaxed);
        Charge { budget: self.clone(), bytes }
    }
}

/// Bytes counted against a [`Budget`].
#[derive(Debug)]
pub struct Charge {
    pub(crate) budget: Budget,
    pub(crate) bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.0.used.fetch_sub(self.bytes, Relaxed);
    }
}
