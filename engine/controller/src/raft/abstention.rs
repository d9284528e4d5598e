//! Keeping a voter whose log is an old copy out of elections.
//!
//! It has forgotten entries that it acknowledged. Its vote could elect a voter that never had them,
//! although they are committed.

use raft::eraftpb::{Message, MessageType};

use super::TICKS_TO_ELECTION;

/// When a whole cluster is restored, most voters can be old copies. Once all voters have been
/// connected without a leader for this long they vote, and after twice as long they stand too.
const DEADLOCK_TICKS: usize = 16 * TICKS_TO_ELECTION;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Abstention {
    /// Nobody has said that the log is an old copy.
    #[default]
    None,
    Abstaining {
        /// A leader's term, and what it had committed.
        target: Option<(u64, u64)>,
        deadlocked_ticks: usize,
    },
    /// The log is complete again, whatever its past.
    CaughtUp,
}

impl Abstention {
    /// Says whether that is news.
    pub(super) fn begin(&mut self) -> bool {
        let is_news = *self == Self::None;
        if is_news {
            *self = Self::Abstaining { target: None, deadlocked_ticks: 0 };
        }
        is_news
    }

    /// Whether Raft may see this message. Without replies to its own requests it can't be elected.
    pub(super) fn admits(&self, message: &Message) -> bool {
        use MessageType::*;
        let &Self::Abstaining { deadlocked_ticks, .. } = self else {
            return true;
        };
        match message.msg_type {
            MsgRequestPreVote | MsgRequestVote => deadlocked_ticks >= DEADLOCK_TICKS,
            MsgRequestPreVoteResponse | MsgRequestVoteResponse | MsgTimeoutNow => {
                deadlocked_ticks >= 2 * DEADLOCK_TICKS
            }
            _ => true,
        }
    }

    pub(super) fn tick(&mut self, is_deadlocked: bool) {
        if let Self::Abstaining { deadlocked_ticks: ticks, .. } = self {
            *ticks = if is_deadlocked { *ticks + 1 } else { 0 };
        }
    }

    pub(super) fn hear_of_commit(&mut self, term: u64, commit: u64) {
        if let Self::Abstaining { target, .. } = self
            && target.is_none_or(|(earlier, _)| earlier < term)
        {
            *target = Some((term, commit));
        }
    }

    /// Whether a log that is committed and flushed up to `index`, which is of `term`, has all that
    /// this voter may once have acknowledged. An entry of the leader's term follows all earlier ones.
    pub(super) fn is_caught_up_at(&self, term: u64, index: u64) -> bool {
        matches!(self, Self::Abstaining { target: Some(target), .. } if (term, index) >= *target)
    }
}
