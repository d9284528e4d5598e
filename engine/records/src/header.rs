//! The fixed part of a batch.

use std::fmt;

use crc_fast::{CrcAlgorithm, Digest};

use crate::{Codec, LeaderEpoch, Offset, ProducerEpoch, ProducerId, Sequence, Timestamp};

/// The bytes in a batch before its first record.
pub const HEADER_SIZE: usize = 61;

// Where each field starts.
const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const COUNT: usize = 57;

/// The length field counts the bytes from here on.
const LENGTH_COVERS: usize = LEADER_EPOCH;
/// The CRC covers the bytes from here on.
pub(crate) const CRC_COVERS: usize = ATTRIBUTES;

// Every attribute is in the field's low byte.
const FLAGS: usize = ATTRIBUTES + 1;
const CODEC_MASK: u8 = 0x07;
const LOG_APPEND_TIME: u8 = 0x08;
pub(crate) const TRANSACTIONAL: u8 = 0x10;
pub(crate) const CONTROL: u8 = 0x20;
const DELETE_HORIZON: u8 = 0x40;

/// Whose clock a batch's timestamps come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimestampType {
    /// The producer's.
    #[default]
    CreateTime,
    /// The leader's.
    LogAppendTime,
}

/// One incarnation of an idempotent or transactional producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    /// Its id.
    pub id: ProducerId,
    /// Its epoch.
    pub epoch: ProducerEpoch,
}

/// Why some bytes are not a whole, undamaged v2 batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// The bytes end before the batch does.
    #[error("the batch is cut short: {found} of {needed} bytes")]
    Truncated {
        /// The batch's size, or [`HEADER_SIZE`] if even the header is incomplete.
        needed: usize,
        /// The bytes present.
        found: usize,
    },
    /// The bytes go on after the batch.
    #[error("{0} bytes follow the batch")]
    TrailingBytes(usize),
    /// The format is not v2.
    #[error("the batch has format version {0}; only 2 is supported")]
    Magic(i8),
    /// The length field is less than a header.
    #[error("the batch states an impossible length, {0}")]
    Length(i32),
    /// The attributes name no known codec.
    #[error("the batch names unknown codec {0}")]
    Codec(u8),
    /// The contents changed after the CRC was computed.
    #[error("the batch's CRC is {computed:#010x}, but its header says {stored:#010x}")]
    Crc {
        /// What the header says.
        stored: u32,
        /// What the bytes give.
        computed: u32,
    },
}

/// A copy of a batch's first [`HEADER_SIZE`] bytes, with a known format, codec and a possible
/// length. Nothing else about it has been checked.
#[derive(Clone, Copy, PartialEq, Eq)]
// Aligned, so that it is copied in whole words, which the CPU can forward to the next read.
#[repr(align(8))]
pub struct BatchHeader([u8; HEADER_SIZE]);

