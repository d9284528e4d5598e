//! Fetch responses, written by hand so that the records are not copied.

use std::ops::RangeInclusive;

use bytes::{BufMut, Bytes, BytesMut};

use crate::fields::Writer;
use crate::response::begin_response;
use crate::{CurrentLeader, Endpoint, RequestHeader, TopicRef};

/// The versions that can be written.
pub const VERSIONS: RangeInclusive<i16> = 4..=18;

/// A smaller piece of records is copied: that costs less than two more slices in a vectored send.
pub const MIN_SHARED_SIZE: usize = 1024;

const LOG_START_SINCE: i16 = 5;
const SESSIONS_SINCE: i16 = 7;
const READ_REPLICA_SINCE: i16 = 11;
const FLEXIBLE_SINCE: i16 = 12;
const ENDPOINTS_SINCE: i16 = 16;

/// A Fetch response. Fields that the request's version lacks are left out when it is encoded.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// How long the client should wait before its next request.
    pub throttle_ms: i32,
    /// Kafka's error code for the request as a whole, or 0.
    pub error_code: i16,
    /// The fetch session, or 0.
    pub session_id: i32,
    /// The topics.
    pub topics: Vec<Topic>,
    /// The brokers that the partitions name as current leaders.
    pub endpoints: Vec<Endpoint>,
}

/// One topic of a response.
#[derive(Clone, Debug)]
pub struct Topic {
    /// Which topic, named as the request's version does.
    pub topic: TopicRef,
    /// Its partitions.
    pub partitions: Vec<Partition>,
}

/// One partition of a response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// Its number.
    pub index: i32,
    /// Kafka's error code, or 0.
    pub error_code: i16,
    /// The high watermark, or -1.
    pub high_watermark: i64,
    /// The last stable offset, or -1.
    pub last_stable_offset: i64,
    /// The log's first offset, or -1.
    pub log_start_offset: i64,
    /// The aborted transactions that overlap the records; `None` at `read_uncommitted`.
    pub aborted: Option<Vec<AbortedTransaction>>,
    /// The replica that the client should read from instead.
    pub preferred_read_replica: Option<i32>,
    /// Who leads the partition, if this broker was the wrong one to ask.
    pub current_leader: Option<CurrentLeader>,
    /// Where the client's log diverges from ours, if its last fetched epoch shows that it does.
    pub diverging_epoch: Option<EpochEnd>,
    /// Batches, in pieces that may be cut anywhere.
    pub records: Vec<Bytes>,
}

/// A transaction whose records a client must skip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTransaction {
    /// Its producer.
    pub producer_id: i64,
    /// The offset of its first record.
    pub first_offset: i64,
}

/// Where a leader epoch ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochEnd {
    /// The epoch.
    pub epoch: i32,
    /// One past its last offset.
    pub end_offset: i64,
}

impl Partition {
    /// A partition with `error_code`, which may be 0, and no offsets or records.
    pub fn empty(index: i32, error_code: i16) -> Self {
        Self {
            index,
            error_code,
            high_watermark: -1,
            last_stable_offset: -1,
            log_start_offset: -1,
            aborted: None,
            preferred_read_replica: None,
            current_leader: None,
            diverging_epoch: None,
            records: Vec::new(),
        }
    }

    /// Whether it asks nothing of the client but to go on reading.
    pub fn is_ordinary(&self) -> bool {
        self.error_code == 0
            && self.preferred_read_replica.is_none()
            && self.diverging_epoch.is_none()
    }

    /// The bytes in its records.
    pub fn records_size(&self) -> usize {
        self.records.iter().map(Bytes::len).sum()
    }

    fn write_before_records(&self, writer: &mut Writer<'_>, version: i16) {
        writer.out.put_i32(self.index);
        writer.out.put_i16(self.error_code);
        writer.out.put_i64(self.high_watermark);
        writer.out.put_i64(self.last_stable_offset);
        if version >= LOG_START_SINCE {
            writer.out.put_i64(self.log_start_offset);
        }
        writer.length(self.aborted.as_ref().map(Vec::len));
        for transaction in self.aborted.iter().flatten() {
            writer.out.put_i64(transaction.producer_id);
            writer.out.put_i64(transaction.first_offset);
            writer.no_tags();
        }
        if version >= READ_REPLICA_SINCE {
            writer.out.put_i32(self.preferred_read_replica.unwrap_or(-1));
        }
        writer.length(Some(self.records_size()));
    }

    fn write_tags(&self, writer: &mut Writer<'_>) {
        if !writer.flexible {
            return;
        }
        let (diverging, leader) = (self.diverging_epoch, self.current_leader);
        writer.varint(usize::from(diverging.is_some()) + usize::from(leader.is_some()));
        if let Some(diverging) = diverging {
            writer.tag(0, |field| {
                field.out.put_i32(diverging.epoch);
                field.out.put_i64(diverging.end_offset);
                field.no_tags();
            });
        }
        if let Some(leader) = leader {
            writer.tag(1, |field| leader.write(field));
        }
    }
}

impl Reply {
    /// A whole frame, as slices to send in order. None is empty.
    ///
    /// # Panics
    /// If the frame is 2 GiB or more, or a topic is named in the wrong way for the version.
    pub fn encode(self, request: RequestHeader) -> Vec<Bytes> {
        let version = request.version;
        let mut out = BytesMut::with_capacity(256);
        let writer = &mut Writer { out: &mut out, flexible: version >= FLEXIBLE_SINCE };
        let frame = begin_response(writer, request);
        writer.out.put_i32(self.throttle_ms);
        if version >= SESSIONS_SINCE {
            writer.out.put_i16(self.error_code);
            writer.out.put_i32(self.session_id);
        }
        let mut shared = Vec::new();
        writer.length(Some(self.topics.len()));
        for topic in self.topics {
            topic.write(writer, &mut shared, version);
        }
        let redirects = version >= ENDPOINTS_SINCE;
        Endpoint::write_tag(if redirects { &self.endpoints } else { &[] }, writer);
        frame.close(&mut out, shared.iter().map(|it| it.piece.len()).sum());
        interleave(out.freeze(), shared)
    }
}

/// A piece of records, and where it belongs among the bytes that were written out.
struct Shared {
    position: usize,
    piece: Bytes,
}

impl Topic {
    fn write(self, writer: &mut Writer<'_>, shared: &mut Vec<Shared>, version: i16) {
        self.topic.write(writer, version);
        writer.length(Some(self.partitions.len()));
        for mut partition in self.partitions {
            partition.write_before_records(writer, version);
            for piece in partition.records.drain(..) {
                if piece.len() < MIN_SHARED_SIZE {
                    writer.out.extend_from_slice(&piece);
                } else {
                    shared.push(Shared { position: writer.out.len(), piece });
                }
            }
            partition.write_tags(writer);
        }
        writer.no_tags();
    }
}

fn interleave(written: Bytes, shared: Vec<Shared>) -> Vec<Bytes> {
    let mut slices = Vec::with_capacity(2 * shared.len() + 1);
    let mut start = 0;
    for Shared { position, piece } in shared {
        if position > start {
            slices.push(written.slice(start..position));
            start = position;
        }
        slices.push(piece);
    }
    if start < written.len() {
        slices.push(written.slice(start..));
    }
    slices
}
