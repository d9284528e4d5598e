//! The APIs of the transaction coordinator. Each translates, and asks it.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod describe_transactions;
mod end_txn;
mod list_transactions;

use skidway_protocol::{ResponseError, messages};
use skidway_records::{Producer, ProducerEpoch, ProducerId};

use super::handler::Route;

pub(super) const ROUTES: &[Route] = &[
    Route::of::<messages::EndTxnRequest>(),
    Route::of::<messages::AddPartitionsToTxnRequest>(),
    Route::of::<messages::AddOffsetsToTxnRequest>(),
    Route::of::<messages::DescribeTransactionsRequest>(),
    Route::of::<messages::ListTransactionsRequest>(),
];

pub(super) fn producer(id: messages::ProducerId, epoch: i16) -> Producer {
    Producer { id: ProducerId(id.0), epoch: ProducerEpoch(epoch) }
}

/// The code of `error` for a client that may be too old to know of `ProducerFenced`.
pub(super) fn error_code(error: ResponseError, knows_fencing: bool) -> i16 {
    match error {
        ResponseError::ProducerFenced if !knows_fencing => ResponseError::InvalidProducerEpoch,
        error => error,
    }
    .code()
}
