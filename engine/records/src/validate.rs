//! What a leader checks, and changes, before it appends a producer's batch.

use bytes::{Buf, Bytes};

use crate::batch::check_whole;
use crate::{
    BatchError, BatchHeader, CheckedBatch, Codec, Codecs, Compression, HEADER_SIZE, InflateError,
    MAX_INFLATED_SIZE, Offset, ReadError, Record, Records, Timestamp, TimestampType,
};

/// An error's text is much larger than the smallest record, so a reply lists at most this many.
const MAX_RECORD_ERRORS: usize = 100;

const NO_TIMESTAMP: Timestamp = Timestamp(-1);

/// What a topic, and the version of the request, ask of a batch. The default is Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    /// `max.message.bytes`: the largest batch, both as sent and as stored.
    pub max_size: usize,
    /// `max.decompressed.message.bytes`: the largest single record of a compressed batch. The
    /// records together are limited by [`MAX_INFLATED_SIZE`].
    pub max_inflated_record_size: usize,
    /// Whether `cleanup.policy` includes `compact`.
    pub require_keys: bool,
    /// `message.timestamp.type`.
    pub timestamp_type: TimestampType,
    /// `message.timestamp.before.max.ms`.
    pub max_before_ms: i64,
    /// `message.timestamp.after.max.ms`.
    pub max_after_ms: i64,
    /// `compression.type` with its level; `None` is `producer`.
    pub compression: Option<Compression>,
    /// Whether the request is Produce v7 or later.
    pub allow_zstd: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            max_size: 1024 * 1024 + 12,
            max_inflated_record_size: usize::MAX,
            require_keys: false,
            timestamp_type: TimestampType::CreateTime,
            max_before_ms: i64::MAX,
            max_after_ms: 60 * 60 * 1000,
            compression: None,
            allow_zstd: true,
        }
    }
}

/// Why a producer's batch is refused. The text is safe to send to the producer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidBatch {
    /// It is not one whole, undamaged v2 batch.
    #[error(transparent)]
    Damaged(#[from] BatchError),
    /// Its records cannot be read.
    #[error(transparent)]
    Unreadable(#[from] ReadError),
    /// Its header has a value that a producer may not set.
    #[error("{0}")]
    Header(&'static str),
    /// It uses zstd in a request from before zstd.
    #[error("zstd needs Produce version 7 or later")]
    ZstdTooEarly,
    /// It is over [`Rules::max_size`].
    #[error("the batch is {size} bytes, and max.message.bytes is {limit}")]
    TooLarge {
        /// Its size.
        size: usize,
        /// The topic's limit.
        limit: usize,
    },
    /// Some of its records break the topic's rules. At most the first 100 are listed.
    #[error("the batch has invalid records; the first: {}", .0[0].fault)]
    Records(Vec<RecordError>),
}

/// One record for which its batch was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordError {
    /// Its index in the batch.
    pub index: i32,
    /// What is wrong with it.
    pub fault: RecordFault,
}

/// What is wrong with a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordFault {
    /// Its offset is not its index.
    #[error("a record's offset delta must equal its index in the batch")]
    OffsetDelta,
    /// It is over [`Rules::max_inflated_record_size`], which is given.
    #[error("a record inflates to more than max.decompressed.message.bytes, which is {0}")]
    TooLarge(usize),
    /// It has no key.
    #[error("a compacted topic cannot accept a record without a key")]
    MissingKey,
    /// Its timestamp is too far from the leader's clock.
    #[error("timestamp {found} is outside the accepted range, {earliest} to {latest}")]
    Timestamp {
        /// Its timestamp.
        found: Timestamp,
        /// The earliest accepted.
        earliest: Timestamp,
        /// The latest accepted.
        latest: Timestamp,
    },
    /// Its batch has the timestamp type `LogAppendTime`, which only a leader may set.
    #[error("a producer must not set the timestamp type to LogAppendTime")]
    TimestampType,
}

