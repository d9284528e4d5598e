//! The certificates that a client trusts, and the one that it presents.

use std::fmt;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection};
use skidway_tls::{Passwords, Trust, provider, read_identity};

use crate::config::require;
use crate::{Error, ErrorKind, Result};

/// The settings of TLS 1.2 and 1.3, for a builder's `tls`. It is cheap to clone.
///
/// A broker's certificate must be trusted or chain to a trusted authority, and must name the host
/// or IP address that the client connects to. Neither check can be turned off. As in Java, its
/// common name counts only if it has no DNS name among its subject alternative names.
///
/// ```no_run
/// use std::fs;
///
/// use skidway_client::{Producer, Tls};
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let tls = Tls::trusting(fs::read("ca.pem")?)?;
/// let tls = tls.identity(fs::read("billing.crt")?, fs::read("billing.key")?)?;
/// let producer = Producer::builder("broker.example.com:9093").tls(tls).connect().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Tls(Arc<ClientConfig>);

impl Tls {
    /// Trusts the certificates in `pem`, and those that the authorities among them have signed.
    pub fn trusting(pem: impl AsRef<[u8]>) -> Result<Self> {
        Self::trusting_store(pem, "")
    }

    /// Like [`trusting`](Self::trusting), for a PKCS #12 or JKS trust store. Pass an empty
    /// `password` if it has none.
    pub fn trusting_store(store: impl AsRef<[u8]>, password: &str) -> Result<Self> {
        Trust::read(store.as_ref(), password).map(Self::with).map_err(invalid)
    }

    /// Trusts the operating system's authorities, or those that the variables `SSL_CERT_FILE` and
    /// `SSL_CERT_DIR` name. It reads them now, which blocks for some milliseconds.
    pub fn trusting_system() -> Result<Self> {
        let (found, mut trust) = (rustls_native_certs::load_native_certs(), Trust::default());
        let usable = found.certs.into_iter().filter_map(|it| trust.add(it).ok()).count();
        let cause = found.errors.first().map_or(String::new(), |cause| format!(": {cause}"));
        let reason = format_args!("found no certificate authority on this system{cause}");
        require(usable > 0, reason)?;
        Ok(Self::with(trust))
    }

    /// For mutual TLS: presents the first certificate in `chain` to a broker that asks for one.
    ///
    /// Both are PEM, and may be the same text. The key is RSA, ECDSA or Ed25519.
    pub fn identity(self, chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<Self> {
        self.identity_with_password(chain, key, "")
    }

    /// Like [`identity`](Self::identity), for an encrypted key.
    pub fn identity_with_password(
        self,
        chain: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
        password: &str,
    ) -> Result<Self> {
        self.with_identity(chain.as_ref(), key.as_ref(), password, "")
    }

    /// Like [`identity`](Self::identity), for the first key in a PKCS #12 or JKS key store. If
    /// `key_password` is empty, the store's password is used.
    pub fn identity_from_store(
        self,
        store: impl AsRef<[u8]>,
        password: &str,
        key_password: &str,
    ) -> Result<Self> {
        self.with_identity(store.as_ref(), store.as_ref(), password, key_password)
    }

    fn with_identity(
        mut self,
        chain: &[u8],
        private: &[u8],
        store: &str,
        key: &str,
    ) -> Result<Self> {
        let pair = read_identity(chain, private, Passwords { store, key }).map_err(invalid)?;
        let resolver = Arc::new(SingleCertAndKey::from(pair));
        Arc::make_mut(&mut self.0).client_auth_cert_resolver = resolver;
        Ok(self)
    }

    fn with(trust: Trust) -> Self {
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has both versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(trust))
            .with_no_client_auth();
        // Connections last long, and a resumed session could outlive its certificate.
        config.resumption = Resumption::disabled();
        Self(Arc::new(config))
    }

    /// A TLS connection to `host:port`, before its handshake.
    pub(crate) fn begin(&self, address: &str) -> Result<ClientConnection> {
        let host = host_of(address);
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| invalid(format_args!("{host:?} is not a valid TLS server name")))?;
        ClientConnection::new(self.0.clone(), name).map_err(invalid)
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has_identity = self.0.client_auth_cert_resolver.has_certs();
        f.debug_struct("Tls").field("has_identity", &has_identity).finish_non_exhaustive()
    }
}

/// The host without its port, and for IPv6 without its brackets and its zone.
fn host_of(address: &str) -> &str {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    let host = host.trim_matches(['[', ']']);
    host.split_once('%').map_or(host, |(host, _)| host)
}

fn invalid(reason: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_asked_to_name_the_bare_host() {
        let hosts = ["a.example:1", "10.0.0.1:1", "[::1]:1", "[fe80::1%eth0]:1"].map(host_of);
        assert_eq!(hosts, ["a.example", "10.0.0.1", "::1", "fe80::1"]);
    }
}
