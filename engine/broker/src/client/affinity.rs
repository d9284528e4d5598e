//! Deciding when a stock client's connection should move to the shard that gets its traffic.

use std::time::Duration;

use skidway_host::Instant;

/// The batches after which a connection's traffic is judged.
const WINDOW: u32 = 64;

/// After a move a connection stays this long, and twice as long after each further one. So traffic
/// that keeps changing its partition causes few moves.
const FIRST_STAY: Duration = Duration::from_secs(1);
const LONGEST_STAY: Duration = Duration::from_secs(64);

/// Where a connection's recent batches went, by Boyer and Moore's majority vote.
#[derive(Clone, Copy)]
pub(crate) struct Affinity {
    /// The shard that it was given when it was accepted.
    pub(crate) first_shard: usize,
    candidate: usize,
    /// The candidate's batches, less the others'.
    lead: u32,
    batches: u32,
    stays_until: Instant,
    next_stay: Duration,
}

impl Affinity {
    pub(crate) fn new(first_shard: usize, now: Instant) -> Self {
        let (stays_until, next_stay) = (now, FIRST_STAY);
        Self { first_shard, candidate: first_shard, lead: 0, batches: 0, stays_until, next_stay }
    }

    /// Counts a batch that was written to, or read from, the shard `owner`.
    #[inline]
    pub(crate) fn note(&mut self, owner: usize) {
        if self.lead == 0 {
            self.candidate = owner;
        }
        self.lead = if owner == self.candidate { self.lead + 1 } else { self.lead - 1 };
        self.batches += 1;
    }

    #[inline]
    pub(crate) fn is_due(&self) -> bool {
        self.batches >= WINDOW
    }

    /// Begins a new window. If the connection is free to move, gives the shard that had clearly most
    /// of the last one's batches, if any had.
    pub(crate) fn judge(&mut self, now: Instant) -> Option<Option<usize>> {
        let (lead, batches) = (std::mem::take(&mut self.lead), std::mem::take(&mut self.batches));
        (now >= self.stays_until).then_some((2 * lead > batches).then_some(self.candidate))
    }

    /// Keeps the connection where it is for the longest stay.
    pub(crate) fn hold(&mut self, now: Instant) {
        self.stays_until = now + LONGEST_STAY;
    }

    pub(crate) fn on_moved(&mut self, now: Instant) {
        self.stays_until = now + self.next_stay;
        self.next_stay = LONGEST_STAY.min(2 * self.next_stay);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(seconds: u64) -> Instant {
        Instant::from_nanos(0) + Duration::from_secs(seconds)
    }

    #[test]
    fn traffic_that_changes_its_shard_every_second_causes_few_moves() {
        let (mut affinity, mut moves) = (Affinity::new(0, at(0)), Vec::new());
        for second in 0..200 {
            (0..WINDOW).for_each(|_| affinity.note(second as usize));
            if affinity.judge(at(second)).flatten().is_some() {
                affinity.on_moved(at(second));
                moves.push(second);
            }
        }
        assert_eq!(moves, [0, 1, 3, 7, 15, 31, 63, 127, 191]);
    }

    proptest! {
        #[test]
        fn a_shard_needs_over_half_of_the_batches_and_always_wins_with_over_three_quarters(
            owners in prop::collection::vec(prop_oneof![3 => Just(5), 1 => 0..8usize], WINDOW as usize),
        ) {
            let mut affinity = Affinity::new(0, at(0));
            owners.iter().for_each(|&owner| affinity.note(owner));
            prop_assert!(affinity.is_due());
            let share = |shard| owners.iter().filter(|&&it| it == shard).count();
            match affinity.judge(at(0)).unwrap() {
                Some(shard) => prop_assert!(2 * share(shard) > owners.len()),
                None => prop_assert!(4 * share(5) <= 3 * owners.len()),
            }
        }
    }
}
