//! The phases of a classic group, each with the requests that wait in it.

use std::collections::BTreeMap;

use skidway_host::Instant;
use skidway_protocol::ResponseError;

use crate::env::GroupEnv;
use crate::{Answer, Text, Waiter};

#[derive(Debug, Default)]
pub(super) enum Phase {
    #[default]
    Empty,
    /// Members are joining the next generation.
    Joining(Joining),
    /// The new generation waits for its leader's assignment.
    Syncing(Waiting),
    Stable,
}

#[derive(Debug)]
pub(super) struct Joining {
    pub(super) joined: Waiting,
    /// A group that was empty waits until then for more members.
    pub(super) not_before: Option<Instant>,
    /// Members that have not joined by then are left out of the generation.
    pub(super) deadline: Instant,
}

impl Phase {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Joining(_) => "PreparingRebalance",
            Self::Syncing(_) => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }

    /// Whether the member waits for a reply. If so, it cannot send heartbeats.
    pub(super) fn holds_request_of(&self, member: &str) -> bool {
        match self {
            Self::Joining(Joining { joined: waiting, .. }) | Self::Syncing(waiting) => {
                waiting.0.contains_key(member)
            }
            Self::Empty | Self::Stable => false,
        }
    }

    /// Answers the member's waiting request, if it has one, with `error`.
    pub(super) fn refuse(&mut self, member: &str, error: ResponseError, env: &mut GroupEnv) {
        if let Self::Joining(Joining { joined: waiting, .. }) | Self::Syncing(waiting) = self
            && let Some(waiter) = waiting.0.remove(member)
        {
            env.answer(waiter, Answer::Refused(error));
        }
    }
}

/// The requests that wait, by member.
#[derive(Debug, Default)]
pub(super) struct Waiting(pub(super) BTreeMap<Text, Waiter>);

impl Waiting {
    /// A member that asks twice has given up on its first request.
    pub(super) fn add(&mut self, member: Text, waiter: Waiter, env: &mut GroupEnv) {
        if let Some(earlier) = self.0.insert(member, waiter) {
            env.answer(earlier, Answer::Refused(ResponseError::RebalanceInProgress));
        }
    }
}
