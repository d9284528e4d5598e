//! The real machine's clocks and randomness.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use super::{Core, Executor};
use crate::Result;
use crate::time::Clock;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Executors cannot wait for ever, and waking early is harmless.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

pub(super) struct SystemClock;

impl SystemClock {
    /// How long to sleep on the way to `deadline`.
    pub(super) fn until(deadline: Duration) -> Duration {
        deadline.saturating_sub(Self.now()).min(LONGEST_SLEEP)
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Duration {
        ORIGIN.elapsed()
    }

    fn unix_millis(&self) -> i64 {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed();
        since_epoch.map_or(0, |elapsed| elapsed.as_millis() as i64)
    }
}

impl Executor {
    pub(super) fn system(start: impl Fn(Core) -> Result<()> + Send + Sync + 'static) -> Self {
        Self {
            clock: Arc::new(SystemClock),
            seed: Arc::new(|| RandomState::new().hash_one(SystemTime::now())),
            #[cfg(feature = "sasl")]
            entropy: |_, bytes| {
                use ring::rand::{SecureRandom, SystemRandom};
                let complaint = "the system gives no random numbers";
                (SystemRandom::new().fill(bytes))
                    .map_err(|_| crate::Error::new(crate::ErrorKind::Unsupported, complaint))
            },
            start: Arc::new(start),
        }
    }
}
