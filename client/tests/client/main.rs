//! The client against real brokers: Skidway, or Apache Kafka in the `rust-client` interop suite.
#![cfg(all(feature = "tokio", feature = "tls", feature = "sasl"))]

mod admin;
mod allocations;
mod cluster;
mod connecting;
mod consumer;
mod executors;
mod outages;
mod producing;
mod reading;
mod routing;
mod security;
mod transactions;

use std::time::Duration;

/// Only a hang takes this long, however busy the machine is.
const HANG_TIMEOUT: Duration = Duration::from_secs(180);

/// For a timeout that a test waits out, but that ordinary work must fit in on a busy machine.
const AWAITED_TIMEOUT: Duration = Duration::from_secs(10);

/// The output of `future`, which must not hang.
async fn unless_hung<F: Future>(future: F) -> F::Output {
    let output = tokio::time::timeout(HANG_TIMEOUT, future).await;
    output.expect("it should have ended long ago")
}

/// The first thing that `attempt` finds. A broker learns of a change a moment after it is made.
async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let attempts = async {
        loop {
            if let Some(found) = attempt().await {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    unless_hung(attempts).await
}

/// As [`eventually`], for a condition.
async fn until(mut holds: impl AsyncFnMut() -> bool) {
    eventually(async || holds().await.then_some(())).await;
}
