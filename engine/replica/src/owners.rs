//! Which shard has this node's replica of each of a topic's partitions.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

const CHUNK: usize = 16;
const NONE: u16 = u16::MAX;

/// All threads share one table for each topic, and write it only when a replica is opened, moved or
/// removed. The mail that announces such a change orders it for its readers.
///
/// It is in chunks so that a topic's older and newer tables share their entries: a shard may move a
/// replica before it has heard that the topic has grown.
#[derive(Clone, Default)]
pub struct ReplicaOwners(Arc<[Arc<[AtomicU16; CHUNK]>]>);

impl ReplicaOwners {
    /// Makes room for this many partitions.
    pub fn grow(&mut self, partitions: usize) {
        let added = self.0.len()..partitions.div_ceil(CHUNK);
        if !added.is_empty() {
            let added = added.map(|_| Arc::new([const { AtomicU16::new(NONE) }; CHUNK]));
            self.0 = self.0.iter().cloned().chain(added).collect();
        }
    }

    #[inline]
    fn entry(&self, index: i32) -> Option<&AtomicU16> {
        let index = usize::try_from(index).ok()?;
        Some(&self.0.get(index / CHUNK)?[index % CHUNK])
    }

    /// The shard that has the replica, or is about to open it.
    #[inline]
    pub fn get(&self, index: i32) -> Option<usize> {
        let shard = self.entry(index)?.load(Relaxed);
        (shard != NONE).then_some(shard.into())
    }

    /// Notes that a replica is to be opened on `shard`, or with `None`, to be removed.
    pub fn set(&self, index: i32, shard: Option<usize>) {
        let entry = self.entry(index).expect("it has grown with its topic");
        entry.store(shard.map_or(NONE, |shard| shard as u16), Relaxed);
    }

    /// Notes a move, unless the replica is to be removed. Says whether it did.
    pub(crate) fn transfer(&self, index: i32, from: usize, to: usize) -> bool {
        let swap = |it: &AtomicU16| it.compare_exchange(from as u16, to as u16, Relaxed, Relaxed);
        self.entry(index).is_some_and(|entry| swap(entry).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_move_in_an_older_table_shows_in_a_newer_but_never_undoes_a_removal() {
        let mut older = ReplicaOwners::default();
        older.grow(2);
        older.set(1, Some(3));
        let mut newer = older.clone();
        newer.grow(100);
        assert!(older.transfer(1, 3, 5));
        assert_eq!([0, 1, 99, 1000, -1].map(|it| newer.get(it)), [None, Some(5), None, None, None]);

        newer.set(1, None);
        assert!(!older.transfer(1, 5, 3));
        assert_eq!(older.get(1), None);
    }
}
