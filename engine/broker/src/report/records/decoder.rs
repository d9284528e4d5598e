//! Turning one batch into the records of a report.

use std::collections::VecDeque;
use std::ops::Range;

use memchr::memmem::Finder;
use skidway_records::{
    BatchHeader, CheckedBatch, Codec, Codecs, InflateError, Marker, Offset, Outcome, ReadError,
    Record, Records,
};
use skidway_report::records::{Excerpt, RecordKind, RecordReport};

use super::chunk::Batch;

/// A batch is inflated in one step, so one that comes to more than this is not shown.
const MAX_BATCH_BYTES: usize = 8 << 20;

/// The least of a record's room that a header takes, which bounds their number.
const HEADER_COST: usize = 16;

/// Which records to keep if a batch has more than there is room for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keep {
    First,
    /// They are given from the last to the first.
    Last,
}

pub(super) struct Decoder<'a> {
    filter: Option<Finder<'a>>,
    /// The most bytes to show of one record.
    record_bytes: usize,
    codecs: Codecs,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(filter: &'a str, record_bytes: usize) -> Self {
        Self {
            filter: (!filter.is_empty()).then(|| Finder::new(filter)),
            record_bytes,
            codecs: Codecs::limited_to(MAX_BATCH_BYTES),
        }
    }

    /// At most `room` records among `offsets`, and the bytes that had to be looked at.
    pub(super) fn decode(
        &mut self,
        batch: &Batch,
        kind: RecordKind,
        offsets: Range<Offset>,
        keep: Keep,
        room: usize,
    ) -> (Vec<RecordReport>, usize) {
        let (header, inflated) = (&batch.header, self.codecs.inflated_bytes());
        let is_outside =
            header.base_offset() >= offsets.end || header.end_offset() <= offsets.start;
        if header.count() == 0 || is_outside {
            return (Vec::new(), 0);
        }
        let found = self.records(batch, kind, &offsets, keep, room).unwrap_or_else(|problem| {
            let (first, last) = (header.base_offset(), header.last_offset());
            vec![RecordReport {
                offset: first.max(offsets.start).0,
                time: header.max_timestamp().0,
                kind: RecordKind::Unreadable,
                problem: Some(format!("offsets {first} to {last} are not shown: {problem}")),
                ..common_to(header)
            }]
        });
        (found, batch.bytes.len() + (self.codecs.inflated_bytes() - inflated) as usize)
    }

    fn records(
        &mut self,
        batch: &Batch,
        kind: RecordKind,
        offsets: &Range<Offset>,
        keep: Keep,
        room: usize,
    ) -> Result<Vec<RecordReport>, String> {
        let too_large = || format!("their batch has more than {} MiB", MAX_BATCH_BYTES >> 20);
        if batch.bytes.len() > MAX_BATCH_BYTES {
            return Err(too_large());
        }
        let header = &batch.header;
        let checked = CheckedBatch::parse(batch.bytes.clone()).map_err(|it| it.to_string())?;
        let inflated = checked.inflated(&mut self.codecs).map_err(|error| match error {
            ReadError::Inflate(InflateError::TooLarge) => too_large(),
            other => other.to_string(),
        })?;
        let is_wanted = |record: &Record<'_>| {
            let matches = |filter| !header.is_control() && contains(record, filter);
            offsets.contains(&record.offset) && self.filter.as_ref().is_none_or(matches)
        };
        let mut kept = VecDeque::new();
        for record in Records::counted(header, inflated, header.count()) {
            let record = record.map_err(|it| it.to_string())?;
            if record.offset >= offsets.end || keep == Keep::First && kept.len() == room {
                break;
            }
            kept.extend(Some(record).filter(is_wanted));
            if kept.len() > room {
                kept.pop_front();
            }
        }
        if keep == Keep::Last {
            kept.make_contiguous().reverse();
        }
        kept.iter().map(|record| show(record, header, kind, self.record_bytes)).collect()
    }
}

fn contains(record: &Record<'_>, filter: &Finder<'_>) -> bool {
    let headers = record.headers.flat_map(|it| [Some(it.key), it.value]);
    let mut fields = [record.key, record.value].into_iter().chain(headers).flatten();
    fields.any(|bytes| filter.find(bytes).is_some())
}

fn common_to(header: &BatchHeader) -> RecordReport {
    let codec = Some(header.codec()).filter(|&it| it != Codec::None);
    RecordReport {
        compression: codec.map(|it| format!("{it:?}").to_lowercase()),
        producer_id: header.producer().map(|it| it.id.0),
        ..RecordReport::default()
    }
}

/// The key and the headers get at most a quarter of `room` each, and the value gets the rest.
fn show(
    record: &Record<'_>,
    header: &BatchHeader,
    kind: RecordKind,
    room: usize,
) -> Result<RecordReport, String> {
    let (offset, time) = (record.offset.0, record.timestamp.0);
    let mut report = RecordReport { offset, time, kind, ..common_to(header) };
    if header.is_control() {
        report.kind = match Marker::parse(record).map(|it| it.outcome) {
            Some(Outcome::Commit) => RecordKind::CommitMarker,
            Some(Outcome::Abort) => RecordKind::AbortMarker,
            None => return Err("they are control records of an unknown kind".into()),
        };
        return Ok(report);
    }
    report.key = record.key.map(|it| Excerpt::new(it, room / 4));
    let (mut headers, mut for_headers) = (record.headers, room / 4);
    while for_headers >= HEADER_COST
        && let Some(header) = headers.next()
    {
        let name = Excerpt::new(header.key, for_headers / 2);
        let value = header.value.map(|it| Excerpt::new(it, for_headers - name.shown));
        for_headers -= (name.shown + shown(&value)).max(HEADER_COST);
        report.headers.push((name, value));
    }
    report.omitted_headers = headers.count() as u64;
    let rest = room - shown(&report.key) - (room / 4 - for_headers);
    report.value = record.value.map(|it| Excerpt::new(it, rest));
    Ok(report)
}

fn shown(excerpt: &Option<Excerpt>) -> usize {
    excerpt.as_ref().map_or(0, |it| it.shown)
}
