//! Keeps the reads of consumers that catch up from filling the disk's queue.
//!
//! A write waits for whatever the disk was given before it. So reads are split into pieces, and
//! only enough pieces to keep the disk busy are in flight. The shards that are reading one disk
//! divide that amount among them.

use std::cell::{Cell, RefCell};
use std::io;
use std::time::Duration;

use skidway_host::{BLOCK, Budget, Charge, Chunk, File, Host, Signal};

/// The bytes per second that reads may always have. A network disk, or one that is busy with
/// writes, answers late. With a fixed amount in flight, its readers would never catch up.
const ASSURED_RATE: f64 = 512e6;
/// The weight of the old smoothed latency, where one new measurement has weight 1.
const SMOOTHING: u32 = 15;
/// However many shards read, a piece is at least the least depth divided by this.
const MIN_PIECE_DIVISOR: usize = 8;

pub(crate) struct ReadPacer {
    host: Host,
    /// What may be in flight on a disk that answers at once.
    least_depth: usize,
    /// The smoothed time that a piece takes.
    latency: Cell<Duration>,
    in_flight: Cell<usize>,
    completed: Signal,
    /// How many stores are reading the disk, and this one's part in that.
    stores_reading: Budget,
    is_reading: RefCell<Charge>,
}

/// Counts a piece as in flight.
struct InFlight<'a>(&'a ReadPacer, usize);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.in_flight.update(|sum| sum - self.1);
        if self.0.in_flight.get() == 0 {
            self.0.is_reading.borrow_mut().resize(0);
        }
        self.0.completed.raise();
    }
}

impl ReadPacer {
    pub(super) fn new(host: Host, least_depth: usize, stores_reading: Budget) -> Self {
        Self {
            host,
            least_depth,
            latency: Cell::default(),
            in_flight: Cell::new(0),
            completed: Signal::default(),
            is_reading: RefCell::new(stores_reading.charge(0)),
            stores_reading,
        }
    }

    /// As [`File::read`]. A read that has begun continues before those that wait, so that the disk
    /// sees it as sequential.
    pub(crate) async fn read(
        &self,
        file: &dyn File,
        position: u64,
        mut into: Chunk,
    ) -> io::Result<Chunk> {
        loop {
            self.completed.until(|| self.in_flight.get() <= self.piece()).await;
            self.is_reading.borrow_mut().resize(1);
            let (held, piece) = (into.len(), self.piece().min(into.remaining()));
            self.in_flight.update(|sum| sum + piece);
            let (in_flight, began) = (InFlight(self, piece), self.host.now());
            into = file.read_more(position + held as u64, piece, into).await?;
            let took = self.host.now() - began;
            self.latency.update(|past| (past * SMOOTHING + took) / (SMOOTHING + 1));
            drop(in_flight);
            if into.len() < held + piece || into.remaining() == 0 {
                // Those that wait go before this task's next read.
                self.host.system.yield_now().await;
                return Ok(into);
            }
        }
    }

    /// Half of what may be in flight, so that the disk has a next piece when it finishes one.
    fn piece(&self) -> usize {
        let depth = self.least_depth + (self.latency.get().as_secs_f64() * ASSURED_RATE) as usize;
        let piece = depth / 2 / self.stores_reading.used().max(1);
        piece.max(self.least_depth / MIN_PIECE_DIVISOR).next_multiple_of(BLOCK)
    }
}
