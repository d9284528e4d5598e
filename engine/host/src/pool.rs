//! Memory for a thread's chunks, cut from large slabs.
//!
//! A reused block costs no page fault. And the kernel faults in and pins a huge page at a fraction of
//! the cost of 512 small ones. But the first touch of a huge page stalls the thread, for milliseconds
//! if a hypervisor has to back it. So a pool takes huge pages only if those stalls end soon, or under a
//! load so heavy that requests queue anyway.
//!
//! A pool charges its node for all that it has touched, in use or not. To give memory back it *retires*
//! a slab: it cuts nothing more from it, and releases each range that is or becomes free. So one
//! long-lived chunk never keeps a whole slab resident.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::OnceLock;

use crate::{BLOCK, Budget, Charge};

/// The alignment of a slab that is worth huge pages.
pub const HUGE_PAGE: usize = 2 << 20;
/// The size of the smallest slab, and the alignment of every slab of small pages.
pub(crate) const SMALLEST_SLAB: usize = 256 << 10;
const LARGEST_SLAB: usize = 32 << 20;
pub(crate) const LARGEST_RANGE: usize = 4 << 20;
/// A pool is busy if its owner fills this much between two ticks, or two of its largest slabs, and
/// also half of the pool. So a pool that keeps growing is busy for only two ticks.
const BUSY_BYTES: usize = 16 << 20;
/// A pool of any size grows by huge pages if its owner fills this much between two ticks.
const HEAVY_BYTES: usize = 128 << 20;
/// A pool may leave this fraction of its memory free, because the ranges are too short to use.
const FRAGMENTATION_DIVISOR: usize = 8;

/// Gives the machine the pages in a range of a slab, whose contents are no longer needed.
pub(crate) type ReleasePages = unsafe fn(slab: NonNull<[u8]>, range: Range<usize>);

/// It belongs to the global allocator. Without it, a slab is resident until all of it is free.
pub(crate) static RELEASE_PAGES: OnceLock<ReleasePages> = OnceLock::new();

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

#[derive(Debug)]
struct Slab {
    region: Region,
    /// Nothing from here on has been handed out, so it takes no memory.
    touched: usize,
    in_use: usize,
    /// The bytes that are resident and not in use.
    free: usize,
    is_retired: bool,
}

impl Slab {
    fn is_huge(&self) -> bool {
        self.region.layout.align() == HUGE_PAGE
    }

    fn is_worth_retiring(&self) -> bool {
        self.free * FRAGMENTATION_DIVISOR >= self.in_use + self.free
    }
}

/// A slab's number, and a position in it.
pub(crate) type SlabOffset = (usize, usize);

/// A range that a pool has handed out.
pub(crate) struct Taken {
    pub(crate) at: SlabOffset,
    pub(crate) start: NonNull<u8>,
    /// Whether it has pages that were never touched.
    pub(crate) is_fresh: bool,
}

/// Hands out ranges of slabs by best fit, and joins those that come back. It grows whenever it must.
/// Its owner keeps it from growing by freeing chunks until it [has room](Pool::has_room).
#[derive(Debug)]
pub struct Pool {
    /// Only a slab for a large range is larger.
    largest_slab: usize,
    /// What it may keep free however many other pools the node has.
    allowed_free: usize,
    slabs: BTreeMap<usize, Slab>,
    /// The length of each free range.
    free: BTreeMap<SlabOffset, usize>,
    /// The free ranges that are not in retired slabs.
    by_length: BTreeSet<(usize, SlabOffset)>,
    /// The retired slabs that have free ranges.
    to_release: BTreeSet<usize>,
    resident: Charge,
    in_use: usize,
    /// The longest range taken before the last review, and since.
    longest: [usize; 2],
    /// The least that was free at any time since the last review.
    least_free: usize,
    /// What the last review found unused, and is yet to be released.
    unused: usize,
    /// The total bytes that the owner has put in chunks: now, and at each of the last two ticks.
    filled: u64,
    filled_by_tick: [u64; 2],
}

impl Pool {
    /// A pool whose memory is charged to `backing`.
    pub(crate) fn new(backing: &Budget) -> Self {
        let limit = backing.limit();
        Self {
            largest_slab: (limit / 32).next_power_of_two().clamp(SMALLEST_SLAB, LARGEST_SLAB),
            allowed_free: limit / backing.threads() / 8,
            slabs: BTreeMap::new(),
            free: BTreeMap::new(),
            by_length: BTreeSet::new(),
            to_release: BTreeSet::new(),
            resident: backing.charge(0),
            in_use: 0,
            longest: [0; 2],
            least_free: 0,
            unused: 0,
            filled: 0,
            filled_by_tick: [0; 2],
        }
    }

