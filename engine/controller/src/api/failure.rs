//! An error as an admin reply states it.

use crate::ControllerError;
use crate::admin::AdminError;
use skidway_protocol::{ResponseError, StrBytes};

/// Old versions give a message 16 bits of length, and some messages quote the client.
const MAX_MESSAGE_BYTES: usize = 2048;

/// An error code and what to tell the operator.
#[derive(Clone, Debug)]
pub struct Failure {
    /// Kafka's error code.
    pub code: i16,
    /// None if the client has its own words for the code.
    pub message: Option<StrBytes>,
}

impl Failure {
    /// `error`, explained by `message`.
    pub fn new(error: ResponseError, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message.shrink_to_fit();
        Self { code: error.code(), message: Some(message.into()) }
    }

    /// One that the client has its own words for.
    pub fn bare(error: ResponseError) -> Self {
        Self { code: error.code(), message: None }
    }

    /// A request that makes no sense.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ResponseError::InvalidRequest, message)
    }

    /// There is no topic called `name`.
    pub fn unknown_topic(name: &str) -> Self {
        let message = format!("The topic {name:?} does not exist.");
        Self::new(ResponseError::UnknownTopicOrPartition, message)
    }

    /// The error code and message of a reply, for success too.
    pub fn fields<T>(outcome: Result<T, Self>) -> (i16, Option<StrBytes>) {
        outcome.err().map_or((0, None), |it| (it.code, it.message))
    }
}

impl From<AdminError> for Failure {
    fn from(refused: AdminError) -> Self {
        Self::new(refused.kind, refused.message)
    }
}

impl From<ControllerError> for Failure {
    fn from(error: ControllerError) -> Self {
        let code = match error {
            ControllerError::NoMajority | ControllerError::TimedOut => {
                ResponseError::RequestTimedOut
            }
            ControllerError::Malformed => ResponseError::UnknownServerError,
        };
        Self::new(code, error.to_string())
    }
}
