//! One assigned partition: its position, and the request that it needs next.

use std::time::Duration;

use skidway_protocol::Uuid;

use super::backlog::{Backlog, PollBuilder, Position};
use super::{Event, OffsetReset, Seek};
use crate::network::Route;
use crate::time::Instant;
use crate::{Error, ErrorKind, TopicPartition};

/// ListOffsets' timestamp for the first offset.
pub(super) const EARLIEST: i64 = -2;
/// ListOffsets' timestamp for the end.
pub(super) const LATEST: i64 = -1;

/// How long to wait for a leader whose epoch is at least that of a committed offset. After that,
/// the epoch is assumed to come from another cluster, or from a deleted topic of the same name.
const EPOCH_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Leader {
    pub(super) route: Route,
    pub(super) epoch: i32,
    pub(super) topic_id: Uuid,
}

#[derive(Clone, Copy, Debug, Default)]
enum PositionState {
    Seeking(Seek),
    /// The second step of a seek by time. The end offset was fetched first. If no record is late
    /// enough, reading starts there, and misses none that arrived between the two requests.
    Searching {
        time: i64,
        end: i64,
    },
    /// There is no committed offset, or it is out of range.
    #[default]
    Resetting,
    At {
        position: Position,
        /// Whether the current leader is known to have the previous record.
        checked: bool,
    },
}

/// What a cursor needs from the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    Metadata,
    Committed,
    /// ListOffsets for this timestamp.
    Offset(Leader, i64),
    /// Where this leader epoch ends.
    EpochEnd(Leader, i32),
    /// Records from this offset.
    Fetch(Leader, i64),
}

#[derive(Default)]
pub(super) struct Cursor {
    state: PositionState,
    leader: Option<Leader>,
    /// The topic's id and the highest leader epoch seen. They are kept while there is no leader.
    latest_epoch: Option<(Uuid, i32)>,
    /// Since when the position's epoch has been ahead of the leader's.
    ahead_since: Option<Instant>,
    pub(super) backlog: Backlog,
    /// The round of the lookup in flight. It is cleared if the result must be ignored.
    pub(super) asking: Option<u64>,
    /// No request is sent before this time.
    pub(super) backoff_until: Option<Instant>,
    pub(super) failures: u32,
    /// No request is sent until a poll has returned this error.
    pub(super) failure: Option<Error>,
    /// The end of what may be read, as of the last fetch.
    pub(super) end: Option<i64>,
    end_reported: Option<i64>,
    /// The number of the last poll that moved the position, and the position before it.
    before_poll: Option<(u64, Position)>,
    /// The offset that this consumer last committed or read from the coordinator, unless another
    /// commit is under way.
    pub(super) committed: Option<i64>,
    pub(super) paused: bool,
    /// The partition is being revoked, so it returns no more records.
    frozen: bool,
    /// Whether it is in the assignment's `ready` queue.
    pub(super) queued: bool,
}

impl Cursor {
    pub(super) fn new(start: Seek) -> Self {
        let mut cursor = Self::default();
        cursor.seek(start);
        cursor
    }

    pub(super) fn position(&self) -> Option<Position> {
        match self.state {
            PositionState::At { position, .. } => Some(position),
            _ => None,
        }
    }

    /// The position before the poll numbered `latest`, whose records may not be processed yet.
    pub(super) fn processed(&self, latest: u64) -> Option<Position> {
        match self.before_poll {
            Some((poll, before)) if poll == latest => Some(before),
            _ => self.position(),
        }
    }

    /// What the program commits counts as processed, even if the latest poll returned it.
    pub(super) fn on_commit_queued(&mut self, commit: Position) {
        self.committed = None;
        if let (Some(position), Some((_, before))) = (self.position(), &mut self.before_poll)
            && commit.offset > before.offset
        {
            *before = std::cmp::min_by_key(position, commit, |it| it.offset);
        }
    }

    pub(super) fn seek(&mut self, to: Seek) {
        match to {
            Seek::Offset(offset) => self.settle(Position::at(offset)),
            _ => self.set_state(PositionState::Seeking(to)),
        }
        (self.before_poll, self.end_reported, self.failure) = (None, None, None);
    }

