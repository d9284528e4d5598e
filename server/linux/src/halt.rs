//! Ending the process after a failure that the node must not survive.

use std::sync::OnceLock;

/// `EX_SOFTWARE`, so that a halt can be told from a failure to start.
pub(crate) const HALT_STATUS: i32 = 70;

static FLUSH_LOG: OnceLock<fn()> = OnceLock::new();

/// Has a halt call `flush` before it ends the process, so that the line with its reason is written.
pub fn flush_log_with(flush: fn()) {
    FLUSH_LOG.get_or_init(|| flush);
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
