//! Taking and installing snapshots. Another thread encodes and decodes the metadata, since that
//! takes long enough to delay Raft's heartbeats.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytes::Bytes;
use skidway_host::Signal;
use skidway_metadata::{DecodeError, Image};

use super::connection::ControlConnection;
use super::job;
use super::state::Driver;
use super::store::decode_state;
use crate::raft::{Message, Quorum};

#[derive(Default)]
pub(crate) struct Snapshots {
    due: Signal,
    is_decoding: Cell<bool>,
    /// The latest append that came meanwhile. Refusing it would have the snapshot sent again.
    deferred: Cell<Option<(Rc<ControlConnection>, Message)>>,
    /// The metadata in the message that Raft is being given.
    decoded: RefCell<Option<Image>>,
}

impl Snapshots {
    /// The metadata in a snapshot that Raft restores. Only one of this node's own is decoded here,
    /// at start-up.
    pub(crate) fn image_of(&self, state: &[u8]) -> Result<Image, DecodeError> {
        self.decoded.take().map_or_else(|| decode_state(state), Ok)
    }
}

fn is_due(driver: &Driver, quorum: &Quorum) -> bool {
    quorum.can_snapshot()
        && (quorum.wants_snapshot() || driver.writer.is_snapshot_due())
        && driver.fatal.borrow().is_none()
}

pub(crate) fn wake_if_due(driver: &Driver, quorum: &Quorum) {
    if is_due(driver, quorum) {
        driver.snapshots.due.raise();
    }
}

pub(crate) async fn keep_taking(driver: Rc<Driver>) {
    loop {
        driver.snapshots.due.until(|| is_due(&driver, &driver.quorum.borrow())).await;
        let point = driver.quorum.borrow().snapshot_point();
        let image = driver.image.borrow().clone();
        let snapshot = elsewhere(&driver, move || point.with_state(&image.encode())).await;
        driver.update(|quorum| {
            let is_taken = quorum.compact(snapshot);
            driver.count(|counters| counters.snapshots += u64::from(is_taken));
        });
    }
}

/// Gives Raft a message, once any snapshot in it or before it has been checked.
pub(crate) fn receive(driver: &Rc<Driver>, connection: &Rc<ControlConnection>, message: Message) {
    let snapshots = &driver.snapshots;
    if let Some(state) = message.state().cloned() {
        // If a second one is still needed after the first, the leader sends it again.
        if !snapshots.is_decoding.replace(true) {
            driver.spawn(|driver| install(driver, Rc::clone(connection), message, state));
        }
    } else if snapshots.is_decoding.get() && message.is_append() {
        snapshots.deferred.set(Some((Rc::clone(connection), message)));
    } else {
        step(driver, connection, message);
    }
}

async fn install(
    driver: Rc<Driver>,
    connection: Rc<ControlConnection>,
    message: Message,
    state: Bytes,
) {
    let snapshots = &driver.snapshots;
    match elsewhere(&driver, move || decode_state(&state)).await {
        // By now its sender's node id may be that of another disk.
        Ok(_) if connection.is_closed() => {}
        Ok(image) => {
            snapshots.decoded.replace(Some(image));
            step(&driver, &connection, message);
            snapshots.decoded.take();
        }
        Err(error) => {
            tracing::warn!("cannot read a snapshot from node {}: {error}", connection.peer.node);
            connection.close("its snapshot cannot be read");
        }
    }
    snapshots.is_decoding.set(false);
    if let Some((connection, append)) = snapshots.deferred.take().filter(|it| !it.0.is_closed()) {
        step(&driver, &connection, append);
    }
}

fn step(driver: &Driver, connection: &ControlConnection, message: Message) {
    driver.update(|quorum| quorum.step(connection.peer.node, message, driver.host.now()));
}

async fn elsewhere<T: Send + 'static>(
    driver: &Driver,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    job::run(|job| driver.hooks.run_snapshot_job(&driver.host, job), |_| async { work() }).await
}
