//! What a store does when the disk is slow, full or failing.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;
use std::time::Duration;

use skidway_host::{Histogram, Host, Instant, OpenMode};
use slab::Slab;

use super::failure::FailureSignal;
use crate::data_dir::DataDir;
use crate::fs::{is_failed_flush, is_full, is_out_of_descriptors};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How long to wait for a failing disk to create the file that records its failure.
const FAILURE_MARKER_TIMEOUT: Duration = Duration::from_secs(2);

/// Every disk operation of a running store passes through here.
pub(crate) struct Io {
    host: Host,
    directory: DataDir,
    /// When each outstanding operation began.
    outstanding: RefCell<Slab<Instant>>,
    /// How long the operations with these names took.
    latencies: RefCell<[(&'static str, Histogram); 3]>,
    pub(crate) failure: FailureSignal,
    /// When a write last failed because the disk was full.
    refused: Cell<Option<Instant>>,
    /// Whether less than the reserve is free.
    low: Cell<bool>,
}

struct Outstanding<'a>(&'a Io, usize);

impl Drop for Outstanding<'_> {
    fn drop(&mut self) {
        self.0.outstanding.borrow_mut().remove(self.1);
    }
}

impl Io {
    pub(crate) fn new(host: Host, directory: DataDir) -> Self {
        Self {
            host,
            directory,
            outstanding: RefCell::default(),
            latencies: ["read", "write", "flush"].map(|it| (it, Histogram::default())).into(),
            failure: FailureSignal::default(),
            refused: Cell::new(None),
            low: Cell::new(false),
        }
    }

    /// Whether appends are to be refused.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.low.get() || self.is_refused()
    }

    /// Whether even the reserve is used up, so that a write is waiting for space.
    #[inline]
    pub(crate) fn is_refused(&self) -> bool {
        self.refused.get().is_some()
    }

    pub(crate) fn stalled_for(&self) -> Duration {
        let oldest = self.outstanding.borrow().iter().map(|(_, &began)| began).min();
        oldest.map_or(Duration::ZERO, |began| self.host.now() - began)
    }

    pub(crate) fn latencies(&self) -> [(&'static str, Histogram); 3] {
        *self.latencies.borrow()
    }

    fn time(&self, action: &str, began: Instant) {
        let mut latencies = self.latencies.borrow_mut();
        if let Some((_, times)) = latencies.iter_mut().find(|(name, _)| *name == action) {
            times.record(self.host.now() - began);
        }
    }

    /// Runs `operation`. If the disk is full or no descriptor is free, this pauses and gives
    /// `None`, and the caller tries again. Any other error makes the store fail, and this never
    /// completes.
    pub(crate) async fn attempt<T>(
        &self,
        action: &str,
        path: &Path,
        operation: impl Future<Output = io::Result<T>>,
    ) -> Option<T> {
        if self.failure.has_happened() {
            // The disk may work again, and what it holds must stay as it was for the next start.
            return std::future::pending().await;
        }
        let began = self.host.now();
        let key = self.outstanding.borrow_mut().insert(began);
        let outstanding = Outstanding(self, key);
        let result = operation.await;
        self.time(action, began);
        if self.failure.has_happened() {
            // Nothing may be acknowledged after a failure.
            return std::future::pending().await;
        }
        match result {
            Ok(output) => return Some(output),
            Err(error) if is_full(&error) => {
                self.update(path, || self.refused.set(Some(self.host.now())))
            }
            Err(error) if is_out_of_descriptors(&error) => {
                tracing::warn!("cannot {action} {path:?}: {error}; trying again");
            }
            Err(error) => {
                let action = if is_failed_flush(&error) { "flush" } else { action };
                self.fail(&format!("cannot {action} {path:?}: {error}"));
                return std::future::pending().await;
            }
        }
        drop(outstanding);
        self.host.sleep(RETRY_PAUSE).await;
        None
    }

    /// Attempts an optional write. If the disk is too full for it, appends still go on.
    pub(crate) async fn unless_full<T>(
        &self,
        path: &Path,
        write: impl Future<Output = io::Result<T>>,
    ) -> Option<T> {
        let write = async {
            match write.await {
                Err(error) if is_full(&error) => Ok(None),
                result => result.map(Some),
            }
        };
        self.attempt("write", path, write).await?
    }

    /// Attempts `operation` until it succeeds.
    pub(crate) async fn retry<T>(
        &self,
        action: &str,
        path: &Path,
        operation: impl AsyncFn() -> io::Result<T>,
    ) -> T {
        loop {
            if let Some(output) = self.attempt(action, path, operation()).await {
                return output;
            }
        }
    }

    /// Notes whether the disk under `root` is `low` on space.
    pub(crate) fn set_low_space(&self, root: &Path, low: bool) {
        let now = self.host.now();
        self.update(root, || {
            self.low.set(low);
            // A refused write is tried again after each pause, so no new refusal means success.
            self.refused.update(|refused| refused.filter(|&at| now - at < 2 * RETRY_PAUSE));
        });
    }

    fn update(&self, path: &Path, change: impl FnOnce()) {
        let was_full = self.is_full();
        change();
        match (was_full, self.is_full()) {
            (false, true) => tracing::warn!(
                "the disk that holds {path:?} is full: appends are refused until there is room"
            ),
            (true, false) => tracing::info!("the disk that holds {path:?} has room again"),
            _ => {}
        }
    }

    /// Marks the directory as failed. If it is the main one, the node halts.
    pub(crate) fn fail(&self, reason: &str) {
        let (host, directory) = (self.host.clone(), &self.directory);
        if directory.fail() && !directory.is_main() {
            tracing::error!(
                "the data directory {:?} has failed, and is not used again before a restart: {reason}",
                directory.path()
            );
        }
        self.failure.announce();
        // It needs no flush: after a reboot, unflushed data is distrusted anyway.
        let note = host.disk.open(&directory.layout().failure(), OpenMode::Create);
        let halt_reason = directory.is_main().then(|| reason.to_owned());
        self.host.spawn(async move {
            host.within(FAILURE_MARKER_TIMEOUT, note).await;
            if let Some(reason) = halt_reason {
                host.system.halt(&reason);
            }
        });
    }
}
