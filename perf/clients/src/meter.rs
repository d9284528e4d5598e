//! What this whole process spends: CPU time, and calls to the C allocator, which Rust's default
//! allocator and librdkafka both use.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

/// Defines each function in place of glibc's, to which it passes the call on.
macro_rules! counted {
    ($($name:ident => $real:ident($($argument:ident: $type:ty),*);)*) => {$(
        unsafe extern "C" {
            fn $real($($argument: $type),*) -> *mut c_void;
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> *mut c_void {
            ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
            // SAFETY: the caller's promises are the ones that this needs.
            unsafe { $real($($argument),*) }
        }
    )*};
}

counted! {
    malloc => __libc_malloc(size: usize);
    calloc => __libc_calloc(count: usize, size: usize);
    realloc => __libc_realloc(pointer: *mut c_void, size: usize);
    memalign => __libc_memalign(alignment: usize, size: usize);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(out: *mut *mut c_void, alignment: usize, size: usize) -> c_int {
    // SAFETY: the caller gives a place for the pointer, and a power of two.
    unsafe {
        *out = memalign(alignment, size);
        if (*out).is_null() { libc::ENOMEM } else { 0 }
    }
}

pub struct Meter {
    time: Instant,
    cpu_seconds: f64,
    allocations: u64,
}

/// What some records cost.
#[derive(Clone, Copy)]
pub struct Cost {
    pub records_a_second: f64,
    pub records_a_cpu_second: f64,
    pub allocations_a_record: f64,
}

impl Meter {
    pub fn start() -> Self {
        let mut cpu = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to a live `timespec`.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut cpu) };
        Self {
            time: Instant::now(),
            cpu_seconds: cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9,
            allocations: ALLOCATIONS.load(Ordering::Relaxed),
        }
    }

    pub fn stop(self, records: usize) -> Cost {
        let (end, records) = (Self::start(), records as f64);
        Cost {
            records_a_second: records / (end.time - self.time).as_secs_f64(),
            records_a_cpu_second: records / (end.cpu_seconds - self.cpu_seconds),
            allocations_a_record: (end.allocations - self.allocations) as f64 / records,
        }
    }
}