    /// Reports the running total of bytes that the owner has put in chunks. It takes huge pages
    /// only while that rises fast between two calls of [`Pool::tick`].
    pub fn note_filled(&mut self, total: u64) {
        self.filled = total;
    }

    /// Call this at a fixed interval. A busy pool replaces its small pages, a slab each time.
    pub fn tick(&mut self) {
        self.filled_by_tick = [self.filled_by_tick[1], self.filled];
        let is_small = |(_, slab): &(_, &Slab)| !slab.is_huge() && !slab.is_retired;
        if self.is_busy()
            && self.wants_huge_pages()
            && let Some((&number, _)) = self.slabs.iter().find(is_small)
        {
            self.retire(number);
        }
    }

    /// Finds out what has not been needed since the last call, for [`Pool::release_unused`]. It
    /// keeps `reserved` bytes of that, which its owner expects to need.
    pub fn review(&mut self, reserved: usize) {
        self.longest = [self.longest[1], 0];
        self.unused = self.least_free.saturating_sub(self.most_free()).saturating_sub(reserved);
        self.least_free = self.free_bytes();
    }

    /// Whether chunks like the recent ones fit without growth, or else enough is free that freeing
    /// more is a waste.
    pub fn has_room(&self) -> bool {
        let (wanted, free) = (self.longest[0].max(self.longest[1]), self.free_bytes());
        let fits = self.by_length.last().map_or(0, |&(len, _)| len) >= wanted;
        fits && free >= 2 * wanted || free >= self.most_free()
    }

    /// Gives the machine some memory that the pool has not needed lately. Says whether it did.
    pub fn release_unused(&mut self) -> bool {
        let before = self.resident.bytes;
        if self.to_release.is_empty() && self.unused > 0 && !self.retire_emptiest() {
            self.unused = 0;
        }
        self.release_retired();
        self.unused = self.unused.saturating_sub(before - self.resident.bytes);
        self.resident.bytes < before
    }

    /// Gives the machine some memory that the next few chunks don't need. Says whether it did.
    pub fn release_free(&mut self) -> bool {
        if self.to_release.is_empty() && self.free_bytes() > self.working_room() {
            self.retire_emptiest();
        }
        self.release_unused()
    }

    fn free_bytes(&self) -> usize {
        self.resident.bytes - self.in_use
    }

    /// What has to be free for chunks to come and go without page faults.
    fn working_room(&self) -> usize {
        let least = SMALLEST_SLAB * usize::from(self.in_use > 0);
        let wanted = 4 * self.longest[0].max(self.longest[1]);
        let allowed = self.allowed_free.max(self.in_use / FRAGMENTATION_DIVISOR);
        wanted.max(least).min(allowed) + HUGE_PAGE * usize::from(self.wants_huge_pages())
    }

    fn most_free(&self) -> usize {
        self.working_room().max(self.in_use / FRAGMENTATION_DIVISOR)
    }

    fn recently_filled(&self) -> usize {
        let [earlier, last] = self.filled_by_tick;
        (self.filled - last).max(last - earlier) as usize
    }

    fn is_busy(&self) -> bool {
        let least = BUSY_BYTES.min(2 * self.largest_slab);
        self.recently_filled() >= least.max(self.resident.bytes / 2)
    }

    fn wants_huge_pages(&self) -> bool {
        (self.is_busy() || self.recently_filled() >= HEAVY_BYTES)
            && self.resident.bytes.min(self.largest_slab) >= 2 * HUGE_PAGE
    }

    /// Charges the node for a chunk that is too large for a slab.
    pub(crate) fn charge_outside(&self, len: usize) -> Charge {
        self.resident.budget.charge(len)
    }

    /// A range of `len` bytes, which must be a multiple of [`BLOCK`]. `None` if that is too large
    /// for a slab.
    pub(crate) fn take(&mut self, len: usize) -> Option<Taken> {
        debug_assert!(len.is_multiple_of(BLOCK));
        if len > LARGEST_RANGE {
            return None;
        }
        let found = self.by_length.range((len, (0, 0))..).next().copied();
        let (room, at) = found.unwrap_or_else(|| self.grow(len));
        self.remove(at, room);
        if room > len {
            self.free.insert((at.0, at.1 + len), room - len);
            self.by_length.insert((room - len, (at.0, at.1 + len)));
        }
        self.in_use += len;
        self.longest[1] = self.longest[1].max(len);
        self.least_free = self.least_free.min(self.free_bytes());
        let slab = self.slab(at.0);
        (slab.in_use, slab.free) = (slab.in_use + len, slab.free - len);
        // SAFETY: every free range lies inside its slab.
        let start = unsafe { slab.region.start.add(at.1) };
        Some(Taken { at, start, is_fresh: found.is_none() })
    }

