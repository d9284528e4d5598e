//! The rules of compaction: which log is due, and which records stay. Nothing here does I/O.
//!
//! A pass maps the keys of the *dirty* records, those that no pass has seen, as far as memory
//! allows. It then filters the log from its start to there, oldest segments first. So a tombstone
//! is never removed before the records that it deletes, nor a marker before those that it ends.

mod filter;
mod keys;

use skidway_records::Timestamp;

pub(crate) use self::filter::BatchFilter;
pub(crate) use self::keys::KeyMap;
use crate::config::{Compaction, millis};
use crate::manifest::{LogManifest, Segment};

/// The segments that a pass may change: sealed, stable, and old enough.
pub(crate) fn cleanable<'a>(
    manifest: &'a LogManifest,
    settings: &Compaction,
    now: Timestamp,
) -> &'a [Segment] {
    let sealed = &manifest.segments[..manifest.segments.len() - 1];
    let sealed = &sealed[manifest.locate(manifest.start)..];
    // Unlike a reader, compaction stops at an uncertainty even if the log has had no transaction.
    let stable = manifest.transactions.stable_at(manifest.high_watermark);
    let stable = stable.max(manifest.start.min(manifest.high_watermark));
    let is_ready = |segment: &&Segment| {
        let age = now.0.saturating_sub(segment.latest_time().0);
        segment.end.offset <= stable
            && segment.damage.is_empty()
            && (settings.min_lag.is_zero() || age >= millis(settings.min_lag))
    };
    &sealed[..sealed.iter().take_while(is_ready).count()]
}

/// How much a log needs a pass, if it is due for one: the share of its bytes that are dirty, or 1
/// if a deadline has passed.
pub(crate) fn urgency(
    manifest: &LogManifest,
    settings: &Compaction,
    now: Timestamp,
) -> Option<f64> {
    let segments = cleanable(manifest, settings, now);
    let last = segments.last()?;
    let cleaned = manifest.cleaned;
    let dirty = &segments[segments.partition_point(|segment| segment.end.offset <= cleaned.to)..];
    let bytes = |segments: &[Segment]| segments.iter().map(Segment::size).sum::<u64>() as f64;
    let ratio = bytes(dirty) / bytes(segments);
    let is_late =
        |first: &Segment| now.0.saturating_sub(first.first_append.0) >= millis(settings.max_lag);
    let may_purge = cleaned.purge_at.is_some_and(|time| time <= now)
        && cleaned.to <= last.end.offset
        && cleaned.held_from.is_none_or(|held| held >= cleaned.to);
    if may_purge || dirty.first().is_some_and(is_late) {
        return Some(1.0);
    }
    (!dirty.is_empty() && ratio >= settings.min_dirty_ratio).then_some(ratio)
}

/// Splits `items` into groups whose sizes add up to at most `limit`, each to become one segment.
pub(crate) fn group<T>(mut items: &[T], limit: u64, size: impl Fn(&T) -> u64) -> Vec<&[T]> {
    let mut groups = Vec::new();
    while !items.is_empty() {
        let mut sum = 0;
        let fitting = items.iter().take_while(|item| {
            sum += size(item);
            sum <= limit
        });
        let (group, rest) = items.split_at(fitting.count().max(1));
        groups.push(group);
        items = rest;
    }
    groups
}
