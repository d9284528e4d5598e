//! Skidway's logs on disk: segments, journal, cache and recovery.