    pub(super) fn freeze(&mut self) {
        self.frozen = true;
        self.backlog.clear();
    }

    fn settle(&mut self, position: Position) {
        let checked = position.epoch.is_none();
        self.set_state(PositionState::At { position, checked });
    }

    fn set_state(&mut self, state: PositionState) {
        self.state = state;
        self.backlog.clear();
        (self.asking, self.backoff_until, self.ahead_since) = (None, None, None);
        (self.end, self.failures) = (None, 0);
    }

    /// Applies the latest metadata.
    pub(super) fn follow(&mut self, leader: Option<Leader>) {
        let Some(new) = leader else {
            self.leader = None;
            return;
        };
        match self.latest_epoch {
            // The topic was deleted and created again, so the position is no longer valid.
            Some((id, _)) if id != new.topic_id && !id.is_nil() && !new.topic_id.is_nil() => {
                if let PositionState::At { .. } = self.state {
                    self.set_state(PositionState::Resetting);
                    (self.before_poll, self.committed, self.end_reported) = (None, None, None);
                }
            }
            Some((_, epoch)) if (0..epoch).contains(&new.epoch) => return,
            Some((_, epoch)) if new.epoch > epoch => {
                if let Some(position) = self.position() {
                    self.settle(position);
                }
            }
            _ => {}
        }
        if self.leader != leader && !matches!(self.state, PositionState::Seeking(Seek::Committed)) {
            (self.asking, self.backoff_until, self.failures) = (None, None, 0);
        }
        self.latest_epoch = Some((new.topic_id, new.epoch));
        self.leader = leader;
    }

    /// The request to send now, if any. With no offset and no reset policy, the cursor fails.
    pub(super) fn need(&mut self, now: Instant, reset: OffsetReset) -> Option<Need> {
        self.backoff_until.take_if(|until| *until <= now);
        let busy = self.asking.is_some() || self.backoff_until.is_some();
        if busy || self.frozen || self.failure.is_some() {
            return None;
        }
        let Some(leader) = self.leader else {
            return Some(match self.state {
                PositionState::Seeking(Seek::Committed) => Need::Committed,
                _ => Need::Metadata,
            });
        };
        let timestamp = match (self.state, reset) {
            (PositionState::Seeking(Seek::Committed), _) => return Some(Need::Committed),
            (PositionState::At { position, checked }, _) => {
                return self.need_at(position, checked, leader, now);
            }
            (PositionState::Resetting, OffsetReset::Fail) => {
                let why = "it has no committed offset, and the offset reset policy is to fail";
                self.fail(Error::new(ErrorKind::OffsetOutOfRange, why));
                return None;
            }
            (PositionState::Searching { time, .. }, _) => time,
            (PositionState::Seeking(Seek::Beginning), _)
            | (PositionState::Resetting, OffsetReset::Earliest) => EARLIEST,
            (PositionState::Seeking(_) | PositionState::Resetting, _) => LATEST,
        };
        Some(Need::Offset(leader, timestamp))
    }

    fn need_at(
        &mut self,
        position: Position,
        checked: bool,
        leader: Leader,
        now: Instant,
    ) -> Option<Need> {
        match position.epoch {
            Some(epoch) if !checked && epoch <= leader.epoch => {
                return Some(Need::EpochEnd(leader, epoch));
            }
            // A leader that does not yet know it was replaced would report a truncation by mistake.
            Some(_) if !checked && leader.epoch >= 0 => {
                if now < *self.ahead_since.get_or_insert(now) + EPOCH_TIMEOUT {
                    return Some(Need::Metadata);
                }
                self.settle(Position::at(position.offset));
            }
            _ => {}
        }
        let offset = self.backlog.end().unwrap_or(position.offset);
        (!self.paused).then_some(Need::Fetch(leader, offset))
    }

    pub(super) fn has_leader(&self) -> bool {
        self.leader.is_some()
    }

