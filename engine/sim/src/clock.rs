//! A machine's view of virtual time.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use skidway_host::{Clock, Instant, LocalFuture};

use crate::world::{Event, MILLISECOND, Nanos, Timer, World};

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
            return Box::pin(std::future::pending());
        }
        let deadline = deadline.as_nanos().saturating_sub(self.origin);
        Box::pin(Sleep::until(&self.world, deadline))
    }
}

pub(crate) struct Sleep {
    world: Rc<World>,
    deadline: Nanos,
    timer: Option<Timer>,
}

impl Sleep {
    pub(crate) fn until(world: &Rc<World>, deadline: Nanos) -> Self {
        Self { world: Rc::clone(world), deadline, timer: None }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let sleep = self.get_mut();
        if sleep.world.look_at_clock() >= sleep.deadline {
            return Poll::Ready(());
        }
        let timer = sleep.timer.get_or_insert_with(|| {
            let timer = Timer::default();
            let event = Event::Timer(Rc::clone(&timer));
            sleep.world.schedule(sleep.deadline, event);
            timer
        });
        let known = timer.take().filter(|known| known.will_wake(cx.waker()));
        timer.set(Some(known.unwrap_or_else(|| cx.waker().clone())));
        Poll::Pending
    }
}
