//! One producer's batches for one partition: their order, their retries and their offsets.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use skidway_records::{Offset, Producer};

/// A broker recognises a retry of only this many of a producer's last batches.
const WINDOW: u64 = 5;

/// Batches are numbered from 0. After a failure the stream *stalls*: it sends nothing until all
/// it had in flight is answered and it is resumed, and then starts over from the oldest batch.
pub(super) struct Stream {
    pub(super) producer: Producer,
    pub(super) partition: i32,
    /// When each batch that is not yet acknowledged was due.
    due: VecDeque<Instant>,
    acknowledged: u64,
    next: u64,
    in_flight: u64,
    is_stalled: bool,
    last_acknowledgement: Option<Instant>,
    offsets: OffsetDigest,
}

/// How long an acknowledgement took.
pub(super) struct Wait {
    pub(super) since_due: Duration,
    /// Since the batch was due or the one before it was acknowledged, whichever was later.
    pub(super) gap: Duration,
}

/// Stands for the offsets of a stream's batches, in order, in constant space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct OffsetDigest(u64);

impl OffsetDigest {
    pub(super) fn add(&mut self, offset: Offset) {
        self.0 = self.0.wrapping_mul(0x0100_0000_01b3).wrapping_add(offset.0 as u64 ^ 1 << 63);
    }
}

impl Stream {
    /// A new stream is stalled, since it has no leader yet.
    pub(super) fn new(producer: Producer, partition: i32) -> Self {
        Self {
            producer,
            partition,
            due: VecDeque::new(),
            acknowledged: 0,
            next: 0,
            in_flight: 0,
            is_stalled: true,
            last_acknowledgement: None,
            offsets: OffsetDigest::default(),
        }
    }

    pub(super) fn add_batch(&mut self, due: Instant) {
        self.due.push_back(due);
    }

    /// The number of the batch to send, if one may go. Given `now`, makes one if none is waiting.
    pub(super) fn send(&mut self, make_at: Option<Instant>) -> Option<u64> {
        // A broker lets a producer that it does not know start anywhere. Had it refused batch 0
        // and taken batch 1, batch 0 could never be written.
        let window = if self.acknowledged == 0 { 1 } else { WINDOW };
        if self.is_stalled || self.in_flight >= window {
            return None;
        }
        if self.next == self.acknowledged + self.due.len() as u64 {
            self.due.push_back(make_at?);
        }
        self.in_flight += 1;
        self.next += 1;
        Some(self.next - 1)
    }

    /// The oldest batch in flight was written at `offset`. That counts only if all before it were.
    pub(super) fn on_written(&mut self, offset: Offset, now: Instant) -> Option<Wait> {
        self.in_flight -= 1;
        if self.is_stalled {
            return None;
        }
        let due = self.due.pop_front()?;
        self.acknowledged += 1;
        self.offsets.add(offset);
        let previous = self.last_acknowledgement.replace(now);
        let gap = now - previous.map_or(due, |previous| previous.max(due));
        Some(Wait { since_due: now - due, gap })
    }

    /// The oldest batch in flight was refused, or its outcome is unknown.
    pub(super) fn on_failed(&mut self) {
        self.in_flight -= 1;
        self.stall();
    }

    pub(super) fn stall(&mut self) {
        self.is_stalled = true;
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// Whether the stream may be resumed, on any link.
    pub(super) fn can_resume(&self) -> bool {
        self.is_stalled && self.in_flight == 0
    }

    /// Returns how many batches will be sent again.
    pub(super) fn resume(&mut self) -> u64 {
        self.is_stalled = false;
        std::mem::replace(&mut self.next, self.acknowledged) - self.acknowledged
    }

    /// When the oldest batch that is not yet acknowledged was due.
    pub(super) fn waiting_since(&self) -> Option<Instant> {
        self.due.front().copied()
    }

    pub(super) fn acknowledged(&self) -> (u64, OffsetDigest) {
        (self.acknowledged, self.offsets)
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;
    use crate::load::payload::tests::PRODUCER;

    fn send_all(stream: &mut Stream, make_at: Option<Instant>) -> Vec<u64> {
        iter::from_fn(|| stream.send(make_at)).collect()
    }

    #[test]
    fn first_batch_goes_alone_and_a_failure_resends_from_the_oldest() {
        let now = Instant::now();
        let mut stream = Stream::new(PRODUCER, 0);
        stream.resume();
        assert_eq!(send_all(&mut stream, Some(now)), [0]);
        assert!(stream.on_written(Offset(0), now).is_some());
        assert_eq!(send_all(&mut stream, Some(now)), [1, 2, 3, 4, 5]);

        stream.on_failed();
        assert!(stream.on_written(Offset(2), now).is_none());
        assert!(!stream.can_resume());
        assert_eq!(stream.send(Some(now)), None);
        (0..3).for_each(|_| stream.on_failed());
        assert!(stream.can_resume());
        assert_eq!(stream.resume(), 5);
        assert_eq!(send_all(&mut stream, None), [1, 2, 3, 4, 5]);
    }

    #[test]
    fn gap_leaves_out_time_with_nothing_to_send() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut stream = Stream::new(PRODUCER, 0);
        stream.resume();
        let mut waits = Vec::new();
        for (due, written) in [(0, 1), (10, 14), (11, 15)] {
            stream.add_batch(at(due));
            stream.send(None).unwrap();
            let wait = stream.on_written(Offset(0), at(written)).unwrap();
            waits.push((wait.since_due.as_secs(), wait.gap.as_secs()));
        }
        assert_eq!(waits, [(1, 1), (4, 4), (4, 1)]);
    }
}
