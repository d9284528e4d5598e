//! Produce, read and answered by hand. A request for one partition allocates nothing.

pub mod client;

use std::ops::RangeInclusive;

use bytes::{BufMut, Bytes, BytesMut};
use smallvec::SmallVec;

use crate::fields::{Reader, Writer, malformed};
use crate::response::begin_response;
use crate::{
    CurrentLeader, DecodeError, Endpoint, Request, RequestHeader, StrBytes, TopicRef, Uuid,
};

/// The versions that can be read and answered.
pub const VERSIONS: RangeInclusive<i16> = 3..=13;

/// The most topics and partitions, together, in one request.
pub const MAX_ENTRIES: usize = 100_000;

const LOG_START_SINCE: i16 = 5;
const ERROR_DETAIL_SINCE: i16 = 8;
const FLEXIBLE_SINCE: i16 = 9;
const REDIRECT_SINCE: i16 = 10;

/// A Produce request. Its strings and records share the frame's buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Produce {
    /// The producer's transactional id.
    pub transactional_id: Option<StrBytes>,
    /// `acks` as sent, which need not be -1, 0 or 1.
    pub acks: i16,
    /// How long the broker may wait for replicas.
    pub timeout_ms: i32,
    /// The topics, in order. Each owns the next [`Topic::partitions`] of `partitions`.
    pub topics: SmallVec<[Topic; 1]>,
    /// The partitions of all topics, in order.
    pub partitions: SmallVec<[Partition; 1]>,
}

/// One topic of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    /// Which topic.
    pub topic: TopicRef,
    /// How many of its partitions the request lists.
    pub partitions: usize,
}

/// One partition of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// Its number.
    pub index: i32,
    /// Its records, unchecked. Null is given as empty.
    pub records: Bytes,
}

impl Produce {
    /// Reads the body of a Produce request.
    #[inline]
    pub fn read(request: &Request) -> Result<Self, DecodeError> {
        let (frame, version) = (request.frame(), request.header().version);
        if !VERSIONS.contains(&version) {
            return Err(DecodeError::Version(version));
        }
        let reader = &mut Reader { rest: request.body(), flexible: version >= FLEXIBLE_SINCE };
        let mut produce = Self {
            transactional_id: read_text(reader, frame)?,
            acks: reader.i16()?,
            timeout_ms: reader.i32()?,
            topics: SmallVec::new(),
            partitions: SmallVec::new(),
        };
        for _ in 0..reader.count()? {
            produce.read_topic(reader, frame, version)?;
        }
        reader.skip_tags()?;
        Ok(produce)
    }

    #[inline]
    fn read_topic(
        &mut self,
        reader: &mut Reader<'_>,
        frame: &Bytes,
        version: i16,
    ) -> Result<(), DecodeError> {
        let topic = if version >= TopicRef::IDS_SINCE {
            TopicRef::Id(Uuid::from_bytes(reader.fixed()?))
        } else {
            TopicRef::Name(read_text(reader, frame)?.ok_or_else(|| malformed("a topic is null"))?)
        };
        let partitions = reader.count()?;
        if self.topics.len() + self.partitions.len() + partitions >= MAX_ENTRIES {
            return Err(DecodeError::TooManyFields);
        }
        self.topics.push(Topic { topic, partitions });
        for _ in 0..partitions {
            self.partitions.push(Partition {
                index: reader.i32()?,
                records: frame.slice_ref(reader.bytes()?.unwrap_or_default()),
            });
            reader.skip_tags()?;
        }
        reader.skip_tags()
    }
}

#[inline]
fn read_text(reader: &mut Reader<'_>, frame: &Bytes) -> Result<Option<StrBytes>, DecodeError> {
    let text = reader.string()?.map(|bytes| StrBytes::from_utf8(frame.slice_ref(bytes)));
    text.transpose().map_err(|_| malformed("a string is not UTF-8"))
}

/// The outcome for one partition of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionReply {
    /// Its number.
    pub index: i32,
    /// Kafka's error code, or 0.
    pub error_code: i16,
    /// The offset of the first record, or -1.
    pub base_offset: i64,
    /// The leader's timestamp if the topic uses it, or -1.
    pub log_append_time: i64,
    /// The log's first offset, or -1.
    pub log_start_offset: i64,
    /// More about the error. It is boxed so that a success stays small.
    pub detail: Option<Box<ErrorDetail>>,
}

impl PartitionReply {
    /// An error without details.
    pub fn error(index: i32, error_code: i16) -> Self {
        Self {
            index,
            error_code,
            base_offset: -1,
            log_append_time: -1,
            log_start_offset: -1,
            detail: None,
        }
    }
}

/// What later versions add to an error. Earlier ones leave it out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ErrorDetail {
    /// Why the batch was refused.
    pub message: Option<String>,
    /// The index of each invalid record, and what is wrong with it.
    pub records: Vec<(i32, String)>,
    /// Whom to send it to instead.
    pub current_leader: Option<CurrentLeader>,
}

/// A Produce response, laid out like its request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reply<'a> {
    /// The request's topics.
    pub topics: &'a [Topic],
    /// One for each of the request's partitions, in order.
    pub partitions: &'a [PartitionReply],
    /// The brokers that `partitions` name as current leaders.
    pub endpoints: &'a [Endpoint],
    /// How long the client should wait before its next request.
    pub throttle_ms: i32,
}

impl Reply<'_> {
    /// Appends a whole frame to `out`.
    ///
    /// # Panics
    /// If there are fewer partitions than the topics count.
    pub fn encode(&self, out: &mut BytesMut, request: RequestHeader) {
        let version = request.version;
        let writer = &mut Writer { out, flexible: version >= FLEXIBLE_SINCE };
        let frame = begin_response(writer, request);
        let mut rest = self.partitions;
        writer.length(Some(self.topics.len()));
        for topic in self.topics {
            topic.topic.write(writer, version);
            writer.length(Some(topic.partitions));
            for partition in rest.split_off(..topic.partitions).expect("a reply a partition") {
                write_partition(writer, partition, version);
            }
            writer.no_tags();
        }
        writer.out.put_i32(self.throttle_ms);
        let redirects = version >= REDIRECT_SINCE;
        Endpoint::write_tag(if redirects { self.endpoints } else { &[] }, writer);
        frame.close(out, 0);
    }
}

#[inline]
fn write_partition(writer: &mut Writer<'_>, partition: &PartitionReply, version: i16) {
    // In one piece, since each write to `out` waits for the length that the last one stored.
    let mut numbers = [0; 30];
    let mut rest = &mut numbers[..];
    rest.put_i32(partition.index);
    rest.put_i16(partition.error_code);
    rest.put_i64(partition.base_offset);
    rest.put_i64(partition.log_append_time);
    rest.put_i64(partition.log_start_offset);
    if version >= LOG_START_SINCE {
        writer.out.extend_from_slice(&numbers);
    } else {
        writer.out.extend_from_slice(&numbers[..numbers.len() - size_of::<i64>()]);
    }
    let detail = partition.detail.as_deref();
    if version >= ERROR_DETAIL_SINCE {
        let records = detail.map_or(&[][..], |detail| &detail.records);
        writer.length(Some(records.len()));
        for (index, message) in records {
            writer.out.put_i32(*index);
            writer.string(Some(message));
            writer.no_tags();
        }
        writer.string(detail.and_then(|detail| detail.message.as_deref()));
    }
    match detail.and_then(|detail| detail.current_leader) {
        Some(leader) if version >= REDIRECT_SINCE => {
            writer.varint(1);
            writer.tag(0, |field| leader.write(field));
        }
        _ => writer.no_tags(),
    }
}
