//! A socket, with or without TLS.

use std::io::{self, IoSlice, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, Stream, StreamOwned};

/// Room for a whole bulk request, so that it takes one system call.
const TLS_BUFFER: usize = 256 << 10;

/// Trusts `roots`. `identity` is a key and its certificates in PEM, to show if a server asks.
pub fn tls_config(
    roots: Vec<CertificateDer<'static>>,
    identity: Option<&[u8]>,
) -> Result<Arc<ClientConfig>> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots);
    #[allow(deprecated, reason = "the other provider needs cmake to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(store);
    let Some(pem) = identity else {
        return Ok(Arc::new(builder.with_no_client_auth()));
    };
    let key = PrivateKeyDer::from_pem_slice(pem).context("reading the private key")?;
    let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
    Ok(Arc::new(builder.with_client_auth_cert(chain, key)?))
}

/// A byte stream to a server.
#[derive(Debug)]
pub enum Transport {
    /// Without TLS.
    Plain(TcpStream),
    /// If the socket does not block, written bytes may wait inside until [`flush`](Write::flush),
    /// and a write may read from the socket too.
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
}

impl Transport {
    /// Connects, with `timeout` on each operation.
    pub fn open(address: SocketAddr, timeout: Duration) -> Result<Self> {
        let socket = TcpStream::connect_timeout(&address, timeout)
            .with_context(|| format!("connecting to {address}"))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        Ok(Self::Plain(socket))
    }

    /// Does the TLS handshake.
    pub(crate) fn encrypt(
        self,
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
    ) -> Result<Self> {
        let mut socket = self.socket().try_clone()?;
        let mut tls = ClientConnection::new(config, name)?;
        tls.complete_io(&mut socket)?;
        tls.set_buffer_limit(Some(TLS_BUFFER));
        Ok(Self::Tls(Box::new(StreamOwned::new(tls, socket))))
    }

    /// Whether it has TLS.
    pub fn is_encrypted(&self) -> bool {
        matches!(self, Self::Tls(_))
    }

    /// The socket underneath.
    pub fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => &stream.sock,
        }
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream,
        }
    }
}

impl Read for Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        }
    }
}

impl Write for Transport {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.write_vectored(slices),
            // `StreamOwned` would write only the first slice.
            Self::Tls(tls) => Stream::new(&mut tls.conn, &mut tls.sock).write_vectored(slices),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }
}
