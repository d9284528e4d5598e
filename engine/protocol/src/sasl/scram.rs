//! SCRAM without channel binding (RFC 5802). As in Kafka, a password is its UTF-8 bytes, unprepared.
//!
//! | Message | The client | The server |
//! |---|---|---|
//! | The user, and a nonce | [`ClientLogin::new`] | [`ClientFirstMessage::parse`] |
//! | The salt, and a longer nonce | [`ClientLogin::read_challenge`] | [`ClientFirstMessage::challenge`] |
//! | The client's proof | [`ServerChallenge::prove`] | [`Challenge::verify`] |
//! | The server's signature | [`ServerSignature::verify`] | |

mod client;
mod keys;
mod server;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

pub use self::client::{ClientLogin, ServerChallenge, ServerSignature};
pub use self::keys::{Credential, Derivation, Hash, ITERATIONS};
pub use self::server::{Challenge, ClientFirstMessage};
use crate::sasl::LoginError;

/// Random bytes that are used once. With 24 of them, their base64 has no padding.
pub type Nonce = [u8; 24];

/// The attributes of a message, in their order.
struct Attributes<'a>(std::str::Split<'a, char>);

impl<'a> Attributes<'a> {
    fn new(message: &'a str) -> Self {
        Self(message.split(','))
    }

    /// The value of the next one, which must start with `prefix`.
    fn text(&mut self, prefix: &str, what: &'static str) -> Result<&'a str, LoginError> {
        let value = self.0.next().and_then(|it| it.strip_prefix(prefix));
        value.filter(|value| !value.is_empty()).ok_or(LoginError::Malformed(what))
    }

    fn bytes(&mut self, prefix: &str, what: &'static str) -> Result<Vec<u8>, LoginError> {
        let decoded = BASE64_STANDARD.decode(self.text(prefix, what)?);
        decoded.or(Err(LoginError::Malformed(what)))
    }
}

fn text(token: &[u8]) -> Result<&str, LoginError> {
    str::from_utf8(token).or(Err(LoginError::Malformed("encoding")))
}

fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn xor(one: &[u8], other: &[u8]) -> Vec<u8> {
    one.iter().zip(other).map(|(a, b)| a ^ b).collect()
}
