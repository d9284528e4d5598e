//! Logging in with PLAIN or SCRAM.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result};
use skidway_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use skidway_protocol::sasl::scram::{ClientLogin, Nonce};
use skidway_protocol::sasl::{Mechanism, Plain, Secret};

use super::{Connection, check};

/// The request that chooses a mechanism.
pub fn handshake_request(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(mechanism.to_owned().into())
}

/// The request that carries one token of a login.
pub fn authenticate_request(token: Vec<u8>) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest::default().with_auth_bytes(token.into())
}

impl Connection {
    /// Logs in after this `version` of SaslHandshake, and returns the session's lifetime in
    /// milliseconds. After version 0, tokens travel as bare frames.
    pub fn log_in(
        &mut self,
        version: i16,
        mechanism: Mechanism,
        user: &str,
        password: impl AsRef<[u8]>,
    ) -> Result<i64> {
        let response = self.call(version, &handshake_request(mechanism.name()))?;
        let offered = Vec::from_iter(response.mechanisms.iter().map(|name| name.as_str()));
        check(response.error_code).with_context(|| format!("the broker offers {offered:?}"))?;
        let mut lifetime = 0;
        let mut exchange = |token: Vec<u8>| {
            if version == 0 {
                self.send_bytes(&[&(token.len() as u32).to_be_bytes()[..], &token].concat())?;
                return self.expect_frame();
            }
            let response = self.call(2, &authenticate_request(token))?;
            let reason = response.error_message.unwrap_or_default();
            check(response.error_code).with_context(|| format!("{:?}", reason.as_str()))?;
            lifetime = response.session_lifetime_ms;
            Ok(response.auth_bytes)
        };
        let password = Secret::new(password.as_ref());
        if let Mechanism::Scram(hash) = mechanism {
            let mut nonce = Nonce::default();
            File::open("/dev/urandom")?.read_exact(&mut nonce)?;
            let (greeting, first) = ClientLogin::new(hash, user, &nonce);
            let task = greeting.read_challenge(&exchange(first)?)?;
            let salted = task.derive(&password).finish();
            let (expectation, proof) = task.prove(&salted);
            expectation.verify(&exchange(proof)?)?;
        } else {
            let user = user.into();
            exchange(Plain { user, password }.encode())?;
        }
        Ok(lifetime)
    }
}
