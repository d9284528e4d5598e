//! Memory for a busy shard's chunks, cut from large slabs.
//!
//! The kernel faults in and pins a huge page at a fraction of the cost of 512 small ones, and a
//! reused block costs no fault at all. A machine that has huge pages uses them for every allocation
//! that is aligned to [`HUGE_PAGE`].
//!
//! But the first touch of a huge page stalls the shard, for milliseconds if a hypervisor has to
//! back it. So a pool grows only under a load at which small pages would be costly.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::collections::{BTreeMap, BTreeSet};
use std::ptr::NonNull;

use crate::BLOCK;

/// The alignment of a slab that is worth huge pages.
pub const HUGE_PAGE: usize = 2 << 20;
const LARGEST_SLAB: usize = 16 << 20;

/// Uninitialised memory from the global allocator.
#[derive(Debug)]
pub(crate) struct Region {
    pub(crate) start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it is plain memory, and gives no access to it by itself.
unsafe impl Send for Region {}

impl Region {
    pub(crate) fn new(size: usize, align: usize) -> Self {
        assert!(size > 0);
        let layout = Layout::from_size_align(size, align).expect("it fits in memory");
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) });
        let start = start.unwrap_or_else(|| alloc::handle_alloc_error(layout));
        Self { start, layout }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: `start` came from `alloc` with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

/// A slab's number, and a position in it.
pub(crate) type SlabOffset = (usize, usize);

/// Hands out ranges of slabs by best fit, and joins those that come back.
#[derive(Debug, Default)]
pub(crate) struct Pool {
    slab_size: usize,
    /// The most that a quiet shard holds outside slabs. The allocator is slow to give that back, so
    /// it is resident beside the slabs for a while after the load rises.
    most_outside: usize,
    slabs: BTreeMap<usize, Region>,
    /// The length of each free range.
    free: BTreeMap<SlabOffset, usize>,
    by_length: BTreeSet<(usize, SlabOffset)>,
    /// The total bytes that the owner has put in chunks: now, and at each of the last two ticks.
    filled: u64,
    filled_by_tick: [u64; 2],
}

impl Pool {
    /// For a budget of `limit` bytes.
    pub(crate) fn new(limit: usize) -> Self {
        let slab_size = (limit / 16).next_power_of_two().clamp(BLOCK, LARGEST_SLAB);
        Self { slab_size, most_outside: limit / 8, ..Self::default() }
    }

    pub(crate) fn note_filled(&mut self, total: u64) {
        self.filled = total;
    }

    pub(crate) fn tick(&mut self) {
        self.filled_by_tick = [self.filled_by_tick[1], self.filled];
    }

    /// Whether at least a slab of bytes was filled during this tick or the previous one.
    fn is_busy(&self) -> bool {
        let [earlier, last] = self.filled_by_tick;
        (self.filled - last).max(last - earlier) >= self.slab_size as u64
    }

    /// A shard with little memory `in_use` gets no slab, so that an idle node stays small.
    fn may_grow(&self, in_use: usize) -> bool {
        in_use >= self.slab_size / 4 && (self.is_busy() || in_use > self.most_outside)
    }

    /// A range of `len` bytes, which must be a multiple of [`BLOCK`]. `None` if that is too large
    /// for a slab, or if it needs a new slab and the pool may not grow.
    pub(crate) fn take(&mut self, len: usize, in_use: usize) -> Option<(SlabOffset, NonNull<u8>)> {
        let (room, at) = match self.by_length.range((len, (0, 0))..).next() {
            Some(&found) => found,
            None if len <= self.slab_size / 2 && self.may_grow(in_use) => self.grow(),
            None => return None,
        };
        self.remove(at, room);
        if room > len {
            self.insert((at.0, at.1 + len), room - len);
        }
        // SAFETY: every free range lies inside its slab.
        Some((at, unsafe { self.slabs[&at.0].start.add(at.1) }))
    }

    /// Takes back a range that [`Pool::take`] gave.
    pub(crate) fn give_back(&mut self, mut at: SlabOffset, mut len: usize) {
        let next = (at.0, at.1 + len);
        if let Some(&after) = self.free.get(&next) {
            self.remove(next, after);
            len += after;
        }
        if let Some((&previous, &before)) = self.free.range(..at).next_back()
            && (previous.0, previous.1 + before) == at
        {
            self.remove(previous, before);
            (at, len) = (previous, before + len);
        }
        self.insert(at, len);
    }

    /// Frees a slab of which nothing is in use, if there is one.
    pub(crate) fn shrink(&mut self) {
        if let Some(&(len, at)) = self.by_length.last().filter(|(len, _)| *len == self.slab_size) {
            self.remove(at, len);
            self.slabs.remove(&at.0);
        }
    }

    fn grow(&mut self) -> (usize, SlabOffset) {
        let number = self.slabs.last_key_value().map_or(0, |(last, _)| last + 1);
        let align = if self.slab_size >= HUGE_PAGE { HUGE_PAGE } else { BLOCK };
        self.slabs.insert(number, Region::new(self.slab_size, align));
        self.insert((number, 0), self.slab_size);
        (self.slab_size, (number, 0))
    }

    fn insert(&mut self, at: SlabOffset, len: usize) {
        self.free.insert(at, len);
        self.by_length.insert((len, at));
    }

    fn remove(&mut self, at: SlabOffset, len: usize) {
        self.free.remove(&at);
        self.by_length.remove(&(len, at));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn new_slabs_take_a_slab_filled_in_a_tick_or_an_eighth_of_the_budget() {
        let mut pool = Pool::new(256 * BLOCK);
        let slab = pool.slab_size as u64;
        let grows = |pool: &mut Pool| {
            let taken = pool.take(BLOCK, 32 * BLOCK);
            taken.inspect(|&(at, _)| pool.give_back(at, BLOCK));
            pool.shrink();
            taken.is_some()
        };
        let mut total = 0;
        for _ in 0..5 {
            total += slab - 1;
            pool.note_filled(total);
            assert!(!grows(&mut pool));
            pool.tick();
        }
        pool.note_filled(total + slab);
        assert!(grows(&mut pool));
        pool.tick();
        assert!(grows(&mut pool));
        pool.tick();
        assert!(!grows(&mut pool));
        assert!(pool.take(BLOCK, 33 * BLOCK).is_some());
    }

    proptest! {
        #[test]
        fn ranges_never_overlap_and_every_slab_is_freed_in_the_end(
            steps in prop::collection::vec((1..=8usize, any::<Option<prop::sample::Index>>()), 0..200),
        ) {
            let (mut pool, mut taken) = (Pool::new(256 * BLOCK), Vec::new());
            for (blocks, to_free) in steps {
                let len = blocks * BLOCK;
                let (at, start) = pool.take(len, usize::MAX).unwrap();
                let start = start.as_ptr().addr();
                prop_assert!(start % BLOCK == 0 && at.1 + len <= pool.slab_size);
                for &(_, other, other_len) in &taken {
                    prop_assert!(start + len <= other || other + other_len <= start);
                }
                taken.push((at, start, len));
                if let Some(index) = to_free {
                    let (at, _, len) = taken.swap_remove(index.index(taken.len()));
                    pool.give_back(at, len);
                    pool.shrink();
                }
            }
            taken.into_iter().for_each(|(at, _, len)| pool.give_back(at, len));
            (0..pool.slabs.len()).for_each(|_| pool.shrink());
            prop_assert!(pool.slabs.is_empty() && pool.free.is_empty());
        }
    }
}
