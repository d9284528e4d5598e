//! The lines that wait for standard error, so that a reader that stops blocks only one thread.
//!
//! `tracing-appender` has such a queue too. But it is bounded in lines whatever their length, drops
//! the newest, which say why a node ended, and at an exit may block on standard output.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

/// Each has a limit of its own, so that a flood of other lines cannot push out the audit trail.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Ordinary,
    Audit,
}

/// Any thread may [`push`](Self::push). One thread runs [`write_to`](Self::write_to).
pub(super) struct LineQueue {
    /// Never held during I/O.
    state: Mutex<State>,
    pushed: Condvar,
    emptied: Condvar,
}

struct State {
    /// By [`Lane`].
    lanes: [Lines; 2],
    /// How many lines have been pushed, and how many of them have been taken or said to be dropped.
    pushed: u64,
    passed: u64,
    /// Whether a line is queued or being written.
    is_busy: bool,
}

struct Lines {
    /// Each with the number of lines that were pushed before it.
    numbered: VecDeque<(u64, Vec<u8>)>,
    bytes: usize,
    max_bytes: usize,
}

impl Lines {
    const fn new(max_bytes: usize) -> Self {
        Self { numbered: VecDeque::new(), bytes: 0, max_bytes }
    }

    fn pop(&mut self) -> Option<(u64, Vec<u8>)> {
        self.numbered.pop_front().inspect(|(_, line)| self.bytes -= line.len())
    }
}

impl State {
    /// The oldest line, and how many lines were dropped just before it.
    fn pop(&mut self) -> Option<(u64, Vec<u8>)> {
        let waiting = self.lanes.iter_mut().filter(|lane| !lane.numbered.is_empty());
        let (number, line) = waiting.min_by_key(|lane| lane.numbered[0].0)?.pop()?;
        Some((number - std::mem::replace(&mut self.passed, number + 1), line))
    }
}

impl LineQueue {
    pub(super) const fn new(ordinary_bytes: usize, audit_bytes: usize) -> Self {
        let lanes = [Lines::new(ordinary_bytes), Lines::new(audit_bytes)];
        let state = State { lanes, pushed: 0, passed: 0, is_busy: false };
        Self { state: Mutex::new(state), pushed: Condvar::new(), emptied: Condvar::new() }
    }

    /// Queues a line, and drops the oldest ones of its lane if there is no room for it.
    pub(super) fn push(&self, lane: Lane, line: Vec<u8>) {
        let mut state = self.lock();
        let number = state.pushed;
        let lines = &mut state.lanes[lane as usize];
        while lines.bytes + line.len() > lines.max_bytes && lines.pop().is_some() {}
        lines.bytes += line.len();
        lines.numbered.push_back((number, line));
        (state.pushed, state.is_busy) = (number + 1, true);
        drop(state);
        self.pushed.notify_one();
    }

    /// Writes each line to `out`. In place of lines that were dropped, it writes what `gap` makes of
    /// their number.
    pub(super) fn write_to(&self, mut out: impl Write, gap: impl Fn(u64) -> String) -> ! {
        loop {
            let (dropped, line) = self.pop();
            if dropped > 0 {
                write_line(&mut out, gap(dropped).as_bytes());
            }
            write_line(&mut out, &line);
        }
    }

    /// Writes what is queued on the calling thread. It is for a process that could not start the
    /// log's thread.
    pub(super) fn write_queued(&self, mut out: impl Write) {
        let lines = Vec::from_iter(std::iter::from_fn(|| self.lock().pop()));
        lines.iter().for_each(|(_, line)| write_line(&mut out, line));
    }

    /// Waits until every line is written, but no longer than `limit`.
    pub(super) fn flush(&self, limit: Duration) {
        drop(self.emptied.wait_timeout_while(self.lock(), limit, |state| state.is_busy));
    }

    /// Waits for the next line. Returns how many lines were dropped before it, and the line.
    fn pop(&self) -> (u64, Vec<u8>) {
        let mut state = self.lock();
        loop {
            if let Some(next) = state.pop() {
                return next;
            }
            state.is_busy = false;
            self.emptied.notify_all();
            state = self.pushed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One call for a line, so that a pipe keeps it apart from the lines of other processes.
fn write_line(out: &mut impl Write, mut line: &[u8]) {
    while !line.is_empty() {
        match out.write(line) {
            Ok(written @ 1..) => line = &line[written..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // Whoever shares the descriptor may have made it non-blocking.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                thread::sleep(Duration::from_millis(10));
            }
            // There is nowhere left to report it.
            Ok(0) | Err(_) => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_keeps_the_newest_lines_and_counts_the_others() {
        let queue = LineQueue::new(6, 6);
        for line in ["aa", "bb", "cc", "dddd"] {
            queue.push(Lane::Ordinary, line.into());
        }
        assert_eq!(queue.pop(), (2, "cc".into()));
        assert_eq!(queue.pop(), (0, "dddd".into()));
        queue.push(Lane::Ordinary, "ee".into());
        queue.push(Lane::Ordinary, "longer than the limit".into());
        assert_eq!(queue.pop(), (1, "longer than the limit".into()));
    }

    #[test]
    fn other_lines_do_not_push_out_the_audit_trail() {
        let queue = LineQueue::new(2, 2);
        queue.push(Lane::Ordinary, "aa".into());
        queue.push(Lane::Audit, "bb".into());
        for line in ["cc", "dd", "ee"] {
            queue.push(Lane::Ordinary, line.into());
        }
        assert_eq!([queue.pop(), queue.pop()], [(1, "bb".into()), (2, "ee".into())]);
    }
}
