//! Opening and ending transactions in a partition, as its leader.

use skidway_protocol::ResponseError;
use skidway_records::{Marker, Producer};
use skidway_storage::AppendError;

use super::produce::append_error;
use super::{CoordinatorStamp, Leadership, Partition, VerificationGuard};

/// The request to end a producer's transaction.
#[derive(Clone, Copy, Debug)]
pub struct TxnMarker {
    /// Whose transaction ends.
    pub producer: Producer,
    /// Commit or abort, and the coordinator's epoch.
    pub marker: Marker,
    /// Whether this end raised the producer's epoch, so that its next transaction runs at this one.
    pub bumped: bool,
    /// With the marker's coordinator epoch, its [`CoordinatorStamp`]. An operator's request has none.
    pub serial: Option<u64>,
}

impl Partition {
    /// Whether a batch of `producer` belongs to a transaction that is open here already.
    pub fn continues_transaction(&self, producer: Producer) -> bool {
        let open = self.log.open_transaction(producer.id);
        open.is_some_and(|open| open.epoch == producer.epoch)
            && !self.log.has_uncertain_transactions()
    }

    /// Whether the log has seen a later epoch of `producer`.
    pub fn has_fenced(&self, producer: Producer) -> bool {
        self.log.producer(producer.id).is_some_and(|known| known.epoch > producer.epoch)
    }

    /// Decides whether a transaction may still open here, which the coordinator said at `stamp`.
    /// Append its batch before yielding.
    pub fn admit(
        &self,
        guard: &VerificationGuard,
        stamp: CoordinatorStamp,
    ) -> Result<(), ResponseError> {
        if !guard.is_from(self.leadership()?.verifications()) {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        let known = self.log.producer(guard.producer());
        if known.and_then(|it| it.coordinator_epoch) > Some(stamp.coordinator_epoch) {
            // It spoke without knowing that it had been replaced.
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        if guard.verify(stamp) { Ok(()) } else { Err(ResponseError::InvalidTxnState) }
    }

    /// Decides on a marker: refused, to be appended before yielding, or else the late copy of one
    /// that is committed.
    pub fn judge_marker(
        &self,
        leadership: &Leadership,
        txn_marker: &TxnMarker,
    ) -> Result<bool, ResponseError> {
        let (Producer { id, epoch }, coordinator_epoch) =
            (txn_marker.producer, txn_marker.marker.coordinator_epoch);
        if self.log.needs_lookup(id) {
            return Err(append_error(&AppendError::NeedsLookup(id)));
        }
        let (known, open) = (self.log.producer(id), self.log.open_transaction(id));
        // A marker that was cut leaves the producer's epoch ahead of its transaction's.
        let current = open.map(|open| open.epoch).or(known.map(|it| it.epoch));
        if current > Some(epoch) {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        if known.and_then(|it| it.coordinator_epoch) > Some(coordinator_epoch) {
            return Err(ResponseError::TransactionCoordinatorFenced);
        }
        if txn_marker.bumped && open.is_some_and(|open| open.epoch == epoch) {
            return Ok(false);
        }
        let stamp = txn_marker.serial.map(|serial| CoordinatorStamp { coordinator_epoch, serial });
        Ok(stamp.is_none_or(|stamp| leadership.verifications().end(id, stamp)))
    }
}
