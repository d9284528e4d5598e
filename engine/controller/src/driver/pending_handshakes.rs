//! The limits on callers that have yet to be admitted.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

/// Callers from addresses at which no node is known. One more is hung up on.
const MAX_STRANGERS: usize = 256;
/// So that one machine, which needs no secret to call, cannot keep the others out.
const MAX_STRANGERS_AN_ADDRESS: usize = MAX_STRANGERS / 2;
/// All of a node's shards may call at once, each twice.
const MAX_CALLERS_A_NODE: usize = 512;
const MAX_KNOWN_ADDRESSES: usize = 1024;

#[derive(Default)]
pub(crate) struct PendingHandshakes {
    by_address: BTreeMap<IpAddr, usize>,
    strangers: usize,
    /// Where callers that were admitted came from.
    known: BTreeSet<IpAddr>,
}

/// A caller that counts, until it is given to [`PendingHandshakes::leave`].
pub(crate) struct PendingCaller {
    ip: IpAddr,
    is_stranger: bool,
}

impl PendingHandshakes {
    /// Counts a caller, if there is room. `is_registered` says whether a broker has its address.
    pub(crate) fn enter(
        &mut self,
        ip: IpAddr,
        is_registered: impl FnOnce() -> bool,
    ) -> Option<PendingCaller> {
        let is_stranger = !self.known.contains(&ip) && !is_registered();
        let alike = self.by_address.get(&ip).copied().unwrap_or(0);
        let has_room = if is_stranger {
            self.strangers < MAX_STRANGERS && alike < MAX_STRANGERS_AN_ADDRESS
        } else {
            alike < MAX_CALLERS_A_NODE
        };
        has_room.then(|| {
            self.by_address.insert(ip, alike + 1);
            self.strangers += usize::from(is_stranger);
            PendingCaller { ip, is_stranger }
        })
    }

    pub(crate) fn leave(&mut self, caller: PendingCaller, was_admitted: bool) {
        let PendingCaller { ip, is_stranger } = caller;
        self.strangers -= usize::from(is_stranger);
        let alike = self.by_address.remove(&ip).expect("it has entered");
        if alike > 1 {
            self.by_address.insert(ip, alike - 1);
        }
        if was_admitted && self.known.insert(ip) && self.known.len() > MAX_KNOWN_ADDRESSES {
            self.known = BTreeSet::from([ip]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(pending: &mut PendingHandshakes, host: u8, times: usize) -> Vec<PendingCaller> {
        (0..times).filter_map(|_| pending.enter([127, 0, 0, host].into(), || false)).collect()
    }

    #[test]
    fn silent_callers_from_one_address_leave_room_for_others() {
        let pending = &mut PendingHandshakes::default();
        let mut silent = call(pending, 1, 1000);
        assert_eq!(silent.len(), MAX_STRANGERS_AN_ADDRESS);
        assert_eq!(call(pending, 2, 1).len(), 1);
        pending.leave(silent.remove(0), false);
        assert_eq!(call(pending, 1, 2).len(), 1);
    }

    #[test]
    fn all_shards_of_many_nodes_may_call_at_once_beside_a_flood_of_strangers() {
        let pending = &mut PendingHandshakes::default();
        for host in 1..=30 {
            let first = call(pending, host, 1).remove(0);
            pending.leave(first, true);
        }
        let strangers = (100..110).map(|host| call(pending, host, 1000).len());
        assert_eq!(strangers.sum::<usize>(), MAX_STRANGERS);
        assert!((1..=30).all(|host| call(pending, host, 2 * 128).len() == 2 * 128));
        assert!(pending.enter([127, 0, 0, 31].into(), || true).is_some());
        assert_eq!(call(pending, 1, 1000).len(), MAX_CALLERS_A_NODE - 2 * 128);
    }
}
