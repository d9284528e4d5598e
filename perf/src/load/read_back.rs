//! Holds a topic against what its producers were told.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use skidway_records::{
    BatchError, Batches, CheckedBatch, HEADER_SIZE, Offset, ProducerId, Sequence,
};

use super::payload::{BatchId, Payload};
use super::stream::{OffsetDigest, Stream};
use crate::client::{Admin, Connection, Topic, retry};
use crate::system::interrupt;

/// A new leader may need this long before it shows all that was acknowledged.
const PATIENCE: Duration = Duration::from_secs(30);
const PARTITIONS_PER_FETCH: usize = 64;

pub(super) fn verify(
    admin: &Admin,
    topic: &Topic,
    payload: &Payload,
    streams: &[Stream],
) -> Result<()> {
    let mut reader = Reader {
        admin,
        topic,
        audits: BTreeMap::new(),
    };
    for stream in streams {
        let audit = reader.audits.entry(stream.partition);
        let audit = audit.or_insert_with(|| Audit::new(stream.partition, payload));
        audit.expect(stream);
    }
    let mut last_progress = Instant::now();
    while let Some(first) = reader.audits.values().next() {
        ensure!(
            last_progress.elapsed() < PATIENCE,
            "partition {} gives nothing from offset {} on, but was acknowledged up to {}",
            first.partition,
            first.next,
            first.end
        );
        let unread = || reader.audits.keys().copied();
        let leaders = retry(|| admin.routes(topic)?.by_leader(unread()))?;
        for (leader, partitions) in leaders {
            for partitions in partitions.chunks(PARTITIONS_PER_FETCH) {
                if reader.read(leader, partitions)? {
                    last_progress = Instant::now();
                }
            }
        }
        interrupt::sleep(Duration::from_millis(20))?;
    }
    Ok(())
}

struct Reader<'a> {
    admin: &'a Admin,
    topic: &'a Topic,
    /// The partitions that have not been read to their end.
    audits: BTreeMap<i32, Audit<'a>>,
}

impl Reader<'_> {
    /// Fetches for as long as that makes progress, and says whether it made any.
    fn read(&mut self, leader: SocketAddr, partitions: &[i32]) -> Result<bool> {
        let mut connection = Connection::open(leader)?;
        let mut has_advanced = false;
        while let Some(request) = self.request(partitions) {
            interrupt::check()?;
            let response = connection.call(12, &request)?;
            crate::client::check(response.error_code)?;
            let mut advances = false;
            for data in response.responses.into_iter().flat_map(|t| t.partitions) {
                let partition = data.partition_index;
                advances |= (self.take(data)).with_context(|| format!("partition {partition}"))?;
            }
            if !advances {
                break;
            }
            has_advanced = true;
        }
        Ok(has_advanced)
    }

    fn request(&self, partitions: &[i32]) -> Option<FetchRequest> {
        let unread = partitions.iter().filter_map(|index| self.audits.get(index));
        let wanted = unread.map(|audit| {
            FetchPartition::default()
                .with_partition(audit.partition)
                .with_fetch_offset(audit.next.0)
                .with_partition_max_bytes(1 << 20)
        });
        let topic = FetchTopic::default()
            .with_topic(self.topic.wire_name())
            .with_partitions(wanted.collect());
        let request = FetchRequest::default().with_max_bytes(8 << 20);
        (!topic.partitions.is_empty()).then(|| request.with_topics(vec![topic]))
    }

    fn take(&mut self, data: PartitionData) -> Result<bool> {
        let partition = data.partition_index;
        let audit = self.audits.get_mut(&partition).context("not asked for")?;
        let before = audit.next;
        let is_trimmed = (self.topic.settings.iter()).any(|(key, _)| key == "retention.bytes");
        match ResponseError::try_from_code(data.error_code) {
            None => {}
            Some(ResponseError::OffsetOutOfRange) if is_trimmed => {
                audit.skip_to(retry(|| self.admin.start_offsets(self.topic))?[&partition]);
                return Ok(audit.next > before);
            }
            Some(error) if error.is_retriable() => return Ok(false),
            Some(error) => bail!("at offset {before}: {error}"),
        }
        for batch in Batches::new(data.records.unwrap_or_default()) {
            let at = audit.next;
            match batch {
                Ok(batch) => audit.check(&batch),
                Err(BatchError::Truncated { .. }) => break,
                Err(error) => Err(error.into()),
            }
            .with_context(|| format!("at offset {at}"))?;
        }
        if audit.next < audit.end.max(Offset(data.high_watermark)) {
            return Ok(audit.next > before);
        }
        audit.finish()?;
        self.audits.remove(&partition);
        Ok(true)
    }
}

