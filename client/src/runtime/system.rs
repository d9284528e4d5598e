//! The real machine's clocks, randomness and resolver.

use std::hash::{BuildHasher, RandomState};
use std::net::ToSocketAddrs;
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use skidway_dial::{Lookup, NameCache};

use super::{Core, Executor};
use crate::Result;
use crate::time::Clock;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// All the clients of a process share it, so only the first waits for a slow resolver.
static NAMES: LazyLock<NameCache> = LazyLock::new(NameCache::default);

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

/// Uses a thread of its own: a runtime's blocking threads also do the program's file operations,
/// and the runtime waits for them when it shuts down.
pub(super) fn look_up(lookup: Lookup) {
    let resolve = move || {
        let found = (lookup.name(), 0).to_socket_addrs();
        lookup.finish(found.map(Vec::from_iter));
    };
    if let Err(cause) = thread::Builder::new().name("skidway-lookup".into()).spawn(resolve) {
        tracing::warn!("cannot start a thread to look up a name: {cause}");
    }
}

impl Executor {
    pub(super) fn system(start: impl Fn(Core) -> Result<()> + Send + Sync + 'static) -> Self {
        Self {
            clock: Arc::new(SystemClock),
            names: NAMES.clone(),
            seed: Arc::new(|| RandomState::new().hash_one(SystemTime::now())),
            #[cfg(feature = "sasl")]
            entropy: |_, bytes| {
                use ring::rand::{SecureRandom, SystemRandom};
                let reason = "cannot get random numbers from the system";
                SystemRandom::new()
                    .fill(bytes)
                    .map_err(|_| crate::Error::new(crate::ErrorKind::Unsupported, reason))
            },
            start: Arc::new(start),
        }
    }
}
