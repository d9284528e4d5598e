//! Whether the other side's certificate leads to one that is trusted.

use std::sync::LazyLock;
use std::time::Duration;

use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, TrustAnchor, UnixTime};
use rustls::{CertificateError, DistinguishedName};
use webpki::{EndEntityCert, KeyUsage};
use x509_parser::certificate::X509Certificate;
use x509_parser::parse_x509_certificate;
use x509_parser::time::ASN1Time;

use crate::error::{NOT_AN_AUTHORITY, from_webpki, rejection};
use crate::normalized::{NormalizedCert, Role, VerifyOriginal};
use crate::{StoreError, provider, store};

/// Each is compared with every other certificate, so the number in a handshake is limited.
const MAX_INTERMEDIATES: usize = 32;

pub(crate) static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| provider().signature_verification_algorithms);

/// The certificates of a trust store. As in Java, each is trusted itself, and an authority's
/// certificate also makes those that it has signed trusted. The default trusts nobody.
///
/// It is a `ServerCertVerifier`. A server uses [`ClientVerifier`](crate::ClientVerifier).
#[derive(Debug, Default)]
pub struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    pub(crate) subjects: Vec<DistinguishedName>,
    authorities: Vec<TrustAnchor<'static>>,
    /// The subjects of the certificates that are not authorities.
    other_subjects: Vec<Vec<u8>>,
}

/// Which end of a connection presents a certificate.
#[derive(Clone, Copy)]
pub(crate) enum End {
    Server,
    Client,
}

impl Trust {
    /// Reads PEM, PKCS #12, JKS, or one certificate in DER. An empty `password` is none.
    pub fn read(file: &[u8], password: &str) -> Result<Self, StoreError> {
        let mut trust = Self::default();
        for certificate in store::trusted(file, password)? {
            trust.add(certificate)?;
        }
        Ok(trust)
    }

    /// Adds a trusted certificate.
    pub fn add(&mut self, certificate: CertificateDer<'static>) -> Result<(), StoreError> {
        const MALFORMED: StoreError = StoreError::Malformed("X.509");
        let (_, parsed) = parse_x509_certificate(&certificate).or(Err(MALFORMED))?;
        let subject = parsed.subject().as_raw().to_vec();
        // Version 1 cannot mark an authority, so a self-signed certificate counts as one.
        if parsed.is_ca() || parsed.version().0 < 2 && parsed.subject() == parsed.issuer() {
            let authority = webpki::anchor_from_trusted_cert(&certificate).or(Err(MALFORMED))?;
            self.authorities.push(authority.to_owned());
        } else {
            self.other_subjects.push(subject.clone());
        }
        if parsed.subject().iter().next().is_some() {
            self.subjects.push(subject.into());
        }
        self.certificates.push(certificate);
        Ok(())
    }

    /// Checks everything but the certificate's names, and returns its normalized form.
    pub(crate) fn verify<'a>(
        &self,
        (presented, role): (&'a CertificateDer<'_>, Role),
        intermediates: &'a [CertificateDer<'_>],
        end: End,
        now: UnixTime,
    ) -> Result<CertificateDer<'a>, CertificateError> {
        let (_, parsed) =
            parse_x509_certificate(presented).or(Err(CertificateError::BadEncoding))?;
        let own = NormalizedCert::of(presented, role);
        if self.certificates.contains(presented) {
            return check_alone(&parsed, end, now).map(|()| own.der);
        }
        let authorities = intermediates.iter().take(MAX_INTERMEDIATES);
        let mut certs = vec![own];
        certs.extend(authorities.map(|it| NormalizedCert::of(it, Role::Authority)));
        match self.find_path(&certs, end, now) {
            Ok(()) => Ok(certs.swap_remove(0).der),
            Err(webpki::Error::UnknownIssuer)
                if self.other_subjects.iter().any(|it| it == parsed.issuer().as_raw())
                    && parsed.issuer() != parsed.subject() =>
            {
                Err(rejection(NOT_AN_AUTHORITY))
            }
            Err(error) => Err(from_webpki(error)),
        }
    }

    /// Finds a chain from the first of `certs`, through any of the others, to an authority.
    fn find_path(
        &self,
        certs: &[NormalizedCert<'_>],
        end: End,
        now: UnixTime,
    ) -> Result<(), webpki::Error> {
        let verify_original = |&algorithm| VerifyOriginal { algorithm, certs };
        let algorithms = Vec::from_iter(ALGORITHMS.all.iter().map(verify_original));
        let algorithms =
            Vec::from_iter(algorithms.iter().map(|it| it as &dyn SignatureVerificationAlgorithm));
        let intermediates = Vec::from_iter(certs[1..].iter().map(|it| it.der.clone()));
        let usage = match end {
            End::Server => KeyUsage::server_auth(),
            End::Client => KeyUsage::client_auth(),
        };
        let own = EndEntityCert::try_from(&certs[0].der)?;
        let roots = &self.authorities;
        own.verify_for_usage(&algorithms, roots, &intermediates, now, usage, None, None).map(drop)
    }
}

/// What is left to check of a certificate that is itself in the trust store.
fn check_alone(parsed: &X509Certificate, end: End, now: UnixTime) -> Result<(), CertificateError> {
    let unix = |time: ASN1Time| {
        UnixTime::since_unix_epoch(Duration::from_secs(time.timestamp().max(0) as u64))
    };
    let dates = parsed.validity();
    let (time, not_before, not_after) = (now, unix(dates.not_before), unix(dates.not_after));
    let usage = parsed.extended_key_usage().or(Err(CertificateError::BadEncoding))?;
    let is_for_this_end = usage.is_none_or(|usage| match end {
        End::Server => usage.value.any || usage.value.server_auth,
        End::Client => usage.value.any || usage.value.client_auth,
    });
    if time < not_before {
        Err(CertificateError::NotValidYetContext { time, not_before })
    } else if time > not_after {
        Err(CertificateError::ExpiredContext { time, not_after })
    } else if !is_for_this_end {
        Err(CertificateError::InvalidPurpose)
    } else {
        Ok(())
    }
}
