//! How two nodes make sure of each other, before their hellos.
//!
//! With TLS, each presents a certificate. With a shared secret, each sends a challenge, and then
//! signs both. The caller signs first, so that one who merely finds the port learns nothing.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, ErrorKind};

use bytes::BytesMut;
use skidway_host::{Host, Socket, TlsEnd};
use skidway_security::Secret;
use skidway_settings::{Address, Settings};

use crate::{FrameReader, Limits, push_frame};

/// A challenge is this and 32 random bytes.
const CHALLENGE: &[u8] = b"skidway secret 1";

/// Large enough for a hello, so that a node without the secret gets a clear error.
pub(crate) const OPENING: Limits = Limits { header: 16 << 10, payload: 0 };

/// What a node asks of its peers, and offers them.
#[derive(Clone, Debug)]
pub struct Trust {
    tls: bool,
    secret: Option<Secret>,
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
        let secret = settings.secrets().peer.clone();
        assert!(secret.is_some() || settings.peer_secret_file.is_none());
        Self { tls: settings.peer_tls().is_some(), secret }
    }

    /// For a connection that this node made to `address`.
    pub async fn call(
        &self,
        host: &Host,
        mut socket: Box<dyn Socket>,
        address: &str,
    ) -> io::Result<Box<dyn Socket>> {
        if self.tls {
            let address: Address = address.parse().map_err(io::Error::other)?;
            let end = TlsEnd::CallerOf(&address.host);
            socket = host.network.secure(socket, end).await?.socket;
        }
        self.compare_secrets(host, &*socket, Side::Caller).await?;
        Ok(socket)
    }

    /// For a connection to the peer port.
    pub async fn answer(
        &self,
        host: &Host,
        mut socket: Box<dyn Socket>,
    ) -> io::Result<Box<dyn Socket>> {
        if self.tls {
            socket = host.network.secure(socket, TlsEnd::PeerPort).await?.socket;
        }
        self.compare_secrets(host, &*socket, Side::Called).await?;
        Ok(socket)
    }

    async fn compare_secrets(
        &self,
        host: &Host,
        socket: &dyn Socket,
        side: Side,
    ) -> io::Result<()> {
        let Some(secret) = &self.secret else {
            return Ok(());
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
        let proof = |of: Side| secret.sign(&[&[of as u8], first, second].concat());
        let mut check = async |of: Side| {
            let matches = Secret::new(&reader.next(socket).await?.header) == proof(of);
            if matches { Ok(()) } else { Err(refusal("its peer.secret.file holds another secret")) }
        };
        if let Side::Called = side {
            let outcome = check(Side::Caller).await;
            // An empty proof tells an honest caller what is wrong, and others nothing.
            let proof = outcome.as_ref().map_or(Secret::new([]), |()| proof(side));
            send_header(socket, proof.expose()).await?;
            return outcome;
        }
        send_header(socket, proof(side).expose()).await?;
        check(Side::Called).await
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
