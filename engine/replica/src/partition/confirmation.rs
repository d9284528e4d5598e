//! Making sure that a leader has not been replaced, before it gives an answer that clients give up on.
//!
//! A leader that was paused or cut off may not know of its successor, and would judge requests by a
//! log that lacks the successor's records. Such a judgement holds only if, after it was made, every
//! replica that could have taken over still followed this leader, or the controller still named it.

use std::rc::Rc;
use std::time::Duration;

use skidway_host::Signal;
use skidway_protocol::ResponseError;
use skidway_shard::ControllerClient;

use super::Partition;

/// Long enough for a follower that has died to be fenced.
const TIMEOUT: Duration = Duration::from_secs(3);

/// Numbers the times that a partition's leader has had to confirm its epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Confirmation(u64);

impl Partition {
    /// The latest confirmation that followers are to give.
    pub(crate) fn wanted_confirmation(&self) -> Confirmation {
        self.wanted_confirmation.get()
    }

    /// Succeeds if this replica was the partition's leader at the time of the call, and not merely
    /// by its own metadata. When in doubt, it fails with `NotLeaderOrFollower`.
    pub fn confirm_leadership(
        self: &Rc<Self>,
    ) -> impl Future<Output = Result<(), ResponseError>> + use<> {
        let wanted = Confirmation(self.wanted_confirmation.get().0 + 1);
        self.wanted_confirmation.set(wanted);
        let (partition, leadership) = (Rc::clone(self), self.leadership());
        let (epoch, host) = (self.leader_epoch(), self.env.host.clone());
        let deadline = host.now() + TIMEOUT;
        if let Ok(leadership) = &leadership {
            leadership.schedule_followers();
        }
        async move {
            let (leadership, signal) = (leadership?, Rc::<Signal>::default());
            let is_over = || {
                leadership.has_ended() || partition.has_moved() || partition.leader_epoch() != epoch
            };
            // Replicas outside the ISR are likely to be down, so they cannot be waited for.
            let needs_controller = || {
                let assignment = partition.assignment();
                !assignment.eligible.is_empty()
                    || assignment.isr.len() == 1 && assignment.replicas.len() > 1
            };
            let is_settled = || is_over() || needs_controller() || leadership.is_confirmed(wanted);
            let _watch = partition.watch(&signal);
            let mut confirmed = host.before(deadline, signal.until(is_settled)).await.is_some();
            if confirmed && !is_over() && needs_controller() {
                let catch_up =
                    move |it: Rc<ControllerClient>| it.catch_up_with_controller(deadline);
                confirmed = partition.env.on_lifecycle_thread(catch_up).await;
            }
            if confirmed && !is_over() { Ok(()) } else { Err(ResponseError::NotLeaderOrFollower) }
        }
    }
}
