//! The format of one write to the journal. Numbers are little-endian.
//!
//! | Bytes | Field |
//! |---|---|
//! | 8, 4 | magic, version |
//! | 4 | CRC-32C of the rest of the header and the table |
//! | 8, 8 | the round's number plus the salt, and plus its complement |
//! | 8 | the last round known to be flushed |
//! | 8 | the number of entries |
//! | 40 each | the table: log, flushed offset, segment, position (8 each), length, CRC-32C (4 each) |
//! | … | each entry's batches, then zeros up to a whole block |
//!
//! The salt is random and stays on the node, so neither a round from an earlier run nor a client's
//! bytes in a recycled file can pass for a round. The number is there twice so that a round with a
//! flipped bit is still recognised as one that was lost.

use bytes::{Buf, BufMut, Bytes};
use crc_fast::crc32_iscsi;
use skidway_host::{Budget, Chunk};
use skidway_records::Offset;

use crate::layout::LogId;
use crate::manifest::MAX_POSITION;

const MAGIC: &[u8; 8] = b"SKIDJRNL";
pub(crate) const VERSION: u32 = 1;
const CRC_COVERS: usize = 16;
pub(crate) const HEADER: usize = 48;
pub(crate) const ROW: usize = 40;
/// No run has this many rounds, so a greater number comes from other bytes.
const MAX_ROUNDS: u64 = 1 << 40;

/// Batches for one position in one segment, or none if the entry only updates `flushed`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct JournalEntry {
    pub(crate) log: LogId,
    /// How far the log was known to be flushed when the round began.
    pub(crate) flushed: Offset,
    pub(crate) segment: Offset,
    pub(crate) position: u64,
    pub(crate) batches: Bytes,
    /// Whether it had batches, but they were torn or damaged.
    pub(crate) damaged: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Round {
    pub(crate) number: u64,
    pub(crate) flushed_through: u64,
    pub(crate) entries: Vec<JournalEntry>,
}

/// What a block of a journal file begins with.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Block {
    /// A round of this run, and its size without padding.
    Round(Round, usize),
    /// A round of this run whose header or table is torn or damaged.
    Broken(u64),
    /// A round of this run in a later version of the format.
    Newer(u32),
    /// Anything else.
    Other,
}

impl Round {
    pub(crate) fn encode(&self, salt: u64, budget: &Budget) -> Bytes {
        let mut table = Vec::with_capacity(HEADER + ROW * self.entries.len());
        table.put_u64_le(self.number.wrapping_add(salt));
        table.put_u64_le(self.number.wrapping_add(!salt));
        table.put_u64_le(self.flushed_through);
        table.put_u64_le(self.entries.len() as u64);
        let mut payload = 0;
        for entry in &self.entries {
            table.put_u64_le(entry.log.0);
            table.put_i64_le(entry.flushed.0);
            table.put_i64_le(entry.segment.0);
            table.put_u64_le(entry.position);
            table.put_u32_le(entry.batches.len() as u32);
            table.put_u32_le(crc32_iscsi(&entry.batches));
            payload += entry.batches.len();
        }
        let mut chunk = Chunk::new(CRC_COVERS + table.len() + payload, budget);
        chunk.extend_from_slice(MAGIC);
        chunk.extend_from_slice(&VERSION.to_le_bytes());
        chunk.extend_from_slice(&(crc32_iscsi(&table) ^ VERSION).to_le_bytes());
        chunk.extend_from_slice(&table);
        for entry in &self.entries {
            chunk.extend_from_slice(&entry.batches);
        }
        chunk.pad_to_block();
        chunk.bytes()
    }

    /// The number of the round of this run that `bytes` seem to begin with.
    pub(crate) fn number_at(bytes: &[u8], salt: u64) -> Option<u64> {
        let mut stamps = bytes.get(CRC_COVERS..HEADER)?;
        let numbers = [salt, !salt].map(|salt| stamps.get_u64_le().wrapping_sub(salt));
        numbers.into_iter().filter(|&number| number < MAX_ROUNDS).max()
    }

    pub(crate) fn decode(bytes: &Bytes, salt: u64) -> Block {
        let Some(number) = Self::number_at(bytes, salt) else {
            return Block::Other;
        };
        let mut header = &bytes[MAGIC.len()..HEADER];
        let (version, crc) = (header.get_u32_le(), header.get_u32_le());
        header.advance(16);
        let flushed_through = header.get_u64_le();
        let rows = usize::try_from(header.get_u64_le()).unwrap_or(usize::MAX);
        let mut size = rows.saturating_mul(ROW).saturating_add(HEADER);
        let covered = bytes.get(CRC_COVERS..size);
        if covered.is_none_or(|covered| crc32_iscsi(covered) ^ version != crc) {
            return Block::Broken(number);
        }
        if version > VERSION {
            return Block::Newer(version);
        }
        let entries = bytes[HEADER..size].chunks(ROW).map(|mut row| {
            let (log, flushed) = (LogId(row.get_u64_le()), Offset(row.get_i64_le()));
            let (segment, position) = (Offset(row.get_i64_le()), row.get_u64_le());
            let range = size..size + row.get_u32_le() as usize;
            size = range.end;
            let damaged = bytes.get(range.clone()).map(crc32_iscsi) != Some(row.get_u32_le());
            let batches = if damaged { Bytes::new() } else { bytes.slice(range) };
            JournalEntry { log, flushed, segment, position, batches, damaged }
        });
        let round = Self { number, flushed_through, entries: entries.collect() };
        if round.entries.iter().any(|it| it.position > MAX_POSITION) {
            return Block::Broken(number);
        }
        Block::Round(round, size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SALT: u64 = 0x9e37_79b9_7f4a_7c15;

    fn round() -> Round {
        let entry = |log, batches| JournalEntry {
            log: LogId(log),
            flushed: Offset(3),
            segment: Offset(2),
            position: 70,
            batches: Bytes::from_static(batches),
            damaged: false,
        };
        let entries = vec![entry(1, b"first"), entry(2, b"second")];
        Round { number: 9, flushed_through: 8, entries }
    }

    #[test]
    fn a_round_is_read_only_with_its_own_salt() {
        let bytes = round().encode(SALT, &Budget::new(0));
        let size = HEADER + 2 * ROW + 11;
        assert_eq!(Round::decode(&bytes, SALT), Block::Round(round(), size));
        assert_eq!(Round::decode(&bytes, SALT.rotate_left(7)), Block::Other);
    }

    #[test]
    fn a_position_that_no_file_has_breaks_its_round() {
        let mut round = round();
        round.entries[1].position = u64::MAX;
        assert_eq!(Round::decode(&round.encode(SALT, &Budget::new(0)), SALT), Block::Broken(9));
    }

    #[test]
    fn no_flipped_bit_hides_a_round_or_yields_wrong_batches() {
        let whole = round().encode(SALT, &Budget::new(0));
        for bit in MAGIC.len() * 8..(HEADER + 2 * ROW + 11) * 8 {
            let mut bytes = whole.to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let mut expected = round();
            match Round::decode(&bytes.into(), SALT) {
                Block::Broken(number) => assert!(number >= 9 && bit / 8 < HEADER + 2 * ROW),
                Block::Round(found, _) => {
                    let hit = usize::from(bit / 8 >= HEADER + 2 * ROW + 5);
                    expected.entries[hit].batches.clear();
                    expected.entries[hit].damaged = true;
                    assert_eq!(found, expected);
                }
                other => panic!("bit {bit} gave {other:?}"),
            }
        }
    }
}
