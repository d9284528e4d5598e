//! Decoding with `kafka-protocol` in bounded memory.
//!
//! That crate allocates for as many elements as an array states. So a message is first decoded
//! through a [`Guard`], which clamps every number that could be a harmful length, and counts the
//! fields read. If that succeeds, the lengths are true and small, and the real decoding is safe.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use crate::{Decodable, Message};

/// The most fields, counting those of every array element, that a request may have. A field takes
/// up to about 100 bytes once decoded. This allows a Fetch of 70,000 partitions.
pub const MAX_REQUEST_FIELDS: usize = 500_000;

/// Limits on the work that one message may cause.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) fields: usize,
    /// The limit on its number of fields times its longest string. A handler may compare, hash or
    /// quote a topic's name once for each of its partitions, whether or not the name is legal.
    pub(crate) weight: usize,
}

/// Varints up to this pass unchanged, since they may be tags, which choose how to read on.
const MAX_TAG: usize = 16_383;

/// Why a frame is not the message that it should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// The frame ends in the middle of a field or an array.
    #[error("the frame ends before its fields do")]
    Truncated,
    /// The request names no API of Kafka's.
    #[error("unknown API key {0}")]
    UnknownApi(i16),
    /// The message has no such version.
    #[error("version {0} of this API is not supported")]
    Version(i16),
    /// Decoding it would take too much memory.
    #[error("the message has too many fields or array elements")]
    TooManyFields,
    /// A field has an invalid value.
    #[error("malformed message: {0}")]
    Malformed(String),
}

/// Decodes the message that `bytes` begin with, and leaves what follows it.
pub(crate) fn decode<M: Decodable + Message>(
    bytes: &mut Bytes,
    version: i16,
    limits: Limits,
) -> Result<M, DecodeError> {
    if !(M::VERSIONS.min..=M::VERSIONS.max).contains(&version) {
        return Err(DecodeError::Version(version));
    }
    let mut guard = Guard {
        bytes: bytes.clone(),
        fields_left: limits.fields,
        longest: 0,
        clamp: None,
        clamped: false,
        failure: None,
    };
    let trial = M::decode(&mut guard, version).map_err(|error| {
        let malformed = || DecodeError::Malformed(error.to_string());
        guard.failure.take().unwrap_or_else(malformed)
    })?;
    if let Some(Clamp::Varint { hidden }) = guard.clamp {
        return Err(guard.count_error(hidden));
    }
    let weight = (limits.fields - guard.fields_left).saturating_mul(guard.longest);
    if weight > limits.weight {
        return Err(DecodeError::TooManyFields);
    }
    if !guard.clamped {
        *bytes = guard.bytes;
        return Ok(trial);
    }
    drop(trial);
    M::decode(bytes, version).map_err(|error| DecodeError::Malformed(error.to_string()))
}

/// By how much the number last read was reduced. If it turns out to be the length of a string or of
/// bytes, which cost nothing to decode, the difference is added back.
#[derive(Clone, Copy)]
enum Clamp {
    /// It may be an ordinary field. If it is an array's length, it is still too large to decode.
    Int32 { hidden: usize },
    /// It was returned as 1. A varint so large is valid only as the length of bytes.
    Varint { hidden: usize },
}

struct Guard {
    bytes: Bytes,
    fields_left: usize,
    /// The length of the longest string or run of bytes so far.
    longest: usize,
    clamp: Option<Clamp>,
    /// Whether the decoded message may hold a clamped field.
    clamped: bool,
    failure: Option<DecodeError>,
}

impl Guard {
    /// The shortest array that cannot be decoded from here.
    fn impossible_count(&self) -> usize {
        self.bytes.len().min(self.fields_left) + 1
    }

    fn count_error(&self, count: usize) -> DecodeError {
        if count > self.bytes.len() { DecodeError::Truncated } else { DecodeError::TooManyFields }
    }

    fn fail(&mut self, failure: DecodeError) -> TryGetError {
        self.failure = Some(failure);
        TryGetError { requested: 1, available: 0 }
    }

    /// Accounts for a field of `size` bytes that is about to be read.
    fn admit(&mut self, size: usize) -> Result<(), TryGetError> {
        let failure = match self.clamp.take() {
            Some(Clamp::Varint { hidden }) => self.count_error(hidden),
            _ if size > self.bytes.len() => DecodeError::Truncated,
            _ if self.fields_left == 0 => DecodeError::TooManyFields,
            _ => {
                self.fields_left -= 1;
                return Ok(());
            }
        };
        Err(self.fail(failure))
    }
}

macro_rules! plain_fields {
    ($($name:ident -> $type:ty),*) => {$(
        fn $name(&mut self) -> Result<$type, TryGetError> {
            self.admit(size_of::<$type>())?;
            self.bytes.$name()
        }
    )*};
}

impl Buf for Guard {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }

    plain_fields!(
        try_get_i8 -> i8, try_get_i16 -> i16, try_get_u16 -> u16, try_get_u32 -> u32,
        try_get_i64 -> i64, try_get_f64 -> f64
    );

    fn try_copy_to_slice(&mut self, target: &mut [u8]) -> Result<(), TryGetError> {
        self.admit(target.len())?;
        self.bytes.try_copy_to_slice(target)
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        self.admit(4)?;
        let value = self.bytes.get_i32();
        let ceiling = self.impossible_count();
        match usize::try_from(value) {
            Ok(stated) if stated > ceiling => {
                self.clamp = Some(Clamp::Int32 { hidden: stated - ceiling });
                self.clamped = true;
                Ok(ceiling as i32)
            }
            _ => Ok(value),
        }
    }

    /// Booleans and every byte of a varint come through here, and look alike. So each is judged as
    /// the start of a varint; the tail of one that passed is smaller, and passes too.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        self.admit(1)?;
        let mut rest = &self.bytes[..];
        match crate::fields::take_varint(&mut rest) {
            Ok(stated) if stated > self.impossible_count().max(MAX_TAG) => {
                self.bytes.advance(self.bytes.len() - rest.len());
                self.clamp = Some(Clamp::Varint { hidden: stated - 1 });
                Ok(1)
            }
            Ok(_) => Ok(self.bytes.get_u8()),
            Err(failure) => Err(self.fail(failure)),
        }
    }
}

impl ByteBuf for Guard {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        let size = match self.clamp.take() {
            Some(Clamp::Int32 { hidden } | Clamp::Varint { hidden }) => size + hidden,
            None => size,
        };
        self.longest = self.longest.max(size);
        let bytes = self.bytes.try_get_bytes(size);
        bytes.inspect_err(|_| self.failure = Some(DecodeError::Truncated))
    }
}
