//! The fields that Kafka's records are made of. Flexible versions shorten lengths and add tags.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use skidway_records::TopicId;
use uuid::Uuid;

use crate::Text;

/// Why a record cannot be loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    /// It does not have the fields of its type.
    #[error("the record is malformed")]
    Malformed,
    /// Its value is in a format that this release doesn't know.
    #[error("the record has version {0}, which only a newer release can read")]
    Version(i16),
}

pub(crate) trait Encode {
    /// Appends the record's key and value. It leaves `value` empty for a tombstone.
    fn encode(&self, group: &str, key: &mut Vec<u8>, value: &mut Vec<u8>);
}

pub(super) struct Writer<'a> {
    pub(super) out: &'a mut Vec<u8>,
    flexible: bool,
}

impl<'a> Writer<'a> {
    /// Begins a key, whose first field is its type, or a value, whose first field is its version.
    pub(super) fn begin(out: &'a mut Vec<u8>, first: i16, flexible: bool) -> Self {
        out.put_i16(first);
        Self { out, flexible }
    }

    /// Begins a key of `kind` with the group that every key names.
    pub(super) fn key(out: &'a mut Vec<u8>, kind: i16, group: &str) -> Self {
        let mut key = Self::begin(out, kind, false);
        key.text(group);
        key
    }

    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.out.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.out.push(value as u8);
    }

    fn length(&mut self, length: usize) {
        if self.flexible { self.varint(length + 1) } else { self.out.put_i32(length as i32) }
    }

    pub(super) fn text(&mut self, text: &str) {
        if self.flexible {
            self.varint(text.len() + 1)
        } else {
            self.out.put_i16(text.len().try_into().expect("texts have limits"))
        }
        self.out.put_slice(text.as_bytes());
    }

    pub(super) fn optional_text(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.text(text),
            None if self.flexible => self.varint(0),
            None => self.out.put_i16(-1),
        }
    }

    pub(super) fn bytes(&mut self, bytes: &[u8]) {
        self.length(bytes.len());
        self.out.put_slice(bytes);
    }

    pub(super) fn millis(&mut self, duration: Duration) {
        self.out.put_i32(duration.as_millis().try_into().unwrap_or(i32::MAX));
    }

    pub(super) fn array<I: ExactSizeIterator>(
        &mut self,
        items: impl IntoIterator<IntoIter = I>,
        mut write: impl FnMut(&mut Self, I::Item),
    ) {
        let items = items.into_iter();
        self.length(items.len());
        items.for_each(|item| write(self, item));
    }

    /// Ends a struct that has no tagged field.
    pub(super) fn end(&mut self) {
        if self.flexible {
            self.varint(0);
        }
    }

    /// Ends a flexible struct with the field of tag 0.
    pub(super) fn end_with(&mut self, write: impl FnOnce(&mut Self)) {
        self.tags(1);
        self.tagged(0, write);
    }

    /// Begins the tagged fields of a flexible struct. `count` calls of [`Self::tagged`] must follow.
    pub(super) fn tags(&mut self, count: usize) {
        self.varint(count);
    }

    pub(super) fn tagged(&mut self, tag: usize, write: impl FnOnce(&mut Self)) {
        self.varint(tag);
        let start = self.out.len();
        write(self);
        // The size goes before the field, and is only known after it.
        let size = self.out.len() - start;
        self.varint(size);
        self.out[start..].rotate_left(size);
    }
}

pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

pub(crate) type Read<T> = Result<T, RecordError>;

impl<'a> Reader<'a> {
    pub(crate) fn new(rest: &'a [u8]) -> Self {
        Self { rest, flexible: false }
    }

    /// Reads a value's version, which may be up to `newest`. Only `newest` is flexible.
    pub(super) fn version(&mut self, newest: i16) -> Read<i16> {
        let version = self.i16()?;
        self.flexible = version == newest;
        if (0..=newest).contains(&version) {
            Ok(version)
        } else {
            Err(RecordError::Version(version))
        }
    }

    fn take(&mut self, size: usize) -> Read<&'a [u8]> {
        self.rest.split_off(..size).ok_or(RecordError::Malformed)
    }

    pub(super) fn u8(&mut self) -> Read<u8> {
        Ok(self.take(1)?[0])
    }

    pub(crate) fn i16(&mut self) -> Read<i16> {
        Ok(self.take(2)?.get_i16())
    }

    pub(crate) fn i32(&mut self) -> Read<i32> {
        Ok(self.take(4)?.get_i32())
    }

    pub(super) fn i64(&mut self) -> Read<i64> {
        Ok(self.take(8)?.get_i64())
    }

    pub(super) fn topic_id(&mut self) -> Read<TopicId> {
        Ok(TopicId(Uuid::from_u128(self.take(16)?.get_u128())))
    }

    pub(super) fn millis(&mut self) -> Read<Duration> {
        Ok(Duration::from_millis(self.i32()?.max(0) as u64))
    }

    fn varint(&mut self) -> Read<usize> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let byte = self.u8()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(RecordError::Malformed)
    }

    /// A null array or byte string reads as an empty one.
    fn length(&mut self) -> Read<usize> {
        if self.flexible {
            Ok(self.varint()?.saturating_sub(1))
        } else {
            Ok(self.i32()?.max(0) as usize)
        }
    }

    pub(super) fn optional_text(&mut self) -> Read<Option<Text>> {
        let length = if self.flexible {
            self.varint()?.checked_sub(1)
        } else {
            usize::try_from(self.i16()?).ok()
        };
        let Some(length) = length else {
            return Ok(None);
        };
        match str::from_utf8(self.take(length)?) {
            Ok(text) if length <= i16::MAX as usize => Ok(Some(text.into())),
            _ => Err(RecordError::Malformed),
        }
    }

    pub(crate) fn text(&mut self) -> Read<Text> {
        self.optional_text()?.ok_or(RecordError::Malformed)
    }

    pub(super) fn bytes(&mut self) -> Read<Bytes> {
        let length = self.length()?;
        Ok(Bytes::copy_from_slice(self.take(length)?))
    }

    /// Allocates nothing in advance, so a wrong length just fails at the end of the input.
    pub(crate) fn array<T, C: FromIterator<T>>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Read<T>,
    ) -> Read<C> {
        (0..self.length()?).map(|_| read(self)).collect()
    }

    /// Ends a struct, and returns its field of tag 0.
    pub(super) fn end(&mut self) -> Read<Option<Self>> {
        self.end_with_tags().map(|[first]| first)
    }

    /// Ends a struct, and returns its fields of the first `N` tags.
    pub(super) fn end_with_tags<const N: usize>(&mut self) -> Read<[Option<Self>; N]> {
        let mut known = [const { None }; N];
        let fields = if self.flexible { self.varint()? } else { 0 };
        for _ in 0..fields {
            let (tag, size) = (self.varint()?, self.varint()?);
            let rest = self.take(size)?;
            if let Some(field) = known.get_mut(tag) {
                *field = Some(Self { rest, flexible: true });
            }
        }
        Ok(known)
    }
}
