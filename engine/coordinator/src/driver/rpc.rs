//! The requests that brokers serve for each other's coordinators.

use std::rc::Rc;

use skidway_peer::rpc::{self, respond};
use skidway_peer::{ConnectionError, PeerConnection};
use skidway_protocol::{ApiKey, Request};
use skidway_records::NodeId;

use super::shard::ShardCoordinators;
use super::transactions::{add_partitions, markers};
use super::watermarks;

/// Serves a connection that a shard of `node` has opened for requests, until it fails.
pub async fn serve_broker(shard: Rc<ShardCoordinators>, node: NodeId, connection: PeerConnection) {
    let route = |request: &Request| {
        let shard = Rc::clone(&shard);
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
    };
    let cause = rpc::serve(&shard.env.host, connection, route).await;
    tracing::debug!(%node, %cause, "lost the connection for requests from a broker");
}
