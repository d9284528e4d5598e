//! Reading by offset and by time.

use std::io;
use std::rc::Rc;

use bytes::Bytes;
use futures::future::LocalBoxFuture;
use skidway_host::Chunk;
use skidway_records::{BatchBuilder, Codecs, Compression, Offset, Timestamp};
use skidway_storage::{ReadError, SegmentData, SegmentId, SegmentSource, SourceFuture};

use crate::node::{EVERYTHING, LARGE, Node, SMALL, join, record, seconds};

#[test]
fn readers_of_the_tail_share_one_chunk_even_before_it_is_written() {
    let node = Node::new(1);
    let log = node.log(0);
    let batch = node.append(&log, &record(0, 1, LARGE), true);
    let read = || log.read_cached(Offset(0), EVERYTHING, 1 << 20, true).unwrap().unwrap();
    let (one, other) = (read(), read());
    assert_eq!((log.written(), &one.slices[0]), (Offset(0), batch.bytes()));
    assert_eq!(one.slices[0].as_ptr(), other.slices[0].as_ptr());
}

#[test]
fn a_read_keeps_to_its_limits_in_memory_and_on_disk() {
    let mut node = Node::new(2);
    let size = node.produce(&node.log(0), 10, SMALL)[0].bytes().len();
    for _ in 0..2 {
        let log = node.log(0);
        let read = |from, below, max_bytes, at_least_one| {
            let read = log.read(Offset(from), Offset(below), max_bytes, at_least_one);
            node.wait(read).map(|read| (read.size / size, read.end.0))
        };
        assert_eq!(read(2, 10, 3 * size + 1, false), Ok((3, 5)));
        assert_eq!(read(2, 4, 9 * size, true), Ok((2, 4)));
        assert_eq!(read(2, 10, 1, true), Ok((1, 3)));
        assert_eq!(read(2, 10, size - 1, false), Ok((0, 2)));
        assert_eq!(read(7, 5, size, true), Ok((0, 7)));
        assert_eq!(read(10, 99, size, true), Ok((0, 10)));
        assert_eq!(read(11, 99, size, true), Err(ReadError::OutOfRange));
        assert_eq!(log.bytes_between(Offset(3), Offset(10)), 7 * size as u64);
        drop(log);
        node.reboot();
    }
}

#[test]
fn a_sealed_segment_holds_its_batches_and_nothing_else() {
    let (node, batches) = Node::with_records(3, 7, LARGE);
    assert_eq!(node.disk().read(&node.segments()[0]).unwrap(), join(&batches[..6]));
    assert!(node.segments()[1].ends_with("00000000000000000006.log"));
}

#[test]
fn reading_old_data_reads_it_once_and_leaves_the_tail_in_memory() {
    let node = Node::new(4);
    let log = node.log(0);
    let batches = node.produce(&log, 300, LARGE);
    assert_eq!(node.contents(0), batches);
    assert!(node.store(0).counters().disk_read_bytes <= log.size());
    assert!(log.read_cached(Offset(299), EVERYTHING, 1, true).unwrap().is_some());
}

#[test]
fn the_index_spares_a_search_most_of_the_segment_and_is_rebuilt_if_lost() {
    let mut node = Node::with(5, |node| node.log_config.segment_bytes = 1 << 20);
    let batches = node.produce(&node.log(0), 400, LARGE);
    let cost_of_seek = |node: &mut Node| {
        node.start();
        let read = node.wait(node.log(0).read(Offset(300), EVERYTHING, 1, true));
        assert_eq!(&read.unwrap().slices[0], batches[300].bytes());
        let cost = node.store(0).counters().disk_read_bytes;
        node.sim.run_for(seconds(5));
        node.stop();
        cost
    };
    node.stop();
    assert!(cost_of_seek(&mut node) < 20_000);
    node.disk().flip_bit(&node.files("logs", ".idx")[0], 999);
    assert!(cost_of_seek(&mut node) > 900_000);
    assert!(cost_of_seek(&mut node) < 20_000);
}

/// One segment and its index, as an object store would hold them.
#[derive(Clone)]
struct InMemory {
    batches: Bytes,
    index: Bytes,
}

impl SegmentSource for InMemory {
    fn data(&self, _: SegmentId) -> SourceFuture<'_, Box<dyn SegmentData>> {
        Box::pin(async { Ok(Some(Box::new(self.clone()) as _)) })
    }

    fn index(&self, _: SegmentId) -> SourceFuture<'_, Bytes> {
        Box::pin(async { Ok(Some(self.index.clone())) })
    }
}

impl SegmentData for InMemory {
    fn read_blocks(&self, position: u64, mut into: Chunk) -> LocalBoxFuture<'_, io::Result<Chunk>> {
        let rest = &self.batches[position as usize..];
        into.extend_from_slice(&rest[..rest.len().min(into.remaining())]);
        Box::pin(async { Ok(into) })
    }
}

#[test]
fn a_segment_and_its_index_can_come_from_a_source_that_is_not_the_disk() {
    let mut node = Node::with(7, |node| node.log_config.segment_bytes = 1 << 20);
    let produced = node.produce(&node.log(0), 200, LARGE);
    node.restart();
    let [batches, index] = [".log", ".idx"].map(|suffix| {
        let path = &node.files("logs", suffix)[0];
        let bytes = Bytes::from(node.disk().read(path).unwrap());
        node.wait(node.host(0).disk.remove_file(path)).unwrap();
        bytes
    });
    let log = node.log(0);
    log.replace_segment_source(Rc::new(InMemory { batches, index }));
    let read = node.wait(log.read(Offset(150), EVERYTHING, 1, true));
    assert_eq!(&read.unwrap().slices[0], produced[150].bytes());
    assert!(node.store(0).counters().disk_read_bytes < 20_000);
    assert_eq!(node.contents(0), produced);
}

#[test]
fn a_search_by_time_looks_inside_unordered_and_compressed_batches() {
    let node = Node::new(6);
    let log = node.log(0);
    for times in [[10, 30, 20], [90, 25, 90], [40, 50, 45]] {
        let mut batch = BatchBuilder::new();
        for time in times {
            batch.push(Timestamp(time), None, Some(b"value"), &[]);
        }
        node.append(&log, &batch.compress(Compression::Lz4, &mut Codecs::default()), true);
    }
    let at = |time| {
        let found = node.wait(log.offset_at_time(Timestamp(time), EVERYTHING));
        found.unwrap().map(|record| record.offset.0)
    };
    let latest = |below| node.wait(log.latest_record(Offset(below))).unwrap().unwrap().offset.0;
    assert_eq!([0, 15, 31, 91].map(at), [Some(0), Some(1), Some(3), None]);
    assert_eq!([3, 9].map(latest), [1, 3]);
    node.wait(log.advance_start(Offset(4)));
    assert_eq!((at(31), latest(9)), (Some(5), 5));
    node.wait(log.advance_start(Offset(6)));
    assert_eq!((at(0), latest(9)), (Some(6), 7));
}
