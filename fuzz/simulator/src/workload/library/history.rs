//! What the library's users sent and saw.

use std::collections::{BTreeMap, BTreeSet};

use skidway_client::consumer::ConsumedRecord;

use crate::check::require;
use crate::{Check, Violation};

/// A partition of the input, and an offset in it.
pub(super) type Position = (i32, i64);

#[derive(Default)]
pub(super) struct LibraryHistory {
    /// How many records were made. Each value holds its record's number.
    made: usize,
    /// Where each record was acknowledged or read, and the other way round.
    positions: BTreeMap<usize, Position>,
    records: BTreeMap<Position, usize>,
    acknowledged: BTreeSet<usize>,
    /// How far the group has processed each partition.
    processed: BTreeMap<i32, i64>,
    /// The records whose processing an acknowledged commit has covered.
    committed: BTreeSet<Position>,
    /// The records that have been read, as committed, from the output.
    copied: BTreeSet<usize>,
    /// How many copiers still run.
    pub(super) copiers: usize,
}

fn value(number: usize) -> Vec<u8> {
    (number as u32).to_be_bytes().repeat(1 + number * 37 % 60)
}

impl LibraryHistory {
    /// A new record's number and value.
    pub(super) fn make(&mut self) -> (usize, Vec<u8>) {
        self.made += 1;
        (self.made - 1, value(self.made - 1))
    }

    fn identify(&self, record: &ConsumedRecord<'_>) -> Result<usize, Violation> {
        let bytes = record.value().unwrap_or_default();
        let number = bytes.first_chunk().map(|it| u32::from_be_bytes(*it) as usize);
        let number = number.filter(|&number| number < self.made && value(number) == bytes);
        number.ok_or_else(|| Check::OnlyWhatWasSent.fails(format!("{record:?}")))
    }

    fn place(&mut self, number: usize, position: Position) -> Result<(), Violation> {
        let first = *self.positions.entry(number).or_insert(position);
        require!(
            Check::NoDuplicate,
            first == position,
            "record {number} is at {first:?} and {position:?}"
        );
        let first = *self.records.entry(position).or_insert(number);
        require!(
            Check::OneValuePerOffset,
            first == number,
            "records {first} and {number} are both at {position:?}"
        );
        Ok(())
    }

    pub(super) fn acknowledge(
        &mut self,
        number: usize,
        position: Position,
    ) -> Result<(), Violation> {
        self.acknowledged.insert(number);
        self.place(number, position)
    }

    /// Checks a record of the input against all that anyone has been told.
    pub(super) fn read(&mut self, record: &ConsumedRecord<'_>) -> Result<Position, Violation> {
        let position = (record.partition(), record.offset());
        self.place(self.identify(record)?, position).map(|()| position)
    }

    /// Whether every record known is below its partition's `position`.
    pub(super) fn is_covered(&self, position: impl Fn(i32) -> Option<i64>) -> bool {
        (0..super::PARTITIONS).all(|index| {
            let last = self.records.range((index, 0)..(index + 1, 0)).next_back();
            last.is_none_or(|(&(_, offset), _)| position(index) > Some(offset))
        })
    }

    /// A member may begin where the group has been, and no later.
    pub(super) fn process(&mut self, (index, offset): Position) -> Result<(), Violation> {
        let end = self.processed.entry(index).or_default();
        require!(
            Check::PollOrder,
            offset <= *end,
            "the group went from {end} to {offset} in partition {index}"
        );
        *end = (*end).max(offset + 1);
        Ok(())
    }

    pub(super) fn is_all_processed(&self) -> bool {
        self.is_covered(|index| self.processed.get(&index).copied())
    }

    pub(super) fn commit(&mut self, position: Position) -> Result<(), Violation> {
        let is_first = self.committed.insert(position);
        require!(Check::OneOwner, is_first, "{position:?} was processed and committed twice");
        Ok(())
    }

    pub(super) fn read_copy(&mut self, record: &ConsumedRecord<'_>) -> Result<(), Violation> {
        let number = self.identify(record)?;
        require!(
            Check::NoDuplicate,
            self.copied.insert(number),
            "record {number} of {:?} was copied twice, now as {record:?}",
            self.positions.get(&number)
        );
        Ok(())
    }

    pub(super) fn is_all_copied(&self) -> bool {
        self.acknowledged.is_subset(&self.copied)
    }
}
