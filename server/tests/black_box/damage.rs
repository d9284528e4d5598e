//! A byte that changes on disk after it was flushed.

use std::fs;
use std::path::Path;

use skidway_records::Batches;
use skidway_test_kit::Node;
use skidway_test_kit::client::records_in;

const RECORDS: i64 = 30;

/// Where in a batch to flip a bit. Only the last two lie under its checksum.
const BASE_OFFSET: usize = 7;
const LENGTH: usize = 10;
const LEADER_EPOCH: usize = 14;
const MAGIC: usize = 16;
const LAST_OFFSET_DELTA: usize = 26;
pub(crate) const VALUE: usize = 100;

fn value(offset: i64) -> Vec<u8> {
    offset.to_be_bytes().repeat(500)
}

/// Flips a bit in the batch with this `index` in a segment, and returns the batch's offset.
pub(crate) fn flip(segment: &Path, index: usize, place: usize) -> i64 {
    let mut bytes = fs::read(segment).unwrap();
    let batches = Vec::from_iter(Batches::new(bytes.clone().into()).map_while(Result::ok));
    let start: usize = batches[..index].iter().map(|it| it.header().size()).sum();
    bytes[start + place] ^= 1;
    fs::write(segment, bytes).unwrap();
    batches[index].header().base_offset().0
}

/// Ten batches fill a segment, so the third segment is the active one.
fn assert_never_served_or_cut(segment: usize, batch: usize, place: usize) {
    let mut node = Node::isolated().started();
    let mut client = node.create_topic(1, &[("internal.segment.bytes", "42000")]);
    for offset in 0..RECORDS {
        client.write(0, &value(offset));
    }
    node.stop();
    let segment = node.segments().remove(segment);
    let damaged = flip(&segment, batch, place);
    node.start();

    let next = client.write(0, &value(RECORDS));
    assert_eq!(next, RECORDS, "the log was cut");
    for offset in 0..=RECORDS {
        let data = client.fetch(0, offset).unwrap();
        let records = records_in(data.records.unwrap_or_default());
        for (served, bytes) in &records {
            assert!(*served != damaged && *bytes == value(*served), "offset {served}");
        }
        let first = records.first().map(|&(first, _)| first);
        if data.error_code == 0 {
            assert_eq!(first, Some(offset), "a fetch skipped the damage in silence");
        } else {
            let segment = damaged / 10 * 10;
            let near = (damaged..segment + 10).contains(&offset);
            assert!(near, "offset {offset} is unharmed, but got {}", data.error_code);
        }
    }
    node.await_line(segment.file_name().unwrap().to_str().unwrap());
}

#[test]
fn damage_in_a_sealed_segment_is_an_error_that_names_the_file() {
    for place in [BASE_OFFSET, LENGTH, LEADER_EPOCH, MAGIC, LAST_OFFSET_DELTA, VALUE] {
        eprintln!("flipping byte {place}");
        assert_never_served_or_cut(1, 4, place);
    }
}

#[test]
fn damage_in_the_last_batch_is_not_taken_for_a_torn_tail() {
    for place in [BASE_OFFSET, LENGTH, VALUE] {
        eprintln!("flipping byte {place}");
        assert_never_served_or_cut(2, 9, place);
    }
}
