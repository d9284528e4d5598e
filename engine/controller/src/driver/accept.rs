//! The peer port.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use skidway_host::{Instant, Listener, Socket};
use skidway_metadata::FormatVersion;
use skidway_peer::{Accepted, Dialed, HandshakeError, HandshakeErrorKind, Hello, Peer, send_hello};

use super::connection::ControlConnection;
use super::handshake::{self, Caller};
use super::pending_handshakes::{PendingCaller, PendingHandshakes};
use super::state::Driver;
use super::{connections, job};
use crate::raft::TICKS_TO_ELECTION;

const MAX_NODES: usize = 1024;

/// How long a caller has for each step of its handshake.
const HELLO_TICKS: usize = 2 * TICKS_TO_ELECTION;

#[derive(Default)]
struct PeerPort {
    pending: RefCell<PendingHandshakes>,
    /// A refused node keeps calling, and once in the log is enough.
    last_refusal: RefCell<Option<HandshakeError>>,
    quiet_until: Cell<Option<Instant>>,
    /// How many refusals of callers have had no line since the last that had.
    not_logged: Cell<u64>,
}

enum Admitted {
    Broker(Accepted),
    Controller(Box<Peer>, Dialed),
}

impl PeerPort {
    /// Anyone can give cause, and must not be able to fill the log.
    fn may_log(&self, driver: &Driver) -> bool {
        let now = driver.host.now();
        let may = self.quiet_until.get().is_none_or(|until| now >= until);
        if may {
            self.quiet_until.set(Some(now + Duration::from_secs(10)));
        } else {
            self.not_logged.update(|count| count + 1);
        }
        may
    }

    fn refused(&self, ip: IpAddr, refusal: HandshakeError) -> io::Error {
        if refusal.kind != HandshakeErrorKind::NotReady
            && self.last_refusal.replace(Some(refusal.clone())).as_ref() != Some(&refusal)
        {
            tracing::warn!("refused a node at {ip}: {refusal}");
        }
        io::Error::other(refusal)
    }
}

pub(crate) async fn run(driver: Rc<Driver>, listener: Box<dyn Listener>) {
    let port = Rc::new(PeerPort::default());
    loop {
        match poll_fn(|cx| listener.poll_accept(cx)).await {
            Ok(socket) => {
                let ip = socket.peer_address().ip();
                let caller = port.pending.borrow_mut().enter(ip, || is_registered(&driver, ip));
                if let Some(caller) = caller {
                    driver.spawn(|driver| answer(driver, Rc::clone(&port), caller, socket));
                } else if port.may_log(&driver) {
                    tracing::warn!(
                        not_logged = port.not_logged.take(),
                        "refused a caller at {ip}: too many peer connections are in their handshake"
                    );
                }
            }
            Err(error) => {
                tracing::warn!("cannot accept a peer: {error}");
                driver.sleep(TICKS_TO_ELECTION).await;
            }
        }
        driver.host.system.yield_now().await;
    }
}

fn is_registered(driver: &Driver, ip: IpAddr) -> bool {
    let image = driver.image.borrow();
    let mut ports = image.brokers().filter_map(|it| it.profile.peer.parse::<SocketAddr>().ok());
    ports.any(|port| port.ip() == ip.to_canonical())
}

async fn answer(
    driver: Rc<Driver>,
    port: Rc<PeerPort>,
    caller: PendingCaller,
    socket: Box<dyn Socket>,
) {
    let address = socket.peer_address();
    let admitted = admit(&driver, &port, socket).await;
    port.pending.borrow_mut().leave(caller, admitted.is_ok());
    match admitted {
        Ok(Admitted::Broker(accepted)) => driver.hooks.accept_broker(accepted),
        Ok(Admitted::Controller(peer, dialed)) => {
            connections::serve(&driver, *peer, false, dialed).await;
        }
        Err(error) if error.kind() == io::ErrorKind::InvalidData && port.may_log(&driver) => {
            let not_logged = port.not_logged.take();
            tracing::warn!(not_logged, "refused a caller at {}: {error}", address.ip());
        }
        Err(error) => tracing::debug!("dropped {address}: {error}"),
    }
}

/// Has the hello read and answered, except for the welcome to a control connection. That one is
/// sent as the connection is added, so that nothing changes between the checks and the adding.
async fn admit(driver: &Driver, port: &PeerPort, socket: Box<dyn Socket>) -> io::Result<Admitted> {
    let ip = socket.peer_address().ip();
    let (me, socket, limit) =
        (driver.identity(), socket.detach(), driver.tick * HELLO_TICKS as u32);
    let caller = job::run(
        |job| driver.hooks.run_handshake(&driver.host, job),
        move |host| handshake::answer(host, me, socket, limit),
    );
    // The other thread may be stuck.
    match driver.within(handshake::STEPS * HELLO_TICKS, caller).await?? {
        Caller::Refused(refusal) => Err(port.refused(ip, refusal)),
        Caller::Broker(accepted) if accepted.version < driver.image.borrow().format() => {
            Err(io::Error::other("the cluster's version rose during the hello"))
        }
        Caller::Broker(accepted) => Ok(Admitted::Broker(accepted)),
        Caller::Controller { hello, unread, socket, secret } => {
            let socket = driver.host.network.attach(socket)?;
            match check_hello(driver, &hello).await {
                Ok(version) => {
                    let dialed = Dialed { socket, unread, version, secret };
                    Ok(Admitted::Controller(Box::new(hello.from), dialed))
                }
                Err(refusal) => {
                    let mut answer = Hello::new(hello.purpose, driver.me(), hello.from.node);
                    answer.refusal = Some(refusal.clone());
                    driver.within(HELLO_TICKS, send_hello(&*socket, &answer)).await??;
                    Err(port.refused(ip, refusal))
                }
            }
        }
    }
}

async fn check_hello(driver: &Driver, hello: &Hello) -> Result<FormatVersion, HandshakeError> {
    hello.agree(&driver.me())?;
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
