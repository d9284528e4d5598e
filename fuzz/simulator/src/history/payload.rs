//! A record's bytes follow from its id and a few numbers, so the history need not keep them.

use std::sync::LazyLock;

use fastrand::Rng;
use skidway_records::{BatchBuilder, Header, Record, Timestamp};

use super::RecordId;

/// Values are windows into this. Its runs of equal bytes let it compress.
static TEXT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut rng = Rng::with_seed(0);
    let runs = std::iter::repeat_with(|| [rng.u8(..); 8]);
    runs.flatten().take(Payload::MAX_LEN + 4096).collect()
});

#[derive(Clone, Copy, Debug)]
pub(crate) struct Payload {
    pub(crate) key: u8,
    /// The length of the value. A tombstone has none.
    pub(crate) len: Option<usize>,
}

impl Payload {
    pub(crate) const MAX_LEN: usize = 100_000;

    fn value(self, id: RecordId) -> Option<&'static [u8]> {
        self.len.map(|len| &TEXT[id % 4096..][..len])
    }

    pub(crate) fn push(self, id: RecordId, timestamp: Timestamp, batch: &mut BatchBuilder) {
        let header = Header { key: b"id", value: Some(&(id as u32).to_be_bytes()) };
        batch.push(timestamp, Some(&[self.key]), self.value(id), &[header]);
    }

    pub(super) fn id_of(record: &Record<'_>) -> Option<RecordId> {
        let mut headers = record.headers;
        Some(u32::from_be_bytes(headers.next()?.value?.try_into().ok()?) as RecordId)
    }

    pub(super) fn matches(self, id: RecordId, record: &Record<'_>) -> bool {
        record.key == Some(&[self.key]) && record.value == self.value(id)
    }
}
