//! The records inside a batch, once inflated.

use crate::{BatchHeader, InflateError, Offset, Timestamp, TimestampType, varint};

/// Why the records of a batch with a good CRC cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// They do not inflate.
    #[error(transparent)]
    Inflate(#[from] InflateError),
    /// The record at this index is missing, or its lengths do not add up.
    #[error("record {0} of the batch is malformed or missing")]
    Malformed(i32),
    /// There are bytes after the last record.
    #[error("the batch holds more than the {0} records that it counts")]
    Uncounted(i32),
}

/// One record, borrowed from its batch or from the buffer that it was inflated into.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// Its offset.
    pub offset: Offset,
    /// Its timestamp, or -1 if it has none.
    pub timestamp: Timestamp,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value. A record without one is a tombstone.
    pub value: Option<&'a [u8]>,
    /// Its headers.
    pub headers: Headers<'a>,
    /// The encoded key, value and headers, which do not depend on the batch around them.
    pub(crate) payload: &'a [u8],
    /// The length that the record states.
    pub(crate) size: usize,
}

/// A record's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// Its name. Clients take it for UTF-8, but no broker checks that.
    pub key: &'a [u8],
    /// Its value.
    pub value: Option<&'a [u8]>,
}

/// Iterates over a record's headers.
#[derive(Clone, Copy, Debug)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        Some(Header { key: take_nullable(&mut self.0)??, value: take_nullable(&mut self.0)? })
    }
}

/// Iterates over a batch's records. It ends after the first error.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    rest: &'a [u8],
    index: i32,
    count: i32,
    base_offset: Offset,
    base_timestamp: Timestamp,
    append_time: Option<Timestamp>,
}

impl<'a> Records<'a> {
    #[inline]
    pub(crate) fn new(header: &BatchHeader, inflated: &'a [u8]) -> Self {
        Self::counted(header, inflated, header.count())
    }

    /// Reads `count` of a batch's records from `inflated`, which starts at one and ends at one.
    #[inline]
    pub fn counted(header: &BatchHeader, inflated: &'a [u8], count: i32) -> Self {
        let by_leader = header.timestamp_type() == TimestampType::LogAppendTime;
        Self {
            rest: inflated,
            index: 0,
            count,
            base_offset: header.base_offset(),
            base_timestamp: header.base_timestamp(),
            append_time: by_leader.then(|| header.max_timestamp()),
        }
    }

    /// The bytes after the last record read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline(always)]
    fn take_record(&mut self) -> Option<Record<'a>> {
        let whole = take_nullable(&mut self.rest)??;
        let (_attributes, mut fields) = whole.split_first()?;
        let created = self.base_timestamp.0.wrapping_add(varint::take_i64(&mut fields)?);
        let offset = self.base_offset + i64::from(varint::take_i32(&mut fields)?);
        let payload = fields;
        let key = take_nullable(&mut fields)?;
        let value = take_nullable(&mut fields)?;
        let header_count = u32::try_from(varint::take_i32(&mut fields)?).ok()?;
        let headers = Headers(fields);
        let mut unchecked = headers;
        for _ in 0..header_count {
            unchecked.next()?;
        }
        unchecked.0.is_empty().then_some(Record {
            offset,
            timestamp: self.append_time.unwrap_or(Timestamp(created)),
            key,
            value,
            headers,
            payload,
            size: whole.len(),
        })
    }

    #[cold]
    fn fail(&mut self, error: ReadError) -> ReadError {
        self.rest = &[];
        self.index = self.count;
        error
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, ReadError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.index >= self.count {
            return (!self.rest.is_empty())
                .then(|| Err(self.fail(ReadError::Uncounted(self.count))));
        }
        let index = self.index;
        self.index += 1;
        Some(self.take_record().ok_or_else(|| self.fail(ReadError::Malformed(index))))
    }
}

/// Takes a length and that many bytes. The outer `None` is malformed input, the inner one null.
#[inline(always)]
fn take_nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let length = varint::take_i32(input)?;
    if length == -1 {
        return Some(None);
    }
    let (bytes, rest) = input.split_at_checked(usize::try_from(length).ok()?)?;
    *input = rest;
    Some(Some(bytes))
}

/// Writes what comes before a record's payload.
#[inline]
pub(crate) fn put_prefix(out: &mut Vec<u8>, time_delta: i64, offset_delta: i64, payload: usize) {
    let length = 1 + varint::size(time_delta) + varint::size(offset_delta) + payload;
    varint::put(out, length as i64);
    out.push(0);
    varint::put(out, time_delta);
    varint::put(out, offset_delta);
}

#[inline]
pub(crate) fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    varint::put(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

/// How many bytes [`put_nullable`] writes.
#[inline]
pub(crate) fn nullable_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint::size(bytes.len() as i64) + bytes.len())
}
