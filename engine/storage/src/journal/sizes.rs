//! How large a journal's files are.

use skidway_host::BLOCK;

use super::round::HEADER;

pub(super) const LARGEST_FILE: u64 = 8 << 20;
const SMALLEST_FILE: u64 = 2 * BLOCK as u64;
/// Enough for the first rounds of a burst, while the next file is being filled with zeros.
const LARGEST_IDLE_FILE: u64 = 2 << 20;
/// No smaller than the smallest file with the default settings.
const ALWAYS_KEPT: u64 = 128 << 10;
/// A journal at its limit has at least this many files, so that one can fill while others drain.
const FEWEST_FILES: u64 = 4;

/// The bounds that the settings put on one journal.
#[derive(Clone, Copy, Debug)]
pub(super) struct JournalSizes {
    total: u64,
    smallest_file: u64,
    largest_file: u64,
}

impl JournalSizes {
    /// For a journal of up to `total` bytes, to which a log would add up to `entry` at a time.
    pub(super) fn new(total: u64, entry: usize) -> Self {
        let largest_file = whole_blocks((total / FEWEST_FILES).clamp(SMALLEST_FILE, LARGEST_FILE));
        // A batch is larger than a row, so the rows take less than the batches do.
        let for_entry = (entry as u64).saturating_mul(2).saturating_add(HEADER as u64);
        let smallest_file = whole_blocks(for_entry.clamp(SMALLEST_FILE, largest_file));
        Self { total, smallest_file, largest_file }
    }

    pub(super) fn smallest_file(&self) -> u64 {
        self.smallest_file
    }

    /// The one file of an idle journal, which has this `share` of the volume.
    pub(super) fn idle_file(&self, share: u64) -> u64 {
        self.file(share.min(LARGEST_IDLE_FILE))
    }

    /// The most that a busy journal takes, which has this `share` of the volume.
    pub(super) fn limit(&self, share: u64) -> u64 {
        let limit = self.total.min(share);
        let file = self.file(limit / FEWEST_FILES);
        (limit / file).max(FEWEST_FILES) * file
    }

    /// The file nearest to `wanted` bytes that a journal with this `limit` may have.
    pub(super) fn file_within(&self, wanted: u64, limit: u64) -> u64 {
        self.file(wanted.min(limit / FEWEST_FILES))
    }

    fn file(&self, wanted: u64) -> u64 {
        whole_blocks(wanted.clamp(self.smallest_file, self.largest_file))
    }
}

/// How much of its first file a shard with this idle `share` of the volume keeps over a restart.
pub(crate) fn kept_at_start(share: u64) -> u64 {
    whole_blocks(share.clamp(ALWAYS_KEPT, LARGEST_IDLE_FILE))
}

fn whole_blocks(bytes: u64) -> u64 {
    bytes.next_multiple_of(BLOCK as u64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn four_files_fit_in_a_limit_that_keeps_to_the_setting_and_nearly_to_the_share(
            blocks in 2..1u64 << 16, entry in 1..64usize << 10, share in 0..1u64 << 32, wanted: u64,
        ) {
            let total = blocks * FEWEST_FILES * BLOCK as u64;
            let sizes = JournalSizes::new(total, entry);
            let limit = sizes.limit(share);
            prop_assert!(limit <= total);
            prop_assert!(limit <= FEWEST_FILES * sizes.smallest_file.max(share / 4 + BLOCK as u64));
            prop_assert!(FEWEST_FILES * sizes.file_within(wanted, limit) <= limit);
        }
    }
}
