//! Finding the final refusals in what a group's rules have answered.

use skidway_coordinator::consumer::{Refusal, Standing};
use skidway_coordinator::{Answer, Description};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::offset_fetch_response::OffsetFetchResponseTopics;

use crate::coordination::is_final;

/// What a request to a group's coordinator comes to.
pub(crate) trait Outcome: Send + 'static {
    /// Whether it holds an error that only the group's current coordinator may give.
    fn has_final_refusal(&self) -> bool {
        false
    }
}

impl Outcome for () {}

impl Outcome for OffsetFetchResponseTopics {}

impl Outcome for Option<Description> {
    fn has_final_refusal(&self) -> bool {
        self.is_none()
    }
}

impl Outcome for Answer {
    fn has_final_refusal(&self) -> bool {
        matches!(self, &Self::Refused(error) if is_final(error))
    }
}

impl Outcome for Result<Standing, Refusal> {
    fn has_final_refusal(&self) -> bool {
        self.as_ref().is_err_and(|refusal| is_final(refusal.error))
    }
}

impl<T: Outcome> Outcome for Result<T, ResponseError> {
    fn has_final_refusal(&self) -> bool {
        (self.as_ref()).map_or_else(|&error| is_final(error), T::has_final_refusal)
    }
}

impl<T: Outcome> Outcome for Vec<T> {
    fn has_final_refusal(&self) -> bool {
        self.iter().any(T::has_final_refusal)
    }
}
