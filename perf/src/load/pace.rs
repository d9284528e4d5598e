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
pub(super) struct Turn {
    pub(super) stream: usize,
    pub(super) round: u64,
}

impl Pace {
    /// Whose turn the run's batch with this number is.
    pub(super) fn turn(&self, number: u64) -> Turn {
        Turn {
            stream: (number % self.streams as u64) as usize,
            round: number / self.streams as u64,
        }
    }

    pub(super) fn due(&self, turn: Turn) -> Instant {
        let number = turn.round * self.streams as u64 + turn.stream as u64;
        self.start + Duration::from_secs(number) / self.rate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_due_by_its_stream_and_round_alone() {
        let pace = Pace {
            start: Instant::now(),
            rate: 1000,
            streams: 3,
        };
        let (stream, round) = (1, 2);
        assert_eq!(pace.turn(7), Turn { stream, round });
        assert_eq!((pace.due(pace.turn(7)) - pace.start).as_micros(), 7000);
    }
}
