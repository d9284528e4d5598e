//! A segment's sparse index.

use std::hint::black_box;

use fastrand::Rng;
use skidway_records::Offset;
use skidway_storage::{BatchBoundary, Index, StoreConfig};

use crate::Workload;
use crate::records::LARGE;
use crate::samples::NOW;

const BATCH_SIZE: u64 = 16 << 10;
const BATCHES_IN_A_SEGMENT: u64 = (1 << 30) / BATCH_SIZE;

/// The index of a segment that is being filled with large batches.
struct GrowingIndex {
    index: Index,
    interval: u64,
    batches: u64,
}

impl Workload for GrowingIndex {
    fn refill(&mut self) {
        if self.batches >= BATCHES_IN_A_SEGMENT {
            *self = growing_index();
        }
    }

    fn operate(&mut self) {
        let boundary = BatchBoundary {
            offset: Offset(self.batches as i64 * LARGE as i64),
            position: self.batches * BATCH_SIZE,
            max_timestamp: NOW,
        };
        self.index.note(boundary, self.interval);
        self.batches += 1;
    }
}

fn growing_index() -> GrowingIndex {
    let interval = StoreConfig::new(1 << 30, 1024).index_interval_bytes;
    GrowingIndex { index: Index::default(), interval, batches: 0 }
}

/// Shows the index the next batch.
pub fn note() -> impl Workload {
    growing_index()
}

/// Finds where to start reading for a random offset of a full segment.
pub fn look_up() -> impl Workload {
    let (mut full, mut rng) = (growing_index(), Rng::with_seed(1));
    (0..BATCHES_IN_A_SEGMENT).for_each(|_| full.operate());
    // The start of a segment is known without an index.
    let first = (full.interval / BATCH_SIZE) as i64;
    let offsets = first * LARGE as i64..full.batches as i64 * LARGE as i64;
    move || {
        black_box(full.index.before(Offset(rng.i64(offsets.clone()))).unwrap());
    }
}
