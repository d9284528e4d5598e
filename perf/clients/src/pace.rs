//! Sending at a steady rate, whatever becomes of earlier records.

use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::{Either, select};
use futures::stream::FuturesUnordered;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::meter::{Cost, Meter};

pub const RATE: usize = 5000;
pub const WARM_UP: usize = RATE / 2;
pub const MEASURED: usize = 4 * RATE;

/// A timer finer than tokio's.
pub struct Ticks(File);

impl Ticks {
    pub fn start(flags: libc::c_int) -> Self {
        let period = libc::timespec { tv_sec: 0, tv_nsec: 1_000_000_000 / RATE as i64 };
        let schedule = libc::itimerspec { it_interval: period, it_value: period };
        // SAFETY: the pointer is to a live value, and the new descriptor has no other owner.
        unsafe {
            let timer = libc::timerfd_create(libc::CLOCK_MONOTONIC, flags);
            assert!(
                timer >= 0 && libc::timerfd_settime(timer, 0, &schedule, std::ptr::null_mut()) == 0
            );
            Self(File::from_raw_fd(timer))
        }
    }

    /// How many records have come due.
    pub fn take(mut file: &File) -> std::io::Result<usize> {
        let mut count = [0; 8];
        file.read_exact(&mut count)?;
        Ok(u64::from_ne_bytes(count) as usize)
    }

    pub fn wait(&self) -> usize {
        Self::take(&self.0).unwrap()
    }
}

/// The times from each call of `send` until its future has completed, and their cost.
pub async fn paced<F: Future<Output = ()>>(mut send: impl FnMut() -> F) -> (Vec<Duration>, Cost) {
    let ticks = AsyncFd::new(Ticks::start(libc::TFD_NONBLOCK).0).unwrap();
    let mut phase = async |count: usize| {
        let (mut sent, mut times) = (0, Vec::with_capacity(count));
        let mut pending = FuturesUnordered::new();
        let meter = Meter::start();
        while times.len() < count {
            let due = std::pin::pin!(ticks.async_io(Interest::READABLE, Ticks::take));
            let due = if pending.is_empty() {
                due.await
            } else {
                match select(pending.next(), due).await {
                    Either::Left((time, _)) => {
                        times.extend(time);
                        continue;
                    }
                    Either::Right((due, _)) => due,
                }
            };
            for _ in 0..due.unwrap().min(count - sent) {
                let (start, acknowledged) = (Instant::now(), send());
                pending.push(async move {
                    acknowledged.await;
                    start.elapsed()
                });
                sent += 1;
            }
        }
        (times, meter.stop(count))
    };
    phase(WARM_UP).await;
    phase(MEASURED).await
}
