//! Accepting clients, and dealing them out to the shards.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use skidway_host::{Budget, Listener};

use super::Login;
use super::routing::{Luggage, hand_to};
use crate::node::NodeError;
use crate::shard::Shard;

/// Descriptors that neither logs nor clients may take: rings, peers, the metadata, HTTP.
const RESERVED_FILES: usize = 64;

const RETRY: Duration = Duration::from_millis(50);

/// Binds the listeners. Clients queue at them until the node has joined its cluster.
pub(crate) async fn listen(shard: Rc<Shard>) -> Result<Vec<SocketAddr>, NodeError> {
    let open_files = shard.node.resources.open_files;
    let seats = Budget::new((open_files / 2).max(2 * RESERVED_FILES) - RESERVED_FILES);
    let mut bound = Vec::new();
    for listener in shard.settings.listeners() {
        let address = listener.address.clone();
        let port = shard.host.network.listen(&address.to_string()).await;
        let port = port.map_err(|error| NodeError::Listen { address, error })?;
        bound.push(port.local_address());
        let accepting = accept(Rc::clone(&shard), Arc::new(listener), port, seats.clone());
        shard.host.spawn(accepting);
    }
    Ok(bound)
}

async fn accept(
    shard: Rc<Shard>,
    listener: Arc<skidway_settings::Listener>,
    port: Box<dyn Listener>,
    seats: Budget,
) {
    let joined = || shard.image().is_active(shard.node_id());
    shard.view_changed.until(joined).await;
    let (resources, limit) = (shard.node.resources, seats.limit());
    for next in (0..resources.shards).cycle() {
        let socket = match poll_fn(|cx| port.poll_accept(cx)).await {
            Ok(socket) => socket,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a client");
                shard.host.sleep(RETRY).await;
                continue;
            }
        };
        // A log that can't open its file would cost far more than a client that must wait.
        if seats.available() == 0 {
            tracing::warn!(limit, "turned a client away: raise the limit on open files");
            drop(socket);
            shard.host.sleep(RETRY).await;
            continue;
        }
        let login = Login::new(&shard, &listener, &*socket);
        hand_to(&shard, next, socket, Luggage::new(seats.charge(1), login));
    }
}
