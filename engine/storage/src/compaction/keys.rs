//! The latest offset of each key in a stretch of a log, in a fixed amount of memory.

use std::hash::{DefaultHasher, Hasher};
use std::hint::black_box;

use sha2::{Digest, Sha256};
use skidway_records::{Offset, Record};

/// A longer key is stored as its SHA-256, so that the size of keys does not decide how many fit.
const LONGEST_KEPT: usize = 32;
/// A length, then a key or its digest.
const LONGEST_NAME: usize = 1 + LONGEST_KEPT;
/// The map is far larger than the CPU's caches. The keys of a group wait for memory together.
const GROUP: usize = 32;
/// How many slots [`KeyMap::clear_some`] clears.
const SLOTS_PER_STEP: usize = 16 << 10;

#[derive(Clone, Copy, Default)]
struct Slot {
    /// One more than where a name starts, or 0 if the slot is free. The bits that this leaves hold
    /// a tag from the name's hash, so that other names are rarely read.
    name: u32,
    /// From the map's base.
    offset: u32,
}

/// A table with linear probing over one buffer of names. Neither ever grows.
pub(crate) struct KeyMap {
    /// Shorter than `slot_count` until it has been cleared.
    slots: Vec<Slot>,
    slot_count: usize,
    names: Vec<u8>,
    tag_mask: u32,
    free: usize,
    base: Offset,
    /// Clients choose the keys, so they must not know the hash function.
    seed: u64,
}

/// A key as the map stores it, and where to look for it.
struct Name {
    buffer: [u8; LONGEST_NAME],
    len: usize,
    home: usize,
    tag: u32,
}

impl Name {
    fn bytes(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}

impl KeyMap {
    /// For up to `records` records from `base` on, in at most about `memory` bytes. Call
    /// [`KeyMap::clear_some`] to the end before anything else.
    pub(crate) fn new(base: Offset, records: usize, memory: usize, seed: u64) -> Self {
        let memory = memory.min(u32::MAX as usize);
        // A quarter of the slots stay free. The slots take a third of the memory.
        let keys = records.min(memory / 4 / size_of::<Slot>()).max(1);
        let slot_count = keys + keys / 3 + 1;
        let names = Vec::with_capacity((memory / 3 * 2).clamp(LONGEST_NAME, keys * LONGEST_NAME));
        Self {
            slots: Vec::with_capacity(slot_count),
            slot_count,
            tag_mask: !(u32::MAX >> (names.capacity() as u32).leading_zeros()),
            names,
            free: keys,
            base,
            seed,
        }
    }

    /// Clears a part of the table, which takes page faults. Says whether more is left.
    pub(crate) fn clear_some(&mut self) -> bool {
        let cleared = self.slot_count.min(self.slots.len() + SLOTS_PER_STEP);
        self.slots.resize(cleared, Slot::default());
        cleared < self.slot_count
    }

    /// The memory with which any keys of this many `records` fit.
    pub(crate) fn memory_for(records: usize) -> usize {
        // The names may take two thirds.
        records.max(1).saturating_mul(LONGEST_NAME.div_ceil(2) * 3)
    }

    pub(crate) fn memory(&self) -> usize {
        self.slot_count * size_of::<Slot>() + self.names.capacity()
    }

    /// Adds a record, which is later than all before. Gives false if the map is full.
    pub(crate) fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        self.insert_name(&self.name_of(key), offset)
    }

    pub(crate) fn get(&self, key: &[u8]) -> Option<Offset> {
        self.offset_of(&self.name_of(key))
    }