    /// Whether the reply to this [`Need::Fetch`] is still wanted.
    pub(super) fn awaits_records(&self, leader: Leader, offset: i64) -> bool {
        let PositionState::At { position, checked } = self.state else {
            return false;
        };
        let is_next = self.backlog.end().unwrap_or(position.offset) == offset;
        let is_trusted = (checked || leader.epoch < 0) && self.leader == Some(leader);
        is_next && is_trusted && !self.frozen && self.failure.is_none()
    }

    /// The answer to [`Need::Committed`].
    pub(super) fn on_committed(&mut self, committed: Option<Position>) {
        self.committed = committed.map(|position| position.offset);
        match committed {
            Some(position) => self.settle(position),
            None => self.set_state(PositionState::Resetting),
        }
    }

    /// The answer to [`Need::Offset`].
    pub(super) fn on_offset(&mut self, found: Option<i64>) {
        match (self.state, found) {
            (PositionState::Seeking(Seek::Time(time)), Some(end)) => {
                self.set_state(PositionState::Searching { time, end });
            }
            (_, Some(offset)) | (PositionState::Searching { end: offset, .. }, None) => {
                self.settle(Position::at(offset));
            }
            (_, None) => self.fail(Error::new(ErrorKind::Protocol, "its leader sent no offset")),
        }
    }

    /// The answer to [`Need::EpochEnd`]: the leader's last epoch up to the position's, and its end
    /// offset. If records that were read are gone, returns the old and the new position.
    pub(super) fn on_epoch_end(
        &mut self,
        end: Option<Position>,
        reset: OffsetReset,
    ) -> Option<(i64, i64)> {
        let position = self.position()?;
        let at = |position| PositionState::At { position, checked: true };
        // No answer means that the epoch is older than the log. The next fetch checks the offset.
        let Some(end) = end.filter(|end| end.offset < position.offset) else {
            self.set_state(at(position));
            return None;
        };
        if reset == OffsetReset::Fail {
            let (kept, read) = (end.offset, position.offset);
            let why = format!("its log was truncated to offset {kept}; the position was {read}");
            self.fail(Error::new(ErrorKind::Truncated, why));
            return None;
        }
        self.set_state(at(end));
        self.before_poll = self.before_poll.filter(|(_, before)| before.offset < end.offset);
        Some((position.offset, end.offset))
    }

    /// The leader does not have `offset`, which is the position.
    pub(super) fn on_out_of_range(&mut self, offset: i64, reset: OffsetReset) {
        if reset != OffsetReset::Fail {
            return self.set_state(PositionState::Resetting);
        }
        let why =
            format!("offset {offset} is out of range, and the offset reset policy is to fail");
        self.fail(Error::new(ErrorKind::OffsetOutOfRange, why));
    }

    /// Stops all requests until a poll has returned `error`.
    pub(super) fn fail(&mut self, error: Error) {
        self.backlog.clear();
        self.failure = Some(error);
    }

    /// Whether a poll would return records, an error or, with `report_ends`, an end event.
    pub(super) fn has_pending(&self, report_ends: bool) -> bool {
        let has_end = report_ends && self.unreported_end().is_some();
        let has_any = !self.backlog.is_empty() || self.failure.is_some() || has_end;
        has_any && !self.paused && !self.frozen
    }

    fn unreported_end(&self) -> Option<i64> {
        let offset = self.position()?.offset;
        (offset >= self.end? && self.end_reported != Some(offset)).then_some(offset)
    }

    /// Adds records to the poll with this number. Returns whether the partition's turn is over.
    pub(super) fn give(
        &mut self,
        partition: &TopicPartition,
        poll: u64,
        into: &mut PollBuilder,
    ) -> bool {
        let PositionState::At { position, .. } = &mut self.state else {
            return true;
        };
        if self.before_poll.is_none_or(|(last, _)| last != poll) {
            self.before_poll = Some((poll, *position));
        }
        let given = self.backlog.give(partition, position, into);
        given.map_err(|error| self.fail(error)).unwrap_or(true)
    }

    pub(super) fn take_end(&mut self, partition: &TopicPartition) -> Option<Event> {
        let (partition, offset) = (partition.clone(), self.unreported_end()?);
        self.end_reported = Some(offset);
        Some(Event::End { partition, offset })
    }
}
