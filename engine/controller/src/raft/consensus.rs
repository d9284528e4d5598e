//! The `raft` crate, behind calls that can be made in any order and with any message.

use bytes::Bytes;
use raft::eraftpb::{self, ConfChange, Entry, MessageType};
use raft::{INVALID_ID, RawNode, SnapshotStatus, StateRole, Storage};
use uuid::Uuid;

use super::abstention::Abstention;
use super::snapshot::{Snapshot, SnapshotPoint};
use super::unwritten::Unwritten;
use super::{Effect, Log, Membership, TICKS_TO_ELECTION, Write, codec};

/// A follower's election timeout, in ticks. It starts above the nominal one, so that the others,
/// whose ticks fall at other times, have given up on the leader too and don't ignore the request
/// for a vote.
const ELECTION_TIMEOUTS: std::ops::Range<usize> = TICKS_TO_ELECTION + 1..TICKS_TO_ELECTION + 6;

/// One copy of the log. It knows other members only by their Raft ids.
pub(super) struct Consensus {
    raft: RawNode<Log>,
    applied: u64,
    /// As of `applied`.
    pub(super) membership: Membership,
    /// Set whenever `membership` is replaced.
    pub(super) members_changed: bool,
    unwritten: Unwritten,
    confirmations: u64,
    random: fastrand::Rng,
    election_timeout: usize,
    pub(super) abstention: Abstention,
    /// Messages that may leave now.
    pub(super) outbox: Vec<eraftpb::Message>,
    pub(super) effects: Vec<Effect>,
}

impl Consensus {
    pub(super) fn new(id: u64, log: Log, seed: u64) -> Self {
        let snapshot = log.snapshot.clone();
        let mut consensus = Self {
            unwritten: Unwritten::new(log.hard_state.term),
            raft: start_raft(id, log),
            applied: 0,
            membership: Membership::default(),
            members_changed: false,
            confirmations: 0,
            random: fastrand::Rng::with_seed(seed),
            election_timeout: ELECTION_TIMEOUTS.start,
            abstention: Abstention::default(),
            outbox: Vec::new(),
            effects: Vec::new(),
        };
        if let Some(snapshot) = snapshot {
            consensus.restore(snapshot);
        }
        consensus
    }

    /// Starts a blank log with its first snapshot, keeping any vote that it has cast.
    pub(super) fn found(&mut self, cluster: Uuid, membership: &Membership, state: &[u8]) {
        let snapshot = Snapshot::new(cluster, (1, 1), membership, state);
        let mut log = Log::default();
        log.hard_state = self.raft.raft.hard_state();
        (log.hard_state.term, log.hard_state.commit) = (self.term().max(1), 1);
        log.restore(snapshot.clone());
        self.raft = start_raft(self.raft.raft.id, log);
        self.write(Write::Replace(self.log().encode()));
        self.restore(snapshot);
    }

    pub(super) fn log(&self) -> &Log {
        self.raft.store()
    }

    pub(super) fn term(&self) -> u64 {
        self.raft.raft.term
    }

    pub(super) fn leader(&self) -> Option<u64> {
        Some(self.raft.raft.leader_id).filter(|&id| id != INVALID_ID)
    }

    pub(super) fn leads(&self) -> bool {
        self.raft.raft.state == StateRole::Leader
    }

    pub(super) fn votes(&self) -> bool {
        self.raft.raft.promotable()
    }

    pub(super) fn is_sole_voter(&self) -> bool {
        self.votes() && self.membership.voters().count() == 1
    }

    pub(super) fn is_active(&self) -> bool {
        self.leads() && self.raft.raft.apply_to_current_term()
    }

    pub(super) fn can_propose(&self) -> bool {
        let handing_over = self.raft.raft.lead_transferee.is_some() || !self.votes();
        self.is_active() && !handing_over && !self.unwritten.is_full()
    }

    pub(super) fn can_change_members(&self) -> bool {
        self.can_propose() && !self.raft.raft.has_pending_conf()
    }

    pub(super) fn last_index(&self) -> u64 {
        self.raft.raft.raft_log.last_index()
    }

    pub(super) fn committed(&self) -> u64 {
        self.raft.raft.raft_log.committed
    }

    /// On the leader, the last index that a member is known to have flushed.
    pub(super) fn flushed_by(&self, id: u64) -> Option<u64> {
        Some(self.raft.raft.prs().get(id)?.matched)
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.unwritten.is_empty()
    }

    /// A leader can't apply what it hasn't flushed, so with a stuck disk it decides nothing.
    pub(super) fn is_stuck(&self) -> bool {
        self.unwritten.stalled_ticks > 2 * TICKS_TO_ELECTION
    }