/// Follows one partition, batch by batch.
struct Audit<'a> {
    partition: i32,
    payload: &'a Payload,
    next: Offset,
    end: Offset,
    has_skipped: bool,
    producers: BTreeMap<ProducerId, Account>,
}

struct Account {
    /// `None` after a skip, until a batch of this producer is seen.
    next: Option<Sequence>,
    end: Sequence,
    seen: OffsetDigest,
    promised: OffsetDigest,
}

impl<'a> Audit<'a> {
    fn new(partition: i32, payload: &'a Payload) -> Self {
        Self {
            partition,
            payload,
            next: Offset(0),
            end: Offset(0),
            has_skipped: false,
            producers: BTreeMap::new(),
        }
    }

    fn expect(&mut self, stream: &Stream) {
        let (batches, promised) = stream.acknowledged();
        self.end = self.end + (batches * self.payload.records_per_batch()) as i64;
        let account = Account {
            next: Some(Sequence(0)),
            end: self.payload.sequence_after(Sequence(0), batches),
            seen: OffsetDigest::default(),
            promised,
        };
        self.producers.insert(stream.producer.id, account);
    }

    fn skip_to(&mut self, start: Offset) {
        self.next = self.next.max(start);
        self.has_skipped = true;
        (self.producers.values_mut()).for_each(|account| account.next = None);
    }

    fn check(&mut self, batch: &CheckedBatch) -> Result<()> {
        let header = batch.header();
        let offset = header.base_offset();
        ensure!(offset == self.next, "a batch starts at {offset}");
        let (producer, sequence) =
            (header.producer().zip(header.base_sequence())).context("a batch has no producer")?;
        let account = self.producers.get_mut(&producer.id);
        let account = account.context("a batch is from an unknown producer")?;
        if let Some(next) = account.next {
            ensure!(
                sequence == next,
                "sequence {sequence} stands in place of {next}"
            );
        }
        let id = BatchId {
            producer,
            partition: self.partition,
            sequence,
        };
        let body = &batch.bytes()[HEADER_SIZE..];
        ensure!(
            body == self.payload.body(id),
            "the records are not those sent"
        );
        account.next = Some(self.payload.sequence_after(sequence, 1));
        account.seen.add(offset);
        self.next = header.end_offset();
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        let (read, end) = (self.next, self.end);
        ensure!(
            read == end,
            "it ends at {read}, but was acknowledged up to {end}"
        );
        for (id, account) in &self.producers {
            ensure!(
                account.next.is_none_or(|next| next == account.end),
                "the last batch of producer {id} is not the last that was acknowledged"
            );
            ensure!(
                self.has_skipped || account.seen == account.promised,
                "batches of producer {id} are not at the offsets that were acknowledged"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use skidway_records::LeaderEpoch;

    use super::*;
    use crate::load::payload::tests::{PRODUCER, payload, whole};

    /// Audits a log of (partition that a batch was made for, its sequence) against the offsets
    /// acknowledged for partition 0.
    fn audit(acknowledged: &[i64], log: &[(i32, i32)]) -> Result<()> {
        let (payload, now) = (payload(10, 1), Instant::now());
        let mut stream = Stream::new(PRODUCER, 0);
        stream.resume();
        for &offset in acknowledged {
            stream.send(Some(now));
            stream.on_written(Offset(offset), now);
        }
        let mut audit = Audit::new(0, &payload);
        audit.expect(&stream);
        for (offset, &(partition, sequence)) in (0..).zip(log) {
            let id = BatchId {
                producer: PRODUCER,
                partition,
                sequence: Sequence(sequence),
            };
            audit.check(&whole(&payload, id).stamped(Offset(offset), LeaderEpoch(0)))?;
        }
        audit.finish()
    }

    #[test]
    fn only_the_acknowledged_log_passes() {
        audit(&[0, 1], &[(0, 0), (0, 1)]).unwrap();
        let complaint = |offsets, log| audit(offsets, log).unwrap_err().to_string();
        assert!(complaint(&[0, 1], &[(0, 0)]).contains("ends at 1"));
        assert!(complaint(&[0], &[(0, 0), (0, 1)]).contains("ends at 2"));
        assert!(complaint(&[0, 1], &[(0, 0), (0, 0)]).contains("sequence 0"));
        assert!(complaint(&[0, 1], &[(0, 1), (0, 0)]).contains("sequence 1"));
        assert!(complaint(&[0, 1], &[(0, 0), (1, 1)]).contains("not those sent"));
        assert!(complaint(&[1, 0], &[(0, 0), (0, 1)]).contains("offsets"));
    }
}
