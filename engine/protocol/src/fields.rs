//! The protocol's field types, for the messages that are read and written by hand.
//!
//! An API's later versions are *flexible*: lengths are varints, one too high so that 0 is null,
//! and every structure ends with tagged fields.

use bytes::{BufMut, BytesMut};

use crate::DecodeError;

/// Takes an unsigned varint of at most 32 bits off the front of `input`.
#[inline]
pub(crate) fn take_varint(input: &mut &[u8]) -> Result<usize, DecodeError> {
    let mut value = 0_u64;
    for index in 0..5 {
        let byte = *input.split_off_first().ok_or(DecodeError::Truncated)?;
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 && value <= u64::from(u32::MAX) {
            return Ok(value as usize);
        }
    }
    Err(malformed("a varint is over 32 bits"))
}

#[cold]
pub(crate) fn malformed(what: &str) -> DecodeError {
    DecodeError::Malformed(what.to_owned())
}

pub(crate) struct Reader<'a> {
    pub(crate) rest: &'a [u8],
    pub(crate) flexible: bool,
}

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn fixed<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline]
    pub(crate) fn i16(&mut self) -> Result<i16, DecodeError> {
        self.fixed().map(i16::from_be_bytes)
    }

    #[inline]
    pub(crate) fn i32(&mut self) -> Result<i32, DecodeError> {
        self.fixed().map(i32::from_be_bytes)
    }

    /// A nullable string, not yet known to be UTF-8.
    #[inline]
    pub(crate) fn string(&mut self) -> Result<Option<&'a [u8]>, DecodeError> {
        let size = self.length(|reader| reader.i16().map(i32::from))?;
        if size > Some(i16::MAX as usize) {
            return Err(malformed("a string is over 32,767 bytes"));
        }
        size.map(|size| self.take(size)).transpose()
    }

    #[inline]
    pub(crate) fn bytes(&mut self) -> Result<Option<&'a [u8]>, DecodeError> {
        let size = self.length(Self::i32)?;
        size.map(|size| self.take(size)).transpose()
    }

    /// The number of elements that an array claims.
    #[inline]
    pub(crate) fn count(&mut self) -> Result<usize, DecodeError> {
        self.length(Self::i32)?.ok_or_else(|| malformed("an array is null"))
    }

    #[inline]
    pub(crate) fn skip_tags(&mut self) -> Result<(), DecodeError> {
        if self.flexible {
            for _ in 0..take_varint(&mut self.rest)? {
                let _tag = take_varint(&mut self.rest)?;
                let size = take_varint(&mut self.rest)?;
                self.take(size)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn length(
        &mut self,
        classic: impl FnOnce(&mut Self) -> Result<i32, DecodeError>,
    ) -> Result<Option<usize>, DecodeError> {
        if self.flexible {
            Ok(take_varint(&mut self.rest)?.checked_sub(1))
        } else {
            Ok(usize::try_from(classic(self)?).ok())
        }
    }

    #[inline]
    fn take(&mut self, size: usize) -> Result<&'a [u8], DecodeError> {
        self.rest.split_off(..size).ok_or(DecodeError::Truncated)
    }
}

pub(crate) struct Writer<'a> {
    pub(crate) out: &'a mut BytesMut,
    pub(crate) flexible: bool,
}

impl Writer<'_> {
    #[inline]
    pub(crate) fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.out.put_u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.out.put_u8(value as u8);
    }

    /// A nullable string, cut to the longest that the protocol allows.
    #[inline]
    pub(crate) fn string(&mut self, text: Option<&str>) {
        let text = text.map(|text| &text[..text.floor_char_boundary(i16::MAX as usize)]);
        if self.flexible {
            self.length(text.map(str::len));
        } else {
            self.out.put_i16(text.map_or(-1, |text| text.len() as i16));
        }
        self.out.extend_from_slice(text.unwrap_or_default().as_bytes());
    }

    /// The length of a nullable array, or of nullable bytes.
    #[inline]
    pub(crate) fn length(&mut self, length: Option<usize>) {
        if self.flexible {
            self.varint(length.map_or(0, |length| length + 1));
        } else {
            self.out.put_i32(length.map_or(-1, |length| length as i32));
        }
    }

    /// Ends a structure that has no tagged field.
    #[inline]
    pub(crate) fn no_tags(&mut self) {
        if self.flexible {
            self.out.put_u8(0);
        }
    }

    /// One tagged field. The number of them comes first.
    pub(crate) fn tag(&mut self, tag: usize, write: impl FnOnce(&mut Writer<'_>)) {
        let mut field = BytesMut::new();
        write(&mut Writer { out: &mut field, flexible: true });
        self.varint(tag);
        self.varint(field.len());
        self.out.extend_from_slice(&field);
    }
}
