//! Waiting for a condition.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::system::interrupt;

/// Far longer than anything takes on a busy machine: reaching it means that something hangs.
pub const HANG_TIMEOUT: Duration = Duration::from_secs(120);

/// Waits until `condition` succeeds, and panics after [`HANG_TIMEOUT`]. It is for a state that a
/// node reaches by itself, not for giving a failed test another try.
#[track_caller]
pub fn eventually<T>(mut condition: impl FnMut() -> Result<T>) -> T {
    let start = Instant::now();
    loop {
        match condition() {
            Ok(value) => return value,
            Err(error) => assert!(start.elapsed() < HANG_TIMEOUT, "gave up: {error:#}"),
        }
        thread::sleep(Duration::from_millis(20));
    }
}

/// As [`eventually`], for a condition that is simply true or false.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(|| holds().then_some(()).with_context(|| format!("waiting until {what}")));
}

/// Whether `condition` becomes true within `timeout`. An error ends the wait.
pub(crate) fn within(
    timeout: Duration,
    mut condition: impl FnMut() -> Result<bool>,
) -> Result<bool> {
    let start = Instant::now();
    while !condition()? {
        if start.elapsed() > timeout {
            return Ok(false);
        }
        // The pause grows with the wait, so that it adds little to a time being measured.
        interrupt::sleep(Duration::from_millis(2) + start.elapsed() / 100)?;
    }
    Ok(true)
}
