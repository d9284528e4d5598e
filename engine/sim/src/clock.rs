//! A machine's view of virtual time.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use skidway_host::{Clock, Instant, LocalFuture};

use crate::world::{Alarm, Event, MILLISECOND, Nanos, World};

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
    alarm: Option<Alarm>,
}

impl Sleep {
    pub(crate) fn until(world: &Rc<World>, deadline: Nanos) -> Self {
        Self {
            world: Rc::clone(world),
            deadline,
            alarm: None,
        }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let sleep = self.get_mut();
        if sleep.world.look_at_clock() >= sleep.deadline {
            return Poll::Ready(());
        }
        let alarm = sleep.alarm.get_or_insert_with(|| {
            let alarm = Alarm::default();
            let event = Event::Alarm(Rc::clone(&alarm));
            sleep.world.schedule(sleep.deadline, event);
            alarm
        });
        let known = alarm.take().filter(|known| known.will_wake(cx.waker()));
        alarm.set(Some(known.unwrap_or_else(|| cx.waker().clone())));
        Poll::Pending
    }
}
