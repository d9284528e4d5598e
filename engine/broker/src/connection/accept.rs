//! Accepting clients, and giving them to the shards in turn.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use skidway_host::Listener;

use super::handoff::{ConnectionHandoff, hand_to};
use super::quota::ConnectionQuota;
use crate::client::login::Login;
use crate::client::routing::Routing;
use crate::error::NodeError;
use crate::shard::Shard;

const RETRY: Duration = Duration::from_millis(50);

/// Binds the listeners. Clients queue at them until the node has joined its cluster.
pub(crate) async fn listen(shard: Rc<Shard>) -> Result<Vec<SocketAddr>, NodeError> {
    let quota = ConnectionQuota::new(shard.env.node.resources);
    let mut bound = Vec::new();
    for listener in shard.env.settings.listeners() {
        let address = listener.address.clone();
        let port = shard.env.host.network.listen(&address.to_string()).await;
        let port = port.map_err(|error| NodeError::Listen { address, error })?;
        bound.push(port.local_address());
        let accepting = accept(Rc::clone(&shard), Arc::new(listener), port, quota.clone());
        shard.env.host.spawn(accepting);
    }
    Ok(bound)
}

async fn accept(
    shard: Rc<Shard>,
    listener: Arc<skidway_settings::Listener>,
    port: Box<dyn Listener>,
    quota: ConnectionQuota,
) {
    let joined = || shard.env.image().is_active(shard.env.node_id());
    shard.env.view_changed.until(joined).await;
    let mut next = 0;
    loop {
        let socket = match poll_fn(|cx| port.poll_accept(cx)).await {
            Ok(socket) => socket,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a client");
                shard.env.host.sleep(RETRY).await;
                continue;
            }
        };
        let address = socket.peer_address();
        let view = shard.env.view();
        let other_brokers = view.image.brokers().count().saturating_sub(1);
        match quota.take(address.ip(), &view.settings, other_brokers) {
            Ok(permit) => {
                let login = Login::new(&shard.env, &listener, &*socket);
                let routing = Routing::new(next, shard.env.host.now());
                hand_to(&shard, next, socket, ConnectionHandoff::new(permit, login, routing));
                next = (next + 1) % shard.env.node.resources.shards;
            }
            // With no pause, or one address could keep all others waiting in the backlog.
            Err(cause) => {
                shard.env.metrics().refused_connections.add(1);
                if shard.env.log_rate_limit.has_room(shard.env.host.now()) {
                    tracing::warn!(%address, %cause, "refused a client's connection");
                }
            }
        }
    }
}
