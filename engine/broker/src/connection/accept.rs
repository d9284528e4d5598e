//! Accepting clients, and giving them to the shards in turn.

use std::cell::Cell;
use std::fmt::Display;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use skidway_host::{Listener, Socket};

use super::creation_rate::CreationRates;
use super::handoff::{ConnectionHandoff, hand_to};
use super::quota::{ConnectionPermit, ConnectionQuota};
use crate::client::login::Login;
use crate::client::routing::Routing;
use crate::error::NodeError;
use crate::shard::Shard;

const RETRY: Duration = Duration::from_millis(50);

/// How many connections that are over their address's quota are held open. Others are closed at once.
const MAX_HELD: usize = 32;

/// What all listeners of a node share.
struct Limits {
    quota: ConnectionQuota,
    rates: CreationRates,
    held: Cell<usize>,
}

/// Binds the listeners. Clients queue at them until the node has joined its cluster.
pub(crate) async fn listen(shard: Rc<Shard>) -> Result<Vec<SocketAddr>, NodeError> {
    let limits = Rc::new(Limits {
        quota: ConnectionQuota::new(shard.env.node.resources),
        rates: CreationRates::new(&shard.env.settings),
        held: Cell::new(0),
    });
    let mut bound = Vec::new();
    for listener in shard.env.settings.listeners() {
        let address = listener.address.clone();
        let port = shard.env.host.network.listen(&address.to_string()).await;
        let port = port.map_err(|error| NodeError::Listen { address, error })?;
        bound.push(port.local_address());
        let accepting = accept(Rc::clone(&shard), Arc::new(listener), port, Rc::clone(&limits));
        shard.env.host.spawn(accepting);
    }
    Ok(bound)
}

async fn accept(
    shard: Rc<Shard>,
    listener: Arc<skidway_settings::Listener>,
    port: Box<dyn Listener>,
    limits: Rc<Limits>,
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
        let (address, view, now) = (socket.peer_address(), shard.env.view(), shard.env.host.now());
        let other_brokers = view.image.brokers().count().saturating_sub(1);
        // A refusal brings no pause, or one address could keep all others waiting in the backlog.
        let permit = match limits.quota.take(address.ip(), &view.settings, other_brokers) {
            Ok(permit) => permit,
            Err(cause) => {
                report_refusal(&shard, address, &cause);
                continue;
            }
        };
        if let Err(cause) = limits.rates.admit(address.ip(), view.image.quotas(), now) {
            report_refusal(&shard, address, &cause);
            shard.env.metrics().throttled_connections.add(1);
            close_after(cause.wait, &shard, &limits, socket, permit);
            continue;
        }
        let delay = limits.rates.delay(&listener.name, &view.settings, now);
        if !delay.is_zero() {
            shard.env.metrics().throttled_connections.add(1);
            shard.env.metrics().throttled_milliseconds.add(delay.as_millis() as usize);
            shard.env.host.sleep(delay).await;
        }
        let login = Login::new(&shard.env, &listener, &*socket);
        let routing = Routing::new(next, shard.env.host.now());
        hand_to(&shard, next, socket, ConnectionHandoff::new(permit, login, routing));
        next = (next + 1) % shard.env.node.resources.shards;
    }
}

/// Holds a refused connection open, so that its client does not try again at once.
fn close_after(
    wait: Duration,
    shard: &Shard,
    limits: &Rc<Limits>,
    socket: Box<dyn Socket>,
    permit: ConnectionPermit,
) {
    if limits.held.get() == MAX_HELD {
        return;
    }
    limits.held.update(|held| held + 1);
    shard.env.metrics().throttled_milliseconds.add(wait.as_millis() as usize);
    let (limits, waited) = (Rc::clone(limits), shard.env.host.sleep(wait));
    shard.env.host.spawn(async move {
        waited.await;
        drop((socket, permit));
        limits.held.update(|held| held - 1);
    });
}

fn report_refusal(shard: &Shard, address: SocketAddr, cause: &dyn Display) {
    shard.env.metrics().refused_connections.add(1);
    if shard.env.log_rate_limit.has_room(shard.env.host.now()) {
        tracing::warn!(%address, %cause, "refused a client's connection");
    }
}
