//! Reading at `read_committed`, and skipping what was aborted as Kafka's consumers do.

use std::collections::BTreeSet;
use std::time::Duration;

use skidway_records::{Codecs, Marker, NodeId, Offset, Outcome};

use super::records::{fetch_request, whole_batches};
use super::{Client, ClientError};
use crate::TopicPartition;

/// What one replica gave a reader of committed data.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Committed {
    /// The records that a consumer would return: their offsets, and their values as text.
    pub values: Vec<(Offset, String)>,
    /// How many records it would skip as aborted.
    pub skipped: usize,
    /// The offset to read next.
    pub next: Offset,
    /// The replica's first offset.
    pub start: Offset,
    /// Its last stable offset.
    pub stable: Offset,
    /// Its high watermark.
    pub end: Offset,
}

impl Client {
    /// Fetches once, waiting up to `wait` for records.
    pub async fn fetch_committed(
        &self,
        node: NodeId,
        partition: TopicPartition<'_>,
        from: Offset,
        (max_bytes, wait): (i32, Duration),
    ) -> Result<Committed, ClientError> {
        let request = fetch_request(partition, from, max_bytes)
            .with_isolation_level(1)
            .with_min_bytes(1)
            .with_max_wait_ms(wait.as_millis() as i32);
        let reply = self.fetch_one(node, &request).await?;
        let mut read = Committed {
            next: from,
            start: Offset(reply.log_start_offset),
            stable: Offset(reply.last_stable_offset),
            end: Offset(reply.high_watermark),
            ..Committed::default()
        };
        let mut ahead = reply.aborted_transactions.expect("the list is there at read_committed");
        let (mut aborting, mut codecs) = (BTreeSet::new(), Codecs::default());
        for batch in whole_batches(reply.records) {
            let (header, producer) = (batch.header(), batch.header().producer().map(|it| it.id.0));
            let begun = ahead.extract_if(.., |it| it.first_offset <= header.last_offset().0);
            aborting.extend(begun.map(|it| Some(it.producer_id.0)));
            for record in batch.records(&mut codecs).expect("the batch inflates") {
                let record = record.expect("the record is well formed");
                if header.is_control() {
                    if Marker::parse(&record).is_some_and(|it| it.outcome == Outcome::Abort) {
                        aborting.remove(&producer);
                    }
                } else if header.is_transactional() && aborting.contains(&producer) {
                    read.skipped += 1;
                } else if let Some(value) = record.value.filter(|_| record.offset >= from) {
                    read.values.push((record.offset, String::from_utf8_lossy(value).into()));
                }
            }
            read.next = header.end_offset();
        }
        Ok(read)
    }

    /// Reads a replica from offset `from` to its last stable offset.
    pub async fn read_committed(
        &self,
        node: NodeId,
        partition: TopicPartition<'_>,
        from: Offset,
    ) -> Result<Committed, ClientError> {
        let mut all = Committed { next: from, ..Committed::default() };
        loop {
            let mut part =
                self.fetch_committed(node, partition, all.next, (1 << 20, Duration::ZERO)).await?;
            all.values.append(&mut part.values);
            all = Committed { values: all.values, skipped: all.skipped + part.skipped, ..part };
            if all.next >= all.stable {
                return Ok(all);
            }
        }
    }
}