    /// Takes back a range that [`Pool::take`] gave.
    pub(crate) fn give_back(&mut self, at: SlabOffset, len: usize) {
        self.in_use -= len;
        self.slab(at.0).in_use -= len;
        self.add_free(at, len);
    }

    /// Makes at least `len` more bytes resident, and gives the free range that has them.
    fn grow(&mut self, len: usize) -> (usize, SlabOffset) {
        let is_huge = self.wants_huge_pages();
        let len = if is_huge { len.next_multiple_of(HUGE_PAGE) } else { len };
        let last = self.slabs.last_key_value();
        let number = match last {
            Some((&number, slab))
                if !slab.is_retired
                    && slab.is_huge() == is_huge
                    && slab.touched + len <= slab.region.layout.size() =>
            {
                number
            }
            _ => last.map_or(0, |(number, _)| number + 1),
        };
        let size = self.resident.bytes.clamp(SMALLEST_SLAB, self.largest_slab);
        let size = size.max(2 * len).next_power_of_two();
        let slab = self.slabs.entry(number).or_insert_with(|| Slab {
            region: Region::new(size, if is_huge { HUGE_PAGE } else { SMALLEST_SLAB }),
            touched: 0,
            in_use: 0,
            free: 0,
            is_retired: false,
        });
        let at = (number, slab.touched);
        slab.touched += len;
        self.resident.resize(self.resident.bytes + len);
        self.unused = 0;
        self.add_free(at, len)
    }

    /// Gives the range that this one has become part of.
    fn add_free(&mut self, mut at: SlabOffset, mut len: usize) -> (usize, SlabOffset) {
        let slab = self.slab(at.0);
        slab.free += len;
        let (is_retired, next) = (slab.is_retired, (at.0, at.1 + len));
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
        self.free.insert(at, len);
        if is_retired {
            self.to_release.insert(at.0);
        } else {
            self.by_length.insert((len, at));
        }
        (len, at)
    }

    /// Says whether any slab was empty enough.
    fn retire_emptiest(&mut self) -> bool {
        let slabs = self.slabs.iter().filter(|(_, slab)| slab.is_worth_retiring());
        let emptiest = slabs.max_by_key(|(_, slab)| (slab.in_use == 0, slab.free));
        emptiest.map(|(&number, _)| number).inspect(|&number| self.retire(number)).is_some()
    }

    fn retire(&mut self, number: usize) {
        self.slab(number).is_retired = true;
        for (&at, &len) in self.free.range((number, 0)..(number + 1, 0)) {
            self.by_length.remove(&(len, at));
            self.to_release.insert(number);
        }
    }

    /// Releases what is free in one retired slab.
    fn release_retired(&mut self) {
        let Some(number) = self.to_release.pop_first() else {
            return;
        };
        let slab = self.slabs.get_mut(&number).expect("a slab with a free range exists");
        let whole = NonNull::slice_from_raw_parts(slab.region.start, slab.region.layout.size());
        let release = RELEASE_PAGES.get().filter(|_| slab.in_use > 0);
        for ((_, at), len) in self.free.extract_if((number, 0)..(number + 1, 0), |_, _| true) {
            if let Some(release) = release {
                // SAFETY: the range is free, and nothing is cut from a retired slab again.
                unsafe { release(whole, at..at + len) };
            }
        }
        self.resident.resize(self.resident.bytes - std::mem::take(&mut slab.free));
        if slab.in_use == 0 {
            self.slabs.remove(&number);
        }
        self.least_free = self.least_free.min(self.free_bytes());
    }

    fn slab(&mut self, number: usize) -> &mut Slab {
        self.slabs.get_mut(&number).expect("a slab lives as long as any range of it")
    }

