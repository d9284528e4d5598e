//! Mappings of their own for the slabs that chunks are cut from, and mimalloc for everything else.
//!
//! Only a busy shard's slabs get huge pages. With huge pages everywhere, each thread's first
//! allocations take several MiB, and an idle node with 16 shards holds 100 MB instead of 13.

use std::alloc::{GlobalAlloc, Layout};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use mimalloc::MiMalloc;
use skidway_host::{Chunk, HUGE_PAGE, Host};

/// From Linux 6.18.
const PR_THP_DISABLE_EXCEPT_ADVISED: u64 = 1 << 1;

/// mimalloc frees a thread's last empty page of each size only after 16 collections.
const COLLECT_INTERVAL: Duration = Duration::from_secs(1);
/// A forced collection also takes what other threads are about to reuse, so it is rare.
const FORCE_INTERVAL: Duration = Duration::from_secs(5);

unsafe extern "C" {
    /// From the library that the `mimalloc` crate links.
    safe fn mi_collect(force: bool);
}

/// mimalloc, except that a slab gets a mapping of its own.
pub struct Allocator;

/// The task that gives the kernel the memory which its thread has freed. By itself, mimalloc does
/// that only while the thread goes on allocating.
pub(crate) async fn return_freed_memory(host: Host) {
    static NEXT_FORCED: AtomicU64 = AtomicU64::new(0);
    loop {
        host.sleep(COLLECT_INTERVAL).await;
        let now = host.now();
        let claim = |due| (due <= now.as_nanos()).then_some((now + FORCE_INTERVAL).as_nanos());
        mi_collect(NEXT_FORCED.fetch_update(Relaxed, Relaxed, claim).is_ok());
    }
}

/// Turns transparent huge pages off until a shard is busy enough to take a slab.
pub fn disable_huge_pages() {
    set_huge_pages(1, 0);
}

fn set_huge_pages(disable: u64, flags: u64) -> bool {
    // SAFETY: the call takes no pointer. If it fails, the node is only larger or slower.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, disable, flags, 0_u64, 0_u64) == 0 }
}

#[inline]
fn is_slab(layout: Layout) -> bool {
    layout.align() >= Chunk::SLAB_ALIGNMENT && layout.size().is_multiple_of(layout.align())
}

#[cold]
fn map_slab(layout: Layout) -> *mut u8 {
    let (size, align) = (layout.size(), layout.align());
    if align == HUGE_PAGE && !set_huge_pages(1, PR_THP_DISABLE_EXCEPT_ADVISED) {
        set_huge_pages(0, 0);
    }
    let advice = if align == HUGE_PAGE { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, and only its unaligned ends are unmapped. `release_pages` keeps to
    // its range.
    unsafe {
        Chunk::release_pages_with(release_pages);
        let mapping = libc::mmap(ptr::null_mut(), size + align, access, kind, -1, 0);
        if mapping == libc::MAP_FAILED {
            return ptr::null_mut();
        }
        // The kernel maps downwards. So the slab adjoins the last one, and they count as one mapping.
        let skipped = align - mapping.addr() % align;
        let slab = mapping.byte_add(skipped);
        libc::munmap(mapping, skipped);
        libc::munmap(slab.byte_add(size), align - skipped);
        libc::madvise(slab, size, advice);
        slab.cast()
    }
}

/// # Safety
/// `slab` came from [`map_slab`], and nothing in its `range` is in use.
unsafe fn release_pages(slab: NonNull<[u8]>, range: Range<usize>) {
    // SAFETY: only whole pages inside the range lose their contents.
    unsafe {
        let (start, page) = (slab.cast().as_ptr(), libc::sysconf(libc::_SC_PAGESIZE) as usize);
        // Otherwise the kernel would fill the gap again, to make a huge page of it.
        libc::madvise(start, slab.len(), libc::MADV_NOHUGEPAGE);
        let (first, end) = (range.start.next_multiple_of(page), range.end / page * page);
        libc::madvise(start.byte_add(first), end.saturating_sub(first), libc::MADV_DONTNEED);
    }
}

// SAFETY: a layout always goes to the same one of two allocators, and each honours it.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_slab(layout) {
            return map_slab(layout);
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if is_slab(layout) {
            return map_slab(layout);
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: `start` came from the allocator that this layout goes to.
        unsafe {
            if is_slab(layout) {
                libc::munmap(start.cast(), layout.size());
            } else {
                MiMalloc.dealloc(start, layout);
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise is passed on, and the copy stays within both allocations.
        unsafe {
            if layout.align() < Chunk::SLAB_ALIGNMENT {
                return MiMalloc.realloc(start, layout, size);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                ptr::copy_nonoverlapping(start, moved, size.min(layout.size()));
                self.dealloc(start, layout);
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use skidway_host::{BLOCK, Budget};

    use super::*;

    fn is_resident(address: usize) -> bool {
        let mut state = 0;
        // SAFETY: it writes one byte for the one page, and does not touch the page.
        let is_mapped = unsafe { libc::mincore(address as _, 1, &raw mut state) } == 0;
        is_mapped && state & 1 == 1
    }

    #[test]
    fn a_pool_gives_the_kernel_the_pages_between_chunks_that_are_still_in_use() {
        let budget = Budget::pooled(&Budget::new(1 << 30));
        let filled = |len| {
            let mut chunk = Chunk::new(len, &budget);
            chunk.extend_from_slice(&vec![7; len]);
            chunk.bytes()
        };
        let [first, large, last] = [1 << 20, 900 << 10, BLOCK].map(filled);
        let address = large.as_ptr().addr() + (256 << 10);
        drop(large);
        assert!(is_resident(address));
        for _ in 0..2 {
            budget.pool().unwrap().review(0);
        }
        assert!(budget.pool().unwrap().release_unused());
        assert!(!is_resident(address));
        assert!(first.iter().chain(&last).all(|&byte| byte == 7));
    }
}
