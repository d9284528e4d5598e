//! Why a route of the console, or a part of one, has nothing to show.

use hyper::StatusCode;
use serde_json::{Value, json};
use skidway_protocol::ResponseError;
use skidway_records::NodeId;
use skidway_report::ReportError;

use crate::viewer::NotAdmitted;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    NotAdmitted(NotAdmitted),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Unavailable(String),
}

impl ApiError {
    /// For the one broker that could have answered.
    pub(super) fn from_report(broker: NodeId, error: &ReportError) -> Self {
        use ResponseError::*;
        let message = error.message.clone();
        match ResponseError::try_from_code(error.code) {
            Some(
                TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed,
            ) => Self::Forbidden(message),
            Some(UnknownTopicOrPartition | GroupIdNotFound) => Self::NotFound(message),
            Some(InvalidRequest | InvalidGroupId) => Self::Invalid(message),
            _ => Self::Unavailable(format!("broker {broker} gave no answer: {message}")),
        }
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::NotAdmitted(NotAdmitted::NeedsPassword) => StatusCode::UNAUTHORIZED,
            Self::NotAdmitted(NotAdmitted::UnknownListeners) | Self::Unavailable(_) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Self::NotAdmitted(_) | Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
        }
    }

    /// The body of its response, or what stands for a part of a page.
    pub(crate) fn to_json(&self) -> Value {
        json!({ "error": self.to_string(), "status": self.status().as_u16() })
    }
}

/// A part of a page, or why it is missing.
pub(super) fn part(outcome: Result<Value, ApiError>) -> Value {
    outcome.unwrap_or_else(|error| error.to_json())
}
