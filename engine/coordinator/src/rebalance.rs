//! Why a group rebalances, in words for its operator.

use std::fmt::{self, Display};
use std::time::Duration;

use skidway_records::Timestamp;

use crate::{Client, Text};

/// Clients choose these, so a cause keeps only so much of each.
const MAX_NAME_BYTES: usize = 160;
const MAX_REASON_BYTES: usize = 255;

/// The estimated memory overhead, in bytes, of a remembered rebalance.
const REBALANCE_WEIGHT: usize = 64;

/// What made a group rebalance, or lose a member while it did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    /// What happened, such as that a member left.
    pub event: Text,
    /// The topic that `event` names.
    pub topic: Option<Text>,
    /// What the client gave as its reason, in quotes. It may name any of the client's topics.
    pub reason: Option<Text>,
}

impl Cause {
    pub(crate) fn new(event: impl Display) -> Self {
        Self { event: event.to_string().into(), topic: None, reason: None }
    }

    /// The member `id` did `what`.
    pub(crate) fn member(id: &str, client: &Client, what: impl Display) -> Self {
        let (id, name) = (quoted(id, MAX_NAME_BYTES), quoted(&client.id, MAX_NAME_BYTES));
        let host = client.host.trim_start_matches('/');
        Self::new(format_args!("member {id} (client {name} on {host}) {what}"))
    }

    /// The member `id` was removed, as it did not do `what` within `timeout`.
    pub(crate) fn timed_out(id: &str, client: &Client, what: &str, timeout: Duration) -> Self {
        let seconds = timeout.as_millis() as f64 / 1000.0;
        Self::member(id, client, format_args!("timed out: it did not {what} within {seconds} s"))
    }

    /// The topic `name` did `what`.
    pub(crate) fn topic(name: &Text, what: impl Display) -> Self {
        Self::new(format_args!("topic {name} {what}")).naming(name)
    }

    pub(crate) fn naming(self, topic: &Text) -> Self {
        Self { topic: Some(topic.clone()), ..self }
    }

    pub(crate) fn with_reason(self, reason: Option<&str>) -> Self {
        let reason = reason.filter(|it| !it.is_empty());
        Self { reason: reason.map(|it| quoted(it, MAX_REASON_BYTES).into()), ..self }
    }

    /// One rebalance for `count` members that went together, of which this is about the first.
    pub(crate) fn first_of(self, count: usize) -> Self {
        if count < 2 {
            return self;
        }
        let event = format!("{}, and {} more went with it", self.event, count - 1);
        Self { event: event.into(), ..self }
    }

    fn weight(&self) -> usize {
        [&self.event].into_iter().chain(&self.topic).chain(&self.reason).map(|it| it.len()).sum()
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.event)?;
        self.reason.iter().try_for_each(|reason| write!(f, "; its reason: {reason}"))
    }
}

/// The start of a client's `text`, in quotes that it cannot close. Whoever shows it escapes the rest.
fn quoted(text: &str, bytes: usize) -> String {
    let escaped =
        text[..text.floor_char_boundary(bytes)].replace('\\', r"\\").replace('"', r#"\""#);
    format!("\"{escaped}\"")
}

/// A group's rebalances under this coordinator. They are not written to the log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rebalances {
    /// How many have begun.
    pub count: u64,
    /// When the last began, and why.
    pub last: Option<(Timestamp, Cause)>,
}

impl Rebalances {
    pub(crate) fn weight(&self) -> usize {
        self.last.as_ref().map_or(0, |(_, cause)| REBALANCE_WEIGHT + cause.weight())
    }
}

/// Something for the node's log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RebalanceEvent {
    /// The group's id.
    pub group: Text,
    /// What happened.
    pub cause: Cause,
    /// Whether it begins a rebalance. Otherwise a member timed out during one.
    pub begins: bool,
}
