//! When the batches of an open-loop load are due.

use std::time::{Duration, Instant};

/// Batches go to the streams in turn, evenly spaced. The plan never waits for the broker, so a
/// stall counts against every batch that it delays.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub(super) start: Instant,
    pub(super) rate: u32,
    pub(super) streams: usize,
}

/// A batch, by its stream and by how many that stream has had in this run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BatchSlot {
    pub(super) stream: usize,
    pub(super) round: u64,
}

impl Pace {
    /// The slot of the run's batch with this number.
    pub(super) fn slot(&self, number: u64) -> BatchSlot {
        let streams = self.streams as u64;
        BatchSlot { stream: (number % streams) as usize, round: number / streams }
    }

    pub(super) fn due(&self, slot: BatchSlot) -> Instant {
        let number = slot.round * self.streams as u64 + slot.stream as u64;
        self.start + Duration::from_secs(number) / self.rate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_due_by_its_stream_and_round_alone() {
        let pace = Pace { start: Instant::now(), rate: 1000, streams: 3 };
        let (stream, round) = (1, 2);
        assert_eq!(pace.slot(7), BatchSlot { stream, round });
        assert_eq!((pace.due(pace.slot(7)) - pace.start).as_micros(), 7000);
    }
}