    /// As [`KeyMap::insert`] for each record with a key, but faster. Gives the offset of the first
    /// that does not fit.
    pub(crate) fn insert_all<'a>(
        &mut self,
        mut records: impl Iterator<Item = Record<'a>>,
    ) -> Option<Offset> {
        let mut group = Vec::with_capacity(GROUP);
        while self.load_group(&mut records, &mut group) {
            for (record, name) in &group {
                if name.as_ref().is_some_and(|name| !self.insert_name(name, record.offset)) {
                    return Some(record.offset);
                }
            }
        }
        None
    }

    /// Calls `visit` with each record and what [`KeyMap::get`] gives for its key, but is faster.
    pub(crate) fn get_all<'a>(
        &self,
        mut records: impl Iterator<Item = Record<'a>>,
        mut visit: impl FnMut(&Record<'a>, Option<Offset>),
    ) {
        let mut group = Vec::with_capacity(GROUP);
        while self.load_group(&mut records, &mut group) {
            for (record, name) in &group {
                visit(record, name.as_ref().and_then(|name| self.offset_of(name)));
            }
        }
    }

    /// Takes the next records, and brings what their lookups will read into the CPU's caches. Says
    /// whether there were any.
    fn load_group<'a>(
        &self,
        records: &mut impl Iterator<Item = Record<'a>>,
        group: &mut Vec<(Record<'a>, Option<Name>)>,
    ) -> bool {
        group.clear();
        group.extend(records.take(GROUP).map(|it| (it, it.key.map(|key| self.name_of(key)))));
        let names = || group.iter().filter_map(|(_, name)| name.as_ref());
        black_box(names().fold(0, |all, name| all ^ self.slots[name.home].name));
        let starts = names().filter_map(|name| self.search(name, |_| true).1);
        black_box(starts.fold(0, |all, start| all ^ self.names[start]));
        !group.is_empty()
    }

    fn name_of(&self, key: &[u8]) -> Name {
        let (mut buffer, len) = ([0; LONGEST_NAME], 1 + key.len().min(LONGEST_KEPT));
        buffer[0] = key.len().min(LONGEST_KEPT + 1) as u8;
        if key.len() > LONGEST_KEPT {
            buffer[1..].copy_from_slice(&Sha256::digest(key));
        } else {
            buffer[1..len].copy_from_slice(key);
        }
        let mut hasher = DefaultHasher::new();
        hasher.write_u64(self.seed);
        hasher.write(&buffer[..len]);
        let hash = hasher.finish();
        let home = ((u128::from(hash) * self.slot_count as u128) >> 64) as usize;
        Name { buffer, len, home, tag: hash as u32 & self.tag_mask }
    }

    fn insert_name(&mut self, name: &Name, offset: Offset) -> bool {
        let Ok(offset) = u32::try_from(offset - self.base) else {
            return false;
        };
        let (at, start) = self.find(name);
        if start.is_none() {
            if self.free == 0 || self.names.spare_capacity_mut().len() < name.len {
                return false;
            }
            self.free -= 1;
            self.slots[at].name = name.tag | (self.names.len() as u32 + 1);
            self.names.extend_from_slice(name.bytes());
        }
        self.slots[at].offset = offset;
        true
    }

    fn offset_of(&self, name: &Name) -> Option<Offset> {
        let (at, start) = self.find(name);
        start.map(|_| self.base + i64::from(self.slots[at].offset))
    }

    /// The slot that has `name` and where the name starts, or the free slot where it belongs.
    fn find(&self, name: &Name) -> (usize, Option<usize>) {
        self.search(name, |start| self.names[start..].starts_with(name.bytes()))
    }

    /// The first slot from `name`'s home on that is free, or has its tag and a start that `matches`.
    fn search(&self, name: &Name, matches: impl Fn(usize) -> bool) -> (usize, Option<usize>) {
        let mut at = name.home;
        loop {
            let word = self.slots[at].name;
            let start = ((word & !self.tag_mask) as usize).checked_sub(1);
            if start.is_none_or(|start| word & self.tag_mask == name.tag && matches(start)) {
                return (at, start);
            }
            at = if at + 1 == self.slot_count { 0 } else { at + 1 };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use skidway_records::{BatchBuilder, Codecs, Timestamp};

    use super::*;

    fn cleared(base: Offset, records: usize, memory: usize, seed: u64) -> KeyMap {
        let mut map = KeyMap::new(base, records, memory, seed);
        while map.clear_some() {}
        map
    }

    fn key(&(len, last): &(usize, u8)) -> Vec<u8> {
        [vec![0; len], vec![last; usize::from(last > 0)]].concat()
    }

    #[test]
    fn a_key_is_not_mistaken_for_the_long_key_that_it_is_the_digest_of() {
        let mut map = cleared(Offset(0), 10, 1000, 1);
        assert!(map.insert(&[7; 40], Offset(1)));
        assert_eq!(map.get(&Sha256::digest([7; 40])), None);
    }

    #[test]
    fn a_large_table_is_cleared_in_steps_and_keeps_apart_keys_with_equal_tags() {
        let count = 100_000;
        let mut map = KeyMap::new(Offset(0), count, KeyMap::memory_for(count), 1);
        assert_eq!((0..).take_while(|_| map.clear_some()).count(), 8);
        assert!(1 << map.tag_mask.count_ones() < count / 50);
        let mut numbers = 0..count as i64;
        assert!(numbers.clone().all(|it| map.insert(&it.to_be_bytes(), Offset(it))));
        assert!(numbers.all(|it| map.get(&it.to_be_bytes()) == Some(Offset(it))));
    }

    proptest! {
        #[test]
        fn it_holds_exactly_what_it_accepted_within_its_memory(
            keys in prop::collection::vec((0..40usize, 0..3u8), 1..200),
            memory in 100..3000usize,
            seed: u64,
        ) {
            let mut map = cleared(Offset(5), keys.len(), memory, seed);
            let mut expected = BTreeMap::new();
            for (key, offset) in keys.iter().map(key).zip((5..).map(Offset)) {
                if map.insert(&key, offset) {
                    expected.insert(key, offset);
                }
            }
            let is_enough = memory >= KeyMap::memory_for(keys.len());
            prop_assert!(!is_enough || keys.iter().all(|it| expected.contains_key(&key(it))));
            prop_assert!(!expected.is_empty() && map.memory() <= memory + 8);
            for key in keys.iter().map(key) {
                prop_assert_eq!(map.get(&key), expected.get(&key).copied());
            }
        }

        #[test]
        fn records_in_groups_give_what_they_give_one_by_one(
            keys in prop::collection::vec(prop::option::weighted(0.9, (0..40usize, 0..3u8)), 1..200),
            memory in 100..5000usize,
            seed: u64,
        ) {
            let mut batch = BatchBuilder::new();
            for it in &keys {
                batch.push(Timestamp(0), it.as_ref().map(key).as_deref(), None, &[]);
            }
            let (batch, codecs) = (batch.finish(), &mut Codecs::default());
            let records = batch.records(codecs).unwrap().map(Result::unwrap);
            let [mut grouped, mut single] = [(); 2].map(|()| cleared(Offset(0), 200, memory, seed));
            let is_refused = |it: &Record<'_>| it.key.is_some_and(|k| !single.insert(k, it.offset));
            let refused = records.clone().find(is_refused).map(|it| it.offset);
            prop_assert_eq!(grouped.insert_all(records.clone()), refused);
            let mut found = Vec::new();
            grouped.get_all(records.clone(), |record, latest| found.push((record.offset, latest)));
            let expected = records.map(|it| (it.offset, it.key.and_then(|key| single.get(key))));
            prop_assert_eq!(found, Vec::from_iter(expected));
        }
    }
}
