//! Sending clients away from a replica that may have been replaced without hearing of it.
//!
//! A suspended replica keeps its role, its streams and its promises to the ISR. It only answers
//! clients with `NotLeaderOrFollower`, so it can resume in the same epoch if the doubt ends.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};

use skidway_protocol::ResponseError;
use slab::Slab;

use super::{Leadership, Partition, Role};

#[derive(Default)]
pub(super) struct Suspension {
    is_in_force: Cell<bool>,
    /// The requests that wait for something else, and must not outwait a suspension.
    waiting: RefCell<Slab<Waker>>,
}

impl Suspension {
    pub(super) fn wake_waiting(&self) {
        let waiting = self.waiting.borrow();
        waiting.iter().for_each(|(_, waker)| waker.wake_by_ref());
    }
}

/// A request's entry among those that wait.
struct Waiting<'a> {
    suspension: &'a Suspension,
    key: Option<usize>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.suspension.waiting.borrow_mut().remove(key);
        }
    }
}

impl Partition {
    /// Whether it sends clients away, because it may have been replaced.
    pub fn is_suspended(&self) -> bool {
        self.suspension.is_in_force.get()
    }

    /// Its leadership, if it may act on that for a client.
    #[inline]
    pub fn serving_leadership(&self) -> Result<Rc<Leadership>, ResponseError> {
        if self.is_suspended() {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        self.leadership()
    }

    /// Suspends or resumes it, as its node's contact with the cluster and its own streams require.
    pub(crate) fn review_suspension(&self) {
        let is_in_doubt = self.env.contact.may_be_cut_off();
        let is_due = match &*self.role.borrow() {
            Role::Idle | Role::Cutting => self.has_moved(),
            _ if self.env.contact.is_fenced() => true,
            Role::Leader(leadership) => is_in_doubt && self.may_have_successor(leadership),
            Role::Follower(following) => {
                !following.is_connected()
                    && (is_in_doubt || !self.assignment.borrow().isr.contains(&self.env.node_id()))
            }
        };
        if let Role::Leader(leadership) = &*self.role.borrow() {
            leadership.set_suspended(is_due);
        }
        if self.suspension.is_in_force.replace(is_due) != is_due {
            self.suspension.wake_waiting();
            self.wake_watchers();
            self.schedule_inspection();
        }
    }

    /// Whether some replica that a controller could elect does not follow us.
    fn may_have_successor(&self, leadership: &Leadership) -> bool {
        let (assignment, rules) = (self.assignment.borrow(), leadership.rules());
        let any_may_lead = self.config().unclean_leader_election;
        leadership.has_lost_follower(|node| {
            any_may_lead || rules.waits_for(node) || assignment.eligible.contains(&node)
        })
    }

    /// The output of `work`, unless the replica is suspended while that waits.
    pub fn unless_suspended<F: Future>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<F::Output, ResponseError>> {
        self.unless(work, Self::is_suspended)
    }

    /// The output of `work`, unless the replica stops serving as leader while that waits.
    pub fn while_leading<F: Future>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<F::Output, ResponseError>> {
        self.unless(work, |partition| partition.serving_leadership().is_err())
    }

    async fn unless<F: Future>(
        &self,
        work: F,
        is_over: fn(&Self) -> bool,
    ) -> Result<F::Output, ResponseError> {
        let mut work = pin!(work);
        let mut entry = Waiting { suspension: &self.suspension, key: None };
        poll_fn(|cx| {
            if let Poll::Ready(output) = work.as_mut().poll(cx) {
                return Poll::Ready(Ok(output));
            }
            if is_over(self) {
                return Poll::Ready(Err(ResponseError::NotLeaderOrFollower));
            }
            let mut waiting = self.suspension.waiting.borrow_mut();
            match entry.key {
                Some(key) => waiting[key].clone_from(cx.waker()),
                None => entry.key = Some(waiting.insert(cx.waker().clone())),
            }
            Poll::Pending
        })
        .await
    }
}
