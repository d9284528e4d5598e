//! The part of a caller's handshake that any thread can do: TLS, the secret and the hello.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use skidway_host::{DetachedSocket, Host};
use skidway_peer::{
    Accepted, Authenticated, HandshakeError, Hello, Identity, PeerSecret, Purpose, read_hello,
    send_hello,
};

/// A caller that has proved that it is a node.
pub(crate) enum Caller {
    /// A shard, which has been welcomed.
    Broker(Accepted),
    /// A shard, which has been told why not.
    Refused(HandshakeError),
    /// A controller thread. Only ours can answer it.
    Controller {
        hello: Box<Hello>,
        unread: BytesMut,
        socket: DetachedSocket,
        secret: Option<PeerSecret>,
    },
}

/// How many steps [`answer`] has. Each may take its `limit`.
pub(crate) const STEPS: usize = 3;

pub(crate) async fn answer(
    host: Host,
    Identity(me, trust, _): Identity,
    socket: DetachedSocket,
    limit: Duration,
) -> io::Result<Caller> {
    let timed_out = io::ErrorKind::TimedOut;
    let socket = trust.answer(&host, host.network.attach(socket)?);
    let Authenticated { socket, secret } = host.within(limit, socket).await.ok_or(timed_out)??;
    let (hello, unread) = host.within(limit, read_hello(&*socket)).await.ok_or(timed_out)??;
    if hello.purpose == Purpose::Control {
        return Ok(Caller::Controller {
            hello: Box::new(hello),
            unread,
            socket: socket.detach(),
            secret,
        });
    }
    let (outcome, node, purpose) = (hello.agree(&me), hello.from.node, hello.purpose);
    let answer = Hello { refusal: outcome.clone().err(), ..Hello::new(purpose, me, node) };
    host.within(limit, send_hello(&*socket, &answer)).await.ok_or(timed_out)??;
    Ok(outcome.map_or_else(Caller::Refused, |version| {
        let (shard, socket) = (hello.shard, socket.detach());
        Caller::Broker(Accepted { node, shard, purpose, socket, unread, version, secret })
    }))
}
