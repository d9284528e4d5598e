//! Putting a producer's markers and verifications in the order in which its coordinator issued them.
//!
//! They come by different routes, and either may be delayed. A marker that is late must not end the
//! next transaction, and a verification that is late must not open one that nothing would end.

use std::cell::{Cell, RefCell};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use skidway_host::Signal;
use skidway_records::ProducerId;

/// When a coordinator said something about a producer. The verifications of a transaction are no
/// later than its markers, and those are earlier than the verifications of the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CoordinatorStamp {
    /// The coordinator's epoch.
    pub coordinator_epoch: i32,
    /// Rises within that epoch.
    pub serial: u64,
}

#[derive(Default)]
struct ProducerVerifications {
    /// The numbers of the guards that are held.
    guards: BTreeSet<u64>,
    /// The latest marker that came while any was.
    ended: Option<CoordinatorStamp>,
    /// The latest verification since the last marker.
    verified: Option<CoordinatorStamp>,
}

/// Lasts for one leadership. A marker names the leader epoch, so none outlives it.
#[derive(Default)]
pub struct TxnVerifications {
    producers: RefCell<BTreeMap<ProducerId, ProducerVerifications>>,
    issued: Cell<u64>,
    returned: Signal,
}

impl TxnVerifications {
    /// Each producer's latest verification, which is all that matters while no guard is held.
    pub(super) fn verified(&self) -> Vec<(ProducerId, CoordinatorStamp)> {
        let producers = self.producers.borrow();
        producers.iter().filter_map(|(&id, it)| Some((id, it.verified?))).collect()
    }

    /// Goes on from what [`Self::verified`] gave on another shard.
    pub(super) fn with_verified(verified: Vec<(ProducerId, CoordinatorStamp)>) -> Self {
        let restore = |(id, stamp)| {
            (id, ProducerVerifications { verified: Some(stamp), ..Default::default() })
        };
        Self {
            producers: RefCell::new(verified.into_iter().map(restore).collect()),
            ..Self::default()
        }
    }

    /// Call it before asking the coordinator, and keep the guard until the batch is appended.
    pub fn ask(self: &Rc<Self>, producer: ProducerId) -> VerificationGuard {
        let number = self.issued.replace(self.issued.get() + 1);
        let mut producers = self.producers.borrow_mut();
        producers.entry(producer).or_default().guards.insert(number);
        VerificationGuard { verifications: Rc::clone(self), producer, number }
    }

    /// Notes a marker, unless a later transaction is known. Says whether it did.
    pub(super) fn end(&self, producer: ProducerId, stamp: CoordinatorStamp) -> bool {
        self.change(producer, |state| {
            let is_current = state.verified.max(state.ended) <= Some(stamp);
            if is_current {
                (state.ended, state.verified) = (Some(stamp), None);
            }
            is_current
        })
    }

    fn change<R>(
        &self,
        producer: ProducerId,
        change: impl FnOnce(&mut ProducerVerifications) -> R,
    ) -> R {
        let mut producers = self.producers.borrow_mut();
        let mut entry = match producers.entry(producer) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(ProducerVerifications::default()),
        };
        let result = change(entry.get_mut());
        if entry.get().guards.is_empty() && entry.get().verified.is_none() {
            entry.remove();
        }
        result
    }
}

/// Keeps a transactional batch's place among its producer's batches while it is verified.
pub struct VerificationGuard {
    verifications: Rc<TxnVerifications>,
    producer: ProducerId,
    number: u64,
}

impl VerificationGuard {
    pub(super) fn producer(&self) -> ProducerId {
        self.producer
    }

    pub(super) fn is_from(&self, verifications: &Rc<TxnVerifications>) -> bool {
        Rc::ptr_eq(&self.verifications, verifications)
    }

    /// Completes once the producer's earlier guards have been dropped.
    pub async fn turn(&self) {
        let is_first =
            |state: &mut ProducerVerifications| state.guards.first() == Some(&self.number);
        let is_due = || self.verifications.change(self.producer, is_first);
        self.verifications.returned.until(is_due).await;
    }

    /// Notes a verification, unless its transaction has ended since. Says whether it did.
    pub(super) fn verify(&self, stamp: CoordinatorStamp) -> bool {
        self.verifications.change(self.producer, |state| {
            let is_current = state.ended < Some(stamp);
            if is_current {
                state.verified = state.verified.max(Some(stamp));
            }
            is_current
        })
    }
}

impl Drop for VerificationGuard {
    fn drop(&mut self) {
        let others_wait = self.verifications.change(self.producer, |state| {
            state.guards.remove(&self.number);
            !state.guards.is_empty()
        });
        if others_wait {
            self.verifications.returned.raise();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const PRODUCER: ProducerId = ProducerId(7);

    fn stamp(coordinator_epoch: i32, serial: u64) -> CoordinatorStamp {
        CoordinatorStamp { coordinator_epoch, serial }
    }

    #[test]
    fn a_verification_that_its_marker_overtook_opens_nothing() {
        let verifications = Rc::<TxnVerifications>::default();
        let guard = verifications.ask(PRODUCER);
        assert!(verifications.end(PRODUCER, stamp(0, 1)));
        assert!(!guard.verify(stamp(0, 1)));
        assert!(guard.verify(stamp(0, 2)), "the marker was the last transaction's");
    }

    #[test]
    fn a_late_marker_does_not_end_the_next_transaction() {
        let verifications = Rc::<TxnVerifications>::default();
        assert!(verifications.ask(PRODUCER).verify(stamp(3, 1)));
        assert!(!verifications.end(PRODUCER, stamp(2, 9)));
        assert!(!verifications.end(PRODUCER, stamp(3, 0)));
        assert!(verifications.end(PRODUCER, stamp(3, 1)));
        assert!(verifications.producers.borrow().is_empty());
    }

    #[test]
    fn a_late_marker_is_still_known_for_late_after_a_move() {
        let before = Rc::<TxnVerifications>::default();
        assert!(before.ask(PRODUCER).verify(stamp(3, 1)));
        let after = TxnVerifications::with_verified(before.verified());
        assert!(!after.end(PRODUCER, stamp(3, 0)));
        assert!(after.end(PRODUCER, stamp(3, 1)));
    }

    #[test]
    fn passes_take_turns_within_one_producer() {
        let verifications = Rc::<TxnVerifications>::default();
        let [first, second, other] =
            [PRODUCER, PRODUCER, ProducerId(8)].map(|id| verifications.ask(id));
        let is_due = |guard: &VerificationGuard| guard.turn().now_or_never().is_some();
        assert_eq!([&first, &second, &other].map(is_due), [true, false, true]);
        drop(first);
        assert!(is_due(&second));
    }
}
