//! How two nodes make sure of each other, before their hellos.
//!
//! With TLS, each presents a certificate. With a shared secret, each sends a challenge, and then
//! signs both. The caller signs first, so that one who merely finds the port learns nothing.
//!
//! During a rotation a node has two secrets. It accepts either, and as a caller it offers the second
//! if the first is refused.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, ErrorKind};

use bytes::BytesMut;
use skidway_host::{Host, Socket, TlsEnd};
use skidway_security::Secret;
use skidway_settings::{Address, PeerSecret, PeerSecrets, Settings};

use crate::{FrameReader, Limits, push_frame};

/// A challenge is this and 32 random bytes.
const CHALLENGE: &[u8] = b"skidway secret 1";

/// A caller has at most this many secrets to offer.
const OFFERS: usize = 2;

/// Large enough for a hello, so that a node without the secret gets a clear error.
pub(crate) const OPENING: Limits = Limits { header: 16 << 10, payload: 0 };

/// What a node asks of its peers, and offers them.
#[derive(Clone, Debug)]
pub struct Trust {
    tls: bool,
    secrets: Option<PeerSecrets>,
}

/// A connection to what has proved to be a node, as far as this one asks for proof.
pub struct Authenticated {
    /// The connection.
    pub socket: Box<dyn Socket>,
    /// The secret that both have, if this node has any.
    pub secret: Option<PeerSecret>,
}

#[derive(Clone, Copy)]
#[repr(u8)]
enum Side {
    Caller,
    Called,
}

impl Trust {
    /// The TLS and the shared secret that `settings` ask for.
    pub fn new(settings: &Settings) -> Self {
        let secrets = settings.secrets().peer.clone();
        assert!(secrets.is_some() || settings.peer_secret_file.is_none());
        Self { tls: settings.peer_tls().is_some(), secrets }
    }

    /// For a connection that this node made to `address`.
    pub async fn call(
        &self,
        host: &Host,
        mut socket: Box<dyn Socket>,
        address: &str,
    ) -> io::Result<Authenticated> {
        if self.tls {
            let address: Address = address.parse().map_err(io::Error::other)?;
            let end = TlsEnd::CallerOf(&address.host);
            socket = host.network.secure(socket, end).await?.socket;
        }
        let secret = self.compare_secrets(host, &*socket, Side::Caller).await?;
        Ok(Authenticated { socket, secret })
    }

    /// For a connection to the peer port.
    pub async fn answer(
        &self,
        host: &Host,
        mut socket: Box<dyn Socket>,
    ) -> io::Result<Authenticated> {
        if self.tls {
            socket = host.network.secure(socket, TlsEnd::PeerPort).await?.socket;
        }
        let secret = self.compare_secrets(host, &*socket, Side::Called).await?;
        Ok(Authenticated { socket, secret })
    }

    async fn compare_secrets(
        &self,
        host: &Host,
        socket: &dyn Socket,
        side: Side,
    ) -> io::Result<Option<PeerSecret>> {
        let Some(secrets) = self.secrets.as_ref().map(PeerSecrets::accepted) else {
            return Ok(None);
        };
        let random = [(); 4].map(|()| host.system.random().to_le_bytes());
        let ours = [CHALLENGE, random.as_flattened()].concat();
        send_header(socket, &ours).await?;
        let mut reader = FrameReader::new(OPENING, BytesMut::new());
        let theirs = reader.next(socket).await?.header;
        if !is_challenge(&theirs) {
            return Err(refusal("it has no peer.secret.file, but this node has"));
        }
        let (first, second) = match side {
            Side::Caller => (&ours[..], &theirs[..]),
            Side::Called => (&theirs[..], &ours[..]),
        };
        let proof =
            |secret: &PeerSecret, of: Side| secret.key.sign(&[&[of as u8], first, second].concat());
        let mismatch = || refusal("its peer.secret.file holds another secret");
        let mut receive = async |offer: usize| match reader.next(socket).await {
            Ok(frame) => Ok(Secret::new(&frame.header)),
            // A node that knows of no other secret hangs up after the first.
            Err(_) if offer > 0 => Err(mismatch()),
            Err(error) => Err(error),
        };
        if let Side::Called = side {
            for offer in 0..OFFERS {
                let offered = receive(offer).await?;
                if let Some(secret) = secrets.iter().find(|it| proof(it, Side::Caller) == offered) {
                    send_header(socket, proof(secret, side).expose()).await?;
                    return Ok(Some(secret.clone()));
                }
                // An empty proof tells an honest caller what is wrong, and others nothing.
                send_header(socket, &[]).await?;
            }
        } else {
            for (offer, secret) in secrets.iter().enumerate() {
                send_header(socket, proof(secret, side).expose()).await?;
                if receive(offer).await? == proof(secret, Side::Called) {
                    return Ok(Some(secret.clone()));
                }
            }
        }
        Err(mismatch())
    }
}

pub(crate) fn is_challenge(header: &[u8]) -> bool {
    header.strip_prefix(CHALLENGE).is_some_and(|random| random.len() == 32)
}

/// A failure that the operator must hear of, unlike a connection that merely broke.
pub(crate) fn refusal(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason)
}

pub(crate) async fn send_header(socket: &dyn Socket, header: &[u8]) -> io::Result<()> {
    let mut queue = VecDeque::new();
    push_frame(&mut queue, header, []);
    poll_fn(|cx| socket.poll_send(cx, &mut queue)).await
}
