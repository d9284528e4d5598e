//! What the values of records hold.

use std::io::Write;

use fastrand::Rng;

const FIELDS: usize = 64;
const WORDS: usize = 1024;

/// Makes the same values in every run.
pub(super) struct Content {
    random: Rng,
    /// Empty for random bytes.
    vocabulary: Vec<String>,
}

impl Content {
    /// Bytes that do not compress.
    pub(super) fn random() -> Self {
        Self { random: Rng::with_seed(1), vocabulary: Vec::new() }
    }

    /// Like JSON events: the same fields in each, with words and numbers that differ. A run of
    /// zeros could give the same ratio, but would cost a broker next to nothing to inflate.
    pub(super) fn text() -> Self {
        let mut random = Rng::with_seed(1);
        let word = |_| (0..random.usize(4..12)).map(|_| random.lowercase()).collect();
        let vocabulary = (0..WORDS).map(word).collect();
        Self { random, vocabulary }
    }

    pub(super) fn next(&mut self, size: usize) -> Vec<u8> {
        let mut value = Vec::new();
        if self.vocabulary.is_empty() {
            value.resize(size, 0);
            self.random.fill(&mut value);
            return value;
        }
        for field in (0..FIELDS).cycle() {
            if value.len() >= size {
                break;
            }
            let name = &self.vocabulary[field];
            let word = &self.vocabulary[self.random.usize(..WORDS)];
            match field % 3 {
                0 => write!(value, "\"{name}\":{},", self.random.u32(..1_000_000)),
                _ => write!(value, "\"{name}\":\"{word}\","),
            }
            .expect("a vector takes everything");
        }
        value.truncate(size);
        value
    }
}