impl BatchHeader {
    /// Reads the header at the start of `bytes`, which need not hold the rest of the batch.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        // Older formats have shorter headers, so report the format before checking the size.
        if let Some(&magic) = bytes.get(MAGIC).filter(|&&magic| magic != 2) {
            return Err(BatchError::Magic(magic as i8));
        }
        let truncated = BatchError::Truncated { needed: HEADER_SIZE, found: bytes.len() };
        let header = Self(*bytes.first_chunk().ok_or(truncated)?);
        let length = i32::from_be_bytes(header.field(LENGTH));
        if length < (HEADER_SIZE - LENGTH_COVERS) as i32 {
            return Err(BatchError::Length(length));
        }
        match header.0[FLAGS] & CODEC_MASK {
            codec if codec > Codec::Zstd as u8 => Err(BatchError::Codec(codec)),
            _ => Ok(header),
        }
    }

    /// The header as it is stored and sent.
    #[inline]
    pub fn as_bytes(&self) -> &[u8; HEADER_SIZE] {
        &self.0
    }

    /// The size of the whole batch, header included.
    #[inline]
    pub fn size(&self) -> usize {
        LENGTH_COVERS + u32::from_be_bytes(self.field(LENGTH)) as usize
    }

    /// The offset of the first record, before any compaction. The CRC does not cover it.
    #[inline]
    pub fn base_offset(&self) -> Offset {
        Offset(i64::from_be_bytes(self.field(BASE_OFFSET)))
    }

    /// The offset of the last record, before any compaction.
    #[inline]
    pub fn last_offset(&self) -> Offset {
        self.base_offset() + i64::from(self.last_offset_delta())
    }

    /// One past [`last_offset`](Self::last_offset).
    #[inline]
    pub fn end_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    /// The last offset less the base offset.
    #[inline]
    pub fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.field(LAST_OFFSET_DELTA))
    }

    /// The epoch of the leader that appended the batch, or -1 if none has. The CRC does not
    /// cover it.
    #[inline]
    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(i32::from_be_bytes(self.field(LEADER_EPOCH)))
    }

    /// The stored CRC-32C.
    #[inline]
    pub fn crc(&self) -> u32 {
        u32::from_be_bytes(self.field(CRC))
    }

    /// How the records are compressed.
    #[inline]
    pub fn codec(&self) -> Codec {
        match self.0[FLAGS] & CODEC_MASK {
            0 => Codec::None,
            1 => Codec::Gzip,
            2 => Codec::Snappy,
            3 => Codec::Lz4,
            _ => Codec::Zstd,
        }
    }

    /// Whose clock the timestamps come from.
    #[inline]
    pub fn timestamp_type(&self) -> TimestampType {
        if self.has_flag(LOG_APPEND_TIME) {
            TimestampType::LogAppendTime
        } else {
            TimestampType::CreateTime
        }
    }

    /// The largest timestamp of any record, or -1 if none has one.
    #[inline]
    pub fn max_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.field(MAX_TIMESTAMP)))
    }

    /// When compaction may drop the batch's tombstones or marker, once it has decided.
    #[inline]
    pub fn delete_horizon(&self) -> Option<Timestamp> {
        self.has_flag(DELETE_HORIZON).then(|| self.base_timestamp())
    }

    /// Who wrote the batch, if it was written with idempotence.
    #[inline]
    pub fn producer(&self) -> Option<Producer> {
        Some(Producer {
            id: ProducerId::from_wire(i64::from_be_bytes(self.field(PRODUCER_ID)))?,
            epoch: ProducerEpoch(i16::from_be_bytes(self.field(PRODUCER_EPOCH))),
        })
    }

    /// The first record's sequence number. Markers, and batches with no producer, have none.
    #[inline]
    pub fn base_sequence(&self) -> Option<Sequence> {
        Sequence::from_wire(i32::from_be_bytes(self.field(BASE_SEQUENCE)))
    }

    /// The last record's sequence number, which is below the first if they wrapped.
    #[inline]
    pub fn last_sequence(&self) -> Option<Sequence> {
        let last = self.base_sequence()?.0.wrapping_add(self.last_offset_delta());
        Some(Sequence(last & i32::MAX))
    }

    /// Whether the batch belongs to a transaction.
    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.has_flag(TRANSACTIONAL)
    }

    /// Whether the batch holds a marker instead of users' records.
    #[inline]
    pub fn is_control(&self) -> bool {
        self.has_flag(CONTROL)
    }

    /// How many records the batch says it holds. Compaction lowers it, even to 0.
    #[inline]
    pub fn count(&self) -> i32 {
        i32::from_be_bytes(self.field(COUNT))
    }

    /// The header with the two fields that a leader assigns. The CRC stays valid.
    #[inline]
    #[must_use]
    pub fn stamped(mut self, base_offset: Offset, epoch: LeaderEpoch) -> Self {
        self.set(BASE_OFFSET, base_offset.0.to_be_bytes());
        self.set(LEADER_EPOCH, epoch.0.to_be_bytes());
        self
    }

    #[inline]
    pub(crate) fn base_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.field(BASE_TIMESTAMP)))
    }

    #[inline]
    fn has_flag(&self, flag: u8) -> bool {
        self.0[FLAGS] & flag != 0
    }

    #[inline]
    fn field<const N: usize>(&self, start: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[start + index])
    }

    #[inline]
    fn set<const N: usize>(&mut self, start: usize, value: [u8; N]) {
        self.0[start..start + N].copy_from_slice(&value);
    }
}

