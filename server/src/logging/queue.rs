//! The lines that wait for standard error, so that a reader that stops blocks only one thread.
//!
//! `tracing-appender` has such a queue too. But it is bounded in lines whatever their length, drops
//! the newest, which say why a node ended, and at an exit may block on standard output.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

/// Any thread may [`push`](Self::push). One thread runs [`write_to`](Self::write_to).
pub(super) struct LineQueue {
    max_bytes: usize,
    /// Never held during I/O.
    state: Mutex<State>,
    pushed: Condvar,
    emptied: Condvar,
}

struct State {
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    /// How many lines were dropped just before the first of `lines`.
    dropped: u64,
    /// Whether a line is queued or being written.
    is_busy: bool,
}

impl LineQueue {
    pub(super) const fn new(max_bytes: usize) -> Self {
        let state = State { lines: VecDeque::new(), bytes: 0, dropped: 0, is_busy: false };
        Self {
            max_bytes,
            state: Mutex::new(state),
            pushed: Condvar::new(),
            emptied: Condvar::new(),
        }
    }

    /// Queues a line, and drops the oldest ones if there is no room for it.
    pub(super) fn push(&self, line: Vec<u8>) {
        let mut state = self.lock();
        while state.bytes + line.len() > self.max_bytes
            && let Some(oldest) = state.lines.pop_front()
        {
            state.bytes -= oldest.len();
            state.dropped += 1;
        }
        state.bytes += line.len();
        state.lines.push_back(line);
        state.is_busy = true;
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
        let lines = std::mem::take(&mut self.lock().lines);
        lines.iter().for_each(|line| write_line(&mut out, line));
    }

    /// Waits until every line is written, but no longer than `limit`.
    pub(super) fn flush(&self, limit: Duration) {
        drop(self.emptied.wait_timeout_while(self.lock(), limit, |state| state.is_busy));
    }

    /// Waits for the next line. Returns how many lines were dropped before it, and the line.
    fn pop(&self) -> (u64, Vec<u8>) {
        let mut state = self.lock();
        loop {
            if let Some(line) = state.lines.pop_front() {
                state.bytes -= line.len();
                return (std::mem::take(&mut state.dropped), line);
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
        let queue = LineQueue::new(6);
        for line in ["aa", "bb", "cc", "dddd"] {
            queue.push(line.into());
        }
        assert_eq!(queue.pop(), (2, "cc".into()));
        assert_eq!(queue.pop(), (0, "dddd".into()));
        queue.push("ee".into());
        queue.push("longer than the limit".into());
        assert_eq!(queue.pop(), (1, "longer than the limit".into()));
    }
}
