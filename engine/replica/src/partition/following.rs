//! Following a leader: applying its requests, and reporting what is stored.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;
use skidway_metadata::FormatVersion;
use skidway_records::{LeaderEpoch, NodeId, Offset};
use skidway_storage::StagedProducers;

use super::{Partition, Role};
use crate::replication::reports::ReceiverId;
use crate::rules::{
    FollowerState, Position, Push, ReplicationAction, ReplicationReport, ReplicationRequest, Round,
};

/// Following one leader in one epoch.
pub(super) struct Following {
    leader: NodeId,
    pub(super) epoch: LeaderEpoch,
    /// The connection and round that last asked us. Requests from any other are late, and refused.
    current_round: Cell<Option<(ReceiverId, Round)>>,
    /// The leader has pushed since it last asked, so our log is a prefix of its own.
    matched: Cell<bool>,
    /// The leader lacks committed records that we may not give up.
    diverged: Cell<bool>,
    /// The pages of producers that it has sent in this round, ahead of a reset.
    staged: Cell<StagedProducers>,
    /// Whether it has sent any.
    is_staging: Cell<bool>,
}

/// What a follower takes along to another shard.
pub(super) struct FollowingState {
    leader: NodeId,
    epoch: LeaderEpoch,
    pub(super) current_round: Option<(ReceiverId, Round)>,
    matched: bool,
    diverged: bool,
}

impl Following {
    pub(super) fn new(leader: NodeId, epoch: LeaderEpoch) -> Rc<Self> {
        Rc::new(Self {
            leader,
            epoch,
            current_round: Cell::new(None),
            matched: Cell::new(false),
            diverged: Cell::new(false),
            staged: Cell::default(),
            is_staging: Cell::new(false),
        })
    }

    /// What it takes along to another shard. It must not be staging.
    pub(super) fn hand_over(&self) -> FollowingState {
        FollowingState {
            leader: self.leader,
            epoch: self.epoch,
            current_round: self.current_round.get(),
            matched: self.matched.get(),
            diverged: self.diverged.get(),
        }
    }

    pub(super) fn take_over(state: FollowingState) -> Rc<Self> {
        let following = Self::new(state.leader, state.epoch);
        following.current_round.set(state.current_round);
        following.matched.set(state.matched);
        following.diverged.set(state.diverged);
        following
    }

    fn take_staged(&self) -> StagedProducers {
        self.is_staging.set(false);
        self.staged.take()
    }

    /// Whether the leader has a connection on which it has asked us.
    pub(super) fn is_connected(&self) -> bool {
        self.current_round.get().is_some()
    }

    pub(super) fn on_progress(&self, partition: &Partition) {
        self.report(partition, FollowerState::Stored(partition.stored()));
    }

    fn report(&self, partition: &Partition, state: FollowerState) {
        if let Some((receiver, round)) = self.current_round.get() {
            let report = ReplicationReport { partition: partition.id, round, state };
            partition.services.reports.send(receiver, report);
        }
    }

    fn report_position(&self, partition: &Partition) {
        let log = &partition.log;
        // The leader may count only flushed records, and would otherwise wait out `flush.ms`.
        log.request_flush();
        let last = (log.start() < log.end()).then(|| log.end() + -1);
        let position = Position {
            broker_epoch: partition.env.sender().epoch,
            last_epoch: last.and_then(|last| log.epoch_at(last)),
            end: log.end(),
            stored: partition.stored(),
        };
        self.report(partition, FollowerState::Position(position));
    }
}

impl Partition {
    /// Whether it follows a leader whose log it is known to share.
    pub(crate) fn is_following(&self) -> bool {
        matches!(&*self.role.borrow(), Role::Follower(following) if following.matched.get())
    }

    /// Whether it refuses to follow a leader that lacks committed records.
    pub(crate) fn has_diverged(&self) -> bool {
        matches!(&*self.role.borrow(), Role::Follower(following) if following.diverged.get())
    }

    /// Whether its log is being cut back, or it is being sent producers for a reset.
    pub(super) fn is_being_cut(&self) -> bool {
        match &*self.role.borrow() {
            Role::Cutting => true,
            Role::Follower(following) => following.is_staging.get(),
            Role::Idle | Role::Leader(_) => false,
        }
    }

    /// The receiver that it follows through.
    pub(crate) fn receiver(&self) -> Option<ReceiverId> {
        match &*self.role.borrow() {
            Role::Follower(following) => Some(following.current_round.get()?.0),
            _ => None,
        }
    }

    /// Notes that no more requests will come from `receiver`.
    pub(crate) fn on_receiver_closed(&self, receiver: ReceiverId) {
        if let Role::Follower(following) = &*self.role.borrow()
            && self.receiver() == Some(receiver)
        {
            following.current_round.set(None);
            self.schedule_inspection();
        }
    }

