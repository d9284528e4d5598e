//! An input is a snapshot of the metadata, and then log entries.

use skidway_metadata::{FormatVersion, Image, decode_entry, encode_entry};

use super::samples;
use crate::parts;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut image = Image::decode(&Image::first_snapshot(FormatVersion::NEWEST)).unwrap();
    let mut seeds = Vec::new();
    for records in samples::entries() {
        seeds.push(parts::join([image.encode(), encode_entry(&records, FormatVersion::NEWEST)]));
        records.iter().for_each(|record| image.apply(record));
        seeds.push(image.encode());
    }
    seeds
}

pub(crate) fn check(input: &[u8]) -> bool {
    let mut parts = parts::split(input);
    let Some(Ok(mut image)) = parts.next().map(Image::decode) else {
        return false;
    };
    for records in parts.flat_map(decode_entry) {
        assert_eq!(decode_entry(&encode_entry(&records, FormatVersion::NEWEST)).unwrap(), records);
        records.iter().for_each(|record| image.apply(record));
    }
    // A node that starts from a snapshot must agree with one that applied each record.
    let snapshot = image.encode();
    let restored = Image::decode(&snapshot).unwrap();
    assert!(restored.encode() == snapshot && restored.topics().eq(image.topics()));
    assert_eq!(restored.topic_config_bytes(), image.topic_config_bytes());
    assert_eq!(image.partition_count(), image.partitions().count());
    let mut replicas = image.partitions().flat_map(|(_, it)| &it.replicas);
    assert!(replicas.all(|&node| restored.load(node) == image.load(node)));
    true
}
