//! The secrets with which a node accepts its peers. They change while the node runs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, RwLock};

use skidway_security::Secret;

/// The secret in use and, during a rotation, the next one. Clones see each other's changes.
#[derive(Clone, Debug)]
pub struct PeerSecrets(Arc<RwLock<Vec<PeerSecret>>>);

/// One of a node's secrets. A connection keeps the one that opened it, and ends once that is retired.
#[derive(Clone, Debug)]
pub struct PeerSecret {
    /// What nodes sign each other's challenges with.
    pub key: Secret,
    is_retired: Arc<AtomicBool>,
}

impl PeerSecret {
    /// Whether the node has stopped accepting it.
    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed)
    }
}

impl PeerSecrets {
    /// Accepts `current` and `next`.
    pub fn new(current: Secret, next: Option<Secret>) -> Self {
        let secrets = Self(Arc::default());
        secrets.replace(current, next);
        secrets
    }

    /// From now on accepts `current` and `next`, and retires any other.
    pub fn replace(&self, current: Secret, next: Option<Secret>) {
        let mut accepted = self.0.write().expect("a panic ends the process");
        let mut earlier = std::mem::take(&mut *accepted);
        let next = next.filter(|next| *next != current);
        for key in [current].into_iter().chain(next) {
            let kept = earlier.iter().position(|it| it.key == key).map(|at| earlier.remove(at));
            accepted.push(kept.unwrap_or_else(|| PeerSecret { key, is_retired: Arc::default() }));
        }
        earlier.iter().for_each(|secret| secret.is_retired.store(true, Relaxed));
    }

    /// One or two, the current one first.
    pub fn accepted(&self) -> Vec<PeerSecret> {
        self.0.read().expect("a panic ends the process").clone()
    }
}

/// Equal if one is a clone of the other.
impl PartialEq for PeerSecrets {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for PeerSecrets {}
