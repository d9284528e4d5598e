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
    /// Has the task, which must always be the same, woken at `deadline` or earlier. `now` is from
    /// this poll of it.
    #[inline]
    pub(super) fn wake_by(
        &mut self,
        cx: &mut Context<'_>,
        host: &Host,
        now: Instant,
        deadline: Instant,
    ) {
        if self.timer.as_ref().is_some_and(|&(at, _)| now < at && at <= deadline) {
            return;
        }
        let mut timer = host.clock.sleep_until(deadline);
        self.timer = timer.poll_unpin(cx).is_pending().then_some((deadline, timer));
        if self.timer.is_none() {
            cx.waker().wake_by_ref();
        }
    }
}
