//! Huge pages for the slabs that chunks are cut from, and small pages for everything else.
//!
//! With huge pages everywhere, each thread's first allocations take several MiB, and an idle node
//! with 16 shards holds 100 MB instead of 13.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;

use mimalloc::MiMalloc;
use skidway_host::HUGE_PAGE;

/// From Linux 6.18.
const PR_THP_DISABLE_EXCEPT_ADVISED: u64 = 1 << 1;

/// mimalloc, except that an allocation aligned to a huge page gets a mapping of its own.
pub struct Allocator;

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
    layout.align() == HUGE_PAGE && layout.size().is_multiple_of(HUGE_PAGE)
}

#[cold]
fn map_slab(size: usize) -> *mut u8 {
    if !set_huge_pages(1, PR_THP_DISABLE_EXCEPT_ADVISED) {
        set_huge_pages(0, 0);
    }
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, and only its unaligned ends are unmapped.
    unsafe {
        let mapping = libc::mmap(ptr::null_mut(), size + HUGE_PAGE, access, kind, -1, 0);
        if mapping == libc::MAP_FAILED {
            return ptr::null_mut();
        }
        let skipped = mapping.addr().next_multiple_of(HUGE_PAGE) - mapping.addr();
        let slab = mapping.byte_add(skipped);
        libc::munmap(mapping, skipped);
        libc::munmap(slab.byte_add(size), HUGE_PAGE - skipped);
        libc::madvise(slab, size, libc::MADV_HUGEPAGE);
        slab.cast()
    }
}

// SAFETY: a layout always goes to the same one of two allocators, and each honours it.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_slab(layout) {
            return map_slab(layout.size());
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if is_slab(layout) {
            return map_slab(layout.size());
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
            if layout.align() != HUGE_PAGE {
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
