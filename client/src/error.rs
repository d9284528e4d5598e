//! The one error type.

use std::fmt;
use std::sync::Arc;

use skidway_protocol::ResponseError;

/// The result of anything that the client does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an error, which tells the caller how to react.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or an argument is not valid.
    InvalidInput,
    /// The call is not allowed in the current state, such as a commit outside a transaction.
    InvalidState,
    /// No connection could be made.
    Unreachable,
    /// The connection ended before the reply came. The request may have taken effect.
    Disconnected,
    /// A timeout expired. The request may have taken effect.
    TimedOut,
    /// The reply is malformed or too large, the server is not a broker, or only one of the port and
    /// the client is set up for TLS or for a login.
    Protocol,
    /// The broker, or this build of the client, does not support the operation.
    Unsupported,
    /// The topic, partition, group or user does not exist.
    NotFound,
    /// The topic exists already.
    AlreadyExists,
    /// The broker refused the login, the client's certificate or the operation.
    Unauthorized,
    /// The broker did not prove who it is, by its certificate or by its SCRAM signature.
    Untrusted,
    /// The record or its batch is over a limit.
    TooLarge,
    /// The producer's buffer has no room for the record.
    BufferFull,
    /// A newer instance has taken over this transactional id or group instance id. Stop.
    Fenced,
    /// The transaction cannot commit. Abort it, and then try it again.
    MustAbort,
    /// The group has rebalanced, and another member may own the partitions now.
    Rebalanced,
    /// The partition has no such offset.
    OffsetOutOfRange,
    /// Records that were read have since been removed from the log by a change of leader.
    Truncated,
    /// Records do not match their checksum, or cannot be parsed.
    Corrupt,
    /// The broker refused for another reason, which [`Error::code`] gives.
    Broker,
    /// The client was closed, or its executor has shut down.
    Closed,
}

/// Why an operation failed. It is cheap to clone, and its message has no control character.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    code: Option<i16>,
    retriable: bool,
    message: String,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the same call may succeed later. The client has already retried within its limits.
    ///
    /// After [`TimedOut`](ErrorKind::TimedOut) and [`Disconnected`](ErrorKind::Disconnected) the
    /// first call may have taken effect, so a record that is sent again may be stored twice.
    pub fn is_retriable(&self) -> bool {
        self.0.retriable
    }

    /// The broker's error code, as Kafka's protocol guide numbers them.
    pub fn code(&self) -> Option<i16> {
        self.0.code
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        use ErrorKind::*;
        Self(Arc::new(Inner {
            kind,
            code: None,
            retriable: matches!(kind, Unreachable | Disconnected | TimedOut | BufferFull),
            message: printable(message),
        }))
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the client is closed")
    }

    /// The error for a reply's error code, with the broker's message if it sent one.
    pub(crate) fn broker(code: i16, detail: Option<&str>) -> Self {
        let error = ResponseError::try_from_code(code).unwrap_or(ResponseError::Unknown(code));
        let message = match detail.filter(|detail| !detail.is_empty()) {
            Some(detail) => format!("{detail} (error {code})"),
            None => format!("{} (error {code})", describe(error)),
        };
        use ResponseError::*;
        let is_transient =
            matches!(error, ConcurrentTransactions | BrokerNotAvailable | RebootstrapRequired);
        Self(Arc::new(Inner {
            kind: kind_of(error),
            code: Some(code),
            retriable: is_transient || error.is_retriable(),
            message: printable(message),
        }))
    }

    /// [`broker`](Self::broker), unless the code is 0.
    pub(crate) fn check(code: i16, detail: Option<&str>) -> Result<()> {
        match code {
            0 => Ok(()),
            _ => Err(Self::broker(code, detail)),
        }
    }

    /// Puts what was being done in front of the message.
    pub(crate) fn context(mut self, doing: impl fmt::Display) -> Self {
        let inner = Arc::make_mut(&mut self.0);
        inner.message = format!("{}: {}", printable(doing), inner.message);
        self
    }

    /// Changes the kind, which also decides whether the error is retriable.
    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        let mut error = Self::new(kind, &self.0.message);
        Arc::make_mut(&mut error.0).code = self.0.code;
        error
    }

    pub(crate) fn response(&self) -> Option<ResponseError> {
        self.0.code.and_then(ResponseError::try_from_code)
    }

    pub(crate) fn is(&self, error: ResponseError) -> bool {
        self.0.code == Some(error.code())
    }
}

