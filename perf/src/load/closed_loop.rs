//! Clients that each wait for one operation to finish before they begin the next.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mio::{Events, Poll};
use skidway_test_kit::system::interrupt;

use super::{Outcome, REQUEST_TIMEOUT};

/// One client, whose connection is registered with its index as the token.
pub(super) trait Client {
    fn begin(&mut self) -> Result<()>;

    /// Acts on what has arrived, and says whether the operation has now succeeded.
    fn receive(&mut self) -> Result<bool>;
}

/// Keeps every client busy for `duration`. The outcome counts an operation as one request.
pub(super) fn run(
    poll: &mut Poll,
    clients: &mut [impl Client],
    duration: Duration,
) -> Result<Outcome> {
    let (start, mut outcome) = (Instant::now(), Outcome::new());
    let mut events = Events::with_capacity(256);
    clients.iter_mut().try_for_each(Client::begin)?;
    let mut begun = vec![start; clients.len()];
    let mut waiting = clients.len();
    while waiting > 0 {
        interrupt::check()?;
        match poll.poll(&mut events, Some(REQUEST_TIMEOUT)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            result => result?,
        }
        ensure!(!events.is_empty(), "no request was answered in {REQUEST_TIMEOUT:?}");
        let now = Instant::now();
        for event in events.iter().filter(|event| event.is_readable()) {
            let index = event.token().0;
            if !clients[index].receive()? {
                continue;
            }
            outcome.requests += 1;
            outcome.latency.saturating_record((now - begun[index]).as_micros() as u64);
            if now - start < duration {
                begun[index] = now;
                clients[index].begin()?;
            } else {
                waiting -= 1;
            }
        }
    }
    outcome.elapsed = start.elapsed();
    Ok(outcome)
}
