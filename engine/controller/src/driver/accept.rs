//! The peer port.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use skidway_host::{Instant, Listener, Socket};
use skidway_metadata::FormatVersion;
use skidway_peer::{
    Accepted, Dialed, HandshakeError, HandshakeErrorKind, Hello, Peer, Purpose, read_hello,
    send_hello,
};

use super::connection::ControlConnection;
use super::connections;
use super::state::Driver;
use crate::raft::TICKS_TO_ELECTION;

/// Callers that have yet to be answered. One more is hung up on.
const MAX_CALLERS: usize = 256;
/// So that one machine, which needs no secret to call, cannot keep the others out.
const MAX_CALLERS_AN_ADDRESS: usize = MAX_CALLERS / 2;
const MAX_NODES: usize = 1024;

/// How long a caller has for its hello.
const HELLO_TICKS: usize = 2 * TICKS_TO_ELECTION;

#[derive(Default)]
struct PendingHandshakes {
    /// The addresses of those that have yet to be admitted.
    callers: RefCell<Vec<IpAddr>>,
    /// A refused node keeps calling, and once in the log is enough.
    last_refusal: RefCell<Option<HandshakeError>>,
    quiet_until: Cell<Option<Instant>>,
}

impl PendingHandshakes {
    fn enter(&self, ip: IpAddr) -> bool {
        let mut callers = self.callers.borrow_mut();
        let alike = callers.iter().filter(|&&other| other == ip).count();
        let has_room = callers.len() < MAX_CALLERS && alike < MAX_CALLERS_AN_ADDRESS;
        callers.extend(has_room.then_some(ip));
        has_room
    }

    fn leave(&self, ip: IpAddr) {
        let mut callers = self.callers.borrow_mut();
        let place = callers.iter().position(|&other| other == ip);
        callers.swap_remove(place.expect("it has entered"));
    }

    /// Anyone can give cause, and must not be able to fill the log.
    fn may_log(&self, driver: &Driver) -> bool {
        let now = driver.host.now();
        let may = self.quiet_until.get().is_none_or(|until| now >= until);
        if may {
            self.quiet_until.set(Some(now + Duration::from_secs(10)));
        }
        may
    }
}

pub(crate) async fn run(driver: Rc<Driver>, listener: Box<dyn Listener>) {
    let pending = Rc::new(PendingHandshakes::default());
    loop {
        match poll_fn(|cx| listener.poll_accept(cx)).await {
            Ok(socket) if pending.enter(socket.peer_address().ip()) => {
                driver.spawn(|driver| answer(driver, Rc::clone(&pending), socket));
            }
            Ok(socket) if pending.may_log(&driver) => {
                let ip = socket.peer_address().ip();
                tracing::warn!(
                    "refused a caller at {ip}: too many peer connections are in their handshake"
                );
            }
            Ok(_) => {}
            Err(error) => {
                tracing::warn!("cannot accept a peer: {error}");
                driver.sleep(TICKS_TO_ELECTION).await;
            }
        }
        driver.host.system.yield_now().await;
    }
}

async fn answer(driver: Rc<Driver>, pending: Rc<PendingHandshakes>, socket: Box<dyn Socket>) {
    let address = socket.peer_address();
    let admitted = async {
        let socket = driver.within(HELLO_TICKS, driver.trust.answer(&driver.host, socket));
        let socket = socket.await??;
        io::Result::Ok((admit(&driver, &pending, &*socket).await?, socket))
    };
    let admitted = admitted.await;
    pending.leave(address.ip());
    let ((hello, unread, version), socket) = match admitted {
        Ok(admitted) => admitted,
        Err(error) if error.kind() == io::ErrorKind::InvalidData && pending.may_log(&driver) => {
            return tracing::warn!("refused a caller at {}: {error}", address.ip());
        }
        Err(error) => return tracing::debug!("dropped {address}: {error}"),
    };
    let node = hello.from.node;
    match hello.purpose {
        Purpose::Replication | Purpose::Calls => driver.hooks.accept_broker(Accepted {
            node,
            shard: hello.shard,
            purpose: hello.purpose,
            socket: socket.detach(),
            unread,
            version,
        }),
        Purpose::Control => {
            let dialed = Dialed { socket, unread, version };
            connections::serve(&driver, hello.from, false, dialed).await;
        }
    }
}

