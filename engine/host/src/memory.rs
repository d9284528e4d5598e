//! Accounting for buffers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A share of a shard's memory. It only counts: its owner looks before it allocates, and waits or
/// evicts. The count is atomic because a buffer may be dropped by another shard.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Ledger>);

#[derive(Debug)]
struct Ledger {
    limit: usize,
    used: AtomicUsize,
}

impl Budget {
    /// A budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        let used = AtomicUsize::new(0);
        Self(Arc::new(Ledger { limit, used }))
    }

    /// The bytes that may be in use.
    pub fn limit(&self) -> usize {
        self.0.limit
    }

    /// The bytes in use.
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// The bytes left; 0 when overdrawn.
    pub fn available(&self) -> usize {
        self.limit().saturating_sub(self.used())
    }

    /// Counts `bytes` as used until the charge is dropped.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.used.fetch_add(bytes, Relaxed);
        let budget = self.clone();
        Charge { budget, bytes }
    }
}

/// Bytes counted against a [`Budget`].
#[derive(Debug)]
pub struct Charge {
    budget: Budget,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.0.used.fetch_sub(self.bytes, Relaxed);
    }
}
