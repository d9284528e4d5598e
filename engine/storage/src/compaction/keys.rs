//! The latest offset of each key in a stretch of a log, in a fixed amount of memory.

use std::hash::{DefaultHasher, Hasher};

use sha2::{Digest, Sha256};
use skidway_records::Offset;

/// A longer key is stored as its SHA-256, so that the size of keys does not decide how many fit.
const LONGEST_KEPT: usize = 32;
/// A length, then a key or its digest.
const LONGEST_NAME: usize = 1 + LONGEST_KEPT;

/// One more than where a name starts, or 0 if the slot is free; and an offset from the map's base.
/// The allocator gives a table of zeros without touching it, so a large one is quick to make.
type Slot = [u32; 2];
const NAME: usize = 0;
const OFFSET: usize = 1;

/// A table with linear probing over one buffer of names. Neither ever grows.
pub(crate) struct KeyMap {
    slots: Vec<Slot>,
    names: Vec<u8>,
    free: usize,
    base: Offset,
    /// Clients choose the keys, so they must not know the hash function.
    seed: u64,
}

struct Name([u8; LONGEST_NAME], usize);

impl Name {
    fn of(key: &[u8]) -> Self {
        let mut name = [0; LONGEST_NAME];
        let len = key.len().min(LONGEST_KEPT);
        name[0] = key.len().min(LONGEST_KEPT + 1) as u8;
        if key.len() > LONGEST_KEPT {
            name[1..].copy_from_slice(&Sha256::digest(key));
        } else {
            name[1..=len].copy_from_slice(key);
        }
        Self(name, 1 + len)
    }

    fn bytes(&self) -> &[u8] {
        &self.0[..self.1]
    }
}

impl KeyMap {
    /// For up to `records` records from `base` on, in at most about `memory` bytes.
    pub(crate) fn new(base: Offset, records: usize, memory: usize, seed: u64) -> Self {
        let memory = memory.min(u32::MAX as usize);
        // A quarter of the slots stay free. The slots take a third of the memory.
        let keys = records.min(memory / 4 / size_of::<Slot>()).max(1);
        let names = (memory / 3 * 2).clamp(LONGEST_NAME, keys * LONGEST_NAME);
        Self {
            slots: vec![[0; 2]; keys + keys / 3 + 1],
            names: Vec::with_capacity(names),
            free: keys,
            base,
            seed,
        }
    }

    /// The memory with which any keys of this many `records` fit.
    pub(crate) fn memory_for(records: usize) -> usize {
        // The names may take two thirds.
        records.max(1).saturating_mul(LONGEST_NAME.div_ceil(2) * 3)
    }

    pub(crate) fn memory(&self) -> usize {
        self.slots.len() * size_of::<Slot>() + self.names.capacity()
    }

    /// Adds a record, which is later than all before. Gives false if the map is full.
    pub(crate) fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let Ok(offset) = u32::try_from(offset - self.base) else {
            return false;
        };
        let name = Name::of(key);
        let at = self.probe(&name);
        if self.slots[at][NAME] == 0 {
            if self.free == 0 || self.names.spare_capacity_mut().len() < name.bytes().len() {
                return false;
            }
            self.free -= 1;
            self.slots[at][NAME] = self.names.len() as u32 + 1;
            self.names.extend_from_slice(name.bytes());
        }
        self.slots[at][OFFSET] = offset;
        true
    }

    pub(crate) fn get(&self, key: &[u8]) -> Option<Offset> {
        let slot = self.slots[self.probe(&Name::of(key))];
        (slot[NAME] != 0).then(|| self.base + i64::from(slot[OFFSET]))
    }

    /// The slot that has `name`, or the free one where it belongs.
    fn probe(&self, name: &Name) -> usize {
        let mut hasher = DefaultHasher::new();
        hasher.write_u64(self.seed);
        hasher.write(name.bytes());
        let mut at = ((u128::from(hasher.finish()) * self.slots.len() as u128) >> 64) as usize;
        while let Some(start) = (self.slots[at][NAME] as usize).checked_sub(1) {
            if self.names[start..].starts_with(name.bytes()) {
                break;
            }
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
        at
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_key_is_not_mistaken_for_the_long_key_that_it_is_the_digest_of() {
        let mut map = KeyMap::new(Offset(0), 10, 1000, 1);
        assert!(map.insert(&[7; 40], Offset(1)));
        assert_eq!(map.get(&Sha256::digest([7; 40])), None);
    }

    proptest! {
        #[test]
        fn it_holds_exactly_what_it_accepted_within_its_memory(
            keys in prop::collection::vec((0..40usize, 0..3u8), 1..200),
            memory in 100..3000usize,
            seed: u64,
        ) {
            let key = |&(len, last): &(usize, u8)| [vec![0; len], vec![last; usize::from(last > 0)]].concat();
            let mut map = KeyMap::new(Offset(5), keys.len(), memory, seed);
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
    }
}
