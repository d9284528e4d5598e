//! The user that a client logs in as, and the SASL mechanism.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skidway_protocol::sasl::scram::{Derivation, Hash, Nonce, ServerChallenge};
use skidway_protocol::sasl::{self, Secret};

use crate::client::Client;
use crate::config::require;
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

/// Salting a password takes milliseconds, so it pauses after this many of its iterations.
const ITERATIONS_PER_TURN: u32 = 512;
/// A plain yield would run the driver again at once, before the executor's other tasks.
const PAUSE: Duration = Duration::from_micros(200);

/// A SASL mechanism. It is shown and parsed by Kafka's names, such as `SCRAM-SHA-256`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Mechanism {
    /// Sends the password unencrypted, so use TLS too.
    Plain,
    /// Client and broker each prove that they know the password, without sending it.
    ScramSha256,
    /// Like `ScramSha256`, with SHA-512.
    ScramSha512,
}

impl Mechanism {
    pub(crate) const ALL: [Self; 3] = [Self::Plain, Self::ScramSha256, Self::ScramSha512];

    /// Its hash function, if it is a SCRAM mechanism.
    pub(crate) fn scram(self) -> Option<Hash> {
        match self {
            Self::Plain => None,
            Self::ScramSha256 => Some(Hash::Sha256),
            Self::ScramSha512 => Some(Hash::Sha512),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        let scram = self.scram().map(sasl::Mechanism::Scram);
        scram.unwrap_or(sasl::Mechanism::Plain).name()
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Mechanism {
    type Err = Error;

    /// Ignores case.
    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name));
        let reason = "the mechanism must be PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512";
        found.ok_or_else(|| Error::new(ErrorKind::InvalidInput, reason))
    }
}

/// A user and a password, for a builder's `login`. Its `Debug` output leaves the password out.
///
/// ```no_run
/// use skidway_client::{Login, Mechanism, Producer, Tls};
///
/// # async fn example(password: String) -> skidway_client::Result<()> {
/// let producer = Producer::builder("broker.example.com:9093")
///     .tls(Tls::trusting_system()?)
///     .login(Login::new(Mechanism::ScramSha256, "billing", password))
///     .connect()
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Login {
    pub(crate) mechanism: Mechanism,
    pub(crate) user: String,
    pub(crate) password: Secret,
    /// Cached, since every broker sends the same salt until the user's credential is replaced.
    last_salted: Arc<Mutex<Option<Salted>>>,
}

#[derive(Clone)]
struct Salted {
    salt: Vec<u8>,
    iterations: u32,
    password: Secret,
}

impl Login {
    /// As in Kafka, the name and the password are used as they are, with no Unicode normalisation.
    pub fn new(mechanism: Mechanism, user: impl Into<String>, password: impl AsRef<str>) -> Self {
        let password = Secret::new(password.as_ref());
        Self { mechanism, user: user.into(), password, last_salted: Arc::default() }
    }

    /// The password, salted with the parameters in `challenge`.
    pub(crate) async fn salted(&self, client: &Client, challenge: &ServerChallenge) -> Secret {
        let (salt, iterations) = challenge.parameters();
        let last = lock(&self.last_salted).clone();
        if let Some(last) = last.filter(|it| it.salt == salt && it.iterations == iterations) {
            return last.password;
        }
        let password = client.salt(challenge.derive(&self.password)).await;
        *lock(&self.last_salted) =
            Some(Salted { salt: salt.into(), iterations, password: password.clone() });
        password
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login")
            .field("mechanism", &self.mechanism)
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

/// Rejects a name or a password that SASL's messages cannot carry.
pub(crate) fn check_pair(user: &str, password: &Secret) -> Result<()> {
    for (what, bytes) in [("user name", user.as_bytes()), ("password", password.expose())] {
        require(!bytes.is_empty(), format_args!("the {what} is empty"))?;
        require(!bytes.contains(&0), format_args!("the {what} contains a NUL"))?;
    }
    Ok(())
}

impl Client {
    /// Cryptographically random bytes.
    pub(crate) fn nonce(&self) -> Result<Nonce> {
        let mut nonce = Nonce::default();
        (self.0.entropy)(&self.0.scheduler, &mut nonce).map(|()| nonce)
    }

    /// Finishes `derivation` a little at a time.
    pub(crate) async fn salt(&self, mut derivation: Derivation) -> Secret {
        loop {
            if let Some(salted) = derivation.advance(ITERATIONS_PER_TURN) {
                return salted;
            }
            self.sleep(PAUSE).await;
        }
    }
}