    fn remove(&mut self, at: SlabOffset, len: usize) {
        self.free.remove(&at);
        self.by_length.remove(&(len, at));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    const MIB: usize = 1 << 20;

    fn pool_of(limit: usize) -> (Pool, Budget) {
        let backing = Budget::new(limit);
        (Pool::new(&backing), backing)
    }

    fn rest(pool: &mut Pool) {
        for _ in 0..2 {
            pool.review(0);
            while pool.release_unused() {}
        }
    }

    #[test]
    fn only_a_busy_pool_takes_huge_pages_and_it_gives_up_its_small_ones() {
        let (mut pool, _) = pool_of(256 * MIB);
        let mut total = 0;
        let mut takes_huge = |pool: &mut Pool, filled: usize| {
            pool.tick();
            total += filled as u64;
            pool.note_filled(total);
            let at = pool.take(2 * MIB).unwrap().at;
            pool.slabs[&at.0].is_huge()
        };
        assert!(!(0..5).any(|_| takes_huge(&mut pool, BUSY_BYTES - 1)));
        assert!((0..5).all(|_| takes_huge(&mut pool, BUSY_BYTES)));
        assert!(pool.slabs.values().all(|slab| slab.is_huge() != slab.is_retired));
        assert_eq!([0, 0].map(|it| takes_huge(&mut pool, it)), [true, false]);
    }

    #[test]
    fn a_pool_that_keeps_growing_takes_huge_pages_only_at_first_unless_its_load_is_heavy() {
        let huge_mebibytes = |mebibytes_a_tick: [usize; 2]| {
            let (mut pool, _) = pool_of(4096 * MIB);
            for count in [[mebibytes_a_tick[0]; 10], [mebibytes_a_tick[1]; 10]].concat() {
                for _ in 0..count {
                    pool.note_filled(pool.filled + MIB as u64);
                    pool.take(MIB).unwrap();
                }
                pool.tick();
            }
            let bytes = |is_counted: fn(&Slab) -> bool| {
                pool.slabs.values().filter(|it| is_counted(it)).map(|it| it.in_use).sum::<usize>()
            };
            assert!(bytes(|it| it.is_retired) <= BUSY_BYTES, "it would touch them all again");
            bytes(Slab::is_huge) / MIB
        };
        assert!((50..=100).contains(&huge_mebibytes([50, 50])));
        assert!(huge_mebibytes([128, 128]) >= 19 * 128);
        assert!(huge_mebibytes([50, 128]) >= 9 * 128);
    }

    #[test]
    fn a_few_lasting_chunks_do_not_keep_their_slabs_resident() {
        let (mut pool, backing) = pool_of(256 * MIB);
        let mut take = |len| pool.take(len).unwrap().at;
        let pairs = Vec::from_iter((0..100).map(|_| (take(MIB), take(BLOCK))));
        pairs.iter().for_each(|&(large, _)| pool.give_back(large, MIB));
        assert_eq!(backing.used(), 100 * (MIB + BLOCK));
        rest(&mut pool);
        assert!(backing.used() <= 100 * BLOCK + SMALLEST_SLAB, "{}", backing.used());
    }

    #[test]
    fn an_owner_that_frees_its_oldest_chunks_until_there_is_room_touches_little_new_memory() {
        let ((mut pool, backing), mut held) = (pool_of(256 * MIB), VecDeque::new());
        for step in 0..20_000usize {
            let len = BLOCK * [1, 33, 2, 225, 1, 9, 257][step * step / 3 % 7];
            held.push_back((pool.take(len).unwrap().at, len));
            while backing.used() >= 64 * MIB && !pool.has_room() {
                let (at, len) = held.pop_front().unwrap();
                pool.give_back(at, len);
            }
        }
        assert!(backing.used() < 68 * MIB && pool.in_use > 54 * MIB, "{}", backing.used());
    }

    proptest! {
        #[test]
        fn ranges_never_overlap_and_all_is_charged_until_it_is_released(
            steps in prop::collection::vec((1..=32usize, any::<Option<Index>>(), 0..8u8), 0..200),
        ) {
            let ((mut pool, backing), mut taken) = (pool_of(MIB), Vec::new());
            for (blocks, to_free, upkeep) in steps {
                let len = blocks * BLOCK;
                let Taken { at, start, .. } = pool.take(len).unwrap();
                let (start, slab) = (start.as_ptr().addr(), &pool.slabs[&at.0]);
                prop_assert!(start % BLOCK == 0 && at.1 + len <= slab.region.layout.size());
                prop_assert!(!slab.is_retired);
                for &(_, other, other_len) in &taken {
                    prop_assert!(start + len <= other || other + other_len <= start);
                }
                taken.push((at, start, len));
                if let Some(index) = to_free {
                    let (at, _, len) = taken.swap_remove(index.index(taken.len()));
                    pool.give_back(at, len);
                }
                match upkeep {
                    0 => pool.review(0),
                    1 => _ = pool.release_unused(),
                    2 => _ = pool.release_free(),
                    _ => {}
                }
                let in_use: usize = taken.iter().map(|it| it.2).sum();
                prop_assert_eq!(backing.used(), in_use + pool.free.values().sum::<usize>());
            }
            taken.into_iter().for_each(|(at, _, len)| pool.give_back(at, len));
            rest(&mut pool);
            prop_assert!(pool.slabs.is_empty() && pool.free.is_empty() && backing.used() == 0);
        }
    }
}
