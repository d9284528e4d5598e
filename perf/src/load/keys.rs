//! A partition in which every key is written twice, for compaction to halve.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use skidway_records::{BatchBuilder, Codecs};
use skidway_test_kit::client::{Admin, Connection, Topic, check, now, whole_batches};
use skidway_test_kit::system::interrupt;

const RECORDS_PER_BATCH: usize = 10_000;

/// The first partition of a topic. Offsets `n` and `keys + n` have the same key, and each value
/// is its offset.
pub struct KeyedLog {
    connection: Connection,
    topic: Topic,
    keys: i64,
    end: i64,
}

impl KeyedLog {
    /// Creates the topic and writes every key twice.
    pub fn write(admin: &Admin, topic: Topic, keys: u32) -> Result<Self> {
        admin.create(&topic)?;
        let routes = admin.routes(&topic)?;
        let connection = admin.connect(routes.leader(0).context("no leader")?)?;
        let mut log = Self { connection, topic, keys: keys.into(), end: 0 };
        let end = 2 * log.keys;
        for start in (0..end).step_by(RECORDS_PER_BATCH) {
            interrupt::check()?;
            log.append(start..end.min(start + RECORDS_PER_BATCH as i64))?;
        }
        Ok(log)
    }

    /// The topic.
    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// Appends a key of its own, which lets a segment that is due to roll do so.
    pub fn append_spare_key(&mut self) -> Result<()> {
        self.append(self.end..self.end + 1)
    }

    /// Whether the first copy of every key is gone.
    pub fn is_compacted(&mut self) -> Result<bool> {
        // The last is tried first: it costs one small read, and is the last to go.
        for from in [self.keys - 1, 0] {
            if self.first_offset_from(from)? < self.keys {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Fails unless the partition holds each key's last value and nothing else.
    pub fn verify_compacted(&mut self) -> Result<()> {
        let (mut from, mut expected) = (0, self.keys);
        while from < self.end {
            interrupt::check()?;
            from = self.read(from, 4 << 20, |offset| {
                ensure!(offset == expected, "offset {offset} stands in place of {expected}");
                expected += 1;
                Ok(())
            })?;
        }
        ensure!(expected == self.end, "the records from offset {expected} on are lost");
        Ok(())
    }

    fn key(&self, offset: i64) -> [u8; 16] {
        let is_second_copy = (self.keys..2 * self.keys).contains(&offset);
        let number = if is_second_copy { offset - self.keys } else { offset };
        // An odd multiplier keeps keys distinct, and takes them out of order.
        (number as u128).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835).to_be_bytes()
    }

    fn append(&mut self, offsets: Range<i64>) -> Result<()> {
        let now = now();
        let mut batch = BatchBuilder::new();
        for offset in offsets.clone() {
            batch.push(now, Some(&self.key(offset)), Some(&offset.to_be_bytes()), &[]);
        }
        let batch = batch.finish().into_bytes();
        let request = self.topic.produce_request([(0, batch)]);
        let response = self.connection.call(12, &request)?;
        let mut results = response.responses.iter().flat_map(|t| &t.partition_responses);
        check(results.next().context("an empty response")?.error_code)?;
        self.end = offsets.end;
        Ok(())
    }

    fn first_offset_from(&mut self, mut from: i64) -> Result<i64> {
        let mut first = None;
        while first.is_none() {
            from = self.read(from, 1, |offset| {
                first.get_or_insert(offset);
                Ok(())
            })?;
        }
        Ok(first.unwrap_or(from))
    }

    /// Checks the records of one fetch, shows `visit` their offsets, and returns where to go on.
    fn read(
        &mut self,
        from: i64,
        max_bytes: i32,
        mut visit: impl FnMut(i64) -> Result<()>,
    ) -> Result<i64> {
        let mut request = self.topic.fetch_request([(0, from)]);
        request.topics[0].partitions[0].partition_max_bytes = max_bytes;
        let response = self.connection.call(12, &request)?;
        let mut partitions = response.responses.into_iter().flat_map(|t| t.partitions);
        let data = partitions.next().context("an empty response")?;
        check(data.error_code).with_context(|| format!("fetching from offset {from}"))?;
        let (mut next, mut codecs) = (from, Codecs::default());
        for batch in whole_batches(data.records.unwrap_or_default()) {
            let batch = batch?;
            for record in batch.records(&mut codecs)? {
                let record = record?;
                let offset = record.offset.0;
                let is_intact = record.key == Some(&self.key(offset))
                    && record.value == Some(&offset.to_be_bytes());
                ensure!(is_intact, "the record at offset {offset} is not the one sent");
                if offset >= from {
                    visit(offset)?;
                }
            }
            next = batch.header().end_offset().0;
        }
        ensure!(next > from, "a fetch from offset {from} gives nothing");
        Ok(next)
    }
}
