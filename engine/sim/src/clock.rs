//! A machine's view of virtual time.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::task::Poll;

use skidway_host::{Clock, Instant, LocalFuture};

use crate::world::{MILLISECOND, Nanos, World};

/// The wall clock when a simulation starts: 15 January 2027.
const START_MILLIS: i64 = 1_800_000_000_000;

pub(crate) struct SimClock {
    pub(crate) world: Rc<World>,
    /// Differs between machines and boots, so that comparing two nodes' instants goes wrong.
    pub(crate) origin: Nanos,
    pub(crate) skew_millis: Rc<Cell<i64>>,
}

impl Clock for SimClock {
    fn now(&self) -> Instant {
        Instant::from_nanos(self.origin + self.world.look_at_clock())
    }

    fn unix_millis(&self) -> i64 {
        START_MILLIS + (self.world.now() / MILLISECOND).cast_signed() + self.skew_millis.get()
    }

    fn sleep_until(&self, deadline: Instant) -> LocalFuture<()> {
        if deadline == Instant::NEVER {
            return Box::pin(pending());
        }
        let deadline = deadline.as_nanos().saturating_sub(self.origin);
        let (world, mut timer) = (Rc::clone(&self.world), None);
        Box::pin(poll_fn(move |cx| {
            if world.look_at_clock() >= deadline {
                return Poll::Ready(());
            }
            let timer = timer.get_or_insert_with(|| world.start_timer(deadline));
            let known = timer.take().filter(|known| known.will_wake(cx.waker()));
            timer.set(Some(known.unwrap_or_else(|| cx.waker().clone())));
            Poll::Pending
        }))
    }
}
