//! Reading batches from a segment file, trusting none of its bytes.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use crc_fast::{CrcAlgorithm, Digest};
use skidway_host::{Budget, Chunk, Disk, OpenMode};
use skidway_records::{BatchHeader, HEADER_SIZE, Offset, check_split};

use crate::batch_range::BatchRange;
use crate::blocks::{block_offset, block_start, read_at};
use crate::fs::if_present;
use crate::manifest::{BatchBoundary, Damage, Epochs};
use crate::segment_source::SegmentData;

/// If a header claims a larger batch, its CRC is checked in pieces before memory is allocated for
/// it.
const TRUSTED_SIZE: usize = 4 << 20;
/// Where a batch's length lies, and where the bytes that it counts begin.
const LENGTH: std::ops::Range<usize> = 8..12;
/// Where the bytes that a batch's CRC covers begin.
const CRC_COVERS: usize = 21;

/// What lies at a boundary in a file.
pub(crate) enum ScanResult {
    /// At least one good batch.
    Batches(BatchRange),
    /// Zeros, or the end of the file.
    Nothing,
    /// Anything else.
    Garbage,
}

pub(crate) fn log_damage(file: &Path, damage: &Damage) {
    let (first, last) = (damage.from.offset, damage.to.offset + -1);
    tracing::error!(
        "{file:?} is damaged from byte {}: offsets {first} to {last} cannot be read until they \
         are repaired from a replica or the file is restored",
        damage.from.position,
    );
}

/// Opens a segment's file for a [`Scanner`], while nothing else needs the disk.
pub(crate) async fn open_segment(
    disk: &dyn Disk,
    path: &Path,
) -> io::Result<Option<Box<dyn SegmentData>>> {
    let file = if_present(disk.open(path, OpenMode::Existing).await)?;
    Ok(file.map(|file| Box::new(file) as _))
}

/// Reads one segment.
pub(crate) struct Scanner {
    /// None if the segment is missing.
    pub(crate) data: Option<Box<dyn SegmentData>>,
    pub(crate) segment: Offset,
    /// No batch may end after this position.
    pub(crate) limit: u64,
    /// No batch may end after this offset.
    pub(crate) end: Offset,
    /// The epochs that the batches must have, unless the history is being rebuilt from them.
    pub(crate) epochs: Option<Epochs>,
    pub(crate) budget: Budget,
}

impl Scanner {
    /// The good batches in about `window` bytes from `at`.
    pub(crate) async fn read(&self, at: BatchBoundary, window: usize) -> io::Result<ScanResult> {
        let left = usize::try_from(self.limit.saturating_sub(at.position)).unwrap_or(usize::MAX);
        let Some(data) = self.data.as_deref().filter(|_| left > 0) else {
            return Ok(ScanResult::Nothing);
        };
        let mut window = window.max(HEADER_SIZE).min(left);
        loop {
            let chunk = Chunk::new(block_offset(at.position) + window, &self.budget);
            let chunk = data.read_bulk(block_start(at.position), chunk).await?;
            let mut range = BatchRange::over(chunk, self.segment, at);
            let stopped_at = self.accept(&mut range);
            if range.size() > 0 {
                return Ok(ScanResult::Batches(range));
            }
            match stopped_at {
                Some(header) if header.size() > window.max(range.rest().len()) => {
                    window = header.size();
                    if window > TRUSTED_SIZE && !self.crc_holds(data, at, &header).await? {
                        return Ok(ScanResult::Garbage);
                    }
                }
                _ if range.rest().iter().all(|&byte| byte == 0) => return Ok(ScanResult::Nothing),
                _ => return Ok(ScanResult::Garbage),
            }
        }
    }

    /// The first boundary after the `bad` one, up to offset `last`, at which a good batch starts.
    ///
    /// Only the bad batch's own length, the positions in `known`, and the ends of batches whose CRC
    /// is valid are tried. Searching byte by byte could mistake a record's value for a batch.
    pub(crate) async fn resume(
        &self,
        bad: BatchBoundary,
        last: Offset,
        known: &[u64],
    ) -> io::Result<Option<BatchBoundary>> {
        let Some(data) = self.data.as_deref() else {
            return Ok(None);
        };
        let head = read_at(data, bad.position, LENGTH.end, &self.budget).await?;
        let length = u32::from_be_bytes(head[LENGTH].try_into().expect("four bytes"));
        let declared = bad.position + LENGTH.end as u64 + u64::from(length);
        let mut positions = BTreeSet::from_iter(known.iter().copied().chain([declared]));
        positions.retain(|&position| bad.position < position && position < self.limit);
        while let Some(position) = positions.pop_first() {
            let head = read_at(data, position, HEADER_SIZE, &self.budget).await?;
            let Ok(header) = BatchHeader::parse(&head) else {
                continue;
            };
            let offset = header.base_offset();
            let boundary = BatchBoundary { offset, position, ..bad };
            let plausible = bad.offset < offset && offset <= last;
            if plausible && matches!(self.read(boundary, 0).await?, ScanResult::Batches(_)) {
                return Ok(Some(boundary));
            }
            // Only its offset or its epoch may be wrong, and good batches may follow it.
            let next = position + header.size() as u64;
            if next < self.limit && self.crc_holds(data, boundary, &header).await? {
                positions.insert(next);
            }
        }
        Ok(None)
    }

    /// Accepts batches while they are whole and good. Returns the next header if it is plausible.
    fn accept(&self, range: &mut BatchRange) -> Option<BatchHeader> {
        loop {
            let header = BatchHeader::parse(range.rest()).ok()?;
            let end = range.end.after(&header);
            let has_epoch =
                |epochs: &Epochs| epochs.at(range.end.offset) == Some(header.leader_epoch());
            let plausible = header.base_offset() == range.end.offset
                && end.offset > range.end.offset
                && end.position <= self.limit
                && end.offset <= self.end
                && self.epochs.as_ref().is_none_or(has_epoch);
            if !plausible {
                return None;
            }
            let whole = range.rest().get(..header.size());
            if whole.is_none_or(|batch| check_split([batch]).is_err()) {
                return Some(header);
            }
            range.accept(&header);
        }
    }

    async fn crc_holds(
        &self,
        data: &dyn SegmentData,
        at: BatchBoundary,
        header: &BatchHeader,
    ) -> io::Result<bool> {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        for start in (CRC_COVERS..header.size()).step_by(TRUSTED_SIZE) {
            let len = TRUSTED_SIZE.min(header.size() - start);
            digest.update(&read_at(data, at.position + start as u64, len, &self.budget).await?);
        }
        Ok(digest.finalize() as u32 == header.crc())
    }
}
