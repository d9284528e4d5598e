//! How a command ends when it can't do what it was asked.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use skidway_client::admin::PerPartition;
use skidway_client::{ErrorKind, TopicPartition};
use skidway_text::Printable;

pub(crate) type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// The value of each is its exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    /// The reader of the output has all that it wants, as `head` does.
    ClosedPipe = 0,
    Failed = 1,
    /// The command line or the input is wrong, so running it again will not help.
    Invalid = 2,
    /// The cluster did not answer, so running it again may help.
    Unavailable = 3,
    /// A check ran, and found something wrong.
    Unhealthy = 4,
    Interrupted = 130,
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) kind: FailureKind,
    message: String,
    /// Further lines, each with its label.
    remarks: Vec<(&'static str, String)>,
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), remarks: Vec::new() }
    }

    pub(crate) fn failed(message: impl Display) -> Self {
        Self::new(FailureKind::Failed, message)
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(FailureKind::Invalid, message)
    }

    /// Puts `subject` before the message.
    pub(crate) fn about(mut self, subject: impl Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }

    /// Adds a line about the state that the command left behind.
    pub(crate) fn note(mut self, note: impl Display) -> Self {
        self.remarks.push(("note", note.to_string()));
        self
    }

    /// Adds what to do about it.
    pub(crate) fn hint(mut self, hint: impl Display) -> Self {
        self.remarks.push(("hint", hint.to_string()));
        self
    }

    /// For a topic or a group that is not among the `known` ones.
    pub(crate) fn no_such(what: &str, name: &str, known: &[&str]) -> Self {
        let failure = Self::failed(format!("there is no {what} {name:?}"));
        match crate::phrases::nearest(name, known) {
            Some(nearest) => failure.hint(format!("did you mean {nearest:?}?")),
            None => failure.hint(format!("`skidway {what} list` shows the existing ones")),
        }
    }

    pub(crate) fn message(&self) -> &str {
        &self.message
    }
}

/// The answers for all partitions, or the first failure among them.
pub(crate) fn all<T>(outcomes: PerPartition<T>) -> Result<BTreeMap<TopicPartition, T>> {
    outcomes.into_iter().map(|(id, outcome)| Ok((id, outcome?))).collect()
}

impl From<skidway_client::Error> for Failure {
    fn from(error: skidway_client::Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::InvalidInput => FailureKind::Invalid,
            ErrorKind::NotFound => FailureKind::Failed,
            _ if error.is_retriable() => FailureKind::Unavailable,
            _ => FailureKind::Failed,
        };
        Self::new(kind, error)
    }
}

/// Whole lines, or nothing for a closed pipe.
impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kind == FailureKind::ClosedPipe {
            return Ok(());
        }
        writeln!(f, "error: {}", Printable(self.message.as_bytes()))?;
        for (label, remark) in &self.remarks {
            writeln!(f, "{label:>5}: {}", Printable(remark.as_bytes()))?;
        }
        Ok(())
    }
}
