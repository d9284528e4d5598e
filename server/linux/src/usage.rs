//! What the process and its threads use.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// A round that takes this long is a stall: it delays everything else on the thread.
const STALL: Duration = Duration::from_millis(10);

/// How busy one thread is. Only that thread writes it, to a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct ThreadLoad {
    busy_nanos: AtomicU64,
    stalls: AtomicU64,
    stalled_nanos: AtomicU64,
    zero_copy_bytes: AtomicU64,
    zero_copy_refusals: AtomicU64,
}

impl ThreadLoad {
    /// Counts one round of tasks between two turns of the reactor.
    pub(crate) fn add_round(&self, took: Duration) {
        add(&self.busy_nanos, took.as_nanos() as u64);
        if took >= STALL {
            add(&self.stalls, 1);
            add(&self.stalled_nanos, took.as_nanos() as u64);
        }
    }

    pub(crate) fn add_zero_copy_bytes(&self, bytes: usize) {
        add(&self.zero_copy_bytes, bytes as u64);
    }

    pub(crate) fn add_zero_copy_refusal(&self) {
        add(&self.zero_copy_refusals, 1);
    }

    /// The bytes that it sent with `SEND_ZC`.
    pub fn zero_copy_bytes(&self) -> u64 {
        self.zero_copy_bytes.load(Relaxed)
    }

    /// How often the kernel refused `SEND_ZC`.
    pub fn zero_copy_refusals(&self) -> u64 {
        self.zero_copy_refusals.load(Relaxed)
    }

    /// The time that it spent running tasks.
    pub fn busy(&self) -> Duration {
        Duration::from_nanos(self.busy_nanos.load(Relaxed))
    }

    /// How many of its rounds took 10 ms or more.
    pub fn stalls(&self) -> u64 {
        self.stalls.load(Relaxed)
    }

    /// The time that those rounds took.
    pub fn stalled(&self) -> Duration {
        Duration::from_nanos(self.stalled_nanos.load(Relaxed))
    }
}

fn add(to: &AtomicU64, amount: u64) {
    to.store(to.load(Relaxed) + amount, Relaxed);
}

/// What the process uses now. A figure that `/proc` does not give is 0.
pub struct ProcessUsage {
    /// The CPU time of all its threads.
    pub cpu: Duration,
    /// Its resident memory.
    pub resident_bytes: u64,
    /// Its open files and sockets.
    pub open_files: u64,
}

impl ProcessUsage {
    /// Asks the kernel.
    pub fn read() -> Self {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mut words = status.split_whitespace().skip_while(|&it| it != "VmRSS:");
        let kibibytes = words.nth(1).and_then(|it| it.parse::<u64>().ok());
        let cpu = crate::clock::read(libc::CLOCK_PROCESS_CPUTIME_ID);
        Self {
            cpu: Duration::new(cpu.tv_sec as u64, cpu.tv_nsec as u32),
            resident_bytes: kibibytes.unwrap_or(0) << 10,
            open_files: open_files().unwrap_or(0),
        }
    }
}

fn open_files() -> std::io::Result<u64> {
    // From Linux 6.2 the directory's size is the count, which saves listing it.
    match fs::metadata("/proc/self/fd")?.len() {
        0 => Ok(fs::read_dir("/proc/self/fd")?.count() as u64),
        count => Ok(count),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_round_is_a_stall() {
        let load = ThreadLoad::default();
        for millis in [9, 10, 30] {
            load.add_round(Duration::from_millis(millis));
        }
        let millis = [load.busy(), load.stalled()].map(|it| it.as_millis());
        assert_eq!((load.stalls(), millis), (2, [49, 40]));
    }
}
