//! Keeping a flood of refused changes from filling the log.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::FxBuildHasher;
use skidway_host::Instant;
use skidway_shard::LogRateLimit;

use super::AUDIT_TARGET;
use super::outcome::Outcome;

/// How many kinds of refusal a summary tells apart.
const MAX_KINDS: usize = 16;

/// What a client keeps retrying gets a line this often, for up to this many resources at a time.
const REPEAT_INTERVAL: Duration = Duration::from_secs(3600);
const MAX_REPEATED: usize = 256;

/// A principal, an action and its outcome.
type Kind = (String, &'static str, Outcome);

/// Admits a shard's refusals at a limited rate, and counts the others.
#[derive(Default)]
pub(crate) struct RefusalLimit {
    limit: LogRateLimit,
    counted: RefCell<BTreeMap<Kind, u64>>,
    /// Hashes of the retried refusals that have had a line, and when, the oldest first.
    logged: RefCell<VecDeque<(u64, Instant)>>,
}

impl RefusalLimit {
    /// Whether this refusal gets a line of its own. `retried` is its resource and error code, if
    /// clients retry it without end: their lines would bury who deleted the topic that they want.
    pub(super) fn admit(
        &self,
        now: Instant,
        (principal, action, outcome): (&str, &'static str, Outcome),
        retried: Option<(&str, i16)>,
    ) -> bool {
        let hash = retried.map(|retried| FxBuildHasher.hash_one((principal, action, retried)));
        let mut logged = self.logged.borrow_mut();
        while logged.pop_front_if(|it| now >= it.1 + REPEAT_INTERVAL).is_some() {}
        if hash.is_some_and(|hash| logged.iter().any(|it| it.0 == hash)) {
            self.limit.count_dropped(now);
        } else if self.limit.has_room(now) {
            logged.extend(hash.map(|hash| (hash, now)));
            if logged.len() > MAX_REPEATED {
                logged.pop_front();
            }
            return true;
        }
        let (kind, mut counted) = ((principal.into(), action, outcome), self.counted.borrow_mut());
        if counted.len() < MAX_KINDS || counted.contains_key(&kind) {
            *counted.entry(kind).or_default() += 1;
        }
        false
    }

    /// Logs what was counted, if that is due by `now`.
    pub(crate) fn summarize(&self, now: Instant) {
        let Some(mut others) = self.limit.take_dropped(now) else {
            return;
        };
        const MESSAGE: &str = "audit: too many failed changes to log each";
        for ((principal, action, outcome), count) in self.counted.take() {
            others -= count;
            let (principal, outcome) = (principal.as_str(), outcome.name());
            tracing::warn!(target: AUDIT_TARGET, count, action, outcome, principal, "{MESSAGE}");
        }
        if others > 0 {
            tracing::warn!(target: AUDIT_TARGET, count = others, "{MESSAGE}");
        }
    }
}
