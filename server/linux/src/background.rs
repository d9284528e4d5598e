//! When a thread's background tasks get their turn.
//!
//! They take turns, one poll at a time, with a turn of the reactor in between. So a request waits
//! for at most one such step. Beside ordinary tasks they get a fifth of the time.
//!
//! glommio's task queues cannot do this here. Our ring sleeps inside a task, so glommio would charge
//! all idle time to that task's queue, and then prefer the background. The portable back end has no
//! glommio at all.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::task::Waker;

use skidway_host::Instant;

/// After a step, ordinary tasks that have work run for this many times as long.
const ORDINARY_SHARE: u32 = 4;

#[derive(Default)]
pub(crate) struct BackgroundQueue {
    /// The runnable tasks, by their numbers.
    runnable: RefCell<VecDeque<(usize, Waker)>>,
    /// Whether the first of them may run in this round.
    is_offered: Cell<bool>,
    gives_way_until: Cell<Option<Instant>>,
}

impl BackgroundQueue {
    pub(crate) fn is_empty(&self) -> bool {
        self.runnable.borrow().is_empty()
    }

    pub(crate) fn push(&self, task: usize, waker: &Waker) {
        self.runnable.borrow_mut().push_back((task, waker.clone()));
    }

    fn may_run(&self, others_ran: bool, now: impl FnOnce() -> Instant) -> bool {
        !others_ran || self.gives_way_until.get().is_none_or(|until| now() >= until)
    }

    /// Wakes the first task, unless it has to give way to ordinary ones that ran in the last round.
    pub(crate) fn offer_turn(&self, others_ran: bool, now: impl FnOnce() -> Instant) {
        if let Some((_, waker)) = self.runnable.borrow().front()
            && self.may_run(others_ran, now)
        {
            self.is_offered.set(true);
            waker.wake_by_ref();
        }
    }

    /// Whether `task` may take a step now. If so, it has left the queue.
    pub(crate) fn take_turn(&self, task: usize, others_ran: bool, now: Instant) -> bool {
        let mut runnable = self.runnable.borrow_mut();
        let is_due = |(first, _): &mut (usize, Waker)| {
            *first == task && self.is_offered.take() && self.may_run(others_ran, || now)
        };
        runnable.pop_front_if(is_due).is_some()
    }

    pub(crate) fn on_step(&self, began: Instant, ended: Instant) {
        self.gives_way_until.set(Some(ended + (ended - began) * ORDINARY_SHARE));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// How many steps of 1 ms each of two tasks takes in a second of rounds.
    fn steps(ordinary_round: Duration) -> [u32; 2] {
        let (queue, start) = (BackgroundQueue::default(), Instant::from_nanos(0));
        let (mut now, mut steps, others_run) = (start, [0; 2], !ordinary_round.is_zero());
        (0..2).for_each(|task| queue.push(task, Waker::noop()));
        while now < start + Duration::from_secs(1) {
            queue.offer_turn(others_run, || now);
            now += ordinary_round;
            for (task, count) in steps.iter_mut().enumerate() {
                if queue.take_turn(task, others_run, now) {
                    let began = now;
                    now += Duration::from_millis(1);
                    queue.on_step(began, now);
                    queue.push(task, Waker::noop());
                    *count += 1;
                }
            }
        }
        steps
    }

    #[test]
    fn background_tasks_share_all_of_an_idle_thread_and_a_fifth_of_a_busy_one() {
        assert_eq!(steps(Duration::ZERO), [500, 500]);
        assert_eq!(steps(Duration::from_micros(1)), [100, 100]);
    }
}
