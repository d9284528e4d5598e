//! One timer for a task whose deadline keeps moving.

use std::task::Context;

use futures::FutureExt;
use skidway_host::{Host, Instant, LocalFuture};

/// Deadlines mostly move later, so it leaves its timer alone and tolerates waking early.
#[derive(Default)]
pub(super) struct DeadlineTimer {
    timer: Option<(Instant, LocalFuture<()>)>,
}

impl DeadlineTimer {
    /// Has the task woken at `deadline` or earlier.
    pub(super) fn wake_by(&mut self, cx: &mut Context<'_>, host: &Host, deadline: Instant) {
        if let Some((at, timer)) = &mut self.timer
            && *at <= deadline
            && timer.poll_unpin(cx).is_pending()
        {
            return;
        }
        let mut timer = host.clock.sleep_until(deadline);
        self.timer = timer.poll_unpin(cx).is_pending().then_some((deadline, timer));
        if self.timer.is_none() {
            cx.waker().wake_by_ref();
        }
    }
}
