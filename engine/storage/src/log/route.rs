//! Choosing between the journal and the segment, and following both to "written" and "flushed".

use bytes::Bytes;
use skidway_records::Offset;

use super::{Log, Mode, State};
use crate::journal::RoundBuilder;
use crate::journal::round::JournalEntry;
use crate::store::Job;

impl Log {
    /// Asks for everything up to the end to be flushed now.
    pub fn request_flush(&self) {
        self.after_append(&mut self.state.borrow_mut(), true);
    }

    /// Completes once all that is in the log now is flushed, or has been cut or deleted.
    pub async fn flush(&self) {
        self.request_flush();
        let (end, truncations) = (self.end(), self.state.borrow().truncations);
        let is_done = || self.flushed() >= end || self.state.borrow().has_lost(truncations);
        self.stepped.until(is_done).await;
    }

    #[inline]
    pub(super) fn after_append(&self, state: &mut State, flush: bool) {
        let (store, end) = (&self.store, state.manifest.end());
        let unflushed = (end - state.progress.flush_wanted).unsigned_abs();
        let interval = state.config.flush_interval;
        let flush = flush || state.progress.flush_wanted < state.progress.transactional.end;
        if flush || unflushed >= state.config.flush_messages || interval.is_zero() {
            state.progress.flush_wanted = end;
            if let Some(deadline) = state.listed.flush_timer.take() {
                store.upkeep.cancel_flush(deadline, self.id);
            }
        } else if unflushed > 0 && state.listed.flush_timer.is_none() {
            // The flush itself has to fit in the interval too.
            let deadline = store.host.now() + (interval - interval / 4);
            state.listed.flush_timer = Some(deadline);
            store.upkeep.flush_at(deadline, self.id, self.this.clone());
        }
        self.schedule(state);
    }

    /// Whether the log may write.
    #[inline]
    pub(super) fn may_write(&self, state: &State) -> bool {
        state.mode != Mode::Deleted && self.store.checkpointer.is_durable(state.gate)
    }

    /// Queues whatever I/O the log needs and has not queued.
    #[inline]
    pub(super) fn schedule(&self, state: &mut State) {
        let store = &self.store;
        if !self.may_write(state) {
            return;
        }
        let is_small = (1..store.config.direct_bytes).contains(&state.progress.pending);
        if (is_small || state.mark_wanted) && !state.listed.journal {
            state.listed.journal = true;
            store.journal.enqueue(self.this.clone());
        }
        if let Some(round) = state.progress.round_to_flush() {
            store.journal.flush_through(round);
        }
        let is_large = state.progress.pending >= store.config.direct_bytes;
        if state.writer.begin_flush(&state.progress) {
            store.workers.submit(store, self.this.clone(), Job::Flush);
        }
        if state.writer.begin_write(is_large, &state.manifest) {
            store.workers.submit(store, self.this.clone(), Job::Write);
        }
    }

    /// Adds what is pending to a round of the journal. Gives false if it has to wait for the next.
    pub(crate) fn contribute(&self, builder: &mut RoundBuilder) -> bool {
        let state = &mut *self.state.borrow_mut();
        if self.may_write(state) {
            let State { progress, tail, .. } = state;
            let entry = |segment, position, batches| JournalEntry {
                log: self.id,
                flushed: progress.flushed,
                segment,
                position,
                batches,
                damaged: false,
            };
            if (1..self.store.config.direct_bytes).contains(&progress.pending) {
                let entries = tail.ranges_from(progress.submitted).map(|range| {
                    let position = range.position_of(progress.submitted);
                    entry(
                        range.segment,
                        position,
                        range.slice(position..range.end.position),
                    )
                });
                if !builder.add(entries, progress.flush_wanted > progress.submitted) {
                    return false;
                }
                progress.submit_in_round(state.manifest.end(), builder.number());
                progress.marked = progress.flushed;
            } else if state.mark_wanted && progress.marked < progress.flushed {
                if !builder.add([entry(Offset(0), 0, Bytes::new())].into_iter(), false) {
                    return false;
                }
                progress.marked = progress.flushed;
            }
            state.mark_wanted = false;
        }
        state.listed.journal = false;
        true
    }

    /// Has the journal record how far the log is flushed, so that recovery can tell damage from a
    /// torn tail.
    pub(crate) fn request_mark(&self) {
        let state = &mut *self.state.borrow_mut();
        state.listed.mark = false;
        state.mark_wanted =
            state.mode == Mode::Open && state.progress.marked < state.progress.flushed;
        self.schedule(state);
    }

    pub(crate) fn on_journal_flush(&self) {
        self.state.borrow_mut().listed.journal_flush = false;
        self.on_io_completed();
    }

    /// Acts on I/O that has completed: queues what follows from it, and tells who waits.
    pub(crate) fn on_io_completed(&self) {
        let mut borrowed = self.state.borrow_mut();
        let (state, store) = (&mut *borrowed, &self.store);
        let State {
            progress,
            writer,
            listed,
            ..
        } = state;
        let moved = progress.advance(writer.stored(), writer.flushed(), store.journal.done());
        if progress.is_in_unflushed_round() && !std::mem::replace(&mut listed.journal_flush, true) {
            store.journal.tell_of_flush(self.this.clone());
        }
        if progress.marked < progress.flushed && !std::mem::replace(&mut listed.mark, true) {
            store.upkeep.mark_soon(self.this.clone());
        }
        if state.writer.backlog(state.manifest.active()) >= store.config.write_behind_bytes
            && state.progress.written > state.writer.stored()
            && !std::mem::replace(&mut state.listed.write_behind, true)
        {
            store.write_behind.add(self.this.clone());
        }
        self.schedule(state);
        let is_live = state.mode != Mode::Deleted;
        drop(borrowed);
        self.stepped.raise();
        if moved && is_live {
            self.report_progress();
        }
    }
}
