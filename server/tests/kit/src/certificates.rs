//! Certificates, made afresh for each test. The keys are P-256, since Kafka reads no Ed25519 key.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::CertificateDer;

use crate::HANG_TIMEOUT;
use crate::client::{Transport, tls_config};

/// Signs certificates. All authorities have the same name, so only the signature tells them apart.
pub struct CertificateAuthority(CertifiedIssuer<'static, KeyPair>);

/// From 1990 to the end of 9999.
fn always() -> Range<SystemTime> {
    let after = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
    after(631_152_000)..after(253_402_214_400)
}

fn params(period: Range<SystemTime>, name: &str, hosts: Vec<String>) -> CertificateParams {
    let mut params = CertificateParams::new(hosts).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (period.start.into(), period.end.into());
    params
}

impl CertificateAuthority {
    /// An authority with a new key.
    #[expect(clippy::new_without_default, reason = "no two are the same")]
    pub fn new() -> Self {
        let mut params = params(always(), "authority", Vec::new());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// Its own certificate in PEM, for a trust store.
    pub fn certificate(&self) -> String {
        self.0.pem()
    }

    /// A private key and a certificate for `CN=name` at `ip`, in PEM.
    pub fn issue(&self, name: &str, ip: IpAddr) -> String {
        self.issue_for(always(), name, ip)
    }

    /// As [`issue`](Self::issue), but valid only during `period`.
    pub fn issue_for(&self, period: Range<SystemTime>, name: &str, ip: IpAddr) -> String {
        let key = KeyPair::generate().unwrap();
        let certificate = params(period, name, vec![ip.to_string()]).signed_by(&key, &self.0);
        key.serialize_pem() + &certificate.unwrap().pem()
    }

    /// Connects with TLS, trusting only this authority. `identity` is a key and a certificate in
    /// PEM, to show if the server asks.
    pub fn dial(&self, address: SocketAddr, identity: Option<&str>) -> Result<Transport> {
        let config = tls_config(self.roots(), identity.map(str::as_bytes))?;
        Transport::open(address, HANG_TIMEOUT)?.encrypt(config, address.ip().into())
    }

    /// Its own certificate, for [`tls_config`].
    pub fn roots(&self) -> Vec<CertificateDer<'static>> {
        vec![self.0.der().clone()]
    }
}
