//! What makes a client run: its tasks and timers, and the executors that can drive it.

mod driver;
#[cfg(feature = "glommio-ng")]
mod glommio;
mod receive_buffer;
mod scheduler;
#[cfg(any(feature = "tokio", feature = "glommio-ng"))]
mod system;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "tokio")]
mod tokio;
mod transport;

use std::fmt;
use std::sync::Arc;

use skidway_dial::NameCache;

pub use driver::{Core, Runtime, Socket};
pub(crate) use scheduler::{Scheduler, Sleep};

use crate::Result;
use crate::time::Clock;

/// Fills its second argument with bytes for a nonce or a salt. Only a simulation, which must be
/// repeatable, takes them from the scheduler's seed.
#[cfg(feature = "sasl")]
pub(crate) type Entropy = fn(&Scheduler, &mut [u8]) -> Result<()>;

/// Where a client's background task runs. That one task does all of the client's I/O.
///
/// The futures that a client returns can be awaited on any executor.
#[derive(Clone)]
pub struct Executor {
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) names: NameCache,
    pub(crate) seed: Arc<dyn Fn() -> u64 + Send + Sync>,
    #[cfg(feature = "sasl")]
    pub(crate) entropy: Entropy,
    pub(crate) start: Arc<dyn Fn(Core) -> Result<()> + Send + Sync>,
}

impl Executor {
    /// The default executor of a builder.
    pub(crate) fn ambient() -> Result<Self> {
        #[cfg(feature = "tokio")]
        return Ok(Self::tokio());
        #[cfg(not(feature = "tokio"))]
        Err(crate::Error::new(
            crate::ErrorKind::InvalidInput,
            "without the `tokio` feature, the builder must be given an executor",
        ))
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor").finish_non_exhaustive()
    }
}

/// An executor that hands each client's [`Core`] to `start`, to be driven from outside.
pub fn executor(
    clock: Arc<dyn Clock>,
    seed: u64,
    start: impl Fn(Core) + Send + Sync + 'static,
) -> Executor {
    let seeds = std::sync::Mutex::new(fastrand::Rng::with_seed(seed));
    Executor {
        clock,
        names: NameCache::default(),
        seed: Arc::new(move || crate::sync::lock(&seeds).u64(..)),
        #[cfg(feature = "sasl")]
        entropy: |scheduler, bytes| {
            bytes.fill_with(|| scheduler.random() as u8);
            Ok(())
        },
        start: Arc::new(move |core| {
            start(core);
            Ok(())
        }),
    }
}
