//! The client's side.

use super::{Attributes, Credential, Derivation, Hash, ITERATIONS, Nonce, base64, text, xor};
use crate::sasl::{LoginError, Secret};

/// No channel binding, and no authorization id.
const HEADER: &str = "n,,";

/// A server that asks for more would keep the client busy for seconds.
const MAX_ITERATIONS: u32 = 1_000_000;

/// A login that waits for the server's challenge.
pub struct ClientLogin {
    hash: Hash,
    message: String,
    nonce: String,
}

impl ClientLogin {
    /// Starts a login, and gives the message to send.
    pub fn new(hash: Hash, user: &str, nonce: &Nonce) -> (Self, Vec<u8>) {
        let (user, nonce) = (user.replace('=', "=3D").replace(',', "=2C"), base64(nonce));
        let message = format!("n={user},r={nonce}");
        let token = format!("{HEADER}{message}").into();
        (Self { hash, message, nonce }, token)
    }

    /// Reads the server's first message.
    pub fn read_challenge(self, token: &[u8]) -> Result<ServerChallenge, LoginError> {
        let challenge = text(token)?;
        let mut attributes = Attributes::new(challenge);
        let nonce = attributes.text("r=", "nonce")?;
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err(LoginError::Malformed("nonce"));
        }
        let salt = attributes.bytes("s=", "salt")?;
        // With too few, a fake server could guess the password cheaply from our proof.
        let iterations = attributes.text("i=", "iteration count")?.parse().ok();
        let iterations = iterations
            .filter(|count| (*ITERATIONS.start()..=MAX_ITERATIONS).contains(count))
            .ok_or(LoginError::Malformed("iteration count"))?;
        Ok(ServerChallenge {
            hash: self.hash,
            salt,
            iterations,
            transcript: format!("{},{challenge}", self.message),
            nonce: nonce.into(),
        })
    }
}

/// The server's first message: what the client needs to compute its proof.
pub struct ServerChallenge {
    hash: Hash,
    salt: Vec<u8>,
    iterations: u32,
    transcript: String,
    nonce: String,
}

impl ServerChallenge {
    /// The salt and the iterations. With the password, they decide what [`ServerChallenge::derive`] gives.
    pub fn parameters(&self) -> (&[u8], u32) {
        (&self.salt, self.iterations)
    }

    /// Starts to salt `password` as the server's credential was.
    pub fn derive(&self, password: &Secret) -> Derivation {
        Derivation::new(self.hash, password, &self.salt, self.iterations)
    }

    /// The client's final message, given the outcome of [`ServerChallenge::derive`].
    pub fn prove(self, salted_password: &Secret) -> (ServerSignature, Vec<u8>) {
        let hash = self.hash;
        let credential = Credential::new(hash, &self.salt, self.iterations, salted_password);
        let signed = format!("c={},r={}", base64(HEADER), self.nonce);
        let transcript = format!("{},{signed}", self.transcript);
        let signature = hash.sign(&credential.stored_key, &transcript);
        let client_key = hash.client_key(salted_password);
        let proof = base64(xor(client_key.expose(), signature.expose()));
        let expectation = ServerSignature(hash.sign(&credential.server_key, &transcript));
        (expectation, format!("{signed},p={proof}").into())
    }
}

/// The signature that a genuine server sends last.
pub struct ServerSignature(Secret);

impl ServerSignature {
    /// Checks the server's final message.
    pub fn verify(&self, token: &[u8]) -> Result<(), LoginError> {
        let signature = Attributes::new(text(token)?).bytes("v=", "signature")?;
        (Secret::new(signature) == self.0).then_some(()).ok_or(LoginError::WrongServer)
    }
}
