//! The buffer that the disk, followers and readers share.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use bytes::Bytes;

use crate::copy::{LARGE_COPY, copy_past_cache};
use crate::pool::{LARGEST_RANGE, RELEASE_PAGES, Region, SMALLEST_SLAB, SlabOffset, Taken};
use crate::{BLOCK, Budget, Charge};

/// An aligned, append-only buffer that shares its contents as [`Bytes`] while it is still filling.
///
/// Its memory stays charged to a [`Budget`] until the chunk and all its slices are dropped.
pub struct Chunk {
    memory: Arc<Allocation>,
    capacity: usize,
    filled: usize,
}

impl Chunk {
    /// An allocation that is aligned to this, or to a [huge page](crate::HUGE_PAGE), is a slab that
    /// chunks are cut from. The global allocator should give it a mapping of its own.
    pub const SLAB_ALIGNMENT: usize = SMALLEST_SLAB;

    /// A larger chunk is not cut from a slab, and its memory is freed with it.
    pub const LARGEST_POOLED: usize = LARGEST_RANGE;

    /// Lets the global allocator take back the pages in a `range` of a `slab` that is still in use.
    ///
    /// # Safety
    /// `release` changes no byte outside the range.
    pub unsafe fn release_pages_with(release: unsafe fn(slab: NonNull<[u8]>, range: Range<usize>)) {
        RELEASE_PAGES.get_or_init(|| release);
    }

    /// An empty chunk with room for `capacity` bytes, rounded up to at least one whole [`BLOCK`].
    pub fn new(capacity: usize, budget: &Budget) -> Self {
        let capacity = capacity.max(1).next_multiple_of(BLOCK);
        let mut pool = budget.pool();
        let (start, is_fresh, source) = match pool.as_mut().and_then(|pool| pool.take(capacity)) {
            Some(Taken { at, start, is_fresh }) => (start, is_fresh, Source::Pool(at)),
            None => {
                let region = Region::new(capacity, BLOCK);
                let _resident = pool.as_ref().map(|pool| pool.charge_outside(capacity));
                (region.start, _resident.is_some(), Source::Own { _region: region, _resident })
            }
        };
        drop(pool);
        let memory =
            Arc::new(Allocation { start, is_fresh, source, charge: budget.charge(capacity) });
        Self { memory, capacity, filled: 0 }
    }

    /// Whether a pool had to grow for it. Filling it then takes page faults, so a host should have
    /// another thread read into it.
    pub fn is_fresh(&self) -> bool {
        self.memory.is_fresh
    }

    /// The bytes it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The bytes it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.filled
    }

    /// Whether it holds nothing.
    pub fn is_empty(&self) -> bool {
        self.filled == 0
    }

    /// The bytes that still fit.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.capacity() - self.filled
    }

    /// Appends `bytes`, which must fit.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        self.spare()[..bytes.len()].write_copy_of_slice(bytes);
        self.filled += bytes.len();
    }

    /// As [`Chunk::extend_from_slice`], for bytes that the disk is the first to read.
    #[inline]
    pub fn extend_for_disk(&mut self, bytes: &[u8]) {
        if bytes.len() < LARGE_COPY {
            return self.extend_from_slice(bytes);
        }
        copy_past_cache(bytes, &mut self.spare()[..bytes.len()]);
        self.filled += bytes.len();
    }

    /// Appends `count` zeros, which must fit.
    pub fn extend_with_zeros(&mut self, count: usize) {
        self.spare()[..count].fill(MaybeUninit::new(0));
        self.filled += count;
    }

    /// Appends zeros up to the next multiple of [`BLOCK`].
    pub fn pad_to_block(&mut self) {
        self.extend_with_zeros(self.filled.next_multiple_of(BLOCK) - self.filled);
    }

    /// Its contents.
    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: the first `filled` bytes are initialised and never written again.
        unsafe { self.memory.slice(0..self.filled) }
    }

    /// Shares all of its contents, without copying.
    pub fn bytes(&self) -> Bytes {
        self.slice(0..self.filled)
    }

    /// Shares part of its contents, without copying.
    pub fn slice(&self, range: Range<usize>) -> Bytes {
        assert!(range.start <= range.end && range.end <= self.filled);
        Bytes::from_owner(ChunkSlice { memory: Arc::clone(&self.memory), range })
    }

    /// The unfilled space, for the kernel to read into.
    #[inline]
    pub fn spare(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: the range is inside the allocation, and no slice reaches past `filled`.
        unsafe {
            let start = self.memory.start.add(self.filled);
            std::slice::from_raw_parts_mut(start.cast().as_ptr(), self.remaining())
        }
    }

    /// Counts `count` more bytes as held.
    ///
    /// # Safety
    /// The first `count` bytes of [`Chunk::spare`] have been initialised.
    pub unsafe fn assume_filled(&mut self, count: usize) {
        assert!(count <= self.remaining());
        self.filled += count;
    }
}

struct Allocation {
    start: NonNull<u8>,
    is_fresh: bool,
    source: Source,
    /// It also keeps the budget's pool alive.
    charge: Charge,
}

enum Source {
    Pool(SlabOffset),
    Own { _region: Region, _resident: Option<Charge> },
}

// SAFETY: it is plain memory. Only its one `Chunk` writes, through `&mut`, and past every slice.
unsafe impl Send for Allocation {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// # Safety
    /// `range` lies in the filled prefix.
    unsafe fn slice(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: the filled prefix is inside the allocation, initialised and immutable.
        unsafe { std::slice::from_raw_parts(self.start.add(range.start).as_ptr(), range.len()) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let (Source::Pool(at), Some(mut pool)) = (&self.source, self.charge.budget.pool()) {
            pool.give_back(*at, self.charge.bytes);
        }
    }
}

struct ChunkSlice {
    memory: Arc<Allocation>,
    range: Range<usize>,
}

impl AsRef<[u8]> for ChunkSlice {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `Chunk::slice` checked the range against the filled prefix.
        unsafe { self.memory.slice(self.range.clone()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_shares_the_memory_and_outlives_the_chunk() {
        let budget = Budget::new(1 << 20);
        let mut chunk = Chunk::new(10, &budget);
        chunk.extend_from_slice(b"first");
        let slice = chunk.bytes();
        chunk.extend_from_slice(b"second");
        assert_eq!(slice.as_ptr(), chunk.as_slice().as_ptr());
        assert_eq!(slice.as_ptr().addr() % BLOCK, 0);

        drop(chunk);
        assert_eq!((&slice[..], budget.used()), (&b"first"[..], BLOCK));
        drop(slice);
        assert_eq!(budget.used(), 0);
    }
}