/// Reads the hello and answers it, except for the welcome to a control connection. That one is
/// sent as the connection is added, so that nothing changes between the checks and the adding.
async fn admit(
    driver: &Driver,
    pending: &PendingHandshakes,
    socket: &dyn Socket,
) -> io::Result<(Hello, BytesMut, FormatVersion)> {
    let (hello, unread) = driver.within(HELLO_TICKS, read_hello(socket)).await??;
    let outcome = check_hello(driver, &hello).await;
    if outcome.is_err() || hello.purpose != Purpose::Control {
        let mut answer = Hello::new(hello.purpose, driver.me(), hello.from.node);
        answer.refusal = outcome.clone().err();
        driver.within(HELLO_TICKS, send_hello(socket, &answer)).await??;
    }
    if let Err(refusal) = &outcome
        && refusal.kind != HandshakeErrorKind::NotReady
        && pending.last_refusal.replace(Some(refusal.clone())).as_ref() != Some(refusal)
    {
        tracing::warn!("refused a node at {}: {refusal}", socket.peer_address().ip());
    }
    Ok((hello, unread, outcome.map_err(io::Error::other)?))
}

async fn check_hello(driver: &Driver, hello: &Hello) -> Result<FormatVersion, HandshakeError> {
    let version = hello.agree(&driver.me())?;
    if hello.purpose != Purpose::Control {
        return Ok(version);
    }
    wait_out_duplicates(driver, &hello.from).await?;
    if driver.connections.nodes() >= MAX_NODES && driver.connections.to(hello.from.node).is_none() {
        let (kind, reason) = (HandshakeErrorKind::NotReady, "too many nodes are connected".into());
        return Err(HandshakeError { kind, reason });
    }
    let refusal = driver.quorum.borrow().refusal(&hello.from);
    // This node may have joined a cluster while it waited.
    refusal.map_or_else(|| hello.agree(&driver.me()), Err)
}

/// Tells a restarted node from a second one with the same id: the earlier run's connections fall
/// silent, while a duplicate goes on speaking well after the newcomer has called.
async fn wait_out_duplicates(driver: &Driver, peer: &Peer) -> Result<(), HandshakeError> {
    let called = driver.ticks.get();
    loop {
        let duplicates = driver.connections.duplicates(peer);
        if duplicates.is_empty() {
            return Ok(());
        }
        let waited = driver.ticks.get() - called >= 2 * TICKS_TO_ELECTION;
        let speaks = |duplicate: &&Rc<ControlConnection>| {
            waited && duplicate.was_heard_within(TICKS_TO_ELECTION)
        };
        if let Some(duplicate) = duplicates.iter().find(speaks) {
            let mut refusal = HandshakeError::duplicate(&duplicate.peer);
            // A slow network may still be delivering what this very node said in its last run.
            if (duplicate.peer.directory, &duplicate.peer.address)
                == (peer.directory, &peer.address)
            {
                refusal.kind = HandshakeErrorKind::NotReady;
            }
            return Err(refusal);
        }
        driver.sleep(1).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silent_callers_from_one_address_leave_room_for_others() {
        let (pending, [noisy, node]) =
            (PendingHandshakes::default(), [[127, 0, 0, 1], [127, 0, 0, 2]]);
        let entered = (0..1000).filter(|_| pending.enter(noisy.into())).count();
        assert_eq!(entered, MAX_CALLERS_AN_ADDRESS);
        assert!(pending.enter(node.into()));
        pending.leave(noisy.into());
        assert!(pending.enter(noisy.into()));
    }
}
