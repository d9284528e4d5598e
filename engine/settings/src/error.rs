//! Why a setting is refused.

use std::fmt;

use skidway_text::Printable;

use crate::{Address, kafka_keys};

/// One name or value is refused. The messages are Kafka's where it has one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    /// No topic config has this name.
    #[error("Unknown topic config name: {}", Escaped(.0))]
    UnknownTopicConfig(String),
    /// No node setting has this name.
    #[error("Unknown setting {}: the nearest known one is {nearest}", Escaped(.name))]
    UnknownSetting {
        /// What was given.
        name: String,
        /// What may have been meant.
        nearest: &'static str,
    },
    /// The value breaks the setting's rule.
    #[error("Invalid value {} for configuration {name}: {reason}", Escaped(.value))]
    Invalid {
        /// The setting.
        name: &'static str,
        /// What was given.
        value: String,
        /// The rule.
        reason: String,
    },
    /// Changing this setting needs a restart. Kafka answers `INVALID_REQUEST` to this one, and
    /// `INVALID_CONFIG` to the others.
    #[error("Cannot update these configs dynamically: [{}]", Escaped(.0))]
    ReadOnly(String),
    /// Its value is a placeholder for one of Kafka's config providers.
    #[error(
        "{} takes its value from a config provider, and Skidway has none: write the value here, \
         or give it in a SKIDWAY_* variable",
        Escaped(.0)
    )]
    Placeholder(String),
    /// It asks for protection that this release can't give. The value may be a secret.
    #[error(
        "{} is a security setting that Skidway does not have: {}",
        Escaped(.0),
        kafka_keys::advice(.0)
    )]
    Security(String),
}

impl ConfigError {
    /// The name that was refused.
    pub fn name(&self) -> &str {
        match self {
            Self::Invalid { name, .. } => name,
            Self::UnknownTopicConfig(name)
            | Self::UnknownSetting { name, .. }
            | Self::ReadOnly(name)
            | Self::Placeholder(name)
            | Self::Security(name) => name,
        }
    }
}

/// Why a node can't start with these settings.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingsError {
    /// One of them is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The node is listed as a voter, but is not a controller.
    #[error(
        "--voters lists node {0}, but it does not have the controller role: \
         add that role, or give it another --node-id"
    )]
    VoterNotController(i32),
    /// A broker with no quorum to join.
    #[error("a node that is only a broker needs a quorum to join: give --voters")]
    NoVoters,
    /// A node that would start a new cluster, when it was meant to join one.
    #[error(
        "controller.quorum.bootstrap.servers does not give the controllers' ids: list them as \
         ID@HOST:PORT in controller.quorum.voters or --voters"
    )]
    VotersWithoutIds,
    /// Other nodes would have no address for this one.
    #[error(
        "node {0} is not in --voters, so it has no address for its peers: give --peer-listen, \
         or the --node-id of a voter"
    )]
    NoPeerAddress(i32),
    /// A wildcard address would be advertised.
    #[error("nobody can connect to {address}: give {flag} with an address that reaches this node")]
    Wildcard {
        /// The wildcard.
        address: Address,
        /// What to set.
        flag: &'static str,
    },
    /// Another voter has a wildcard address.
    #[error(
        "nobody can connect to the voter at {0}: give --voters with an address that reaches it"
    )]
    WildcardVoter(Address),
    /// Other machines would be told to connect to a loopback address.
    #[error(
        "this node would advertise {address}, which other machines can't reach, and the voter at \
         {voter} is on another machine: give {flag} with an address that it can reach"
    )]
    Loopback {
        /// The loopback address.
        address: Address,
        /// A voter elsewhere.
        voter: Address,
        /// What to set.
        flag: &'static str,
    },
    /// The node would be less protected than a setting suggests.
    #[error("{} {problem}", Escaped(.name))]
    Security {
        /// The setting.
        name: String,
        /// The rest of the sentence.
        problem: String,
    },
    /// Anyone on the network could connect as a node.
    #[error(
        "anyone who reaches the peer port at {0} could connect as a node of the cluster: set \
         peer.secret.file, give the port TLS, or accept the risk with --peer-allow-unauthenticated"
    )]
    UnauthenticatedPeerPort(Address),
    /// Every broker would be fenced between two heartbeats.
    #[error("broker.heartbeat.interval.ms must be less than broker.session.timeout.ms")]
    HeartbeatIntervalTooLong,
    /// Every member in the consumer protocol would be removed between two heartbeats.
    #[error(
        "group.consumer.heartbeat.interval.ms must be less than group.consumer.session.timeout.ms"
    )]
    ConsumerHeartbeatIntervalTooLong,
    /// A mistyped path would cordon nothing.
    #[error("cordoned.log.dirs names {}, which is not one of log.dirs", Escaped(.0))]
    UnknownCordonedDir(String),
    /// No classic member could join.
    #[error("group.min.session.timeout.ms must not be more than group.max.session.timeout.ms")]
    EmptySessionTimeoutRange,
}

impl SettingsError {
    /// The setting to look at first, if there is one.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Config(error) => Some(error.name()),
            Self::Security { name, .. } => Some(name),
            Self::VotersWithoutIds => Some("controller.quorum.bootstrap.servers"),
            _ => None,
        }
    }
}

/// Untrusted text, shortened and escaped so that it is safe to print.
struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = self.0.char_indices().nth(256).map_or(self.0.len(), |(at, _)| at);
        let rest = if end < self.0.len() { "..." } else { "" };
        write!(f, "{}{rest}", Printable(&self.0.as_bytes()[..end]))
    }
}
