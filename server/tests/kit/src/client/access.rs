//! How a broker is reached: with or without TLS and a login.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustls::ClientConfig;
use skidway_protocol::sasl::{Mechanism, Secret};

use super::{Connection, Endpoint, Transport};

/// A way to connect. The default has neither TLS nor a login.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// From [`tls_config`](super::tls_config).
    pub tls: Option<Arc<ClientConfig>>,
    /// The mechanism, the user and the password.
    pub login: Option<(Mechanism, String, Secret)>,
}

impl Access {
    pub(super) fn connect(&self, broker: &Endpoint, timeout: Duration) -> Result<Connection> {
        let mut transport = Transport::open(broker.address, timeout)?;
        if let Some(config) = &self.tls {
            let encrypted = transport.encrypt(config.clone(), broker.host.clone().try_into()?);
            transport =
                encrypted.with_context(|| format!("starting TLS with {}", broker.address))?;
        }
        let mut connection = Connection::over(transport);
        if let Some((mechanism, user, password)) = &self.login {
            let login = connection.log_in(1, *mechanism, user, password.expose());
            login.with_context(|| format!("logging in as {user:?}"))?;
        }
        Ok(connection)
    }
}
