//! The server's side.

use super::{Attributes, Credential, Nonce, base64, text, xor};
use crate::sasl::LoginError;

/// Several copies of it are kept for a client that is not yet authenticated, so it is limited. This
/// is room for the longest name twice.
const MAX_FIRST_MESSAGE: usize = 2560;

/// A client's first message.
pub struct ClientFirstMessage {
    /// Whom it claims to be.
    pub user: String,
    /// The part before the user's name, which the final message must repeat.
    header: String,
    rest: String,
    nonce: String,
}

impl ClientFirstMessage {
    /// Parses it. Extensions are ignored, except mandatory ones, which are an error.
    pub fn parse(token: &[u8]) -> Result<Self, LoginError> {
        if token.len() > MAX_FIRST_MESSAGE {
            return Err(LoginError::Malformed("length"));
        }
        let parts: Vec<_> = text(token)?.splitn(3, ',').collect();
        // `y` means that the client supports channel binding and assumes that the server does not.
        let [binding @ ("n" | "y"), acting_as, rest] = parts[..] else {
            return Err(LoginError::Malformed("header"));
        };
        let mut attributes = Attributes::new(rest);
        let user = attributes.text("n=", "user name")?;
        if !acting_as.is_empty() && acting_as.strip_prefix("a=") != Some(user) {
            return Err(LoginError::OtherIdentity);
        }
        Ok(Self {
            user: unescape(user).ok_or(LoginError::Malformed("user name"))?,
            header: format!("{binding},{acting_as},"),
            rest: rest.into(),
            nonce: attributes.text("r=", "nonce")?.into(),
        })
    }

    /// Returns the state to keep and the message to send, given the user's `credential`.
    pub fn challenge(self, credential: Credential, nonce: &Nonce) -> (Challenge, Vec<u8>) {
        let nonce = self.nonce + &base64(nonce);
        let (salt, iterations) = (base64(&credential.salt), credential.iterations);
        let message = format!("r={nonce},s={salt},i={iterations}");
        let challenge = Challenge {
            user: self.user,
            header: self.header,
            transcript: format!("{},{message}", self.rest),
            nonce,
            credential,
        };
        (challenge, message.into())
    }
}

/// A login that waits for the client's proof.
pub struct Challenge {
    /// Whom the client claims to be.
    pub user: String,
    /// What its proof is checked against.
    pub credential: Credential,
    header: String,
    transcript: String,
    nonce: String,
}

impl Challenge {
    /// Checks the client's final message, and gives the server's.
    pub fn verify(&self, token: &[u8]) -> Result<Vec<u8>, LoginError> {
        let parts = text(token)?.rsplit_once(',');
        let (signed, proof) = parts.ok_or(LoginError::Malformed("proof"))?;
        let mut attributes = Attributes::new(signed);
        if attributes.bytes("c=", "channel binding")? != self.header.as_bytes() {
            return Err(LoginError::Malformed("channel binding"));
        }
        // librdkafka before 2.6.1 repeats its own nonce in front.
        if !attributes.text("r=", "nonce")?.ends_with(&self.nonce) {
            return Err(LoginError::Malformed("nonce"));
        }
        let proof = Attributes::new(proof).bytes("p=", "proof")?;
        let (credential, hash) = (&self.credential, self.credential.hash);
        let transcript = format!("{},{signed}", self.transcript);
        let signature = hash.sign(&credential.stored_key, &transcript);
        let client_key = xor(&proof, signature.expose());
        if proof.len() != hash.size() || hash.digest(&client_key) != credential.stored_key {
            return Err(LoginError::WrongCredentials);
        }
        let signature = hash.sign(&credential.server_key, &transcript);
        Ok(format!("v={}", base64(signature.expose())).into())
    }
}

/// In a name, `=2C` stands for a comma and `=3D` for an equals sign.
fn unescape(name: &str) -> Option<String> {
    let mut pieces = name.split('=');
    let mut plain = pieces.next()?.to_owned();
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(2)?;
        plain.push(match code {
            "2C" => ',',
            "3D" => '=',
            _ => return None,
        });
        plain.push_str(rest);
    }
    Some(plain)
}
