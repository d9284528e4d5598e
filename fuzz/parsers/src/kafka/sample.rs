//! Makes a message of any type and version, with something in every array, by answering its decoder.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use skidway_protocol::Uuid;

/// Every string in a sample, and so the name of its topic, its group and its transactional id.
pub(super) const NAME: &str = "a";

/// Gives each array one element, and each number the value 1.
#[derive(Clone, Copy)]
pub(super) struct Sampler {
    pub(super) topic: Uuid,
    /// Fields of one byte are mostly enums, of which no one value is always valid.
    pub(super) choice: i8,
}

macro_rules! ones {
    ($($name:ident -> $type:ty),*) => {$(
        fn $name(&mut self) -> Result<$type, TryGetError> {
            Ok(1_u8.into())
        }
    )*};
}

impl Buf for Sampler {
    fn remaining(&self) -> usize {
        usize::MAX
    }

    fn chunk(&self) -> &[u8] {
        &[1]
    }

    fn advance(&mut self, _: usize) {}

    ones!(
        try_get_i16 -> i16, try_get_u16 -> u16, try_get_i32 -> i32, try_get_i64 -> i64,
        try_get_f64 -> f64
    );

    fn try_get_i8(&mut self) -> Result<i8, TryGetError> {
        Ok(self.choice)
    }

    /// A compact length is stored plus one.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        Ok(2)
    }

    fn try_copy_to_slice(&mut self, id: &mut [u8]) -> Result<(), TryGetError> {
        id.copy_from_slice(self.topic.as_bytes());
        Ok(())
    }
}

impl ByteBuf for Sampler {
    fn peek_bytes(&mut self, _: Range<usize>) -> Bytes {
        NAME.into()
    }

    fn get_bytes(&mut self, _: usize) -> Bytes {
        NAME.into()
    }

    fn try_get_bytes(&mut self, _: usize) -> Result<Bytes, NotEnoughBytesError> {
        Ok(NAME.into())
    }
}
