//! How many bytes one socket may receive and send before its task must let the others, and the
//! reactor, run.
//!
//! A request takes about five turns of the ring from its arrival to its answer, so short turns are
//! what keeps producers fast beside consumers that read as much as they can.

use std::cell::Cell;

/// The bytes that a socket may receive in a turn.
const RECEIVE_BYTES: usize = 512 << 10;
/// The least that one receive counts for, so that a stream of small requests also yields.
const CALL_COST: usize = RECEIVE_BYTES / 16;
/// The bytes that a socket may send in a turn, on a thread with no [`RecentInput`].
const SEND_BYTES: usize = 128 << 10;

/// A sum that is reset at each turn.
#[derive(Default)]
struct TurnCounter(Cell<(u64, usize)>);

impl TurnCounter {
    fn of(&self, turn: u64) -> usize {
        let (counted, sum) = self.0.get();
        if counted == turn { sum } else { 0 }
    }

    fn add(&self, turn: u64, bytes: usize) {
        self.0.set((turn, self.of(turn) + bytes));
    }
}

/// The bytes that a thread has received, or written to disk, in the last two turns. Writes are
/// counted because batches that other shards forward arrive through no socket of this thread.
#[derive(Default)]
pub(crate) struct RecentInput([TurnCounter; 2]);

impl RecentInput {
    pub(crate) fn add(&self, turn: u64, bytes: usize) {
        self.0[turn as usize % 2].add(turn, bytes);
    }

    fn total(&self, turn: u64) -> usize {
        let of = |turn: u64| self.0[turn as usize % 2].of(turn);
        of(turn) + of(turn.wrapping_sub(1))
    }
}

/// What one socket has received and sent in the current turn.
#[derive(Default)]
pub(crate) struct IoBudget {
    received: TurnCounter,
    sent: TurnCounter,
}

impl IoBudget {
    pub(crate) fn may_receive(&self, turn: u64) -> bool {
        self.received.of(turn) < RECEIVE_BYTES
    }

    pub(crate) fn count_received(&self, turn: u64, bytes: usize, recent_input: &RecentInput) {
        self.received.add(turn, bytes.max(CALL_COST));
        recent_input.add(turn, bytes);
    }

    /// One follower or consumer may have to read all that many producers write, and catch up as
    /// well. So its budget grows with the thread's `recent_input`.
    pub(crate) fn left_to_send(&self, turn: u64, recent_input: &RecentInput) -> usize {
        (SEND_BYTES + recent_input.total(turn)).saturating_sub(self.sent.of(turn))
    }

    pub(crate) fn count_sent(&self, turn: u64, bytes: usize) {
        self.sent.add(turn, bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_sender_can_outrun_any_number_of_receivers_but_only_while_they_are_busy() {
        let (recent_input, sender) = (RecentInput::default(), IoBudget::default());
        for _ in 0..100 {
            IoBudget::default().count_received(7, RECEIVE_BYTES, &recent_input);
        }
        assert!(sender.left_to_send(7, &recent_input) > 100 * RECEIVE_BYTES);
        assert!(sender.left_to_send(8, &recent_input) > 100 * RECEIVE_BYTES);
        assert_eq!(sender.left_to_send(9, &recent_input), SEND_BYTES);

        sender.count_sent(9, SEND_BYTES);
        assert_eq!(sender.left_to_send(9, &recent_input), 0);
        assert_eq!(sender.left_to_send(10, &recent_input), SEND_BYTES);
    }
}
