//! Recomputes checksums, so that a mutated input gets past them.

use crc_fast::crc32_iscsi;
use skidway_host::BLOCK;
use skidway_host::document::Format;
use skidway_records::BatchHeader;

/// Gives one batch the length and the CRC of its bytes.
pub(crate) fn batch(bytes: &mut [u8]) {
    if bytes.len() >= 21 {
        let (length, crc) = (bytes.len() as u32 - 12, crc32_iscsi(&bytes[21..]));
        bytes[8..12].copy_from_slice(&length.to_be_bytes());
        bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    }
}

/// Seals batches that lie back to back, as far as their lengths lead.
pub(crate) fn batches(mut bytes: &mut [u8]) {
    while let Ok(header) = BatchHeader::parse(bytes)
        && let Some(whole) = bytes.split_off_mut(..header.size())
    {
        batch(whole);
    }
}

/// Seals the batches of a segment, or else each document or journal round that starts a block.
pub(crate) fn file(bytes: &mut [u8]) {
    batches(bytes);
    for start in (0..bytes.len()).step_by(BLOCK) {
        match &mut bytes[start..] {
            rest if rest.starts_with(b"SKIDJRNL") => round(rest),
            rest if rest.starts_with(b"SKID") => document(rest),
            _ => None,
        };
    }
}

fn field<const N: usize>(bytes: &[u8], start: usize) -> Option<[u8; N]> {
    bytes.get(start..)?.first_chunk().copied()
}

fn document(bytes: &mut [u8]) -> Option<()> {
    let format = Format { magic: field(bytes, 0)?, version: u32::from_le_bytes(field(bytes, 8)?) };
    let length = usize::from_le_bytes(field(bytes, 16)?);
    let sealed = format.encode(bytes[24..].get(..length)?);
    bytes[..24].copy_from_slice(&sealed[..24]);
    Some(())
}

/// The layout is in `engine/storage/src/journal/round.rs`.
fn round(bytes: &mut [u8]) -> Option<()> {
    let rows = usize::from_le_bytes(field(bytes, 40)?);
    let (table, mut payload) = bytes[48..].split_at_mut_checked(rows.checked_mul(40)?)?;
    for row in table.chunks_mut(40) {
        let length = u32::from_le_bytes(field(row, 32)?) as usize;
        if let Some(entry) = payload.split_off_mut(..length) {
            batches(entry);
            row[36..].copy_from_slice(&crc32_iscsi(entry).to_le_bytes());
        }
    }
    let crc = crc32_iscsi(&bytes[16..48 + rows * 40]) ^ u32::from_le_bytes(field(bytes, 8)?);
    bytes[12..16].copy_from_slice(&crc.to_le_bytes());
    Some(())
}
