//! Logging in on a connection, and doing so again before its session ends (KIP-368).

use std::future::poll_fn;
use std::time::Duration;

use skidway_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};
use skidway_protocol::sasl::scram::ClientLogin;
use skidway_protocol::sasl::{LoginError, Plain};
use skidway_protocol::{ResponseError, StrBytes};

use super::Connection;
use super::disconnect_diagnosis::offered;
use crate::client::Client;
use crate::{Error, ErrorKind, Login, Result};

/// The version of SaslHandshake and SaslAuthenticate: the first with sessions, from Kafka 2.2.
const VERSION: i16 = 1;

/// Kafka refuses to renew a session sooner than this after it last did.
const MIN_REAUTH_INTERVAL: Duration = Duration::from_secs(1);

/// Logs in, if the client has a login, and then sends the requests that waited.
pub(super) async fn begin(client: &Client, connection: &Connection) -> Result<()> {
    let Some(login) = &client.settings().login else {
        return Ok(());
    };
    let exchange = SaslExchange { client, connection, login };
    exchange.choose_mechanism().await?;
    // Taken before the broker starts the session, so the renewal is never late.
    let start = client.now();
    let lifetime = exchange.prove().await?;
    connection.resume(lifetime.map(|lifetime| start + renew_after(lifetime)));
    Ok(())
}

/// Logs in again whenever a request waits for that, until the connection is closed.
pub(super) async fn reauthenticate(client: &Client, connection: &Connection) {
    while poll_fn(|cx| connection.requests().poll_held(cx)).await {
        if let Err(cause) = begin(client, connection).await {
            return connection.close(cause);
        }
    }
}

/// A broker checks the session when it handles a request, which may be long after it was queued. So
/// renew halfway through the session, unless that is too soon for Kafka.
fn renew_after(lifetime: Duration) -> Duration {
    (lifetime / 2).max(MIN_REAUTH_INTERVAL.min(lifetime / 8 * 7))
}

struct SaslExchange<'a> {
    client: &'a Client,
    connection: &'a Connection,
    login: &'a Login,
}

impl SaslExchange<'_> {
    async fn choose_mechanism(&self) -> Result<()> {
        let (connection, name) = (self.connection, self.login.mechanism.name());
        let request =
            SaslHandshakeRequest::default().with_mechanism(StrBytes::from_static_str(name));
        let response = connection.send_ahead(VERSION, &request, self.client_id()).await?;
        let code = response.error_code;
        let refusal = |reason: String| Error::broker(code, Some(&reason));
        match ResponseError::try_from_code(code) {
            None => Ok(()),
            Some(ResponseError::UnsupportedSaslMechanism) => Err(refusal(format!(
                "{connection} does not take {name} logins, only {}",
                offered(&response)
            ))),
            // A new connection gets a new session.
            Some(ResponseError::IllegalSaslState) if connection.was_opened() => {
                let reason = format!("{connection} would not renew the session");
                Err(refusal(reason).with_kind(ErrorKind::Disconnected))
            }
            Some(ResponseError::IllegalSaslState) => {
                let reason =
                    format!("{connection} takes no login, and the client is set up for one");
                Err(refusal(reason).with_kind(ErrorKind::Protocol))
            }
            Some(_) => Err(Error::broker(code, None).context(self.doing())),
        }
    }

    /// Authenticates. Returns the lifetime of the session, if it has one.
    async fn prove(&self) -> Result<Option<Duration>> {
        let Self { client, login, .. } = self;
        let last = match login.mechanism.scram() {
            None => {
                let (user, password) = (login.user.clone(), login.password.clone());
                self.step(Plain { user, password }.encode()).await?
            }
            Some(hash) => {
                let untrusted = |cause: LoginError| {
                    Error::new(ErrorKind::Untrusted, cause).context(self.doing())
                };
                let (greeting, first) = ClientLogin::new(hash, &login.user, &client.nonce()?);
                let challenge = self.step(first).await?.auth_bytes;
                let challenge = greeting.read_challenge(&challenge).map_err(untrusted)?;
                let salted = login.salted(client, &challenge).await;
                let (signature, proof) = challenge.prove(&salted);
                let last = self.step(proof).await?;
                signature.verify(&last.auth_bytes).map_err(untrusted)?;
                last
            }
        };
        let millis = u64::try_from(last.session_lifetime_ms).ok();
        Ok(millis.filter(|&it| it > 0).map(Duration::from_millis))
    }

    async fn step(&self, token: Vec<u8>) -> Result<SaslAuthenticateResponse> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
        let (connection, client_id) = (self.connection, self.client_id());
        let response = connection.send_ahead(VERSION, &request, client_id).await?;
        Error::check(response.error_code, response.error_message.as_deref())
            .map_err(|error| error.context(self.doing()))?;
        Ok(response)
    }

    fn client_id(&self) -> Option<&str> {
        Some(&self.client.settings().client_id)
    }

    fn doing(&self) -> String {
        format!("logging in to {} as {:?}", self.connection, self.login.user)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_renewed_halfway_unless_that_is_too_soon_for_kafka() {
        let after = |millis| renew_after(Duration::from_millis(millis)).as_millis();
        assert_eq!([60_000, 1500, 800].map(after), [30_000, 1000, 700]);
    }
}
