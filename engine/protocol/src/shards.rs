//! Shard-aware routing: tagged fields of our own, which Kafka ignores.
//!
//! A client asks a broker which of its shards holds each partition ([`ask_owners`]), asks for a
//! connection to be moved to that shard ([`ask_for`]), and asks again when a reply says that its
//! request crossed shards ([`is_misplaced`]). None of it is needed for correctness, so a field that
//! is malformed reads as absent.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes, BytesMut};

use crate::fields::{Writer, take_varint};
use crate::messages::metadata_response::MetadataResponseTopic;
use crate::messages::{ApiVersionsRequest, ApiVersionsResponse, MetadataRequest};
use crate::{LENGTH_SIZE, RequestHeader};

/// The number of each of these fields. Kafka counts from 0, and its forks from 10,000.
pub const TAG: i32 = 15_107;

const NO_SHARD: u16 = u16::MAX;
const CORRELATION_ID_SIZE: usize = 4;

/// Asks to move the connection to `shard`. `None` only asks which shard it is on. Needs version 3.
pub fn ask_for(request: &mut ApiVersionsRequest, shard: Option<u16>) {
    write(&mut request.unknown_tagged_fields, [shard]);
}

/// What [`ask_for`] was given, if it was called.
pub fn asked_for(request: &ApiVersionsRequest) -> Option<Option<u16>> {
    read(&request.unknown_tagged_fields).next()
}

/// The shard that serves a connection, starting with the reply to [`ask_for`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionShard {
    /// The shard that serves it.
    pub shard: u16,
    /// How many the broker has.
    pub shards: u16,
}

impl ConnectionShard {
    /// `None` from a broker that has no shards.
    pub fn read(response: &ApiVersionsResponse) -> Option<Self> {
        let mut numbers = read(&response.unknown_tagged_fields);
        let (shard, shards) = (numbers.next()??, numbers.next()??);
        (shard < shards).then_some(Self { shard, shards })
    }

    /// Adds it to a reply.
    pub fn write(self, response: &mut ApiVersionsResponse) {
        let numbers = [self.shard, self.shards].map(Some);
        write(&mut response.unknown_tagged_fields, numbers);
    }
}

/// Asks for the [`owners`] of each topic's partitions. Needs version 9.
pub fn ask_owners(request: &mut MetadataRequest) {
    write(&mut request.unknown_tagged_fields, []);
}

/// Whether [`ask_owners`] was called.
pub fn asks_owners(request: &MetadataRequest) -> bool {
    request.unknown_tagged_fields.contains_key(&TAG)
}

/// Each partition of which the answering broker has a replica, and the shard that holds it.
pub fn owners(topic: &MetadataResponseTopic) -> impl Iterator<Item = (i32, u16)> {
    let pairs = topic.partitions.iter().zip(read(&topic.unknown_tagged_fields));
    pairs.filter_map(|(partition, shard)| Some((partition.partition_index, shard?)))
}

/// Adds to `topic` the `owner` of each partition that it lists.
pub fn write_owners(topic: &mut MetadataResponseTopic, owner: impl Fn(i32) -> Option<u16>) {
    let shards = topic.partitions.iter().map(|it| owner(it.partition_index));
    write(&mut topic.unknown_tagged_fields, shards);
}

/// Whether a request crossed shards. `frame` comes without its length, and answers a Produce from
/// version 9 or a Fetch from version 12.
#[inline]
pub fn is_misplaced(frame: &[u8]) -> bool {
    let search = || {
        let tags = &mut frame.get(CORRELATION_ID_SIZE..)?;
        for _ in 0..take_varint(tags).ok()? {
            if take_varint(tags).ok()? == TAG as usize {
                return Some(());
            }
            let size = take_varint(tags).ok()?;
            tags.split_off(..size)?;
        }
        None
    };
    search().is_some()
}

/// Marks the reply to `request` for [`is_misplaced`], if its version has room for that. Its frame
/// begins at `start` in `out`, and may go on in other buffers.
///
/// # Panics
/// If no reply's header is there.
pub fn mark_misplaced(out: &mut BytesMut, start: usize, request: RequestHeader) {
    if request.api.response_header_version(request.version) == 0 {
        return;
    }
    let tags_start = start + LENGTH_SIZE + CORRELATION_ID_SIZE;
    // The header ends with one byte, which says that it has no tagged fields.
    let body = out.split_off(tags_start).split_off(1);
    let mut writer = Writer { out, flexible: true };
    writer.varint(1);
    writer.tag(TAG as usize, |_| {});
    let growth = (out.len() - tags_start - 1) as u32;
    out.extend_from_slice(&body);
    let length = out[start..].first_chunk_mut().expect("a frame's length");
    *length = (u32::from_be_bytes(*length) + growth).to_be_bytes();
}

fn write(fields: &mut BTreeMap<i32, Bytes>, numbers: impl IntoIterator<Item = Option<u16>>) {
    let mut field = BytesMut::new();
    for number in numbers {
        field.put_u16(number.unwrap_or(NO_SHARD));
    }
    fields.insert(TAG, field.freeze());
}

fn read(fields: &BTreeMap<i32, Bytes>) -> impl Iterator<Item = Option<u16>> {
    let field = fields.get(&TAG).map_or(&[][..], |field| field);
    let numbers = field.as_chunks().0.iter().copied().map(u16::from_be_bytes);
    numbers.map(|number| (number != NO_SHARD).then_some(number))
}