    /// Takes in a message from the member with Raft id `from`, if it makes sense here.
    pub(super) fn step(&mut self, from: u64, mut message: eraftpb::Message) {
        (message.from, message.to) = (from, self.raft.raft.id);
        if from == message.to || !self.is_plausible(&message) || !self.abstention.admits(&message) {
            return;
        }
        if message.msg_type == MessageType::MsgAppend && message.term >= self.term() {
            self.abstention.hear_of_commit(message.term, message.commit);
        }
        if message.msg_type == MessageType::MsgRequestPreVote && message.term > self.term() {
            // A leader that asks for votes has restarted or stepped down.
            self.forget_leader(from);
        }
        // It fails only for a reply from a node that is no member, which changes nothing.
        self.raft.step(message).ok();
    }

    /// Screens out what would break one of the `raft` crate's assertions, or fill the memory.
    fn is_plausible(&self, message: &eraftpb::Message) -> bool {
        match message.msg_type {
            MessageType::MsgAppend | MessageType::MsgSnapshot => !self.unwritten.is_full(),
            MessageType::MsgHeartbeat => message.commit <= self.last_index(),
            MessageType::MsgAppendResponse => message.index <= self.last_index(),
            MessageType::MsgTimeoutNow => {
                !self.is_sole_voter() && self.raft.raft.raft_log.applied == self.applied
            }
            MessageType::MsgRequestVoteResponse => {
                message.reject || self.unwritten.durable_term == self.term()
            }
            _ => true,
        }
    }

    /// Stops waiting for the member with this id, if it is the leader.
    pub(super) fn forget_leader(&mut self, id: u64) {
        if self.leader() == Some(id) {
            self.raft.raft.become_follower(self.term(), INVALID_ID);
        }
    }

    pub(super) fn report_unreachable(&mut self, id: u64) {
        self.raft.report_unreachable(id);
    }

    /// If this node leads, stops counting on what a member has acknowledged, and asks it again.
    /// It may have come back from an old copy of its disk.
    pub(super) fn probe(&mut self, id: u64) {
        let (leads, next) = (self.leads(), self.last_index() + 1);
        if let Some(progress) = self.raft.raft.mut_prs().get_mut(id).filter(|_| leads) {
            progress.become_probe();
            (progress.matched, progress.next_idx) = (0, next);
        }
    }

    /// If this node leads, sends heartbeats now.
    pub(super) fn ping(&mut self) {
        self.raft.ping();
    }

    pub(super) fn tick(&mut self) {
        self.unwritten.stalled_ticks += usize::from(!self.is_flushed());
        // A vote takes as long as the disk does; a timeout meanwhile would only void it.
        if !self.leads() && !self.is_flushed() {
            return;
        }
        if self.raft.raft.election_elapsed == 0 {
            self.election_timeout = self.random.usize(ELECTION_TIMEOUTS);
        }
        // Raft draws its own from the thread's generator, which no seed replays.
        self.raft.raft.set_randomized_election_timeout(self.election_timeout);
        self.raft.tick();
    }

    pub(super) fn stand(&mut self) {
        let idle = self.is_flushed() && self.raft.raft.state != StateRole::Candidate;
        if idle && self.votes() && self.leader().is_none() {
            self.raft.campaign().expect("standing is never refused");
        }
    }

    pub(super) fn hand_over(&mut self, transferee: u64) {
        if self.leads() && self.raft.raft.lead_transferee.is_none() {
            self.raft.transfer_leader(transferee);
        }
    }

    pub(super) fn propose(&mut self, data: Vec<u8>) {
        assert!(self.can_propose());
        self.raft.propose(Vec::new(), data).expect("it could propose");
    }

    pub(super) fn propose_members(&mut self, next: &Membership) {
        assert!(self.can_change_members());
        // Raft only needs to know that it is a change. What changes is worked out when it applies.
        let proposed = self.raft.propose_conf_change(next.encode().into(), ConfChange::default());
        proposed.expect("it could propose");
    }

    pub(super) fn confirm(&mut self) -> u64 {
        assert!(self.is_active());
        self.confirmations += 1;
        self.raft.read_index(self.confirmations.to_le_bytes().into());
        self.confirmations
    }

    pub(super) fn can_snapshot(&self) -> bool {
        let snapshot = self.log().snapshot.as_ref();
        snapshot.is_some_and(|snapshot| snapshot.index < self.applied)
    }

    pub(super) fn snapshot_point(&self) -> SnapshotPoint {
        SnapshotPoint {
            cluster: self.log().cluster().expect("it has applied something"),
            index: self.applied,
            term: self.log().term(self.applied).expect("it is in the log"),
            membership: self.membership.clone(),
        }
    }

    pub(super) fn compact(&mut self, snapshot: Snapshot) -> bool {
        let is_latest = self.log().snapshot.as_ref().is_some_and(|it| it.index < snapshot.index);
        if is_latest {
            self.raft.mut_store().compact(snapshot);
            self.write(Write::Replace(self.log().encode()));
            self.ping();
        }
        is_latest
    }

    pub(super) fn written(&mut self) {
        let (ready, held) = self.unwritten.pop();
        self.raft.on_persist_ready(ready);
        self.send(held);
        self.note_applied();
    }

