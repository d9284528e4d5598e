//! Following the files of the peer secret while the node runs.
//!
//! A rotation has two steps, each done on all nodes before the next. The new secret is put in
//! `FILE.next`, and the node accepts both. Then that file is moved over `FILE`, and the node retires
//! the old secret.

use std::time::Duration;
use std::{io, thread};

use skidway_security::Secret;
use skidway_settings::{PeerSecrets, Settings};
use tracing::{info, warn};

use super::PeerFiles;

const INTERVAL: Duration = Duration::from_millis(500);

/// Starts the thread that rereads the files, if the node has a peer secret.
pub(crate) fn follow_in_background(settings: &Settings) -> io::Result<()> {
    let Some((path, secrets)) =
        settings.peer_secret_file.clone().zip(settings.secrets().peer.clone())
    else {
        return Ok(());
    };
    let mut rotation = Rotation::new(secrets);
    if rotation.next.is_some() {
        Change::Began.log(&path);
    }
    let follow = move || {
        let (mut seen, mut handled) = (None, None);
        loop {
            thread::sleep(INTERVAL);
            let files = PeerFiles::read(&path).map_err(|error| error.to_string());
            // A file that is being written must not pass for another secret.
            let is_settled = seen.replace(files.clone()).as_ref() == Some(&files);
            if !is_settled || handled == seen {
                continue;
            }
            handled.clone_from(&seen);
            match files {
                Ok(files) => rotation.follow(files).iter().for_each(|change| change.log(&path)),
                Err(error) => warn!("{error}; the node keeps the peer secrets that it has"),
            }
        }
    };
    thread::Builder::new().name("peer-secret".into()).spawn(follow).map(drop)
}

/// Decides which secrets the node accepts.
struct Rotation {
    secrets: PeerSecrets,
    current: Secret,
    /// The one that is accepted beside it.
    next: Option<Secret>,
    /// What `FILE.next` last held. Only that may take the current one's place.
    announced: Option<Secret>,
}

#[derive(Debug, PartialEq, Eq)]
enum Change {
    Began,
    Finished,
    Cancelled,
    /// The first step was left out, so other nodes may have only the old secret.
    Unannounced,
}

impl Rotation {
    fn new(secrets: PeerSecrets) -> Self {
        let mut keys = secrets.accepted().into_iter().map(|secret| secret.key);
        let (current, next) = (keys.next().expect("there is at least one"), keys.next());
        Self { secrets, current, announced: next.clone(), next }
    }

    fn follow(&mut self, files: PeerFiles) -> Vec<Change> {
        let mut changes = Vec::new();
        let is_announced = [&self.announced, &files.next].contains(&&Some(files.current.clone()));
        if files.current != self.current && is_announced {
            (self.current, self.next, self.announced) = (files.current.clone(), None, None);
            changes.push(Change::Finished);
        }
        let (next, change) = if files.current == self.current {
            let next = files.next.filter(|next| *next != self.current);
            self.announced = next.clone().or(self.announced.take());
            let change = if next.is_some() { Change::Began } else { Change::Cancelled };
            (next, change)
        } else {
            (Some(files.current), Change::Unannounced)
        };
        changes.extend((next != self.next).then_some(change));
        self.next = next;
        self.secrets.replace(self.current.clone(), self.next.clone());
        changes
    }
}

impl Change {
    fn log(&self, path: &str) {
        match self {
            Self::Began => info!("the peer port also accepts the next secret, from {path}.next"),
            Self::Finished => info!("the peer port no longer accepts the old secret"),
            Self::Cancelled => info!("the peer port no longer accepts the next secret"),
            Self::Unannounced => warn!(
                "{path} holds a secret that was never in {path}.next, so the peer port accepts \
                 both it and the old one. Once every node has the new secret, restart the nodes \
                 one at a time"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Change::*;
    use super::*;

    /// The two files, and what is then logged and accepted.
    type Step<'a> = (&'a str, Option<&'a str>, &'a [Change], &'a [&'a str]);

    /// Starts with the secret `a`.
    fn check(steps: &[Step]) {
        let secrets = PeerSecrets::new(Secret::new("a"), None);
        let (first, mut rotation) = (secrets.accepted().remove(0), Rotation::new(secrets.clone()));
        for &(current, next, changes, accepted) in steps {
            let files = PeerFiles { current: Secret::new(current), next: next.map(Secret::new) };
            assert_eq!(rotation.follow(files), changes);
            let keys = Vec::from_iter(secrets.accepted().into_iter().map(|it| it.key));
            assert_eq!(keys, Vec::from_iter(accepted.iter().map(Secret::new)));
            assert_eq!(first.is_retired(), !accepted.contains(&"a"));
        }
    }

    #[test]
    fn the_old_secret_is_retired_once_the_next_has_taken_its_place() {
        check(&[
            ("a", None, &[], &["a"]),
            ("a", Some("b"), &[Began], &["a", "b"]),
            ("b", None, &[Finished], &["b"]),
            ("b", Some("c"), &[Began], &["b", "c"]),
            ("c", Some("c"), &[Finished], &["c"]),
            ("c", None, &[], &["c"]),
            ("c", Some("d"), &[Began], &["c", "d"]),
            ("d", Some("e"), &[Finished, Began], &["d", "e"]),
        ]);
    }

    #[test]
    fn removing_the_next_secret_cancels_a_rotation() {
        check(&[("a", Some("b"), &[Began], &["a", "b"]), ("a", None, &[Cancelled], &["a"])]);
    }

    #[test]
    fn a_secret_that_is_overwritten_does_not_cut_the_node_off() {
        check(&[
            ("b", None, &[Unannounced], &["a", "b"]),
            ("c", None, &[Unannounced], &["a", "c"]),
            ("a", None, &[Cancelled], &["a"]),
            ("b", None, &[Unannounced], &["a", "b"]),
            ("b", Some("b"), &[Finished], &["b"]),
        ]);
    }
}
