//! Finding out why a server closed a connection without a reply.
//!
//! A plaintext port does that to a TLS client, and a SASL port to a client with no login. But so
//! does a broker that is restarting or full, which is worth retrying. A second connection tells
//! these apart, with a request that contains no secret.

use std::io;

use skidway_protocol::ResponseError;
use skidway_protocol::messages::{ApiVersionsRequest, SaslHandshakeRequest, SaslHandshakeResponse};

use super::Connection;
use crate::client::Client;
use crate::sync::lock;
use crate::{Error, ErrorKind};

/// How a port may differ from what the client is set up for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PortMismatch {
    HasNoTls,
    WantsLogin,
}

impl Connection {
    /// The socket has failed with `cause`. Closes the connection, at once or after a probe.
    pub(crate) fn on_disconnect(
        &self,
        client: &Client,
        cause: io::Error,
        tls_went_unanswered: bool,
    ) {
        let Some(suspected) = self.suspected(client, tls_went_unanswered) else {
            return self.on_io_error(&cause);
        };
        let connection = self.clone();
        let probe = Self::new(client, self.route(), self.address().into(), Some(suspected));
        lock(&client.0.pool).dial(probe.clone());
        client.spawn(async move {
            match confirm(&probe, suspected).await {
                Some(mismatch) => connection.close(mismatch),
                None => connection.on_io_error(&cause),
            }
            probe.close(Error::closed());
        });
    }

    fn suspected(&self, client: &Client, tls_went_unanswered: bool) -> Option<PortMismatch> {
        // Only a bootstrap address can be the wrong kind of port: advertised ones match it.
        if self.node() >= 0 || self.is_probe() {
            return None;
        }
        if tls_went_unanswered {
            return Some(PortMismatch::HasNoTls);
        }
        // Before a login, a SASL port answers only ApiVersions.
        let was_cut_short = !client.settings().has_login() && self.requests().awaits_second_reply();
        was_cut_short.then_some(PortMismatch::WantsLogin)
    }
}

async fn confirm(probe: &Connection, suspected: PortMismatch) -> Option<Error> {
    match suspected {
        PortMismatch::HasNoTls => {
            probe.send_ahead(0, &ApiVersionsRequest::default(), None).await.ok()?;
            let message = format_args!("{probe} has no TLS, and the client is set up for it");
            Some(Error::new(ErrorKind::Protocol, message))
        }
        PortMismatch::WantsLogin => {
            let response =
                probe.send_ahead(1, &SaslHandshakeRequest::default(), None).await.ok()?;
            let is_sasl = response.error_code == ResponseError::UnsupportedSaslMechanism.code();
            let offered = offered(&response);
            let message =
                format_args!("{probe} wants a login ({offered}), and the client has none");
            is_sasl.then(|| Error::new(ErrorKind::Unauthorized, message))
        }
    }
}

/// The broker's mechanisms, for a message.
pub(super) fn offered(response: &SaslHandshakeResponse) -> String {
    let names = response.mechanisms.iter().take(8);
    Vec::from_iter(names.map(|name| format!("{:.40}", name.as_str()))).join(", ")
}
