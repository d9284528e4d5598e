//! A registered broker.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use skidway_records::NodeId;
use skidway_settings::{CordonedDirs, Settings};

use crate::{BrokerEpoch, DirectoryId, FormatVersion, Incarnation};

/// The name of the config for the least size of the ISR.
pub const MIN_ISR: &str = "min.insync.replicas";

/// A broker as the metadata knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    /// Its node id.
    pub id: NodeId,
    /// Its latest registration.
    pub epoch: BrokerEpoch,
    /// Whether it may lead and join ISRs.
    pub state: BrokerState,
    /// What it said of itself.
    pub profile: Profile,
}

/// A registration starts fenced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokerState {
    /// Starting or silent. It is in no ISR, and clients aren't told of it.
    Fenced,
    /// Serving.
    Active,
    /// It leads only what no other replica can, and joins no ISR.
    ShuttingDown,
}

/// What a broker says of itself when it registers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    /// Tells a retry from a new registration.
    pub incarnation: Incarnation,
    /// Its data directory.
    pub directory: DirectoryId,
    /// Where clients reach it, by the name of their listener.
    pub listeners: BTreeMap<String, Endpoint>,
    /// Where other nodes reach it, as `host:port`. Empty on a node without a peer port.
    pub peer: String,
    /// Its `broker.rack`.
    pub rack: Option<String>,
    /// The format versions that it works with.
    pub formats: RangeInclusive<FormatVersion>,
    /// The `min.insync.replicas` of its own settings, if they give one. The controller must know
    /// this and the next, since its elections are only as safe as its idea of an acknowledgement.
    pub min_isr: Option<u16>,
    /// Whether its own settings turn `write.caching` on for topics that don't say.
    pub write_caching: bool,
    /// Its release, if it registered since version 2.
    pub release: Option<String>,
    /// Its `log.dirs`, if it registered since version 2.
    pub log_dirs: Vec<String>,
    /// The `cordoned.log.dirs` that it started with, if it registered since version 2.
    pub cordoned_dirs: CordonedDirs,
}

impl Profile {
    /// The profile of a broker of this build that started with `settings`.
    pub fn new(
        settings: &Settings,
        incarnation: Incarnation,
        directory: DirectoryId,
        listeners: BTreeMap<String, Endpoint>,
        peer: String,
    ) -> Self {
        let defaults = settings.topic::<&str, &str>([]);
        let min_isr = defaults.min_insync_replicas(u16::MAX.into()) as u16;
        Self {
            incarnation,
            directory,
            listeners,
            peer,
            rack: settings.rack.clone(),
            formats: FormatVersion::OLDEST..=FormatVersion::NEWEST,
            min_isr: settings.is_set(MIN_ISR).then_some(min_isr),
            write_caching: defaults.write_caching,
            release: Some(crate::RELEASE.into()),
            log_dirs: settings.data_dirs.iter().map(|it| it.display().to_string()).collect(),
            cordoned_dirs: settings.cordoned_dirs.clone(),
        }
    }

    /// Its release or, if it registered at version 1, the first release with its versions.
    pub fn known_release(&self) -> &str {
        match &self.release {
            Some(release) => release,
            None if self.formats.contains(&FormatVersion::V2) => "0.2.0",
            None => crate::FIRST_RELEASE,
        }
    }

    /// As much of it as metadata at `format` holds. A controller of an earlier release drops the
    /// rest, so every controller does, and all nodes have the same image.
    pub fn at(mut self, format: FormatVersion) -> Self {
        if format < FormatVersion::V2 {
            self.release = None;
            self.log_dirs.clear();
            self.cordoned_dirs = CordonedDirs::default();
        }
        self
    }
}

/// An address as clients are told it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// A name or an IP address, without brackets.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
