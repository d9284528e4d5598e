//! Checking passwords against the cluster's SCRAM credentials, at a limited rate however many
//! requests come.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use ring::hmac;
use ring::rand::SystemRandom;
use skidway_security::Secret;
use skidway_security::scram::Credential;
use tokio::sync::Mutex;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

/// How long a failed check takes, for any user and whether or not that user exists.
const FAILURE_DELAY: Duration = Duration::from_millis(100);
const ITERATIONS_PER_YIELD: u32 = 128;
const MAX_CACHED_LOGINS: usize = 1024;

pub(super) struct Passwords {
    /// Locked during a check. It holds the earliest time at which the next may start.
    next_check: Mutex<Instant>,
    /// The logins that succeeded, so that scrapers and open pages neither hash again nor wait
    /// behind a flood of guesses. The key includes the address, so that a wrong guess from
    /// elsewhere removes no entry.
    cache: RefCell<HashMap<(IpAddr, String), (Credential, hmac::Tag)>>,
    key: hmac::Key,
}

impl Passwords {
    pub(super) fn new() -> Self {
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new());
        Self {
            next_check: Mutex::new(Instant::now()),
            cache: RefCell::default(),
            key: key.expect("the kernel has random numbers"),
        }
    }

    /// Whether `password` is that of one of the `credentials`, which are those of `user`.
    pub(super) async fn check(
        &self,
        (ip, user): (IpAddr, &str),
        password: &Secret,
        credentials: &[Credential],
    ) -> bool {
        let login = (ip, user.to_owned());
        // A wrong guess removes the entry, or guesses could be tried against it at any speed.
        let known = self.cache.borrow_mut().remove(&login);
        let known = known.filter(|(credential, tag)| {
            credentials.contains(credential)
                && hmac::verify(&self.key, password.expose(), tag.as_ref()).is_ok()
        });
        let matching = match known {
            Some((credential, _)) => Some(credential),
            None => self.find_matching(password, credentials).await,
        };
        let Some(credential) = matching else {
            return false;
        };
        let tag = hmac::sign(&self.key, password.expose());
        let mut cache = self.cache.borrow_mut();
        if cache.len() == MAX_CACHED_LOGINS {
            cache.clear();
        }
        cache.insert(login, (credential, tag));
        true
    }

    async fn find_matching(&self, password: &Secret, all: &[Credential]) -> Option<Credential> {
        let mut next = self.next_check.lock().await;
        sleep_until(*next).await;
        // Set first, so that the delay also holds if this connection is closed.
        *next = Instant::now() + FAILURE_DELAY;
        for credential in all {
            let mut derivation = credential.derive(password);
            let salted = loop {
                match derivation.advance(ITERATIONS_PER_YIELD) {
                    Some(salted) => break salted,
                    None => yield_now().await,
                }
            };
            if credential.matches(&salted) {
                *next = Instant::now();
                return Some(credential.clone());
            }
        }
        sleep_until(*next).await;
        None
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use futures::FutureExt;
    use futures::future::join_all;
    use skidway_security::scram::{Derivation, Hash};

    use super::*;

    const ALICE: (IpAddr, &str) = (IpAddr::V4(Ipv4Addr::LOCALHOST), "alice");

    fn credential(password: &Secret) -> [Credential; 1] {
        let salted = Derivation::new(Hash::Sha256, password, b"salt", 300).finish();
        [Credential::new(Hash::Sha256, b"salt", 300, &salted)]
    }

    #[tokio::test]
    async fn a_right_password_is_remembered_until_it_changes_or_someone_guesses() {
        let (right, wrong) = (Secret::new("right"), Secret::new("wrong"));
        let (passwords, credentials) = (Passwords::new(), credential(&right));
        let at_once = |password| passwords.check(ALICE, password, &credentials).now_or_never();
        assert_eq!(at_once(&right), None);
        assert!(passwords.check(ALICE, &right, &credentials).await);
        assert_eq!(at_once(&right), Some(true));
        assert_eq!([at_once(&wrong), at_once(&right)], [None, None]);

        assert!(passwords.check(ALICE, &right, &credentials).await);
        assert!(!passwords.check(ALICE, &right, &credential(&wrong)).await);
    }

    #[tokio::test]
    async fn wrong_passwords_are_checked_one_after_the_other() {
        let (passwords, wrong, start) = (Passwords::new(), Secret::new("wrong"), Instant::now());
        let credentials = credential(&Secret::new("right"));
        let users = [&credentials[..], &[], &credentials];
        let results = join_all(users.map(|it| passwords.check(ALICE, &wrong, it))).await;
        assert_eq!(results, [false; 3]);
        assert!(start.elapsed() >= 3 * FAILURE_DELAY);
    }
}
