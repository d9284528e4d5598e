//! Logging in with PLAIN or SCRAM.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use skidway_protocol::sasl::scram::{Greeting, Nonce};
use skidway_protocol::sasl::{Mechanism, Plain, Secret};

use super::{Connection, check};

#[derive(Clone, Debug)]
pub(super) struct Login {
    pub(super) mechanism: Mechanism,
    pub(super) user: String,
    pub(super) password: Secret,
}

impl Login {
    pub(super) fn perform(&self, connection: &mut Connection) -> Result<()> {
        let request = SaslHandshakeRequest::default().with_mechanism(self.mechanism.name().into());
        let response = connection.call(1, &request)?;
        let offered = Vec::from_iter(response.mechanisms.iter().map(|name| name.as_str()));
        check(response.error_code).with_context(|| format!("the broker offers {offered:?}"))?;
        let Mechanism::Scram(hash) = self.mechanism else {
            let (user, password) = (self.user.clone(), self.password.clone());
            return exchange(connection, Plain { user, password }.encode()).map(drop);
        };
        let mut nonce = Nonce::default();
        File::open("/dev/urandom")?.read_exact(&mut nonce)?;
        let (greeting, token) = Greeting::new(hash, &self.user, &nonce);
        let task = greeting.read_challenge(&exchange(connection, token)?)?;
        let salted = task.derive(&self.password).finish();
        let (expectation, proof) = task.prove(&salted);
        Ok(expectation.verify(&exchange(connection, proof)?)?)
    }
}

fn exchange(connection: &mut Connection, token: Vec<u8>) -> Result<Bytes> {
    let request = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
    let response = connection.call(1, &request)?;
    let reason = response.error_message.unwrap_or_default();
    check(response.error_code).with_context(|| format!("{:?}", reason.as_str()))?;
    Ok(response.auth_bytes)
}
