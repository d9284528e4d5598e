//! What a partition's own shard does for a page of records.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use skidway_protocol::ResponseError;
use skidway_records::{BatchHeader, Offset, ProducerId, Timestamp};
use skidway_replica::{Partition, read_error};
use skidway_report::records::RecordKind;

/// The size of one read, unless a batch is larger.
pub(super) const CHUNK_BYTES: usize = 64 << 10;

/// A batch whose CRC has not been checked here.
pub(super) struct Batch {
    pub(super) header: BatchHeader,
    pub(super) bytes: Bytes,
}

/// Consecutive batches, which are either all below the last stable offset or all past it.
pub(super) struct Chunk {
    /// The offset that was asked for. The first batch may begin before it.
    pub(super) from: Offset,
    /// The offset to read next.
    pub(super) end: Offset,
    pub(super) batches: Vec<Batch>,
    /// Each aborted transaction's producer, marker and first offset, in that order. None if the
    /// batches are past the last stable offset.
    aborted: Option<Vec<(ProducerId, Offset, Offset)>>,
}

/// The offsets that a consumer could read.
pub(super) async fn bounds(
    partition: Rc<Partition>,
    (): (),
) -> Result<Range<Offset>, ResponseError> {
    partition.serving_leadership()?;
    let start = partition.log.start();
    Ok(start..partition.log.high_watermark().max(start))
}

/// The offset of the first record whose timestamp is `time` or later.
pub(super) async fn offset_at(
    partition: Rc<Partition>,
    time: Timestamp,
) -> Result<Option<Offset>, ResponseError> {
    let found = partition.log.offset_at_time(time, partition.log.high_watermark());
    Ok(partition.while_leading(found).await?.map_err(read_error)?.map(|it| it.offset))
}

impl Chunk {
    pub(super) async fn read(
        partition: Rc<Partition>,
        from: Offset,
    ) -> Result<Self, ResponseError> {
        partition.serving_leadership()?;
        let log = &partition.log;
        let read = async {
            if from >= log.last_stable_offset() {
                let read = log.read(from, log.high_watermark(), CHUNK_BYTES, true).await;
                return read.map(|read| (read, None));
            }
            let (read, aborted) = log.read_committed(from, CHUNK_BYTES, true).await?;
            let mut aborted =
                Vec::from_iter(aborted.iter().map(|it| (it.producer, it.marker, it.first)));
            aborted.sort_unstable();
            Ok((read, Some(aborted)))
        };
        let (read, aborted) = partition.while_leading(read).await?.map_err(read_error)?;
        let mut batches = Vec::new();
        for mut slice in read.slices {
            while !slice.is_empty() {
                let header = BatchHeader::parse(&slice).ok().filter(|it| it.size() <= slice.len());
                let header = header.ok_or(ResponseError::KafkaStorageError)?;
                batches.push(Batch { header, bytes: slice.split_to(header.size()) });
            }
        }
        Ok(Self { from, end: read.end, batches, aborted })
    }

    /// What became of a batch's records, unless it is a marker.
    pub(super) fn kind_of(&self, batch: &Batch) -> RecordKind {
        let (header, base) = (&batch.header, batch.header.base_offset());
        let Some(producer) = header.producer().filter(|_| header.is_transactional()) else {
            return RecordKind::Data;
        };
        let Some(aborted) = &self.aborted else {
            return RecordKind::Pending;
        };
        let next = aborted.partition_point(|&(id, marker, _)| (id, marker) < (producer.id, base));
        match aborted.get(next) {
            Some(&(id, _, first)) if id == producer.id && first <= base => RecordKind::Aborted,
            _ => RecordKind::Data,
        }
    }
}
