//! One connection, which may be encrypted and may log in.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use skidway_perf::client::{decode_response, encode_request};
use skidway_protocol::ApiRequest;
use skidway_protocol::messages::*;
use skidway_security::scram::Greeting;
use skidway_security::{Mechanism, Plain, Secret};

use super::authority::Authority;
use crate::PATIENCE;
use crate::client::succeeded;

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub(super) struct Wire(Box<dyn Stream>);

pub(super) fn dial(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// Trusts `authority`, and shows the certificate in `identity` if asked.
pub(super) fn dial_tls(
    address: SocketAddr,
    authority: &Authority,
    identity: Option<&str>,
) -> Result<StreamOwned<ClientConnection, TcpStream>> {
    let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes());
    let mut roots = RootCertStore::empty();
    roots.add(certificate(&authority.certificate())?)?;
    #[allow(deprecated, reason = "the other provider needs cmake to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider);
    let config = config
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let config = match identity {
        None => config.with_no_client_auth(),
        Some(pem) => {
            let key = PrivateKeyDer::from_pem_slice(pem.as_bytes())?;
            config.with_client_auth_cert(vec![certificate(pem)?], key)?
        }
    };
    let connection = ClientConnection::new(Arc::new(config), address.ip().into())?;
    Ok(StreamOwned::new(connection, dial(address)?))
}

impl Wire {
    pub(super) fn plain(address: SocketAddr) -> Result<Self> {
        Ok(Self(Box::new(dial(address)?)))
    }

    /// As [`dial_tls`]. It fails unless the node then answers a request.
    pub(super) fn tls(
        address: SocketAddr,
        authority: &Authority,
        identity: Option<&str>,
    ) -> Result<Self> {
        let mut wire = Self(Box::new(dial_tls(address, authority, identity)?));
        wire.call(0, &ApiVersionsRequest::default())?;
        Ok(wire)
    }

    pub(super) fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes)?;
        Ok(self.0.flush()?)
    }

    /// The next frame, without its length.
    pub(super) fn receive(&mut self) -> Result<Bytes> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut frame)?;
        Ok(frame.into())
    }

    pub(super) fn call<R: ApiRequest>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        self.send(&encode_request(version, 0, request).unwrap())?;
        decode_response::<R>(version, 0, self.receive()?)
    }

    /// Whether the node hangs up, rather than answer or stay silent.
    pub(super) fn is_closed(&mut self) -> bool {
        match self.0.read(&mut [0]) {
            Ok(count) => count == 0,
            Err(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
        }
    }

    pub(super) fn metadata(&mut self) -> Result<MetadataResponse> {
        self.call(12, &MetadataRequest::default().with_topics(None))
    }

    /// Logs in after this `version` of SaslHandshake, and says how many milliseconds that lasts.
    pub(super) fn log_in(
        &mut self,
        version: i16,
        mechanism: Mechanism,
        user: &str,
        password: &str,
    ) -> Result<i64> {
        let handshake = SaslHandshakeRequest::default().with_mechanism(mechanism.name().into());
        succeeded(self.call(version, &handshake)?.error_code)?;
        let mut lifetime = 0;
        let mut say = |token: Vec<u8>| {
            if version == 0 {
                self.send(&[&(token.len() as u32).to_be_bytes()[..], &token].concat())?;
                return self.receive();
            }
            let request = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
            let response = self.call(2, &request)?;
            lifetime = response.session_lifetime_ms;
            succeeded(response.error_code).map(|()| response.auth_bytes)
        };
        let password = Secret::new(password);
        if let Mechanism::Scram(hash) = mechanism {
            let (greeting, first) = Greeting::new(hash, user, &[7; 24]);
            let task = greeting.read_challenge(&say(first)?)?;
            let salted = task.derive(&password).finish();
            let (expectation, proof) = task.prove(&salted);
            expectation.verify(&say(proof)?)?;
        } else {
            let user = user.into();
            say(Plain { user, password }.encode())?;
        }
        Ok(lifetime)
    }

    pub(super) fn logged_in_as(mut self, user: &str) -> Self {
        (self.log_in(1, Mechanism::ALL[1], user, super::PASSWORD)).unwrap();
        self
    }
}
