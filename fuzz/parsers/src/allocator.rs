//! Makes a huge allocation a crash. libFuzzer's `-malloc_limit_mb` sees none without a sanitizer,
//! and its limit on resident memory misses one that is never touched.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;

/// A batch may inflate to 64 MiB, and be compressed again into a vector that doubles.
const LIMIT: usize = 256 << 20;

struct Bounded;

#[global_allocator]
static ALLOCATOR: Bounded = Bounded;

fn within_limit(size: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    if size > LIMIT { null_mut() } else { allocate() }
}

// SAFETY: Each call either fails or is passed on unchanged to the system's allocator.
unsafe impl GlobalAlloc for Bounded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller makes the same promises to us.
        within_limit(layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller makes the same promises to us.
        within_limit(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: The caller makes the same promises to us.
        within_limit(size, || unsafe { System.realloc(pointer, layout, size) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: The caller makes the same promises to us.
        unsafe { System.dealloc(pointer, layout) }
    }
}
