//! Whom a client trusts, and the certificate that it shows.

use std::fmt;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::config::require;
use crate::pem::{certificates, private_key};
use crate::{Error, ErrorKind, Result};

/// The settings of TLS 1.2 and 1.3, for a builder's `tls`. It is cheap to clone.
///
/// A broker's certificate must lead to a trusted authority, and must list among its subject
/// alternative names the host or IP address at which it is dialled. Neither check can be turned off.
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
    /// Trusts the authorities whose certificates are in `pem`, and no others.
    pub fn trusting(pem: impl AsRef<[u8]>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        for certificate in certificates(pem.as_ref()).map_err(invalid)? {
            let added = roots.add(certificate);
            added.map_err(|cause| invalid(format_args!("a certificate is unusable: {cause}")))?;
        }
        Ok(Self::with_roots(roots))
    }

    /// Trusts the operating system's authorities, or those that the variables `SSL_CERT_FILE` and
    /// `SSL_CERT_DIR` name. It reads them now, which blocks for some milliseconds.
    pub fn trusting_system() -> Result<Self> {
        let (found, mut roots) = (
            rustls_native_certs::load_native_certs(),
            RootCertStore::empty(),
        );
        roots.add_parsable_certificates(found.certs);
        let cause = (found.errors.first()).map_or(String::new(), |cause| format!(": {cause}"));
        let complaint = format_args!("found no certificate authority on this system{cause}");
        require(!roots.is_empty(), complaint)?;
        Ok(Self::with_roots(roots))
    }

    /// For mutual TLS: shows the certificate that is first in `chain` to a broker that asks.
    ///
    /// Both are PEM, and may be the same text. The key is RSA, ECDSA or Ed25519, and not encrypted.
    pub fn identity(mut self, chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<Self> {
        let chain = certificates(chain.as_ref()).map_err(invalid)?;
        let key = private_key(key.as_ref()).map_err(invalid)?;
        let pair = CertifiedKey::from_der(chain, key, self.0.crypto_provider());
        let pair = pair.map_err(|cause| match cause {
            rustls::Error::InconsistentKeys(_) => {
                invalid("the first certificate is not the private key's")
            }
            cause => invalid(format_args!(
                "the certificate or its key is unusable: {cause}"
            )),
        })?;
        let resolver = Arc::new(SingleCertAndKey::from(pair));
        Arc::make_mut(&mut self.0).client_auth_cert_resolver = resolver;
        Ok(self)
    }

    fn with_roots(roots: RootCertStore) -> Self {
        #[allow(deprecated, reason = "the other provider needs cmake to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring has both versions")
            .with_root_certificates(roots)
            .with_no_client_auth();
        // Connections last long, and a resumed one would outlive its certificate.
        config.resumption = Resumption::disabled();
        Self(Arc::new(config))
    }

    /// The state of a connection to `host:port` whose handshake is yet to come.
    pub(crate) fn begin(&self, address: &str) -> Result<ClientConnection> {
        let host = host_of(address);
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| invalid(format_args!("no certificate can name the host {host:?}")))?;
        ClientConnection::new(self.0.clone(), name).map_err(invalid)
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has_identity = self.0.client_auth_cert_resolver.has_certs();
        (f.debug_struct("Tls").field("has_identity", &has_identity)).finish_non_exhaustive()
    }
}

/// Without its port, and for IPv6 without its brackets and its zone.
fn host_of(address: &str) -> &str {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    let host = host.trim_matches(['[', ']']);
    host.split_once('%').map_or(host, |(host, _)| host)
}

fn invalid(complaint: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, complaint)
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