impl InvalidBatch {
    /// Kafka's error code for this refusal.
    pub fn code(&self) -> i16 {
        const CORRUPT_MESSAGE: i16 = 2;
        const MESSAGE_TOO_LARGE: i16 = 10;
        const INVALID_TIMESTAMP: i16 = 32;
        const UNSUPPORTED_COMPRESSION_TYPE: i16 = 76;
        const INVALID_RECORD: i16 = 87;

        let about_time = |error: &RecordError| {
            use RecordFault::{Timestamp, TimestampType};
            matches!(error.fault, Timestamp { .. } | TimestampType)
        };
        match self {
            Self::Damaged(
                BatchError::Truncated { .. }
                | BatchError::TrailingBytes(_)
                | BatchError::Magic(0 | 1),
            ) => INVALID_RECORD,
            Self::Damaged(BatchError::Codec(_)) | Self::ZstdTooEarly => {
                UNSUPPORTED_COMPRESSION_TYPE
            }
            Self::Damaged(_) => CORRUPT_MESSAGE,
            Self::TooLarge { .. }
            | Self::Unreadable(ReadError::Inflate(InflateError::TooLarge)) => MESSAGE_TOO_LARGE,
            Self::Records(errors) if errors.iter().any(about_time) => INVALID_TIMESTAMP,
            Self::Unreadable(_) | Self::Header(_) | Self::Records(_) => INVALID_RECORD,
        }
    }

    /// The invalid records, if the error is about particular ones.
    pub fn record_errors(&self) -> &[RecordError] {
        match self {
            Self::Records(errors) => errors,
            _ => &[],
        }
    }
}

/// A batch that may be appended: write its [`header`](Self::header), stamped, then its
/// [`body`](Self::body). It takes as many offsets as it has records, and at least one.
#[derive(Clone, Debug)]
pub struct ValidBatch {
    header: BatchHeader,
    body: Bytes,
}

impl ValidBatch {
    /// Checks the `records` of one partition of a Produce request, and brings their timestamps
    /// and compression in line with the topic. Unless it recompresses, the body is still `records`.
    pub fn validate(
        mut records: Bytes,
        rules: &Rules,
        now: Timestamp,
        codecs: &mut Codecs,
    ) -> Result<Self, InvalidBatch> {
        let sent = check_envelope(&records, rules)?;
        check_header(&sent)?;
        records.advance(HEADER_SIZE);
        let inflated = codecs.inflater.inflate(sent.codec(), &records).map_err(ReadError::from)?;

        let mut header = sent;
        if rules.timestamp_type == TimestampType::CreateTime {
            // Whatever the batch claims, consumers will see the records' own timestamps.
            header.set_max_timestamp(NO_TIMESTAMP, TimestampType::CreateTime);
        }
        let newest = check_records(&header, inflated, rules, now)?;
        match rules.timestamp_type {
            kind @ TimestampType::CreateTime => header.set_max_timestamp(newest, kind),
            kind @ TimestampType::LogAppendTime => header.set_max_timestamp(now, kind),
        }
        // Only compaction sets a delete horizon. A producer's could remove tombstones unread.
        header.set_base_timestamp(sent.base_timestamp(), false);
        if let Some(compression) = rules.compression.filter(|it| it.codec() != sent.codec()) {
            if inflated.len() > MAX_INFLATED_SIZE {
                return Err(ReadError::from(InflateError::TooLarge).into());
            }
            if compression == Compression::None {
                // Before the copy, which could be as large as the largest inflation.
                check_size(HEADER_SIZE + inflated.len(), rules)?;
            }
            let mut body = Vec::new();
            codecs.compressor.compress(compression, inflated, &mut body);
            check_size(HEADER_SIZE + body.len(), rules)?;
            header.set_codec(compression.codec());
            records = body.into();
        }
        if header != sent {
            header.seal(&records);
        }
        Ok(Self { header, body: records })
    }

    /// Takes a batch that the broker built itself, such as a marker, which no rule applies to.
    pub fn trusted(batch: CheckedBatch) -> Self {
        let header = *batch.header();
        let mut body = batch.into_bytes();
        body.advance(HEADER_SIZE);
        Self { header, body }
    }

    /// The header to be stored, except for the base offset and leader epoch.
    #[inline]
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// The bytes to be stored after the header.
    #[inline]
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The size as stored, header included.
    #[inline]
    pub fn size(&self) -> usize {
        HEADER_SIZE + self.body.len()
    }
}

