//! The latest events, in bounded memory.
//!
//! The audit trail has a budget of its own. Within a budget, the kind of event that takes the most
//! loses its oldest. So a flood pushes out only its like, and the one deletion of a topic stays.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use skidway_report::events::EventReport;

const ORDINARY_BYTES: usize = 1 << 20;
const AUDIT_BYTES: usize = 4 << 20;

pub(super) struct RecentEvents {
    ordinary: EventsByKind,
    audit: EventsByKind,
    /// How many events there have been. It orders those of one millisecond.
    count: u64,
}

struct EventsByKind {
    kinds: BTreeMap<String, Kind>,
    bytes: usize,
    max_bytes: usize,
}

#[derive(Default)]
struct Kind {
    /// The oldest first, each with its number.
    events: VecDeque<(u64, Arc<EventReport>)>,
    bytes: usize,
}

impl RecentEvents {
    pub(super) const fn new() -> Self {
        const fn within(max_bytes: usize) -> EventsByKind {
            EventsByKind { kinds: BTreeMap::new(), bytes: 0, max_bytes }
        }
        Self { ordinary: within(ORDINARY_BYTES), audit: within(AUDIT_BYTES), count: 0 }
    }

    /// No client may choose `kind`.
    pub(super) fn push(&mut self, kind: String, event: EventReport) {
        self.count += 1;
        let list = if event.is_audit { &mut self.audit } else { &mut self.ordinary };
        list.push(kind, self.count, event);
    }

    /// All of them, each with a number that is higher for a later one.
    pub(super) fn numbered(&self) -> Vec<(u64, Arc<EventReport>)> {
        let kinds = self.ordinary.kinds.values().chain(self.audit.kinds.values());
        kinds.flat_map(|kind| &kind.events).cloned().collect()
    }
}

impl EventsByKind {
    fn push(&mut self, kind: String, number: u64, event: EventReport) {
        let (kind, bytes) = (self.kinds.entry(kind).or_default(), size(&event));
        kind.events.push_back((number, Arc::new(event)));
        kind.bytes += bytes;
        self.bytes += bytes;
        while self.bytes > self.max_bytes
            && let Some(largest) = self.kinds.values_mut().max_by_key(|kind| kind.bytes)
            && let Some((_, oldest)) = largest.events.pop_front()
        {
            largest.bytes -= size(&oldest);
            self.bytes -= size(&oldest);
            largest.events.shrink_to(2 * largest.events.len());
        }
    }
}

fn size(event: &EventReport) -> usize {
    let field = |it: &(String, String)| size_of_val(it) + it.0.len() + it.1.len();
    size_of_val(event) + event.message.len() + event.fields.iter().map(field).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_stays_within_its_budget_and_pushes_out_only_its_like() {
        let mut recent = RecentEvents::new();
        let mut push = |kind: &str, is_audit, message: String| {
            recent.push(kind.into(), EventReport { is_audit, message, ..EventReport::default() });
        };
        push("deletion", true, "deleted".into());
        push("election", false, "elected".into());
        for count in 0..10_000 {
            push("commit", true, format!("{count:>1000}"));
            push("connection", false, format!("{count:>1000}"));
        }
        let mut kept = recent.numbered();
        kept.sort_by_key(|it| it.0);
        let messages = Vec::from_iter(kept.iter().map(|it| it.1.message.trim()));
        assert_eq!(messages[..2], ["deleted", "elected"]);
        assert_eq!(messages[messages.len() - 2..], ["9999", "9999"]);
        let bytes: usize = kept.iter().map(|it| size(&it.1)).sum();
        assert!((AUDIT_BYTES..=AUDIT_BYTES + ORDINARY_BYTES).contains(&bytes));
    }
}