    /// Carries out a request that came from `receiver`, or says that it won't.
    pub(crate) fn apply_request(
        self: &Rc<Self>,
        receiver: ReceiverId,
        request: ReplicationRequest,
        payload: Bytes,
    ) -> bool {
        let Role::Follower(following) = self.role() else {
            return false;
        };
        self.schedule_inspection();
        match request.action {
            ReplicationAction::Ask(epoch)
                if (receiver.node, epoch) == (following.leader, following.epoch) =>
            {
                // This may be a late request from a shard that the leader has left. Its new shard
                // would then wait in vain for our reports.
                if self.receiver() != Some(receiver) {
                    following.report(self, FollowerState::Refused);
                }
                following.current_round.set(Some((receiver, request.round)));
                following.take_staged();
                following.report_position(self);
                self.review_suspension();
            }
            _ if following.current_round.get() != Some((receiver, request.round)) => return false,
            ReplicationAction::Ask(_) | ReplicationAction::RepairFetch(..) => return false,
            ReplicationAction::Truncate(epoch, end) => {
                let ours = self.log.end_of_epoch(epoch).map_or(end, |(_, ours)| ours);
                let end = end.min(ours);
                if self.has_committed_from(end) && !self.may_lose_committed() {
                    self.reject_leader(&following, end);
                    return false;
                }
                self.cut(following, Cut::Tail(end));
            }
            ReplicationAction::Producers(..) | ReplicationAction::Reset(..)
                if following.diverged.get() && !self.may_lose_committed() =>
            {
                return false;
            }
            ReplicationAction::Producers(start, _) => {
                self.stage_producers(following, start, payload)
            }
            ReplicationAction::Reset(start, _) => self.cut(following, Cut::All(start, payload)),
            ReplicationAction::Append(push) => {
                following.matched.set(self.append_pushed(push, payload));
                if !following.matched.get() {
                    following.current_round.set(None);
                    return false;
                }
            }
        }
        true
    }

    fn append_pushed(self: &Rc<Self>, push: Push, batches: Bytes) -> bool {
        let log = &self.log;
        if push.from != log.end() {
            return false;
        }
        log.set_purged_below(push.purged_below);
        if !batches.is_empty() {
            if let Err(error) = log.append_replicated(batches, self.env.wall_clock(), push.flush) {
                tracing::debug!(partition = self.name(), %error, "cannot append what the leader sent");
                self.note_refusal(&error);
                return false;
            }
            self.env.metrics().replicated_in_bytes.add(push.size);
            self.load.count_append(push.size);
        }
        self.raise_high_watermark(push.high_watermark.min(log.end()));
        self.advance_start(push.log_start.min(log.high_watermark()));
        true
    }

    fn has_committed_from(&self, offset: Offset) -> bool {
        offset.max(self.log.start()) < self.log.high_watermark()
    }

    /// Whether an operator has accepted the loss of what is committed here.
    fn may_lose_committed(&self) -> bool {
        let last_committed = self.log.epoch_at(self.log.high_watermark() + -1);
        self.config().unclean_leader_election
            || last_committed < Some(self.assignment().unclean_epoch)
            // Version 1 of the metadata does not say which elections were unclean.
            || self.env.view().image.format() < FormatVersion::V2
    }

    fn reject_leader(&self, following: &Following, from: Offset) {
        following.current_round.set(None);
        self.services.alter_partition.reject_leader(self.id, following.epoch);
        if !following.diverged.replace(true) {
            let (name, leader) = (self.name(), following.leader);
            let last = self.log.high_watermark() + -1;
            tracing::error!(
                "the leader of {name}, broker {leader}, lacks the committed offsets {from} to {last}: \
                 this replica keeps them, and does not follow it"
            );
        }
    }

    /// As operators know it: `topic-index`.
    pub fn name(&self) -> String {
        self.env.partition_name(self.id)
    }

    fn stage_producers(self: &Rc<Self>, following: Rc<Following>, start: Offset, page: Bytes) {
        let partition = Rc::clone(self);
        let (round, earlier) = (following.current_round.get(), following.staged.take());
        following.is_staging.set(true);
        self.env.host.spawn(async move {
            let staged = partition.log.stage_producers(earlier, start, page).await;
            if following.current_round.get() != round || !partition.has_role(&following) {
                return;
            }
            if let Some(staged) = staged {
                following.staged.set(staged);
                following.report_position(&partition);
            } else {
                following.report(&partition, FollowerState::Refused);
                following.current_round.set(None);
            }
        });
    }

    fn has_role(&self, following: &Rc<Following>) -> bool {
        matches!(&*self.role.borrow(), Role::Follower(now) if Rc::ptr_eq(now, following))
    }

    fn cut(self: &Rc<Self>, following: Rc<Following>, cut: Cut) {
        following.diverged.set(false);
        following.matched.set(false);
        self.set_role(Role::Cutting);
        let partition = Rc::clone(self);
        self.env.host.spawn(async move {
            let log = &partition.log;
            match cut {
                Cut::Tail(end) => {
                    if partition.has_committed_from(end)
                        && let Some(file) = log.set_aside_from(end).await
                    {
                        let name = partition.name();
                        tracing::error!(
                            "{name} has lost committed records from offset {end} in an unclean \
                             election; this replica's copy of them is set aside in {file:?}"
                        );
                    }
                    log.truncate(end).await;
                }
                Cut::All(start, producers) => {
                    log.reset(start, following.take_staged(), producers).await
                }
            }
            partition.note_start_stored();
            partition.role.replace(Role::Follower(Rc::clone(&following)));
            partition.take_up_role();
            if partition.has_role(&following) {
                following.report_position(&partition);
            }
        });
    }
}

enum Cut {
    /// The records from this offset on.
    Tail(Offset),
    /// Everything, to begin again at this offset with this last page of producers.
    All(Offset, Bytes),
}
