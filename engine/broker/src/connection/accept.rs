//! Accepting clients, and dealing them out to the shards.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use skidway_host::{Budget, Listener};

use super::routing::{Luggage, hand_to};
use crate::shard::Shard;

/// Descriptors that neither logs nor clients may take: rings, peers, the metadata, HTTP.
const RESERVED_FILES: usize = 64;

const RETRY: Duration = Duration::from_millis(50);

/// Binds the clients' port. They queue at it until the node has joined its cluster.
pub(crate) async fn listen(shard: Rc<Shard>) -> io::Result<SocketAddr> {
    let address = shard.settings.listen.to_string();
    let listener = shard.host.network.listen(&address).await?;
    let bound = listener.local_address();
    shard.host.spawn(accept(Rc::clone(&shard), listener));
    Ok(bound)
}

async fn accept(shard: Rc<Shard>, listener: Box<dyn Listener>) {
    let joined = || shard.image().is_active(shard.node_id());
    shard.view_changed.until(joined).await;
    let resources = shard.node.resources;
    let limit = (resources.open_files / 2).max(2 * RESERVED_FILES) - RESERVED_FILES;
    let seats = Budget::new(limit);
    for next in (0..resources.shards).cycle() {
        let socket = match poll_fn(|cx| listener.poll_accept(cx)).await {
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
        hand_to(&shard, next, socket, Luggage::new(seats.charge(1)));
    }
}
