//! The exchange of hellos.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use skidway_dial::NameCache;
use skidway_host::{DetachedSocket, Host, Socket};
use skidway_metadata::FormatVersion;
use skidway_records::NodeId;
use skidway_settings::PeerSecret;

use crate::connect::connect;
use crate::hello::{HandshakeError, HandshakeErrorKind, Hello, Peer, Purpose};
use crate::trust::{Authenticated, OPENING, Trust, is_challenge, refusal, send_header};
use crate::{FrameReader, PeerShard};

/// How long a shard waits for an address to accept, and then for the other node's hello.
const DIAL_LIMIT: Duration = Duration::from_millis(2500);

/// How a node introduces itself, and where it last found its peers. It may cross threads.
#[derive(Clone, Debug)]
pub struct Identity(pub Peer, pub Trust, pub NameCache);

impl Identity {
    /// The same, once the node knows its cluster to be at `version`.
    pub fn at(&self, version: FormatVersion) -> Self {
        let mut identity = self.clone();
        identity.0.versions.cluster = version;
        identity
    }
}

/// A connection that the other node has accepted.
pub struct Dialed {
    /// The connection.
    pub socket: Box<dyn Socket>,
    /// For [`FrameReader::new`].
    pub unread: BytesMut,
    /// The version of the peer protocol that was agreed.
    pub version: FormatVersion,
    /// The secret that opened it, if any did.
    pub secret: Option<PeerSecret>,
}

/// A connection from a shard of another node of this cluster, past its hello.
pub struct Accepted {
    /// The node that dialled.
    pub node: NodeId,
    /// Its shard that dialled, unless it runs the first release.
    pub shard: Option<PeerShard>,
    /// What it wants the connection for.
    pub purpose: Purpose,
    /// The connection, for a shard to attach.
    pub socket: DetachedSocket,
    /// For [`FrameReader::new`].
    pub unread: BytesMut,
    /// The version of the peer protocol that was agreed.
    pub version: FormatVersion,
    /// The secret that opened it, if any did.
    pub secret: Option<PeerSecret>,
}

/// Why a call came to nothing.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    /// The connection failed, or what answered is no peer port.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The two nodes must not talk.
    #[error(transparent)]
    Refused(#[from] HandshakeError),
}

/// Connects `shard` to `node`. Each step has its own limit, so it needs no deadline.
pub async fn dial(
    host: &Host,
    me: &Identity,
    shard: PeerShard,
    purpose: Purpose,
    node: NodeId,
    address: &str,
) -> Result<Dialed, DialError> {
    let (socket, reached) = connect(host, &me.2, address, DIAL_LIMIT).await?;
    let greeted = host.within(DIAL_LIMIT, async {
        let socket = me.1.call(host, socket, address).await?;
        let hello = Hello { shard: Some(shard), ..Hello::new(purpose, me.0.clone(), node) };
        greet(socket, &hello).await
    });
    let (dialed, _) = greeted.await.ok_or(io::Error::from(io::ErrorKind::TimedOut))??;
    reached.confirm();
    Ok(dialed)
}

/// Says `hello`, and checks the answer.
pub async fn greet(to: Authenticated, hello: &Hello) -> Result<(Dialed, Peer), DialError> {
    let Authenticated { socket, secret } = to;
    send_hello(&*socket, hello).await?;
    let (answer, unread) = read_hello(&*socket).await?;
    if let Some(refusal) = answer.refusal.clone() {
        // The status doesn't say whether one cluster was recovered from the other; the ids do.
        if refusal.kind == HandshakeErrorKind::OtherCluster {
            answer.agree(&hello.from)?;
        }
        return Err(refusal.into());
    }
    let version = answer.agree(&hello.from)?;
    if answer.from.node != hello.to {
        return Err(io::Error::other("another node answered").into());
    }
    Ok((Dialed { socket, unread, version, secret }, answer.from))
}

/// Sends `hello` as one frame.
pub async fn send_hello(socket: &dyn Socket, hello: &Hello) -> io::Result<()> {
    send_header(socket, &hello.encode()).await
}

/// The other node's hello, and the bytes that were read after it.
pub async fn read_hello(socket: &dyn Socket) -> io::Result<(Hello, BytesMut)> {
    let mut reader = FrameReader::new(OPENING, BytesMut::new());
    let frame = reader.next(socket).await?;
    if is_challenge(&frame.header) {
        return Err(refusal("it has a peer.secret.file, but this node has none"));
    }
    let hello = Hello::decode(&frame.header).map_err(io::Error::other)?;
    Ok((hello, reader.into_unread()))
}
