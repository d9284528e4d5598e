//! Moving a connection to another shard.

use std::io;
use std::rc::Rc;

use skidway_host::{Instant, Socket};

use super::{Connection, quota};
use crate::client::fetch_session::FetchSession;
use crate::client::login::{Login, LoginStage};
use crate::client::routing::Routing;
use crate::client::stats::ConnectionStats;
use crate::client::throttle::Throttle;
use crate::shard::Shard;
use crate::shard::request_memory::SMALL;

/// All that a connection takes from shard to shard, beside its socket.
pub(super) struct ConnectionHandoff {
    pub(super) permit: quota::ConnectionPermit,
    pub(super) login: Login,
    pub(super) routing: Routing,
    pub(super) stats: ConnectionStats,
    pub(super) throttle: Throttle,
    pub(super) fetch_session: Option<FetchSession>,
    pub(super) has_fetched: bool,
    /// Whether it has sent a large request whole.
    pub(super) is_proven: bool,
    /// What was read of its next requests.
    pub(super) unread: Vec<u8>,
}

impl ConnectionHandoff {
    /// A new connection's.
    pub(super) fn new(permit: quota::ConnectionPermit, login: Login, routing: Routing) -> Self {
        Self {
            permit,
            login,
            routing,
            stats: ConnectionStats::default(),
            throttle: Throttle::default(),
            fetch_session: None,
            has_fetched: false,
            is_proven: false,
            unread: Vec::new(),
        }
    }
}

impl Connection {
    /// The shard that it is leaving for. It takes along no more than any connection may hold
    /// unasked, or clients could pile requests on one shard past its budget.
    pub(super) fn destination(&self) -> Option<usize> {
        self.client.routing.destination().filter(|_| self.request_buffer.bytes().len() <= SMALL)
    }

    pub(super) fn move_to(self, destination: usize) {
        let Self { shard, client, socket, permit, request_buffer, .. } = self;
        let handoff = ConnectionHandoff {
            permit,
            login: client.login.borrow().clone(),
            routing: client.routing.moved(shard.env.host.now()),
            stats: client.stats.moved(),
            throttle: client.throttle.moved(),
            fetch_session: client.fetch_session.take(),
            has_fetched: client.has_fetched.get(),
            is_proven: request_buffer.is_proven(),
            unread: request_buffer.bytes().into(),
        };
        shard.env.metrics().moved_connections.add(1);
        hand_to(&shard, destination, socket, handoff);
    }

    /// A connection goes to the shard that has most of its traffic. It goes back to its first shard
    /// when this one is overloaded, so that connections are spread as evenly as they were accepted.
    #[cold]
    pub(super) fn review_shard(&self, now: Instant) {
        let (here, load) = (self.shard.env.index, &self.shard.load);
        self.client.routing.review(now, |busiest, first| {
            let better = busiest.filter(|&shard| shard != here && load.has_room(shard));
            better.or_else(|| (first != here && load.sheds_to(first)).then_some(first))
        });
    }
}

/// Has the shard at `index`, which may be this one, serve a connection.
pub(super) fn hand_to(
    shard: &Rc<Shard>,
    index: usize,
    socket: Box<dyn Socket>,
    handoff: ConnectionHandoff,
) {
    if index == shard.env.index {
        return serve_after_handshake(shard, socket, handoff);
    }
    let socket = socket.detach();
    let take_in = move |shard: &Rc<Shard>| match shard.env.host.network.attach(socket) {
        Ok(socket) => serve_after_handshake(shard, socket, handoff),
        Err(error) => tracing::warn!(%error, "cannot take in a client"),
    };
    shard.env.mail.tell(index, take_in);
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
    let (host, shard, address) = (&shard.env.host, Rc::clone(shard), socket.peer_address());
    host.spawn(async move {
        match handoff.login.encrypt(&shard.env, socket).await {
            Ok(socket) => super::serve(&shard, socket, handoff),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                shard.env.metrics().failed_logins.add(1);
                if shard.env.log_rate_limit.has_room(shard.env.host.now()) {
                    let cause = error.to_string();
                    tracing::warn!(%address, ?cause, "a client's TLS handshake failed");
                }
            }
            // A health check connects and leaves.
            Err(error) => tracing::debug!(%address, %error, "a client left before its handshake"),
        }
    });
}
