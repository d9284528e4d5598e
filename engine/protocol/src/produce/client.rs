//! A producer's side of Produce. Neither direction allocates unless a partition fails.

use std::ops::RangeInclusive;

use bytes::{BufMut, BytesMut};

use super::{ERROR_DETAIL_SINCE, ErrorDetail, FLEXIBLE_SINCE, LOG_START_SINCE, PartitionReply};
use crate::fields::{Reader, Writer, malformed};
use crate::request::begin_request;
use crate::{ApiKey, DecodeError};

/// The versions that can be written and read: those that give topics by name.
pub const VERSIONS: RangeInclusive<i16> = 3..=12;

/// The fields of a request other than its batches.
#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    /// One of [`VERSIONS`].
    pub version: i16,
    /// The client's number for the request.
    pub correlation_id: i32,
    /// The name that the client gives itself.
    pub client_id: &'a str,
    /// The producer's transactional id.
    pub transactional_id: Option<&'a str>,
    /// -1, 0 or 1.
    pub acks: i16,
    /// How long the broker may wait for replicas.
    pub timeout_ms: i32,
}

impl Envelope<'_> {
    /// Appends a whole frame to `out`. Each topic comes with its partitions' numbers and batches.
    pub fn encode<'b, P: ExactSizeIterator<Item = (i32, &'b [u8])>>(
        &self,
        out: &mut BytesMut,
        topics: impl Iterator<Item = (&'b str, P)> + Clone,
    ) {
        let writer = &mut Writer { out, flexible: self.version >= FLEXIBLE_SINCE };
        let (api, client_id) = (ApiKey::Produce as i16, Some(self.client_id));
        let frame = begin_request(writer, api, self.version, self.correlation_id, client_id);
        writer.string(self.transactional_id);
        writer.out.put_i16(self.acks);
        writer.out.put_i32(self.timeout_ms);
        writer.length(Some(topics.clone().count()));
        for (name, partitions) in topics {
            writer.string(Some(name));
            writer.length(Some(partitions.len()));
            for (index, batch) in partitions {
                writer.out.put_i32(index);
                writer.length(Some(batch.len()));
                writer.out.extend_from_slice(batch);
                writer.no_tags();
            }
            writer.no_tags();
        }
        writer.no_tags();
        frame.close(out, 0);
    }
}

/// Calls `visit` for each partition of a response, with its topic's name. `frame` comes without its
/// length. Only the first of a partition's record errors is kept.
pub fn read_reply(
    frame: &[u8],
    version: i16,
    mut visit: impl FnMut(&[u8], PartitionReply),
) -> Result<(), DecodeError> {
    let reader = &mut Reader { rest: frame, flexible: version >= FLEXIBLE_SINCE };
    let _correlation_id = reader.i32()?;
    reader.skip_tags()?;
    for _ in 0..reader.count()? {
        let topic = reader.string()?.ok_or_else(|| malformed("a topic is null"))?;
        for _ in 0..reader.count()? {
            visit(topic, read_partition(reader, version)?);
        }
        reader.skip_tags()?;
    }
    let _throttle_ms = reader.i32()?;
    reader.skip_tags()
}

#[inline]
fn read_partition(reader: &mut Reader<'_>, version: i16) -> Result<PartitionReply, DecodeError> {
    let mut reply = PartitionReply::error(reader.i32()?, reader.i16()?);
    reply.base_offset = i64::from_be_bytes(reader.fixed()?);
    reply.log_append_time = i64::from_be_bytes(reader.fixed()?);
    if version >= LOG_START_SINCE {
        reply.log_start_offset = i64::from_be_bytes(reader.fixed()?);
    }
    if version >= ERROR_DETAIL_SINCE {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut detail = ErrorDetail::default();
        for _ in 0..reader.count()? {
            let (index, message) = (reader.i32()?, reader.string()?);
            reader.skip_tags()?;
            if detail.records.is_empty() {
                detail.records.push((index, text(message.unwrap_or_default())));
            }
        }
        detail.message = reader.string()?.map(text);
        reply.detail = (reply.error_code != 0).then(|| Box::new(detail));
    }
    reader.skip_tags()?;
    Ok(reply)
}
