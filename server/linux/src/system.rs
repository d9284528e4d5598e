//! The host's [`System`]: tasks, randomness and the boot id.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use skidway_host::{LocalFuture, System};

use crate::checked;
use crate::halt::halt;
use crate::tasks::Tasks;

pub(crate) struct LinuxSystem {
    tasks: Rc<Tasks>,
    boot_id: u128,
    random: RefCell<Vec<u64>>,
}

impl LinuxSystem {
    pub(crate) fn new(tasks: &Rc<Tasks>, boot_id: u128) -> Self {
        Self { tasks: Rc::clone(tasks), boot_id, random: RefCell::default() }
    }
}

impl System for LinuxSystem {
    fn spawn(&self, task: LocalFuture<()>) {
        self.tasks.spawn(task);
    }

    fn spawn_background(&self, task: LocalFuture<()>) {
        self.tasks.spawn_background(task);
    }

    fn yield_now(&self) -> LocalFuture<()> {
        self.tasks.yield_now()
    }

    fn random(&self) -> u64 {
        let mut unused = self.random.borrow_mut();
        if unused.is_empty() {
            let bytes: [u8; 256] = random_bytes();
            unused.extend(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
        }
        unused.pop().expect("it was just filled")
    }

    fn boot_id(&self) -> u128 {
        self.boot_id
    }

    fn halt(&self, reason: &str) {
        halt(reason);
    }
}

/// The kernel's boot id. If it is hidden, a random one, so that every start counts as a reboot.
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
