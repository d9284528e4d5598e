//! Users, and the SCRAM credentials that a cluster keeps for them.

use skidway_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use skidway_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use skidway_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};
use skidway_protocol::sasl::Secret;
use skidway_protocol::sasl::scram::{Derivation, Hash, ITERATIONS};

use super::{Admin, check, only};
use crate::config::require;
use crate::login::check_pair;
use crate::types::text;
use crate::{Error, ErrorKind, Mechanism, Result};

/// A user who can log in with a password.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct User {
    /// The name. In an ACL, put `User:` before it.
    pub name: String,
    /// One for each SCRAM mechanism that the user can log in with.
    pub credentials: Vec<Credential>,
}

/// The parameters of a stored password.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credential {
    /// The mechanism that it is for.
    pub mechanism: Mechanism,
    /// The number of PBKDF2 iterations.
    pub iterations: u32,
}

/// A user to create, or to give a new password. Its `Debug` output hides the password.
#[derive(Clone, Debug)]
pub struct NewUser {
    name: String,
    password: Secret,
    only: Option<Mechanism>,
    iterations: u32,
}

impl NewUser {
    /// A user who can log in with either SCRAM mechanism. Skidway checks `PLAIN` against those too.
    pub fn new(name: impl Into<String>, password: impl AsRef<str>) -> Self {
        let password = Secret::new(password.as_ref());
        Self { name: name.into(), password, only: None, iterations: *ITERATIONS.start() }
    }

    /// Gives the user a credential for just this one of the SCRAM mechanisms.
    #[must_use]
    pub fn only(mut self, mechanism: Mechanism) -> Self {
        self.only = Some(mechanism);
        self
    }

    /// The number of PBKDF2 iterations, from 4,096, the default, to 16,384.
    #[must_use]
    pub fn iterations(mut self, iterations: u32) -> Self {
        self.iterations = iterations;
        self
    }

    fn check(&self) -> Result<()> {
        check_pair(&self.name, &self.password)?;
        let (least, most) = ITERATIONS.into_inner();
        let reason = format_args!("the iterations must be from {least} to {most}");
        require(ITERATIONS.contains(&self.iterations), reason)?;
        let is_scram = self.only.is_none_or(|it| it.scram().is_some());
        require(is_scram, "only the SCRAM mechanisms have credentials")
    }
}

impl User {
    fn read(it: &DescribeUserScramCredentialsResult) -> Result<Self> {
        let name = it.user.to_string();
        check(it.error_code, &it.error_message).map_err(about(&name))?;
        let mut credentials = Vec::from_iter(it.credential_infos.iter().flat_map(Credential::read));
        credentials.sort_by_key(|it| it.mechanism);
        Ok(Self { name, credentials })
    }
}

impl Credential {
    /// None for a mechanism that is newer than this client.
    fn read(info: &CredentialInfo) -> Option<Self> {
        let hash = Hash::from_wire(info.mechanism)?;
        Some(Self {
            mechanism: Mechanism::ALL.into_iter().find(|it| it.scram() == Some(hash))?,
            iterations: info.iterations.try_into().unwrap_or(0),
        })
    }
}

impl Admin {
    /// The users who have a password, in order of name.
    pub async fn users(&self) -> Result<Vec<User>> {
        let request = DescribeUserScramCredentialsRequest::default().with_users(None);
        let results = self.call(0..=0, request, |reply| {
            check(reply.error_code, &reply.error_message).map(|()| reply.results)
        });
        let results = results.await.map_err(|it| it.context("listing users"))?;
        let mut users = results.iter().map(User::read).collect::<Result<Vec<_>>>()?;
        users.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(users)
    }

    /// Creates a user, or replaces all of a user's credentials, so that no earlier password works.
    /// Only the salted password is sent, but that is enough to log in with.
    ///
    /// Kafka takes one credential per request, so after a failure the other may be unchanged.
    pub async fn set_user(&self, user: &NewUser) -> Result<()> {
        user.check()?;
        let is_wanted = |hash: &Hash| user.only.is_none_or(|it| it.scram() == Some(*hash));
        let (wanted, unwanted): (Vec<_>, Vec<_>) = Hash::ALL.into_iter().partition(is_wanted);
        for hash in wanted {
            let salt = self.client.nonce()?;
            let derivation = Derivation::new(hash, &user.password, &salt, user.iterations);
            let salted = self.client.salt(derivation).await;
            let upsertion = ScramCredentialUpsertion::default()
                .with_name(text(&user.name))
                .with_mechanism(hash as i8)
                .with_iterations(user.iterations as i32)
                .with_salt(salt.to_vec().into())
                .with_salted_password(salted.expose().to_vec().into());
            let request = AlterUserScramCredentialsRequest::default();
            self.alter_user(&user.name, request.with_upsertions(vec![upsertion])).await?;
        }
        for hash in unwanted {
            self.delete_credential(&user.name, hash).await?;
        }
        Ok(())
    }

    /// Removes all of a user's credentials. The user's ACLs stay. Skidway closes the user's
    /// connections, while Kafka leaves them open until their sessions end.
    pub async fn delete_user(&self, name: &str) -> Result<()> {
        let mut existed = false;
        for hash in Hash::ALL {
            existed |= self.delete_credential(name, hash).await?;
        }
        let absent = || Error::new(ErrorKind::NotFound, format!("there is no user {name:?}"));
        existed.then_some(()).ok_or_else(absent)
    }

    /// Returns whether the credential existed.
    async fn delete_credential(&self, name: &str, hash: Hash) -> Result<bool> {
        let deletion =
            ScramCredentialDeletion::default().with_name(text(name)).with_mechanism(hash as i8);
        let request = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
        match self.alter_user(name, request).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            deleted => deleted.map(|()| true),
        }
    }

    async fn alter_user(
        &self,
        name: &str,
        request: AlterUserScramCredentialsRequest,
    ) -> Result<()> {
        let altered = self.call(0..=0, request, |response| {
            only(response.results).and_then(|it| check(it.error_code, &it.error_message))
        });
        altered.await.map_err(about(name))
    }
}

fn about(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("user {name:?}"))
}
