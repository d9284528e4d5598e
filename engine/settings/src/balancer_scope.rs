//! `balancer.scope`: which of a topic's partitions the balancer may move.

use crate::value::{FromValue, Value, one_of};

/// The values of that topic config.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BalancerScope {
    /// Those that the controller placed.
    #[default]
    Automatic,
    /// Also those that an operator assigned.
    All,
    /// None.
    None,
}

impl BalancerScope {
    /// The config's name.
    pub const NAME: &str = "balancer.scope";

    /// Reads a value that was checked when it was set.
    pub fn parse(text: &str) -> Self {
        Self::read(Value::Text(text.trim())).unwrap_or(Self::None)
    }
}

impl FromValue for BalancerScope {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let choices = [("automatic", Self::Automatic), ("all", Self::All), ("none", Self::None)];
        one_of(value.text()?, &choices)
    }
}