    /// Turns all that Raft has to say into `outbox` and `effects`.
    pub(super) fn advance(&mut self) {
        while self.raft.has_ready() {
            self.take_ready();
        }
    }

    fn take_ready(&mut self) {
        let mut ready = self.raft.ready();
        self.store(&ready);
        let (number, committed) = (ready.number(), ready.take_committed_entries());
        for read in ready.take_read_states() {
            let number = read.request_ctx.try_into().map_or(0, u64::from_le_bytes);
            self.effects.push(Effect::Confirmed(number));
        }
        let (mut prompt, mut held) = (ready.take_messages(), ready.take_persisted_messages());
        // This reply promises nothing about the disk, and a slow disk must not depose the leader.
        prompt.extend(held.extract_if(.., |m| m.msg_type == MessageType::MsgHeartbeatResponse));
        if self.unwritten.durable_term != self.term() {
            // A sole voter leads before its term is flushed, and after a crash would lead in it again.
            held.append(&mut prompt);
        }
        self.raft.advance_append_async(ready);
        self.send(prompt);
        if let Some(released) = self.unwritten.hold(number, held) {
            self.raft.on_persist_ready(number);
            self.send(released);
        }
        committed.into_iter().for_each(|entry| self.apply(entry));
        self.note_applied();
    }

    fn store(&mut self, ready: &raft::Ready) {
        let snapshot = (!ready.snapshot().is_empty()).then(|| {
            Snapshot::decode(ready.snapshot().data.clone()).expect("it was checked on arrival")
        });
        let log = self.raft.mut_store();
        if let Some(snapshot) = &snapshot {
            log.restore(snapshot.clone());
        }
        log.append(ready.entries());
        if let Some(hard_state) = ready.hs() {
            log.hard_state = hard_state.clone();
        }
        if let Some(snapshot) = snapshot {
            self.write(Write::Replace(self.log().encode()));
            self.restore(snapshot);
        } else if ready.must_sync() {
            let write = self.log().encode_append(ready.entries());
            self.write(Write::Append(write));
        }
    }

    fn write(&mut self, write: Write) {
        self.unwritten.push(&write, self.log().hard_state.term);
        self.effects.push(Effect::Write(write));
    }

    fn send(&mut self, messages: Vec<eraftpb::Message>) {
        for message in messages {
            if message.msg_type == MessageType::MsgSnapshot {
                // Raft would wait for ever on one that is lost. This way it probes, and finds out.
                self.raft.report_snapshot(message.to, SnapshotStatus::Finish);
            }
            self.outbox.push(message);
        }
    }

    fn restore(&mut self, snapshot: Snapshot) {
        self.applied = snapshot.index;
        (self.membership, self.members_changed) = (snapshot.membership, true);
        self.effects.push(Effect::Restore(snapshot.index, snapshot.state));
    }

    fn apply(&mut self, entry: Entry) {
        self.applied = entry.index;
        let Some(encoded) = codec::membership_of(&entry) else {
            return self.effects.push(Effect::Apply(entry.index, entry.data));
        };
        let next = Membership::decode(encoded).expect("it was checked on arrival");
        let is_member = next.by_raft_id(self.raft.raft.id).is_some();
        if !is_member && self.raft.raft.state != StateRole::Follower {
            self.raft.raft.become_follower(self.term(), INVALID_ID);
        }
        for change in self.membership.changes_to(&next) {
            self.raft.apply_conf_change(&change).expect("a voter is left at every step");
        }
        (self.membership, self.members_changed) = (next, true);
        if self.can_propose() {
            // That a change is committed reaches the disks only with the next entry. Without one, a
            // loss of power would bring back the old voters, of which there may be no majority left.
            self.propose(Vec::new());
        }
        self.effects.push(Effect::Apply(entry.index, Bytes::new()));
    }

    /// A snapshot is applied as it arrives, but Raft may hear of that only once it is flushed.
    fn note_applied(&mut self) {
        let flushed = self.raft.raft.raft_log.persisted;
        self.raft.advance_apply_to(self.applied.min(flushed));
        let term = self.raft.raft.raft_log.term(self.applied).unwrap_or(0);
        if self.leads() || self.abstention.is_caught_up_at(term, self.applied.min(flushed)) {
            self.abstention = Abstention::CaughtUp;
        }
    }
}

fn start_raft(id: u64, log: Log) -> RawNode<Log> {
    let config = raft::Config {
        id,
        election_tick: TICKS_TO_ELECTION,
        heartbeat_tick: 1,
        min_election_tick: ELECTION_TIMEOUTS.start,
        max_election_tick: ELECTION_TIMEOUTS.end,
        pre_vote: true,
        check_quorum: true,
        max_size_per_msg: 1 << 20,
        max_inflight_msgs: 32,
        ..raft::Config::default()
    };
    let silent = slog::Logger::root(slog::Discard, slog::o!());
    RawNode::new(&config, log, &silent).expect("the settings are valid and the log was checked")
}

#[cfg(test)]
mod tests;
