//! The base that producers, consumers and admin clients are built on.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use futures::future::{Either, select};
use skidway_dial::NameCache;

use crate::cluster::{self, Cluster};
use crate::config::Settings;
use crate::network::Pool;
use crate::runtime::{Core, Scheduler, Sleep};
use crate::sync::lock;
use crate::time::Instant;
use crate::{Executor, Result};

/// Connections, metadata, time and tasks, with no I/O: requests are queued here, and a [`Core`]
/// sends them. Its futures work on any thread and are safe to drop.
///
/// It runs until [`stop`](Self::stop), however many clones are dropped.
#[derive(Clone)]
pub(crate) struct Client(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) settings: Arc<Settings>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) names: NameCache,
    pub(crate) pool: Mutex<Pool>,
    pub(crate) cluster: Mutex<Cluster>,
    #[cfg(feature = "sasl")]
    pub(crate) entropy: crate::runtime::Entropy,
}

impl Client {
    pub(crate) fn start(mut settings: Settings) -> Result<Self> {
        settings.check()?;
        let pool = Pool::new(settings.seeds()?);
        let executor = settings.executor.take();
        let executor = executor.map_or_else(Executor::ambient, Ok)?;
        let client = Self(Arc::new(Shared {
            settings: Arc::new(settings),
            scheduler: Arc::new(Scheduler::new(executor.clock, (executor.seed)())),
            names: executor.names,
            pool: Mutex::new(pool),
            cluster: Mutex::default(),
            #[cfg(feature = "sasl")]
            entropy: executor.entropy,
        }));
        client.spawn(cluster::refresh_metadata(client.clone()));
        (executor.start)(Core(client.clone()))?;
        Ok(client)
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Runs `task` within the driver. It is dropped when the client stops, finished or not.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let scheduler = self.0.scheduler.clone();
        self.0.scheduler.spawn(Box::pin(async move {
            let mut task = pin!(task);
            // Once the client has stopped every sleep ends at once, and a loop would never yield.
            let until_stopped = poll_fn(|cx| {
                if scheduler.is_stopped() { Poll::Ready(()) } else { task.as_mut().poll(cx) }
            });
            until_stopped.await;
        }));
    }

    /// Fails every request, ends every sleep, and ends the driver.
    pub(crate) fn stop(&self) {
        self.0.scheduler.stop();
        lock(&self.0.pool).close();
        lock(&self.0.cluster).close();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.0.scheduler.is_stopped()
    }

    pub(crate) fn now(&self) -> Instant {
        self.0.scheduler.now()
    }

    pub(crate) fn unix_millis(&self) -> i64 {
        self.0.scheduler.clock.unix_millis()
    }

    pub(crate) fn random(&self) -> u64 {
        self.0.scheduler.random()
    }

    pub(crate) fn sleep(&self, duration: Duration) -> Sleep {
        self.sleep_until(self.now() + duration)
    }

    pub(crate) fn sleep_until(&self, deadline: Instant) -> Sleep {
        Sleep::new(self.0.scheduler.clone(), deadline)
    }

    /// The output of `future`, or `None` if `deadline` comes first.
    pub(crate) async fn before<F: Future>(
        &self,
        deadline: Instant,
        future: F,
    ) -> Option<F::Output> {
        match select(pin!(future), self.sleep_until(deadline)).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("bootstrap", &self.settings().bootstrap)
            .finish_non_exhaustive()
    }
}

/// Stops a client when it is dropped.
#[derive(Debug)]
pub(crate) struct StopOnDrop(pub(crate) Client);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}
