//! Which cluster a command talks to, and how.

use std::env;
use std::time::Duration;

use clap::Args;
use skidway_client::{Admin, ErrorKind};

use crate::access::{self, ClientSecurity};
use crate::failure::{Failure, Result};
use crate::values;

const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9092";

#[derive(Debug, Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Target {
    /// Any of the cluster's brokers [default: $SKIDWAY_BOOTSTRAP, or 127.0.0.1:9092]
    #[arg(short, long, global = true, value_name = "HOST:PORT,...")]
    #[arg(alias = "bootstrap-server")]
    bootstrap: Option<String>,
    /// How long to keep trying a request
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = values::duration)]
    pub(crate) timeout: Duration,
    #[command(flatten)]
    pub(crate) flags: access::Flags,
    /// What `flags` resolve to.
    #[arg(skip)]
    pub(crate) access: ClientSecurity,
}

/// The builder of an `Admin`, a `Producer` or a `Consumer` of the target's cluster.
///
/// Each client gets a thread, so that a slow reader of our output cannot delay its heartbeats.
macro_rules! builder {
    ($target:expr, $client:ty) => {{
        let mut builder = <$client>::builder(&$target.bootstrap())
            .client_id("skidway-cli")
            .executor(skidway_client::Executor::thread())
            .request_timeout($target.timeout)
            .connect_timeout($target.connect_timeout());
        if let Some(tls) = &$target.access.tls {
            builder = builder.tls(tls.clone());
        }
        if let Some(login) = &$target.access.login {
            builder = builder.login(login.clone());
        }
        builder
    }};
}
pub(crate) use builder;

impl Target {
    pub(crate) fn bootstrap(&self) -> String {
        self.stated().unwrap_or_else(|| DEFAULT_BOOTSTRAP.into())
    }

    fn stated(&self) -> Option<String> {
        let variable = || env::var("SKIDWAY_BOOTSTRAP").ok().filter(|it| !it.is_empty());
        // The file's password is for the file's cluster, so the file overrides the variable.
        let named = self.bootstrap.as_ref().or(self.access.bootstrap.as_ref());
        named.cloned().or_else(variable)
    }

    /// Five seconds at the usual timeout.
    pub(crate) fn connect_timeout(&self) -> Duration {
        (self.timeout / 6).max(self.timeout.min(Duration::from_secs(5)))
    }

    /// Connects, or explains why not.
    pub(crate) async fn admin(&self) -> Result<Admin> {
        let connected = builder!(self, Admin).timeout(self.timeout).connect().await;
        connected.map_err(|error| match error.kind() {
            ErrorKind::Unreachable if self.stated().is_none() => Failure::from(error).hint(
                "start a broker with `skidway serve`, or name one with --bootstrap HOST:PORT",
            ),
            _ => access::explain(error),
        })
    }
}
