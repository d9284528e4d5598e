//! Moving a connection to the shard that its client asks for.

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use bytes::BytesMut;
use skidway_host::Socket;
use skidway_protocol::RequestHeader;
use skidway_protocol::shards::{self, Seat};

use super::{Login, LoginStage, quota};
use crate::mail::Address;
use crate::shard::Shard;

/// What a client has asked of shard-aware routing. A stock client asks nothing.
#[derive(Default)]
pub(crate) struct Routing {
    aware: Cell<bool>,
    destination: Cell<Option<usize>>,
}

impl Routing {
    pub(super) fn new(aware: bool) -> Self {
        Self {
            aware: Cell::new(aware),
            destination: Cell::new(None),
        }
    }

    pub(crate) fn is_aware(&self) -> bool {
        self.aware.get()
    }

    /// The other shard that the connection is to go to.
    pub(super) fn destination(&self) -> Option<usize> {
        self.destination.get()
    }

    /// Grants a `wish` for any shard that there is.
    pub(crate) fn seat(&self, here: &Shard, wish: Option<u16>) -> Seat {
        let shards = here.node.resources.shards;
        let granted = wish.map(usize::from).filter(|&wish| wish < shards);
        self.aware.set(true);
        self.destination.set(granted.filter(|&it| it != here.index));
        Seat {
            shard: granted.unwrap_or(here.index) as u16,
            shards: shards as u16,
        }
    }

    /// Has the reply at `start` tell a client that cares that its request crossed shards.
    pub(crate) fn mark_misplaced(&self, out: &mut BytesMut, start: usize, request: RequestHeader) {
        if self.is_aware() {
            shards::mark_misplaced(out, start, request);
        }
    }
}

/// All that a connection takes from shard to shard, beside its socket.
pub(super) struct ConnectionHandoff {
    pub(super) permit: quota::ConnectionPermit,
    pub(super) login: Login,
    pub(super) shard_aware: bool,
    /// What was read of its next requests.
    pub(super) unread: Vec<u8>,
}

impl ConnectionHandoff {
    /// A new connection's.
    pub(super) fn new(permit: quota::ConnectionPermit, login: Login) -> Self {
        Self {
            permit,
            login,
            shard_aware: false,
            unread: Vec::new(),
        }
    }
}

/// Has the shard at `index`, which may be this one, serve a connection.
pub(super) fn hand_to(
    shard: &Rc<Shard>,
    index: usize,
    socket: Box<dyn Socket>,
    handoff: ConnectionHandoff,
) {
    if index == shard.index {
        return serve_after_handshake(shard, socket, handoff);
    }
    let socket = socket.detach();
    let take_in = move |shard: &Rc<Shard>| match shard.host.network.attach(socket) {
        Ok(socket) => serve_after_handshake(shard, socket, handoff),
        Err(error) => tracing::warn!(%error, "cannot take in a client"),
    };
    shard.mail.tell(Address::new(index), take_in);
}

/// Serves a connection, after its TLS handshake if that is yet to come.
fn serve_after_handshake(
    shard: &Rc<Shard>,
    socket: Box<dyn Socket>,
    mut handoff: ConnectionHandoff,
) {
    if !matches!(handoff.login.stage, LoginStage::AwaitingTls) {
        return super::serve(shard, socket, handoff);
    }
    let (host, shard, address) = (&shard.host, Rc::clone(shard), socket.peer_address());
    host.spawn(async move {
        match handoff.login.encrypt(&shard, socket).await {
            Ok(socket) => super::serve(&shard, socket, handoff),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                shard.metrics().failed_logins.add(1);
                if shard.log_rate_limit.has_room(shard.host.now()) {
                    let cause = error.to_string();
                    tracing::warn!(%address, ?cause, "a client's TLS handshake failed");
                }
            }
            // A health check connects and leaves.
            Err(error) => tracing::debug!(%address, %error, "a client left before its handshake"),
        }
    });
}
