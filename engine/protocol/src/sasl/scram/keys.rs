//! From a password to what a server stores of it.

use std::ops::RangeInclusive;

use ring::{digest, hmac};

use crate::sasl::Secret;

/// The iterations that a credential may have, as in Kafka.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16384;

/// The hash function of a SCRAM mechanism, numbered as in the credential APIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(i8)]
pub enum Hash {
    /// SCRAM-SHA-256.
    Sha256 = 1,
    /// SCRAM-SHA-512.
    Sha512 = 2,
}

impl Hash {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    /// The one with this number.
    pub fn from_wire(number: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|&it| it as i8 == number)
    }

    /// The bytes in a digest, and so in a salted password.
    pub fn size(self) -> usize {
        self.hmac().digest_algorithm().output_len()
    }

    fn hmac(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }

    pub(super) fn sign(self, key: &Secret, message: &str) -> Secret {
        let key = hmac::Key::new(self.hmac(), key.expose());
        Secret::new(hmac::sign(&key, message.as_bytes()))
    }

    pub(super) fn digest(self, bytes: &[u8]) -> Secret {
        Secret::new(digest::digest(self.hmac().digest_algorithm(), bytes))
    }

    pub(super) fn client_key(self, salted_password: &Secret) -> Secret {
        self.sign(salted_password, "Client Key")
    }
}

/// What a server keeps of a password. It can check a login, but is not enough to make one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    /// Its mechanism.
    pub hash: Hash,
    /// Not secret: it is sent to anyone who names the user.
    pub salt: Vec<u8>,
    /// How much work a guess at the password takes.
    pub iterations: u32,
    /// Checks the client's proof.
    pub stored_key: Secret,
    /// Makes the server's signature.
    pub server_key: Secret,
}

impl Credential {
    /// The credential for what a [`Derivation`] with the same parameters gave.
    pub fn new(hash: Hash, salt: &[u8], iterations: u32, salted_password: &Secret) -> Self {
        Self {
            hash,
            salt: salt.into(),
            iterations,
            stored_key: hash.digest(hash.client_key(salted_password).expose()),
            server_key: hash.sign(salted_password, "Server Key"),
        }
    }

    /// A credential for a `user` who does not exist. It looks like this real one, is the same each
    /// time, and no password matches it. So a challenge does not tell which users exist.
    pub fn decoy(&self, user: &str, hash: Hash) -> Self {
        const ALPHABET: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";
        // No message that this key signs in a SCRAM exchange starts with "decoy".
        let block = |number: usize| hash.sign(&self.server_key, &format!("decoy {number} {user}"));
        let bytes = (1..).flat_map(|number| block(number).expose().to_vec());
        let mut salt = Vec::from_iter(bytes.take(self.salt.len()));
        // Kafka's tools write a salt in base 36.
        if self.salt.iter().all(|byte| ALPHABET.contains(byte)) {
            salt.iter_mut().for_each(|byte| *byte = ALPHABET[usize::from(*byte) % 36]);
        }
        Self::new(hash, &salt, self.iterations, &block(0))
    }

    /// Starts to salt `password` as this credential's was.
    pub fn derive(&self, password: &Secret) -> Derivation {
        Derivation::new(self.hash, password, &self.salt, self.iterations)
    }

    /// Whether [`Credential::derive`] was given the right password.
    pub fn matches(&self, salted_password: &Secret) -> bool {
        let client_key = self.hash.client_key(salted_password);
        self.hash.digest(client_key.expose()) == self.stored_key
    }
}

/// The salting of a password (PBKDF2). It takes milliseconds, so it can be done in steps.
pub struct Derivation {
    key: hmac::Key,
    last: hmac::Tag,
    sum: Vec<u8>,
    left: u32,
}

impl Derivation {
    /// Does the first iteration.
    pub fn new(hash: Hash, password: &Secret, salt: &[u8], iterations: u32) -> Self {
        let key = hmac::Key::new(hash.hmac(), password.expose());
        let last = hmac::sign(&key, &[salt, &1_u32.to_be_bytes()].concat());
        Self { sum: last.as_ref().into(), left: iterations.saturating_sub(1), key, last }
    }

    /// Does up to `iterations` more, and gives the salted password once all are done.
    pub fn advance(&mut self, iterations: u32) -> Option<Secret> {
        let iterations = iterations.min(self.left);
        for _ in 0..iterations {
            self.last = hmac::sign(&self.key, self.last.as_ref());
            for (sum, byte) in self.sum.iter_mut().zip(self.last.as_ref()) {
                *sum ^= byte;
            }
        }
        self.left -= iterations;
        (self.left == 0).then(|| Secret::new(&self.sum))
    }

    /// Does all the rest, and gives the salted password.
    pub fn finish(mut self) -> Secret {
        self.advance(u32::MAX).expect("no more can be left")
    }
}
