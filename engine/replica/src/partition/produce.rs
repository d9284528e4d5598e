//! Appending a producer's batch as leader.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use skidway_protocol::ResponseError;
use skidway_records::{
    Codec, Compression, InvalidBatch, Offset, Rules, Timestamp, TimestampType, ValidBatch,
};
use skidway_settings::TopicConfig;
use skidway_storage::{AppendError, Appended};

use super::{Acks, Leadership, Partition, PendingAck};

/// One partition's part of a Produce request.
pub struct ProduceBatch<'a> {
    /// The batch as it was sent.
    pub records: &'a Bytes,
    /// What the producer waits for.
    pub acks: Acks,
    /// Whether the request's version allows zstd.
    pub allow_zstd: bool,
    /// If it is transactional, its transaction is known to include this partition.
    pub allow_transactional: bool,
    /// Its producer's first batch was lately refused.
    pub may_overtake: bool,
}

/// A batch that is in the log, but may not be acknowledged before its `pending_ack` says so.
pub struct AppendInfo {
    /// Its first offset.
    pub base: Offset,
    /// As stored, which may be far more than was sent.
    pub size: usize,
    /// Set if the broker chose the timestamp, or the batch is a retry.
    pub append_time: Option<Timestamp>,
    /// The log's first offset.
    pub log_start: Offset,
    /// None for `acks=0`.
    pub pending_ack: Option<PendingAck>,
}

