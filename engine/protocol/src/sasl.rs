//! The SASL mechanisms, for both ends of a login. None of it does I/O or generates random numbers.
//!
//! Read [`Mechanism`] first, then [`Plain`] and [`scram`].

pub mod scram;
mod secret;

use std::fmt;

use self::scram::Hash;
pub use self::secret::Secret;

/// A way to log in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mechanism {
    /// The password is sent as it is (RFC 4616).
    Plain,
    /// Each side proves that it knows the password (RFC 5802).
    Scram(Hash),
}

impl Mechanism {
    /// Every one.
    pub const ALL: [Self; 3] = [Self::Plain, Self::Scram(Hash::Sha256), Self::Scram(Hash::Sha512)];

    /// Its name in settings and on the wire.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Hash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Hash::Sha512) => "SCRAM-SHA-512",
        }
    }

    /// The one that has exactly this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name() == name)
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Why a login failed. No message quotes the other side, whose bytes may be a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    /// A message breaks the mechanism's rules in the named part.
    #[error("a SASL message has a bad {0}")]
    Malformed(&'static str),
    /// The client wants to act as somebody else.
    #[error("the authorization id differs from the user name")]
    OtherIdentity,
    /// There is no such user, or the password is not theirs.
    #[error("invalid user name or password")]
    WrongCredentials,
    /// The server can't prove that it has the user's credential.
    #[error("the server's signature is wrong")]
    WrongServer,
}

/// The one message of PLAIN.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plain {
    /// Whom the client claims to be.
    pub user: String,
    /// Its password.
    pub password: Secret,
}

impl Plain {
    /// Reads a client's message.
    pub fn parse(token: &[u8]) -> Result<Self, LoginError> {
        let parts: Vec<_> = token.splitn(4, |&byte| byte == 0).collect();
        let [acting_as, user @ [_, ..], password @ [_, ..]] = parts[..] else {
            return Err(LoginError::Malformed("user name or password"));
        };
        if !acting_as.is_empty() && acting_as != user {
            return Err(LoginError::OtherIdentity);
        }
        let user = str::from_utf8(user).or(Err(LoginError::Malformed("user name")))?;
        Ok(Self { user: user.into(), password: Secret::new(password) })
    }

    /// The message as it is sent.
    pub fn encode(&self) -> Vec<u8> {
        [b"\0", self.user.as_bytes(), b"\0", self.password.expose()].concat()
    }
}
