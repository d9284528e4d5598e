//! The requests that brokers serve for each other's coordinators.

use std::rc::Rc;

use skidway_peer::ConnectionError;
use skidway_peer::rpc::{PendingResponse, respond};
use skidway_protocol::{ApiKey, Request};

use super::shard::ShardCoordinators;
use super::transactions::{add_partitions, markers};
use super::watermarks;

/// Starts on a request that another broker has sent.
pub fn serve_call(shard: &Rc<ShardCoordinators>, request: &Request) -> PendingResponse {
    let shard = Rc::clone(shard);
    match (request.header().api, request.header().version) {
        (ApiKey::AddPartitionsToTxn, add_partitions::VERSION) => {
            respond(request, async move |it| add_partitions::serve(&shard, it).await)
        }
        (ApiKey::WriteTxnMarkers, markers::VERSION) => {
            respond(request, async move |it| markers::serve(&shard, it).await)
        }
        (ApiKey::ListOffsets, watermarks::VERSION) => {
            respond(request, async move |it| watermarks::serve(&shard, it).await)
        }
        _ => Err(ConnectionError::Unserved),
    }
}
