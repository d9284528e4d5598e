//! Writes on their way to the disk, and the messages that must not overtake them.

use std::collections::VecDeque;

use bytes::Bytes;
use raft::eraftpb::Message;

/// A disk that hangs must not fill the memory. Raft sends again what is dropped.
const MAX_HELD: usize = 1024;
const MAX_BYTES: usize = 256 << 20;

/// Something to flush, after every earlier one.
#[derive(Clone, Debug)]
pub enum Write {
    /// Goes at the end of the log file.
    Append(Bytes),
    /// Takes the place of everything in the log file, atomically.
    Replace(Bytes),
}

#[derive(Debug)]
struct Pending {
    bytes: usize,
    term: u64,
    ready: u64,
    held: Vec<Message>,
}

#[derive(Debug, Default)]
pub(super) struct Unwritten {
    pending: VecDeque<Pending>,
    bytes: usize,
    /// The term that a restart would find.
    pub(super) durable_term: u64,
    /// Ticks for which the disk has had work and finished none.
    pub(super) stalled_ticks: usize,
}

impl Unwritten {
    pub(super) fn new(durable_term: u64) -> Self {
        Self { durable_term, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES
    }

    pub(super) fn push(&mut self, write: &Write, term: u64) {
        let (Write::Append(bytes) | Write::Replace(bytes)) = write;
        self.bytes += bytes.len();
        self.pending.push_back(Pending { bytes: bytes.len(), term, ready: 0, held: Vec::new() });
    }

    /// Keeps Raft's `ready` number and `messages` until the latest write is done. With no write
    /// under way, it gives the messages back.
    pub(super) fn hold(&mut self, ready: u64, messages: Vec<Message>) -> Option<Vec<Message>> {
        let Some(latest) = self.pending.back_mut() else {
            return Some(messages);
        };
        latest.ready = ready;
        if latest.held.len() < MAX_HELD {
            latest.held.extend(messages);
        }
        None
    }

    /// Ends the oldest write, and gives back what it held.
    pub(super) fn pop(&mut self) -> (u64, Vec<Message>) {
        let done = self.pending.pop_front().expect("a write was under way");
        self.bytes -= done.bytes;
        (self.durable_term, self.stalled_ticks) = (done.term, 0);
        (done.ready, done.held)
    }
}
