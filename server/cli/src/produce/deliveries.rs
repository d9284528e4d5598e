//! What became of the records that `produce` handed to its producer.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use skidway_client::producer::Delivery;

use crate::failure::{Failure, Result};
use crate::phrases::count;

#[derive(Default)]
pub(super) struct Deliveries {
    /// In the order of their lines, with the number of each.
    awaited: VecDeque<(u64, Delivery)>,
    stored: u64,
    failed: u64,
    /// The first that failed: why, and how many had been stored before it.
    first_failure: Option<(Failure, u64)>,
}

impl Deliveries {
    pub(super) fn track(&mut self, line: u64, delivery: Delivery) {
        self.awaited.push_back((line, delivery));
    }

    pub(super) fn stored(&self) -> u64 {
        self.stored
    }

    /// The result of `poll`, or `None` as soon as a record has failed, which can happen while no
    /// input comes.
    pub(super) async fn until_failure<T>(
        &mut self,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Option<T> {
        let either = |cx: &mut Context<'_>| {
            let _ = self.poll_all(cx);
            if self.failed == 0 { poll(cx).map(Some) } else { Poll::Ready(None) }
        };
        poll_fn(either).await
    }

    /// Waits for every record, and adds to any failure how many were sent.
    pub(super) async fn finish(&mut self, reading: Result) -> Result {
        poll_fn(|cx| self.poll_all(cx)).await;
        let sent = match self.stored {
            1 => "1 record was sent".into(),
            stored => format!("{} were sent", count(stored, "record")),
        };
        let Some((failure, before)) = self.first_failure.take() else {
            return reading
                .map_err(|failure| failure.note(format!("{sent} before that, and none after")));
        };
        let mut account = format!("{sent}, and {} failed", self.failed);
        if self.stored > before {
            account += &format!("; {} of those sent came after that line", self.stored - before);
        }
        Err(failure.note(account))
    }

    fn poll_all(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Some((line, delivery)) = self.awaited.front_mut() {
            match ready!(delivery.poll_unpin(cx)) {
                Ok(_) => self.stored += 1,
                Err(error) => {
                    self.failed += 1;
                    let first =
                        || (Failure::from(error).about(format!("line {line}")), self.stored);
                    self.first_failure.get_or_insert_with(first);
                }
            }
            self.awaited.pop_front();
        }
        Poll::Ready(())
    }
}
