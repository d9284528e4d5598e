//! What a replica takes along to another shard or directory, beside its log.

use std::rc::Rc;

use skidway_metadata::{RemainingLog, Resignation};
use skidway_records::{LeaderEpoch, Offset};
use skidway_storage::Observer;

use super::following::{Following, FollowingState};
use super::leadership::LeaderState;
use super::{Acks, Leadership, Partition, PendingAck, Role};
use crate::replication::reports::ReceiverId;

pub(crate) struct ReplicaState {
    role: RoleState,
    start_wanted: Offset,
    start_stored: Offset,
    load: u64,
    ended_epoch: Option<LeaderEpoch>,
}

enum RoleState {
    Idle,
    Leader(LeaderState),
    Follower(FollowingState),
}

impl ReplicaState {
    /// The receiver that it follows through.
    pub(crate) fn receiver(&self) -> Option<ReceiverId> {
        match &self.role {
            RoleState::Follower(following) => Some(following.current_round?.0),
            RoleState::Idle | RoleState::Leader(_) => None,
        }
    }
}

impl Partition {
    /// Whether it is doing nothing that would have to be finished on this shard. A coordinator is
    /// tied to its replica of an internal topic, and any such replica may be elected.
    pub(crate) fn is_movable(&self) -> bool {
        let is_busy = self.is_damaged() || self.is_being_cut() || self.is_changing_directory.get();
        !self.internal && !is_busy
    }

    /// Whether its log may be replaced by a copy now. Damage that no other replica can repair is
    /// taken along.
    pub(crate) fn may_change_directory(&self) -> bool {
        let awaits_repair = self.is_damaged() && self.assignment().replicas.len() > 1;
        !awaits_repair && !self.is_being_cut()
    }

    /// Whether the metadata still has it lead in an epoch that it has given up.
    pub(super) fn awaits_new_epoch(&self) -> bool {
        let assignment = self.assignment.borrow();
        self.ended_epoch.get() == Some(assignment.leader_epoch)
            && assignment.leader == Some(self.env.node_id())
    }

    pub(super) fn ask_for_new_epoch_if_due(&self) {
        if self.awaits_new_epoch() {
            let (partition, leader_epoch) = (self.id, self.leader_epoch());
            let resignation = Resignation { partition, leader_epoch, remains: RemainingLog::Whole };
            self.services.alter_partition.resign(resignation);
        }
    }

    /// Whether it has left this shard.
    pub(crate) fn has_moved(&self) -> bool {
        self.has_moved.get()
    }

    /// Ends its part on this shard, once its log is released. If it led, the acknowledgements that
    /// still wait are those of the leadership that is given: [`Leadership::settle`] it.
    pub(crate) fn hand_over(&self) -> (ReplicaState, Option<Rc<Leadership>>) {
        self.progressed(self.id);
        if self.internal && self.leadership().is_ok() {
            // Its coordinator ends, and the next must have a higher epoch to be told from it.
            self.ended_epoch.set(Some(self.leader_epoch()));
            self.set_role(Role::Idle);
        }
        let (role, leadership) = match self.role.replace(Role::Idle) {
            Role::Leader(it) => (RoleState::Leader(it.hand_over(self.log.end())), Some(it)),
            Role::Follower(it) => (RoleState::Follower(it.hand_over()), None),
            Role::Idle | Role::Cutting => (RoleState::Idle, None),
        };
        self.has_moved.set(true);
        self.drop_assignment();
        self.review_suspension();
        self.wake_watchers();
        let (start_wanted, start_stored) = (self.start_wanted.get(), self.start_stored.get());
        let (load, ended_epoch) = (self.load.rate(), self.ended_epoch.get());
        (ReplicaState { role, start_wanted, start_stored, load, ended_epoch }, leadership)
    }

    /// Goes on where it stopped on its last shard. [Update](Self::update) it before yielding. If it
    /// leads, this gives the acknowledgement of all that it appended there.
    pub(crate) fn take_over(self: &Rc<Self>, state: ReplicaState) -> Option<PendingAck> {
        self.load.set_rate(state.load);
        self.ended_epoch.set(state.ended_epoch);
        // A release flushes the records, but the start becomes durable only with a checkpoint.
        self.start_wanted.set(state.start_stored);
        self.start_stored.set(state.start_stored);
        self.advance_start(state.start_wanted);
        self.role.replace(match state.role {
            RoleState::Idle => Role::Idle,
            RoleState::Leader(state) => Role::Leader(Leadership::take_over(self, state)),
            RoleState::Follower(state) => Role::Follower(Following::take_over(state)),
        });
        Some(self.leadership().ok()?.pending_ack(Acks::All, self.log.end()))
    }
}
