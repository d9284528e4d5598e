//! Lets a test see the actual buffers that a machine passes to its disk and its network.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::path::Path;

use bytes::Bytes;

/// A buffer on its way out of a process. A clone of it keeps its memory charged to its budget.
#[derive(Clone, Copy, Debug)]
pub enum Tapped<'a> {
    /// A socket took it.
    Sent {
        /// The other end of the connection.
        to: SocketAddr,
        /// The sender's own buffer, or the part of it that the socket had room for.
        bytes: &'a Bytes,
    },
    /// A write of it was submitted.
    Written {
        /// The name by which the file was opened.
        path: &'a Path,
        /// Where in the file.
        position: u64,
        /// The writer's own buffer.
        bytes: &'a Bytes,
    },
}

type Observer = Box<dyn FnMut(Tapped<'_>)>;

#[derive(Default)]
pub(crate) struct Tap(RefCell<Option<Observer>>);

impl Tap {
    pub(crate) fn set(&self, observer: Option<Observer>) {
        self.0.replace(observer);
    }

    pub(crate) fn show(&self, tapped: Tapped<'_>) {
        if let Some(observer) = &mut *self.0.borrow_mut() {
            observer(tapped);
        }
    }
}
