//! Why a node does not start, or stops by itself.

use std::io;
use std::process::ExitCode;

use skidway_broker::NodeError;
use skidway_linux::{DataDirError, PlacementError, StartError};
use skidway_settings::{Address, SettingsError};

use crate::config::ConfigError;
use crate::secrets::SecretError;
use crate::tls::TlsError;

#[derive(Debug, thiserror::Error)]
pub(super) enum ServeError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Placement(#[from] PlacementError),
    #[error(
        "--memory is {asked} MiB, but this process may use only {usable} MiB: \
         give less, or raise the process's memory limit"
    )]
    TooMuchMemory { asked: u64, usable: u64 },
    #[error("the limit on open files is {limit}: raise it to {least} or more with `ulimit -n`")]
    TooFewFiles { limit: usize, least: usize },
    #[error(transparent)]
    Machine(#[from] StartError),
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error(
        "cannot serve HTTP on {0}: {1}: free that port, or give --http another address of this machine"
    )]
    Http(Address, io::Error),
    #[error("cannot start the node's threads: {0}: raise the limits on processes and open files")]
    Threads(#[from] io::Error),
    #[error(transparent)]
    Node(#[from] NodeError),
}

impl ServeError {
    /// A wrong setting exits with 2, like a wrong flag: a restart will not help.
    pub(super) fn exit_code(&self) -> ExitCode {
        match self {
            Self::Config(_)
            | Self::Settings(_)
            | Self::Secret(_)
            | Self::Tls(_)
            | Self::Placement(_)
            | Self::TooMuchMemory { .. } => ExitCode::from(2),
            _ => ExitCode::FAILURE,
        }
    }
}