fn kind_of(error: ResponseError) -> ErrorKind {
    use ResponseError::*;
    match error {
        InvalidTopicException
        | InvalidGroupId
        | InvalidSessionTimeout
        | InvalidTimestamp
        | InvalidPartitions
        | InvalidReplicationFactor
        | InvalidReplicaAssignment
        | InvalidConfig
        | InvalidTransactionTimeout
        | InvalidRecord
        | UnacceptableCredential
        | InvalidRegularExpression => ErrorKind::InvalidInput,
        InvalidTxnState => ErrorKind::InvalidState,
        RequestTimedOut => ErrorKind::TimedOut,
        UnsupportedVersion
        | UnsupportedCompressionType
        | UnsupportedAssignor
        | SecurityDisabled => ErrorKind::Unsupported,
        UnknownTopicOrPartition | UnknownTopicId | GroupIdNotFound | ResourceNotFound => {
            ErrorKind::NotFound
        }
        TopicAlreadyExists => ErrorKind::AlreadyExists,
        TopicAuthorizationFailed
        | GroupAuthorizationFailed
        | ClusterAuthorizationFailed
        | TransactionalIdAuthorizationFailed
        | UnsupportedSaslMechanism
        | SaslAuthenticationFailed => ErrorKind::Unauthorized,
        MessageTooLarge | RecordListTooLarge | OffsetMetadataTooLarge => ErrorKind::TooLarge,
        ProducerFenced | FencedInstanceId => ErrorKind::Fenced,
        TransactionAbortable => ErrorKind::MustAbort,
        IllegalGeneration | UnknownMemberId | RebalanceInProgress | FencedMemberEpoch
        | StaleMemberEpoch => ErrorKind::Rebalanced,
        OffsetOutOfRange => ErrorKind::OffsetOutOfRange,
        CorruptMessage => ErrorKind::Corrupt,
        _ => ErrorKind::Broker,
    }
}

/// `NotEnoughReplicas` as "not enough replicas".
fn describe(error: ResponseError) -> String {
    if let ResponseError::Unknown(_) = error {
        return "unknown error".to_owned();
    }
    let mut words = String::new();
    for letter in format!("{error:?}").trim_end_matches("Exception").chars() {
        if letter.is_ascii_uppercase() && !words.is_empty() {
            words.push(' ');
        }
        words.push(letter.to_ascii_lowercase());
    }
    words
}

/// Messages quote brokers and users, and end up in logs and terminals.
fn printable(text: impl fmt::Display) -> String {
    skidway_text::Printable(text.to_string().as_bytes()).to_string()
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_say_what_happened_and_whether_to_retry() {
        let error = Error::broker(19, None).context("sending to orders-0");
        let expected = "sending to orders-0: not enough replicas (error 19)";
        assert_eq!(error.to_string(), expected);
        assert!(error.is_retriable());
        assert!(!error.with_kind(ErrorKind::MustAbort).is_retriable());
        assert!(!Error::broker(10, None).is_retriable());
        assert_eq!(Error::broker(9999, None).code(), Some(9999));
    }

    #[test]
    fn a_brokers_words_cannot_steer_a_terminal() {
        let error = Error::broker(42, Some("\x1b[2J\n"));
        assert_eq!(error.to_string(), "\\x1b[2J\\n (error 42)");
    }
}