/// Editing. After an edit, the length and the CRC are wrong until `seal`.
impl BatchHeader {
    /// No offset, leader, timestamp, producer or record.
    pub(crate) fn blank() -> Self {
        let mut header = Self([0; HEADER_SIZE]).stamped(Offset(0), LeaderEpoch(-1));
        header.0[MAGIC] = 2;
        header.0[BASE_TIMESTAMP..COUNT].fill(0xff);
        header
    }

    #[inline]
    pub(crate) fn set_flag(&mut self, flag: u8, on: bool) {
        self.0[FLAGS] = self.0[FLAGS] & !flag | if on { flag } else { 0 };
    }

    pub(crate) fn set_codec(&mut self, codec: Codec) {
        self.0[FLAGS] = self.0[FLAGS] & !CODEC_MASK | codec as u8;
    }

    #[inline]
    pub(crate) fn set_count(&mut self, count: i32) {
        self.set(COUNT, count.to_be_bytes());
    }

    #[inline]
    pub(crate) fn set_last_offset_delta(&mut self, delta: i32) {
        self.set(LAST_OFFSET_DELTA, delta.to_be_bytes());
    }

    /// The delete horizon has no field of its own: it takes the base timestamp's place.
    #[inline]
    pub(crate) fn set_base_timestamp(&mut self, base: Timestamp, is_delete_horizon: bool) {
        self.set(BASE_TIMESTAMP, base.0.to_be_bytes());
        self.set_flag(DELETE_HORIZON, is_delete_horizon);
    }

    #[inline]
    pub(crate) fn set_max_timestamp(&mut self, max: Timestamp, kind: TimestampType) {
        self.set(MAX_TIMESTAMP, max.0.to_be_bytes());
        self.set_flag(LOG_APPEND_TIME, kind == TimestampType::LogAppendTime);
    }

    pub(crate) fn set_producer(&mut self, producer: Producer, base: Option<Sequence>) {
        self.set(PRODUCER_ID, producer.id.0.to_be_bytes());
        self.set(PRODUCER_EPOCH, producer.epoch.0.to_be_bytes());
        self.set(BASE_SEQUENCE, Sequence::to_wire(base).to_be_bytes());
    }

    /// Sets the length and the CRC for a batch with this `body`.
    pub(crate) fn seal(&mut self, body: &[u8]) {
        let length = i32::try_from(HEADER_SIZE - LENGTH_COVERS + body.len());
        self.set(LENGTH, length.expect("a batch under 2 GiB").to_be_bytes());
        let mut digest = self.start_crc();
        digest.update(body);
        self.set(CRC, (digest.finalize() as u32).to_be_bytes());
    }

    /// The CRC of the header's own share of the covered bytes.
    pub(crate) fn start_crc(&self) -> Digest {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&self.0[CRC_COVERS..]);
        digest
    }
}

impl fmt::Debug for BatchHeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchHeader")
            .field("offsets", &(self.base_offset().0..self.end_offset().0))
            .field("count", &self.count())
            .field("size", &self.size())
            .field("leader_epoch", &self.leader_epoch().0)
            .field("attributes", &format_args!("{:#04x}", self.0[FLAGS]))
            .field("max_timestamp", &self.max_timestamp().0)
            .field("producer", &self.producer())
            .field("base_sequence", &self.base_sequence())
            .finish()
    }
}
