//! The records of one poll. They stay in the buffer that they were fetched or decompressed into.

use std::fmt;
use std::iter::FusedIterator;

use bytes::Bytes;
use skidway_records::BatchHeader;

use super::Offsets;
use crate::TopicPartition;

/// The records of one poll: at least one, in order of offset within each partition.
///
/// It shares the buffers of the fetch replies, which stay in memory as long as it does. It is cheap
/// to clone and can be sent to another thread.
#[derive(Clone, Default)]
pub struct Records {
    ranges: Vec<RecordRange>,
    len: usize,
}

/// Consecutive records of one batch, all known to be well formed.
#[derive(Clone)]
pub(super) struct RecordRange {
    pub(super) partition: TopicPartition,
    pub(super) header: BatchHeader,
    pub(super) body: Bytes,
    pub(super) count: i32,
    /// The position after its last record.
    pub(super) end: i64,
}

impl Records {
    pub(super) fn push(&mut self, range: RecordRange) {
        self.len += range.count as usize;
        self.ranges.push(range);
    }

    /// How many records there are.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no records. A poll never returns an empty `Records`.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The records, one by one.
    pub fn iter(&self) -> RecordsIter<'_> {
        RecordsIter { ranges: self.ranges.iter(), current: None, left: self.len }
    }

    /// The offsets to commit once all of these records are processed.
    pub fn offsets(&self) -> Offsets {
        let mut offsets = Offsets::new();
        for range in &self.ranges {
            offsets.advance(&range.partition, range.end, epoch_of(&range.header));
        }
        offsets
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self).finish()
    }
}

impl<'a> IntoIterator for &'a Records {
    type Item = ConsumedRecord<'a>;
    type IntoIter = RecordsIter<'a>;

    fn into_iter(self) -> RecordsIter<'a> {
        self.iter()
    }
}

/// Iterates over [`Records`], without allocating.
#[derive(Clone)]
pub struct RecordsIter<'a> {
    ranges: std::slice::Iter<'a, RecordRange>,
    current: Option<(&'a RecordRange, skidway_records::Records<'a>)>,
    left: usize,
}

impl<'a> Iterator for RecordsIter<'a> {
    type Item = ConsumedRecord<'a>;

    #[inline]
    fn next(&mut self) -> Option<ConsumedRecord<'a>> {
        loop {
            if let Some((range, records)) = &mut self.current
                && let Some(Ok(record)) = records.next()
            {
                self.left -= 1;
                return Some(ConsumedRecord { range, record });
            }
            let range = self.ranges.next()?;
            let records =
                skidway_records::Records::counted(&range.header, &range.body, range.count);
            self.current = Some((range, records));
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for RecordsIter<'_> {}

impl FusedIterator for RecordsIter<'_> {}

impl fmt::Debug for RecordsIter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

/// One record, borrowed from its [`Records`].
#[derive(Clone, Copy)]
pub struct ConsumedRecord<'a> {
    range: &'a RecordRange,
    record: skidway_records::Record<'a>,
}

impl<'a> ConsumedRecord<'a> {
    /// Its topic and partition.
    #[inline]
    pub fn topic_partition(&self) -> &'a TopicPartition {
        &self.range.partition
    }

    /// Its topic.
    #[inline]
    pub fn topic(&self) -> &'a str {
        self.range.partition.topic()
    }

    /// Its partition's number.
    #[inline]
    pub fn partition(&self) -> i32 {
        self.range.partition.partition()
    }

    /// Its offset.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.record.offset.0
    }

    /// Its time in milliseconds since the Unix epoch: the producer's, or the leader's if the topic
    /// has `message.timestamp.type=LogAppendTime`.
    #[inline]
    pub fn timestamp(&self) -> Option<i64> {
        Some(self.record.timestamp.0).filter(|&millis| millis != -1)
    }

    /// The epoch of the leader that appended it.
    #[inline]
    pub fn leader_epoch(&self) -> Option<i32> {
        epoch_of(&self.range.header)
    }

    /// Its key.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.record.key
    }

    /// Its value. A record without one is a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.record.value
    }

    /// The name and value of each header, in order. A name should be UTF-8, but no broker checks.
    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone + use<'a> {
        self.record.headers.map(|header| (header.key, header.value))
    }

    /// The value of the last header with this name.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        let named = self.headers().filter(|(key, _)| *key == name.as_bytes());
        named.last()?.1
    }
}

/// The key and the value are users' data, so only their sizes are shown.
impl fmt::Debug for ConsumedRecord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsumedRecord")
            .field("partition", self.topic_partition())
            .field("offset", &self.offset())
            .field("key_size", &self.key().map(<[u8]>::len))
            .field("value_size", &self.value().map(<[u8]>::len))
            .finish_non_exhaustive()
    }
}

pub(super) fn epoch_of(header: &BatchHeader) -> Option<i32> {
    Some(header.leader_epoch().0).filter(|&epoch| epoch >= 0)
}
