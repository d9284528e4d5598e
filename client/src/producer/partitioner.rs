//! Which partition a key belongs to.

/// The partition that Java's producer chooses for `key` among `partitions`, at least one.
#[inline]
pub(super) fn partition_of(key: &[u8], partitions: usize) -> usize {
    ((murmur2(key) & 0x7fff_ffff) % partitions as u32) as usize
}

/// The 32-bit MurmurHash2, with Kafka's seed.
fn murmur2(bytes: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const FACTOR: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks();
    let mut hash = SEED ^ bytes.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(FACTOR);
        hash = hash.wrapping_mul(FACTOR) ^ (word ^ word >> 24).wrapping_mul(FACTOR);
    }
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(FACTOR);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(FACTOR);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    /// The numbers are from `Utils.murmur2` in Kafka 4.4.0's Java client.
    #[test]
    fn keys_hash_as_in_java() {
        for (key, expected) in [
            ("", 275_646_681),
            ("a", -1_563_381_124),
            ("ab", 316_155_434),
            ("abc", 479_470_107),
            ("abcd", -1_323_649_548),
            ("order-17", 1_568_318_961),
            ("customer/12345", -602_502_765),
            ("éèêÿ€", 1_165_736_803),
        ] {
            assert_eq!(super::murmur2(key.as_bytes()) as i32, expected, "{key:?}");
        }
    }
}
