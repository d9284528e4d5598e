//! Keeping a flood of refused changes from filling the log.

use std::cell::RefCell;
use std::collections::BTreeMap;

use skidway_host::Instant;
use skidway_shard::LogRateLimit;

use super::AUDIT_TARGET;
use super::outcome::Outcome;

/// How many kinds of refusal a summary tells apart.
const MAX_KINDS: usize = 16;

/// A principal, an action and its outcome.
type Kind = (String, &'static str, Outcome);

/// Admits a shard's refusals at a limited rate, and counts the others.
#[derive(Default)]
pub(crate) struct RefusalLimit {
    limit: LogRateLimit,
    counted: RefCell<BTreeMap<Kind, u64>>,
}

impl RefusalLimit {
    /// Whether this refusal gets a line of its own.
    pub(super) fn admit(
        &self,
        now: Instant,
        principal: &str,
        action: &'static str,
        outcome: Outcome,
    ) -> bool {
        if self.limit.has_room(now) {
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
