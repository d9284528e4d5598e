//! Reporting a record's outcome to the caller that sent it.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use crate::Result;
use crate::sync::{Waiters, lock};

/// Where a record was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The partition's number.
    pub partition: i32,
    /// The record's offset. With [`Acks::None`](super::Acks::None) the broker does not say.
    pub offset: Option<i64>,
    /// The record's time in milliseconds since the Unix epoch: the broker's, with `LogAppendTime`.
    pub timestamp: i64,
}

/// Completes once the broker has acknowledged a record, or the record has failed.
///
/// The record is sent whether or not this is awaited. If it is dropped, the next
/// [`flush`](super::Producer::flush) still reports a failure.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub(super) slot: Arc<DeliverySlot>,
    /// Which of the batch's records this is.
    pub(super) index: u32,
    pub(super) timestamp: i64,
}

impl Future for Delivery {
    type Output = Result<Receipt>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            let mut slot = lock(&self.slot.0);
            let moved = match &slot.outcome {
                None => {
                    slot.waiters.add(cx);
                    return Poll::Pending;
                }
                Some(BatchOutcome::Settled(outcome)) => {
                    return Poll::Ready(outcome.clone().map(|stored| Receipt {
                        partition: stored.partition,
                        offset: stored.base_offset.map(|it| it.saturating_add(self.index.into())),
                        timestamp: stored.append_time.unwrap_or(self.timestamp),
                    }));
                }
                Some(BatchOutcome::Moved(deliveries)) => deliveries[self.index as usize].clone(),
            };
            drop(slot);
            *self = moved;
        }
    }
}

impl Delivery {
    /// Parks this thread until the delivery completes. Never call it from an async task.
    #[cfg(feature = "tokio")]
    pub fn wait(self) -> Result<Receipt> {
        crate::blocking::block_on(self)
    }

    pub(super) fn failed(error: crate::Error) -> Self {
        let slot = Arc::new(DeliverySlot::default());
        slot.fill(BatchOutcome::Settled(Err(error)));
        Self { slot, index: 0, timestamp: 0 }
    }
}

/// A batch's outcome. All its records share it, so none of them needs an allocation.
#[derive(Debug, Default)]
pub(super) struct DeliverySlot(Mutex<SlotState>);

#[derive(Debug, Default)]
struct SlotState {
    outcome: Option<BatchOutcome>,
    waiters: Waiters,
}

#[derive(Debug)]
pub(super) enum BatchOutcome {
    Settled(Result<Stored>),
    /// Its records were put into other batches. There is one for each, in order.
    Moved(Vec<Delivery>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Stored {
    pub(super) partition: i32,
    pub(super) base_offset: Option<i64>,
    pub(super) append_time: Option<i64>,
}

impl DeliverySlot {
    pub(super) fn fill(&self, outcome: BatchOutcome) {
        let mut slot = lock(&self.0);
        slot.outcome = Some(outcome);
        slot.waiters.wake();
    }

    /// Resets it for another batch. No delivery may still refer to it.
    pub(super) fn clear(&mut self) {
        lock(&self.0).outcome = None;
    }
}