/// Why a batch changed nothing.
#[derive(Debug, thiserror::Error)]
pub enum ProduceError {
    /// The code says it all.
    #[error(transparent)]
    Plain(#[from] ResponseError),
    /// A code, with a message for the producer.
    #[error("{1}")]
    Explained(ResponseError, &'static str),
    /// The batch is malformed, or breaks the topic's rules.
    #[error(transparent)]
    Invalid(#[from] InvalidBatch),
    /// The log refused it.
    #[error(transparent)]
    Log(#[from] AppendError),
}

impl ProduceError {
    /// Kafka's error code.
    pub fn code(&self) -> i16 {
        match self {
            Self::Plain(error) | Self::Explained(error, _) => error.code(),
            Self::Invalid(invalid) => invalid.code(),
            Self::Log(error) => append_error(error).code(),
        }
    }

    /// Whether the same batch may well be accepted a moment later.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Plain(error) | Self::Explained(error, _) => error.is_retriable(),
            Self::Invalid(_) => false,
            Self::Log(error) => append_error(error).is_retriable(),
        }
    }

    /// Whether it is final, and rests on what the partition holds rather than on the batch alone.
    pub fn needs_confirmed_leader(&self) -> bool {
        !self.is_retriable() && !matches!(self, Self::Invalid(_))
    }

    /// Whether the fault lies with the batch, rather than with the choice of broker.
    pub fn concerns_the_batch(&self) -> bool {
        !matches!(self, Self::Plain(ResponseError::NotLeaderOrFollower))
    }
}

/// What a producer is told when an append fails.
pub fn append_error(error: &AppendError) -> ResponseError {
    match error {
        AppendError::Full => ResponseError::KafkaStorageError,
        AppendError::FencedProducer { .. } => ResponseError::InvalidProducerEpoch,
        AppendError::OutOfOrderSequence { .. } => ResponseError::OutOfOrderSequenceNumber,
        // Every producer retries this one, and without asking for metadata.
        AppendError::NeedsLookup(_) => ResponseError::NotEnoughReplicas,
        AppendError::InsideTransaction => ResponseError::InvalidTxnState,
        AppendError::Damaged(_) => ResponseError::CorruptMessage,
        AppendError::Unavailable
        | AppendError::StaleLeaderEpoch { .. }
        | AppendError::Gap { .. } => ResponseError::NotLeaderOrFollower,
    }
}

impl Partition {
    /// Checks a batch, appends it, and starts it towards the disk and the followers at once.
    pub fn produce(
        &self,
        offer: ProduceBatch<'_>,
        now: Timestamp,
    ) -> Result<AppendInfo, ProduceError> {
        let leadership = self.leadership_for(offer.acks)?;
        let rules = batch_rules(&self.config(), offer.allow_zstd);
        let codecs = &mut *self.env.codecs.borrow_mut();
        let batch = ValidBatch::validate(offer.records.clone(), &rules, now, codecs)?;
        // Nothing could ever end its transaction.
        if batch.header().is_transactional() && !offer.allow_transactional {
            return Err(ResponseError::TransactionalIdAuthorizationFailed.into());
        }
        if offer.may_overtake
            && let Some(producer) = batch.header().producer()
            && !self.log.knows_producer(producer.id)
            && !self.has_fenced(producer)
            && !self.log.needs_lookup(producer.id)
        {
            return Err(ResponseError::OutOfOrderSequenceNumber.into());
        }
        let appended = self.append(&leadership, &batch, now)?;
        let stamps = rules.timestamp_type == TimestampType::LogAppendTime;
        Ok(AppendInfo {
            base: appended.base,
            size: batch.size(),
            append_time: (stamps || appended.duplicate).then_some(appended.timestamp),
            log_start: self.log.start(),
            pending_ack: (offer.acks != Acks::None)
                .then(|| leadership.pending_ack(self.awaited(offer.acks), appended.end)),
        })
    }

    /// Appends a batch of the broker's own during `leadership`, and returns the log's new end.
    pub fn append_internal(
        &self,
        leadership: &Leadership,
        batch: &ValidBatch,
    ) -> Result<Offset, AppendError> {
        if leadership.has_ended() {
            return Err(AppendError::Unavailable);
        }
        Ok(self.append(leadership, batch, self.env.wall_clock())?.end)
    }

    /// Its leadership, if it may take a write that waits for `acks`.
    pub fn leadership_for(&self, acks: Acks) -> Result<Rc<Leadership>, ResponseError> {
        let leadership = self.serving_leadership()?;
        if acks == Acks::All && !leadership.rules().has_min_isr() {
            return Err(ResponseError::NotEnoughReplicas);
        }
        Ok(leadership)
    }

    /// What an only replica acknowledges must not be lost when the balancer moves it.
    #[inline]
    fn awaited(&self, acks: Acks) -> Acks {
        let is_only_replica_moving = || {
            let assignment = self.assignment.borrow();
            assignment.is_balancing && assignment.replicas.len() == 2
        };
        if acks == Acks::Leader && is_only_replica_moving() { Acks::All } else { acks }
    }

    fn append(
        &self,
        leadership: &Leadership,
        batch: &ValidBatch,
        now: Timestamp,
    ) -> Result<Appended, AppendError> {
        let appended = self.log.append(batch, self.leader_epoch(), now, self.awaits_flush());
        let appended = appended.inspect_err(|error| self.note_refusal(error))?;
        if !appended.duplicate {
            let records = appended.end - appended.base;
            self.env.metrics().produced_records.add(records as usize);
            self.env.metrics().produced_bytes.add(batch.size());
            self.traffic.borrow_mut().add_produced(records as u64, batch.size());
            self.load.count_append(batch.size());
            self.schedule_inspection();
            leadership.schedule_followers();
        }
        Ok(appended)
    }

    pub(super) fn note_refusal(&self, error: &AppendError) {
        if matches!(error, AppendError::Full) {
            self.found_disk_full.set(true);
            self.schedule_inspection();
        }
    }
}

fn batch_rules(config: &TopicConfig, allow_zstd: bool) -> Rules {
    let millis = |duration: Duration| i64::try_from(duration.as_millis()).unwrap_or(i64::MAX);
    Rules {
        max_size: config.max_message_bytes,
        max_inflated_record_size: config.max_inflated_record_bytes,
        require_keys: config.cleanup.compact,
        timestamp_type: config.timestamp_type,
        max_before_ms: millis(config.timestamp_before_max),
        max_after_ms: millis(config.timestamp_after_max),
        compression: config.compression.map(|codec| match codec {
            Codec::None => Compression::None,
            Codec::Gzip => Compression::Gzip(config.gzip_level),
            Codec::Snappy => Compression::Snappy,
            Codec::Lz4 => Compression::Lz4,
            Codec::Zstd => Compression::Zstd(config.zstd_level),
        }),
        allow_zstd,
    }
}
