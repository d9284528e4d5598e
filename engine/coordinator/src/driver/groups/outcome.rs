//! Finding the final refusals in what a group's rules have answered.

use skidway_protocol::ResponseError;
use skidway_protocol::messages::offset_fetch_response::OffsetFetchResponseTopics;

use crate::consumer::{HeartbeatError, HeartbeatReply};
use crate::driver::errors::is_final;
use crate::{Answer, Description};

/// What a request to a group's coordinator comes to.
pub trait GroupResult: Send + 'static {
    /// Whether it holds an error that only the group's current coordinator may give.
    fn has_final_refusal(&self) -> bool {
        false
    }
}

impl GroupResult for () {}

impl GroupResult for OffsetFetchResponseTopics {}

impl GroupResult for Option<Description> {
    fn has_final_refusal(&self) -> bool {
        self.is_none()
    }
}

impl GroupResult for Answer {
    fn has_final_refusal(&self) -> bool {
        matches!(self, &Self::Refused(error) if is_final(error))
    }
}

impl GroupResult for Result<HeartbeatReply, HeartbeatError> {
    fn has_final_refusal(&self) -> bool {
        self.as_ref().is_err_and(|refusal| is_final(refusal.error))
    }
}

impl<T: GroupResult> GroupResult for Result<T, ResponseError> {
    fn has_final_refusal(&self) -> bool {
        self.as_ref().map_or_else(|&error| is_final(error), T::has_final_refusal)
    }
}

impl<T: GroupResult> GroupResult for Vec<T> {
    fn has_final_refusal(&self) -> bool {
        self.iter().any(T::has_final_refusal)
    }
}
