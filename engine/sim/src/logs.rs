//! Logs stamped with virtual time and the simulated thread.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tracing::Level;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use crate::thread::WakeQueue;
use crate::world::World;

struct Stamp {
    now: Arc<AtomicU64>,
    wake_queue: Arc<WakeQueue>,
}

impl FormatTime for Stamp {
    fn format_time(&self, out: &mut Writer<'_>) -> fmt::Result {
        let seconds = Duration::from_nanos(self.now.load(Relaxed)).as_secs_f64();
        let thread = self.wake_queue.running_name();
        let thread = thread.as_deref().unwrap_or("-");
        write!(out, "{seconds:11.6} {thread:<17}")
    }
}

/// Prints what this real thread logs, until the guard is dropped.
pub(crate) fn show(world: &World, level: Level) -> DefaultGuard {
    let stamp =
        Stamp { now: Arc::clone(&world.now), wake_queue: Arc::clone(&world.scheduler.wake_queue) };
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_timer(stamp)
        .with_test_writer()
        .finish();
    tracing::subscriber::set_default(subscriber)
}
