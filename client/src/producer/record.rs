//! A record to be sent.

use skidway_records::{BatchBuilder, Header};
use smallvec::SmallVec;

/// A record to be sent. It borrows its parts, and sending copies them straight into a batch.
///
/// ```
/// use skidway_client::producer::Record;
///
/// let paid = Record::to("orders").key("order-17").value("paid").header("source", "checkout");
/// let tombstone = Record::to("orders").key("order-17");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Record<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: Option<i32>,
    pub(super) timestamp: Option<i64>,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) headers: SmallVec<[Header<'a>; 4]>,
}

impl<'a> Record<'a> {
    /// A record for `topic`, with a null key and a null value.
    #[inline]
    pub fn to(topic: &'a str) -> Self {
        Self {
            topic,
            partition: None,
            timestamp: None,
            key: None,
            value: None,
            headers: SmallVec::new(),
        }
    }

    /// Sets the key. Records with the same key go to the same partition, the one that Java's
    /// producer would choose.
    #[inline]
    pub fn key(mut self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.key = Some(key.as_ref());
        self
    }

    /// Sets the value.
    #[inline]
    pub fn value(mut self, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.value = Some(value.as_ref());
        self
    }

    /// Adds a header. Names may repeat. The first four take no allocation.
    #[inline]
    pub fn header(self, name: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.headers([(name, Some(value.as_ref()))])
    }

    /// Adds headers whose values may be null, such as those of a record that was consumed.
    #[inline]
    pub fn headers<N: AsRef<[u8]> + ?Sized + 'a>(
        mut self,
        headers: impl IntoIterator<Item = (&'a N, Option<&'a [u8]>)>,
    ) -> Self {
        for (name, value) in headers {
            self.headers.push(Header { key: name.as_ref(), value });
        }
        self
    }

    /// Sets the partition, which overrides the key's.
    #[inline]
    pub fn partition(mut self, partition: i32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Sets the time, in milliseconds since the Unix epoch. The default is when it is sent.
    #[inline]
    pub fn timestamp(mut self, millis: i64) -> Self {
        self.timestamp = Some(millis);
        self
    }

    /// An upper bound on the bytes that it adds to a batch.
    #[inline]
    pub(super) fn bound(&self) -> usize {
        BatchBuilder::bound(self.key, self.value, self.headers.iter().copied())
    }

    /// A record of a batch, to be put into another.
    pub(super) fn from_stored(stored: &skidway_records::Record<'a>) -> Self {
        Self {
            timestamp: Some(stored.timestamp.0),
            key: stored.key,
            value: stored.value,
            headers: stored.headers.collect(),
            ..Self::to("")
        }
    }
}
