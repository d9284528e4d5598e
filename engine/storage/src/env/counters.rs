//! A store's metrics.

/// What a store has done since it started, and what it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Bytes of batches appended.
    pub appended_bytes: u64,
    /// Writes to the journal.
    pub journal_rounds: u64,
    /// Their bytes, with padding.
    pub journal_bytes: u64,
    /// Writes to segments.
    pub segment_writes: u64,
    /// Their bytes, with padding.
    pub segment_bytes: u64,
    /// Journal files freed for reuse.
    pub journal_recycles: u64,
    /// Flushes that were not part of a write.
    pub flushes: u64,
    /// Checkpoints written.
    pub checkpoints: u64,
    /// Bytes of batches read from disk.
    pub disk_read_bytes: u64,
    /// Segments that retention and DeleteRecords removed.
    pub segments_removed: u64,
    /// Ranges of offsets found damaged while running.
    pub damage_found: u64,
    /// Pieces of damage repaired.
    pub repairs: u64,
    /// Passes of compaction.
    pub compactions: u64,
    /// Bytes that they removed.
    pub compacted_bytes: u64,
    /// Truncations and resets.
    pub truncations: u64,
    /// Times that part of a log was read again to learn of its transactions.
    pub rereads: u64,
    /// Idle producers moved from memory to disk.
    pub producers_spilled: u64,
    /// Producers looked up there.
    pub producer_lookups: u64,
    /// Now: bytes of chunks alive, including those that only readers hold.
    pub memory_bytes: u64,
    /// Now: bytes of chunks that wait to be written to segments.
    pub dirty_bytes: u64,
    /// Now: segment files kept open.
    pub open_files: u64,
    /// Now: whether appends are refused because the disk is full.
    pub disk_full: bool,
}