/// The order of these checks decides which error a batch with several faults gets. It is Kafka's.
fn check_envelope(bytes: &[u8], rules: &Rules) -> Result<BatchHeader, InvalidBatch> {
    let header = BatchHeader::parse(bytes)?;
    if header.codec() == Codec::Zstd && !rules.allow_zstd {
        return Err(InvalidBatch::ZstdTooEarly);
    }
    if header.base_offset() != Offset(0) {
        return Err(InvalidBatch::Header("the batch's base offset must be 0"));
    }
    if header.size() == bytes.len() {
        check_size(header.size(), rules)?;
    }
    check_whole(&header, bytes)?;
    Ok(header)
}

fn check_size(size: usize, rules: &Rules) -> Result<(), InvalidBatch> {
    match rules.max_size {
        limit if size > limit => Err(InvalidBatch::TooLarge { size, limit }),
        _ => Ok(()),
    }
}

fn check_header(header: &BatchHeader) -> Result<(), InvalidBatch> {
    let fault = if header.count() <= 0 {
        "the batch has no records"
    } else if header.count() - 1 != header.last_offset_delta() {
        "the batch's count of records disagrees with its last offset delta"
    } else if header.producer().is_some() && header.base_sequence().is_none() {
        "the batch has a producer id but no sequence number"
    } else if header.producer().is_none() && header.is_transactional() {
        "the batch is transactional but has no producer id"
    } else if header.is_control() {
        "clients may not write control records"
    } else {
        return Ok(());
    };
    Err(InvalidBatch::Header(fault))
}

/// Walks the records, and returns their largest timestamp.
fn check_records(
    header: &BatchHeader,
    inflated: &[u8],
    rules: &Rules,
    now: Timestamp,
) -> Result<Timestamp, InvalidBatch> {
    let check = RecordCheck::new(header, rules, now);
    let mut newest = NO_TIMESTAMP;
    let mut errors = Vec::new();
    for (index, record) in Records::new(header, inflated).enumerate() {
        let (index, record) = (index as i32, record?);
        newest = newest.max(record.timestamp);
        if let Some(fault) = check.fault(index, &record) {
            errors.push(RecordError { index, fault });
            if errors.len() == MAX_RECORD_ERRORS {
                break;
            }
        }
    }
    if errors.is_empty() { Ok(newest) } else { Err(InvalidBatch::Records(errors)) }
}

/// The rules for one batch's records, worked out ahead of the loop over them.
struct RecordCheck {
    max_size: usize,
    require_key: bool,
    earliest: Timestamp,
    latest: Timestamp,
    claims_append_time: bool,
}

impl RecordCheck {
    fn new(header: &BatchHeader, rules: &Rules, now: Timestamp) -> Self {
        let (earliest, latest) = match rules.timestamp_type {
            TimestampType::CreateTime => (
                now.0.saturating_sub(rules.max_before_ms),
                now.0.saturating_add(rules.max_after_ms),
            ),
            TimestampType::LogAppendTime => (i64::MIN, i64::MAX),
        };
        Self {
            max_size: match header.codec() {
                Codec::None => usize::MAX,
                _ => rules.max_inflated_record_size,
            },
            require_key: rules.require_keys,
            earliest: Timestamp(earliest),
            latest: Timestamp(latest),
            claims_append_time: header.timestamp_type() == TimestampType::LogAppendTime,
        }
    }

    #[inline(always)]
    fn fault(&self, index: i32, record: &Record<'_>) -> Option<RecordFault> {
        let (earliest, latest, found) = (self.earliest, self.latest, record.timestamp);
        if record.offset != Offset(index.into()) {
            Some(RecordFault::OffsetDelta)
        } else if record.size > self.max_size {
            Some(RecordFault::TooLarge(self.max_size))
        } else if self.require_key && record.key.is_none() {
            Some(RecordFault::MissingKey)
        } else if self.claims_append_time {
            Some(RecordFault::TimestampType)
        } else if (found < earliest || found > latest) && found != NO_TIMESTAMP {
            Some(RecordFault::Timestamp { found, earliest, latest })
        } else {
            None
        }
    }
}
