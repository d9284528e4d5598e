//! The assigned partitions. Polls take records from them in turn.

use std::collections::{BTreeMap, VecDeque};

use super::backlog::{PollBuilder, Position};
use super::cursor::Cursor;
use super::{Event, Offsets, Seek};
use crate::time::Instant;
use crate::{Error, ErrorKind, Result, TopicPartition};

#[derive(Default)]
pub(super) struct Assignment {
    cursors: BTreeMap<TopicPartition, Cursor>,
    /// The partitions that may have something to poll. A turn lasts for one `CompletedFetch`, so
    /// that a busy partition starves no other and only one batch is decompressed at a time.
    ready: VecDeque<TopicPartition>,
    builder: PollBuilder,
    max_records: usize,
    report_ends: bool,
    /// The number of the latest poll.
    poll: u64,
}

impl Assignment {
    pub(super) fn new(max_records: usize, report_ends: bool) -> Self {
        Self { max_records, report_ends, ..Self::default() }
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.cursors.keys()
    }

    pub(super) fn get(&self, partition: &TopicPartition) -> Result<&Cursor> {
        self.cursors.get(partition).ok_or_else(|| not_assigned(partition))
    }

    /// Adds a partition, or seeks if it is there already.
    pub(super) fn add(&mut self, partition: TopicPartition, start: Seek) {
        self.cursors
            .entry(partition)
            .and_modify(|cursor| cursor.seek(start))
            .or_insert_with(|| Cursor::new(start));
    }

    pub(super) fn remove(&mut self, partitions: &[TopicPartition]) {
        for partition in partitions {
            self.cursors.remove(partition);
        }
        self.ready.retain(|partition| self.cursors.contains_key(partition));
    }

    /// Changes a cursor, and queues it if it then has something to poll.
    pub(super) fn edit<T>(
        &mut self,
        partition: &TopicPartition,
        change: impl FnOnce(&mut Cursor) -> T,
    ) -> Option<T> {
        let cursor = self.cursors.get_mut(partition)?;
        let result = change(cursor);
        enqueue(&mut self.ready, partition, cursor, self.report_ends);
        Some(result)
    }

    /// Like [`edit`](Self::edit), for every cursor.
    pub(super) fn edit_all(&mut self, mut change: impl FnMut(&TopicPartition, &mut Cursor)) {
        for (partition, cursor) in &mut self.cursors {
            change(partition, cursor);
            enqueue(&mut self.ready, partition, cursor, self.report_ends);
        }
    }

    pub(super) fn may_have_pending(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Marks everything that earlier polls returned as processed.
    pub(super) fn begin_poll(&mut self) {
        self.poll += 1;
    }

    /// The next records, error or end event. A partition with an error backs off until `retry_at`.
    pub(super) fn take(&mut self, retry_at: Instant) -> Option<Result<Event>> {
        self.builder.begin(self.max_records);
        // An error or an end event gets its own poll, after the records that came before it.
        let mut has_records = false;
        while !self.builder.is_full()
            && let Some(partition) = self.ready.pop_front()
        {
            let cursor = self.cursors.get_mut(&partition).expect("it has a turn");
            let has_pending = cursor.has_pending(self.report_ends);
            let keeps_turn = match cursor.backlog.is_empty() {
                _ if !has_pending => false,
                true => has_records,
                false => !cursor.give(&partition, self.poll, &mut self.builder),
            };
            if keeps_turn {
                self.ready.push_front(partition);
                break;
            }
            has_records = self.builder.has_records();
            let mut other = None;
            if has_pending && !has_records && cursor.backlog.is_empty() {
                other = match cursor.failure.take() {
                    Some(error) => {
                        cursor.backoff_until = Some(retry_at);
                        Some(Err(error.context(format!("reading {partition}"))))
                    }
                    None if self.report_ends => cursor.take_end(&partition).map(Ok),
                    None => None,
                };
            }
            cursor.queued = false;
            enqueue(&mut self.ready, &partition, cursor, self.report_ends);
            if other.is_some() {
                return other;
            }
        }
        let records = self.builder.finish();
        (!records.is_empty()).then_some(Ok(Event::Records(records)))
    }

    /// The position of each partition that has one, after everything polled so far.
    pub(super) fn positions(&self) -> Offsets {
        self.collect(|_, cursor| cursor.position())
    }

    /// The offsets that an automatic commit should send for the partitions that `wanted` selects.
    pub(super) fn uncommitted(&self, wanted: impl Fn(&TopicPartition) -> bool) -> Offsets {
        self.collect(|partition, cursor| {
            let processed = cursor.processed(self.poll)?;
            (wanted(partition) && cursor.committed != Some(processed.offset)).then_some(processed)
        })
    }

    fn collect(&self, pick: impl Fn(&TopicPartition, &Cursor) -> Option<Position>) -> Offsets {
        let mut offsets = Offsets::new();
        for (partition, cursor) in &self.cursors {
            if let Some(Position { offset, epoch }) = pick(partition, cursor) {
                offsets.advance(partition, offset, epoch);
            }
        }
        offsets
    }
}

fn enqueue(
    ready: &mut VecDeque<TopicPartition>,
    partition: &TopicPartition,
    cursor: &mut Cursor,
    report_ends: bool,
) {
    if !cursor.queued && cursor.has_pending(report_ends) {
        cursor.queued = true;
        ready.push_back(partition.clone());
    }
}

pub(super) fn not_assigned(partition: &TopicPartition) -> Error {
    Error::new(ErrorKind::InvalidState, format!("{partition} is not assigned to this consumer"))
}
