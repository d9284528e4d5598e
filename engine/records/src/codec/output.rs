//! The buffer that records are inflated into.

use std::mem::{replace, take};

use super::pool::InflationPool;
use super::{InflateError, MAX_INFLATED_SIZE};

/// The most that a thread's own buffer grows to.
pub(super) const LARGEST_OWN_BUFFER: usize = 4 << 20;

/// A small buffer that is kept between batches. A batch that outgrows it gets one of
/// [`MAX_INFLATED_SIZE`], whose pages are not touched until they are needed.
pub(super) struct Output {
    buffer: Vec<u8>,
    pub(super) filled: usize,
    /// The small buffer, while `buffer` is a large one.
    set_aside: Option<Vec<u8>>,
    own_limit: usize,
    may_enlarge: bool,
    /// Where large buffers come from, if not from the allocator.
    pool: Option<InflationPool>,
}

impl Default for Output {
    fn default() -> Self {
        Self::new(None)
    }
}

impl Output {
    pub(super) fn new(pool: Option<InflationPool>) -> Self {
        let own_limit = pool.as_ref().map_or(LARGEST_OWN_BUFFER, InflationPool::own_buffer_size);
        Self { buffer: Vec::new(), filled: 0, set_aside: None, own_limit, may_enlarge: true, pool }
    }

    /// One that grows to `limit`, a power of two, and never takes a large buffer.
    pub(super) fn limited_to(limit: usize) -> Self {
        Self { own_limit: limit, may_enlarge: false, ..Self::default() }
    }

    /// Empties it, and gives up a large buffer.
    #[inline]
    pub(super) fn clear(&mut self) {
        self.filled = 0;
        if self.set_aside.is_some() {
            self.give_back();
        }
    }

    #[cold]
    fn give_back(&mut self) {
        let large = replace(&mut self.buffer, self.set_aside.take().unwrap_or_default());
        if let Some(pool) = &self.pool {
            pool.give_back(large);
        }
    }

    /// Frees all of its memory.
    pub(super) fn release(&mut self) {
        self.clear();
        self.buffer = Vec::new();
    }

    pub(super) fn capacity(&self) -> usize {
        self.buffer.len()
    }

    pub(super) fn filled(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    /// The room after what is filled. It has `wanted` bytes, unless that takes [`Self::enlarge`].
    pub(super) fn room(&mut self, wanted: usize) -> &mut [u8] {
        let size = self.filled.saturating_add(wanted).min(self.own_limit);
        if size > self.buffer.len() {
            // Unlike `resize`, this leaves the pages untouched until they are needed.
            self.move_to(vec![0; size.next_power_of_two()]);
        }
        &mut self.buffer[self.filled..]
    }

    /// Whether only [`Self::enlarge`] can give more room.
    pub(super) fn is_fully_grown(&self) -> bool {
        self.buffer.len() >= self.own_limit
    }

    /// Moves to a large buffer. It fails if it has one already, or may have none.
    #[cold]
    pub(super) fn enlarge(&mut self) -> Result<(), InflateError> {
        if self.set_aside.is_some() || !self.may_enlarge {
            return Err(InflateError::TooLarge);
        }
        let reused = self.pool.as_ref().and_then(InflationPool::take);
        self.set_aside = Some(self.move_to(reused.unwrap_or_else(|| vec![0; MAX_INFLATED_SIZE])));
        Ok(())
    }

    /// Returns the earlier buffer.
    fn move_to(&mut self, mut larger: Vec<u8>) -> Vec<u8> {
        let earlier = take(&mut self.buffer);
        larger[..self.filled].copy_from_slice(&earlier[..self.filled]);
        self.buffer = larger;
        earlier
    }

    /// Exactly `size` bytes of room, counted as filled.
    pub(super) fn claim(&mut self, size: usize) -> Result<&mut [u8], InflateError> {
        if size > MAX_INFLATED_SIZE - self.filled {
            return Err(InflateError::TooLarge);
        }
        if self.room(size).len() < size {
            self.enlarge()?;
        }
        self.filled += size;
        Ok(&mut self.buffer[self.filled - size..self.filled])
    }
}
