//! Tasks, randomness and the end of the process.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::OnceLock;

use skidway_host::{LocalFuture, System};

use crate::checked;
use crate::tasks::Tasks;

/// `EX_SOFTWARE`, which tells a halt from a refusal to start.
pub(crate) const HALT_STATUS: i32 = 70;

static FLUSH_LOG: OnceLock<fn()> = OnceLock::new();

/// Has a halt call `flush` before it ends the process, so that the line with its reason is written.
pub fn flush_log_with(flush: fn()) {
    FLUSH_LOG.get_or_init(|| flush);
}

pub(crate) struct LinuxSystem {
    tasks: Rc<Tasks>,
    boot_id: u128,
    random: RefCell<Vec<u64>>,
}

impl LinuxSystem {
    pub(crate) fn new(tasks: &Rc<Tasks>, boot_id: u128) -> Self {
        Self {
            tasks: Rc::clone(tasks),
            boot_id,
            random: RefCell::default(),
        }
    }
}

impl System for LinuxSystem {
    fn spawn(&self, task: LocalFuture<()>) {
        self.tasks.spawn(task);
    }

    fn yield_now(&self) -> LocalFuture<()> {
        self.tasks.yield_now()
    }

    fn random(&self) -> u64 {
        let mut stock = self.random.borrow_mut();
        if stock.is_empty() {
            let bytes: [u8; 256] = random_bytes();
            stock.extend(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
        }
        stock.pop().expect("it was just filled")
    }

    fn boot_id(&self) -> u128 {
        self.boot_id
    }

    fn halt(&self, reason: &str) {
        halt(reason);
    }
}

/// Ends the process without running destructors, so that nothing more is written or acknowledged.
pub(crate) fn halt(reason: &str) -> ! {
    tracing::error!("halting: {reason}");
    if let Some(flush) = FLUSH_LOG.get() {
        flush();
    }
    // SAFETY: it takes no pointer.
    unsafe { libc::_exit(HALT_STATUS) }
}

/// The kernel's boot id. Where it is hidden, a random one, which trusts nothing of an earlier run.
pub(crate) fn boot_id() -> u128 {
    let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    u128::from_str_radix(&text.trim().replace('-', ""), 16)
        .unwrap_or_else(|_| u128::from_ne_bytes(random_bytes()))
}

fn random_bytes<const N: usize>() -> [u8; N] {
    const { assert!(N <= 256, "a longer request may come back short") };
    let mut bytes = [0; N];
    // SAFETY: it writes at most `N` bytes.
    while let Err(error) = checked(unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), N, 0) }) {
        if error.kind() != io::ErrorKind::Interrupted {
            halt(&format!("the kernel gives no random bytes: {error}"));
        }
    }
    bytes
}
