//! Kafka's `TransactionLogKey` and `TransactionLogValue`.

use bytes::BufMut;
use skidway_records::{Producer, ProducerEpoch, ProducerId, Timestamp};

use super::fields::{Encode, Read, Reader, RecordError, Writer};
use crate::Text;
use crate::transaction::{Protocol, State, TransactionMetadata};

const KIND: i16 = 0;
const NEWEST: i16 = 1;

/// The value of `ClientTransactionVersion` from which every end bumps the epoch.
const BUMPING: i16 = 2;

/// The state of a transactional id, or its removal.
pub(crate) struct TransactionRecord<'a>(pub(crate) Option<&'a TransactionMetadata>);

impl Encode for TransactionRecord<'_> {
    fn encode(&self, id: &str, key: &mut Vec<u8>, value: &mut Vec<u8>) {
        Writer::key(key, KIND, id);
        let Some(it) = self.0 else {
            return;
        };
        let mut value = Writer::begin(value, NEWEST, true);
        value.out.put_i64(it.producer.id.0);
        value.out.put_i16(it.producer.epoch.0);
        value.millis(it.timeout);
        let status = State::ALL.iter().position(|&state| state == it.state);
        value.out.put_u8(status.expect("every state is listed") as u8);
        value.array(it.partitions.topics(), |value, (topic, indexes)| {
            value.text(topic);
            value.array(indexes, |value, &index| value.out.put_i32(index));
            value.end();
        });
        value.out.put_i64(it.updated.0);
        value.out.put_i64(Timestamp::to_wire(it.started));

        let bumps = it.protocol == Protocol::Bumping;
        let (previous, next_id) = (it.previous.is_some(), it.next_id.is_some());
        value.tags(2 * usize::from(previous) + usize::from(next_id) + usize::from(bumps));
        if let Some(previous) = it.previous {
            value.tagged(0, |field| field.out.put_i64(previous.id.0));
        }
        if let Some(next_id) = it.next_id {
            value.tagged(1, |field| field.out.put_i64(next_id.0));
        }
        if bumps {
            value.tagged(2, |field| field.out.put_i16(BUMPING));
        }
        // Kafka 4.4 keeps this epoch only in memory, and its tools skip the tag.
        if let Some(previous) = it.previous {
            value.tagged(4, |field| field.out.put_i16(previous.epoch.0));
        }
    }
}

impl TransactionRecord<'_> {
    /// Returns the id and its state. As in Kafka, a record of an unknown type is skipped.
    pub(crate) fn decode(
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Read<Option<(Text, Option<TransactionMetadata>)>> {
        let mut key = Reader::new(key);
        if key.i16()? != KIND {
            return Ok(None);
        }
        let state = value.map(Reader::new).map(decode_value).transpose()?;
        Ok(Some((key.text()?, state)))
    }
}

fn decode_value(mut value: Reader) -> Read<TransactionMetadata> {
    value.version(NEWEST)?;
    let producer = Producer { id: ProducerId(value.i64()?), epoch: ProducerEpoch(value.i16()?) };
    let timeout = value.millis()?;
    let state = *State::ALL.get(usize::from(value.u8()?)).ok_or(RecordError::Malformed)?;
    let topics: Vec<_> = value.array(|value| {
        let (topic, indexes): (_, Vec<_>) = (value.text()?, value.array(Reader::i32)?);
        value.end()?;
        Ok(indexes.into_iter().map(move |index| (topic.clone(), index)))
    })?;
    let (updated, started) = (Timestamp(value.i64()?), Timestamp::from_wire(value.i64()?));
    let [previous_id, next_id, version, _, previous_epoch] = value.end_with_tags()?;
    let id = |field: Option<Reader>| field.map_or(Ok(-1), |mut it| it.i64());
    let short = |field: Option<Reader>| field.map_or(Ok(-1), |mut it| it.i16());
    let previous = ProducerId::from_wire(id(previous_id)?);
    let previous = previous.zip(ProducerEpoch::from_wire(short(previous_epoch)?));
    Ok(TransactionMetadata {
        producer,
        timeout,
        state,
        partitions: topics.into_iter().flatten().collect(),
        started,
        updated,
        previous: previous.map(|(id, epoch)| Producer { id, epoch }),
        next_id: ProducerId::from_wire(id(next_id)?),
        protocol: if short(version)? >= BUMPING { Protocol::Bumping } else { Protocol::Old },
    })
}
