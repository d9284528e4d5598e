//! Bounding the memory that all of a node's threads inflate into.

use std::cell::{RefCell, RefMut};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use super::output::LARGEST_OWN_BUFFER;
use super::{Codecs, IDLE_REVIEWS, MAX_INFLATED_SIZE};

/// A thread may always keep this much, which holds any batch of a stock producer at its defaults.
const SMALLEST_OWN_BUFFER: usize = 1 << 20;

/// The large buffers of a node, for batches that outgrow a thread's own.
///
/// A thread that finds all of them in use blocks until it is its turn. A buffer is held only
/// during one synchronous call, whose caller waits for nothing else. So the wait always ends, and
/// threads that run one after another, as in the simulator, never wait.
#[derive(Clone)]
pub struct InflationPool(Arc<Shared>);

struct Shared {
    own_buffer_size: usize,
    most_buffers: u64,
    state: Mutex<State>,
    given_back: Condvar,
}

#[derive(Default)]
struct State {
    /// How many times a buffer was asked for, and given back. They keep the threads in order.
    asked: u64,
    given_back: u64,
    /// The buffers that exist, in use or not.
    allocated: usize,
    idle: Vec<Vec<u8>>,
    /// The fewest that were idle in this period of [`IDLE_REVIEWS`].
    unneeded: usize,
    reviews: u32,
}

impl InflationPool {
    /// `large_bytes` is for the large buffers, of which there is at least one. `own_bytes` is for
    /// the own buffers of all `threads`, each of which may have at least 1 MiB.
    pub fn new(large_bytes: usize, own_bytes: usize, threads: usize) -> Self {
        let own = (own_bytes / threads.max(1)).clamp(SMALLEST_OWN_BUFFER, LARGEST_OWN_BUFFER);
        Self(Arc::new(Shared {
            own_buffer_size: 1 << own.ilog2(),
            most_buffers: (large_bytes / MAX_INFLATED_SIZE).max(1) as u64,
            state: Mutex::default(),
            given_back: Condvar::new(),
        }))
    }

    /// The most that its large buffers can come to.
    pub fn limit(&self) -> usize {
        self.0.most_buffers as usize * MAX_INFLATED_SIZE
    }

    /// The size of the large buffers that exist now.
    pub fn size(&self) -> usize {
        self.state().allocated * MAX_INFLATED_SIZE
    }

    /// The most that a thread inflates without a large buffer.
    pub fn own_buffer_size(&self) -> usize {
        self.0.own_buffer_size
    }

    /// Call this at a fixed interval, on one thread. Each tenth call frees the buffers that were
    /// not needed since the last such call.
    pub fn release_idle(&self) {
        let mut state = self.state();
        state.reviews = (state.reviews + 1) % IDLE_REVIEWS;
        if state.reviews == 0 {
            let needed = state.idle.len() - state.unneeded;
            let freed = state.idle.split_off(needed);
            state.allocated -= freed.len();
            state.unneeded = needed;
            // Unmapping is slow, so it happens without the lock.
            drop(state);
        }
    }

    /// Waits for the right to a large buffer. If it gives none, the caller allocates one.
    pub(super) fn take(&self) -> Option<Vec<u8>> {
        let mut state = self.state();
        let turn = state.asked;
        state.asked += 1;
        let must_wait = |state: &mut State| turn >= state.given_back + self.0.most_buffers;
        let mut state = self.0.given_back.wait_while(state, must_wait).expect(POISONED);
        let buffer = state.idle.pop();
        state.allocated += usize::from(buffer.is_none());
        state.unneeded = state.unneeded.min(state.idle.len());
        buffer
    }

    pub(super) fn give_back(&self, buffer: Vec<u8>) {
        let mut state = self.state();
        if state.asked > state.given_back + self.0.most_buffers {
            self.0.given_back.notify_all();
        }
        state.given_back += 1;
        state.idle.push(buffer);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect(POISONED)
    }
}

const POISONED: &str = "a panic ends the process";

/// The [`Codecs`] of one of a node's threads. By default it shares no pool.
#[derive(Debug, Default)]
pub struct ThreadCodecs(RefCell<Codecs>);

impl ThreadCodecs {
    /// Codecs that take their large buffers from `pool`.
    pub fn new(pool: &InflationPool) -> Self {
        Self(RefCell::new(Codecs::with_pool(pool.clone())))
    }

    /// The codecs. Drop the result before any `await`: other threads may wait for its buffer.
    #[inline]
    pub fn borrow_mut(&self) -> CodecsGuard<'_> {
        CodecsGuard(self.0.borrow_mut())
    }

    /// As [`Codecs::inflated_bytes`].
    #[inline]
    pub fn inflated_bytes(&self) -> u64 {
        self.0.borrow().inflated_bytes()
    }
}

/// Borrowed [`Codecs`]. Dropping it returns their large buffer, if they took one.
pub struct CodecsGuard<'a>(RefMut<'a, Codecs>);

impl Deref for CodecsGuard<'_> {
    type Target = Codecs;

    #[inline]
    fn deref(&self) -> &Codecs {
        &self.0
    }
}

impl DerefMut for CodecsGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Codecs {
        &mut self.0
    }
}

impl Drop for CodecsGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.inflater.output.clear();
    }
}
