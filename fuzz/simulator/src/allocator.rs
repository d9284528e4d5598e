//! The binary's allocator, which also counts what each thread holds.
//!
//! A run makes millions of small allocations, and the system's allocator would take 25% of its
//! time. One count for all threads would make the seeds that run at once contend for it.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;

use mimalloc::MiMalloc;
use skidway_host::BLOCK;
use skidway_simulator::Heap;

thread_local! {
    /// These wrap on a thread that frees what another allocated.
    static SLABS: Cell<usize> = const { Cell::new(0) };
    static OTHER: Cell<usize> = const { Cell::new(0) };
}

/// What this thread has allocated and not freed.
pub(crate) fn heap() -> Heap {
    Heap { slabs: SLABS.get(), other: OTHER.get() }
}

#[inline]
fn count(layout: Layout, freed: usize, allocated: usize) {
    let held = if layout.align() > BLOCK { &SLABS } else { &OTHER };
    held.set(held.get().wrapping_sub(freed).wrapping_add(allocated));
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

// SAFETY: every call goes to mimalloc unchanged, and counting neither allocates nor panics.
unsafe impl GlobalAlloc for CountingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout, 0, layout.size());
        // SAFETY: the caller's promise is passed on.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout, 0, layout.size());
        // SAFETY: the caller's promise is passed on.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        count(layout, layout.size(), 0);
        // SAFETY: the caller's promise is passed on.
        unsafe { MiMalloc.dealloc(start, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(layout, layout.size(), size);
        // SAFETY: the caller's promise is passed on.
        unsafe { MiMalloc.realloc(start, layout, size) }
    }
}
