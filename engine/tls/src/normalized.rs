//! Certificates that Java accepts and webpki refuses, rewritten so that webpki can check them.
//!
//! webpki still builds the path and checks dates, constraints, usages and names, on the rewritten
//! certificate. That keeps the original's signature, which [`VerifyOriginal`] checks over the
//! original's bytes.

use pkcs8::der::Tag;
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, DnsName, InvalidSignature, SignatureVerificationAlgorithm,
};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::parse_x509_certificate;

use crate::der;

const VERSION_3: [u8; 5] = [0xa0, 3, 2, 1, 2];
const SUBJECT_ALT_NAME: [u8; 5] = [6, 3, 0x55, 0x1d, 0x11];

/// The serial number, the algorithm, the issuer, the dates, the subject and the key.
const REQUIRED_FIELDS: usize = 6;

/// The role in which a certificate is presented.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// A server that was dialled by name. If it has no DNS names, its common name counts as one.
    NamedServer,
    /// Any other server, or a client.
    EndEntity,
    /// An intermediate authority.
    Authority,
}

#[derive(Debug)]
pub(crate) struct NormalizedCert<'a> {
    pub(crate) der: CertificateDer<'a>,
    /// If it was rewritten: the part that a signature covers, as it is now and as it was.
    signed: Option<(Vec<u8>, Vec<u8>)>,
}

impl<'a> NormalizedCert<'a> {
    /// A certificate that needs no change, or cannot be parsed, is kept as it is.
    pub(crate) fn of(original: &'a CertificateDer<'_>, role: Role) -> Self {
        Self::rewritten(original, role)
            .unwrap_or(Self { der: CertificateDer::from(&original[..]), signed: None })
    }

    fn rewritten(original: &[u8], role: Role) -> Option<Self> {
        let (_, parsed) = parse_x509_certificate(original).ok()?;
        // Before version 3, a certificate cannot be marked as an authority, so it is not one.
        if role == Role::Authority && parsed.version().0 < 2 {
            return None;
        }
        let mut parts = der::elements(original)?;
        let old_fields = der::elements(parts.first()?)?;
        let has_version = old_fields.first()?[0] == VERSION_3[0];
        let required = old_fields[has_version.into()..].get(..REQUIRED_FIELDS)?;
        let mut fields = [&[VERSION_3.to_vec()], required].concat();
        let extensions = extensions(&parsed, old_fields.last()?, role)?;
        if !extensions.is_empty() {
            fields.push(der::encode(der::context(3, true), &der::sequence(&extensions)?)?);
        }
        let signed = der::sequence(&fields).filter(|it| *it != parts[0])?;
        let was_signed = std::mem::replace(&mut parts[0], signed.clone());
        Some(Self { der: der::sequence(&parts)?.into(), signed: Some((signed, was_signed)) })
    }
}

/// The encoded extensions to keep. The original's are in `last_field`, if it has any.
fn extensions(parsed: &X509Certificate, last_field: &[u8], role: Role) -> Option<Vec<Vec<u8>>> {
    let encoded = match parsed.extensions() {
        [] => Vec::new(),
        _ => der::elements(der::contents(last_field)?)?,
    };
    if encoded.len() != parsed.extensions().len() {
        return None;
    }
    let may_sign = parsed.key_usage().ok()?.is_none_or(|it| it.value.digital_signature());
    let host = (role == Role::NamedServer).then(|| host_in_common_name(parsed)).flatten();
    let (mut kept, mut names) = (Vec::new(), Vec::new());
    for (extension, encoded) in parsed.extensions().iter().zip(encoded) {
        match extension.parsed_extension() {
            // `openssl req -x509` marks every certificate as an authority's.
            ParsedExtension::BasicConstraints(it)
                if it.ca && role != Role::Authority && may_sign => {}
            ParsedExtension::ExtendedKeyUsage(usage) if usage.any => {}
            // No policy is required here, so any policy is acceptable.
            ParsedExtension::CertificatePolicies(_) if extension.critical => {}
            ParsedExtension::SubjectAlternativeName(_) if host.is_some() => {
                names = der::elements(extension.value)?;
            }
            _ => kept.push(encoded),
        }
    }
    if let Some(host) = host {
        names.push(der::encode(der::context(2, false), host.as_bytes())?);
        let value = der::encode(Tag::OctetString, &der::sequence(&names)?)?;
        kept.push(der::sequence(&[SUBJECT_ALT_NAME.to_vec(), value])?);
    }
    Some(kept)
}

/// As in Java: the last common name, if it is a host's and the certificate lists no DNS name.
fn host_in_common_name<'a>(parsed: &'a X509Certificate) -> Option<&'a str> {
    let listed = parsed.subject_alternative_name().ok()?;
    let mut listed = listed.iter().flat_map(|it| &it.value.general_names);
    if listed.any(|it| matches!(it, GeneralName::DNSName(_) | GeneralName::Invalid(..))) {
        return None;
    }
    let name = parsed.subject().iter_common_name().last()?.as_str().ok()?;
    DnsName::try_from(name.strip_prefix("*.").unwrap_or(name)).ok()?;
    Some(name)
}

/// An algorithm that checks a rewritten certificate's signature over the original's bytes.
#[derive(Debug)]
pub(crate) struct VerifyOriginal<'a> {
    pub(crate) algorithm: &'a dyn SignatureVerificationAlgorithm,
    pub(crate) certs: &'a [NormalizedCert<'a>],
}

impl SignatureVerificationAlgorithm for VerifyOriginal<'_> {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        // Two originals may be rewritten to the same bytes. The signature must be valid for each.
        let rewritten = self.certs.iter().filter_map(|it| it.signed.as_ref());
        let mut originals = rewritten.filter(|(now, _)| now == message).peekable();
        let verify = |signed: &[u8]| self.algorithm.verify_signature(public_key, signed, signature);
        if originals.peek().is_none() {
            return verify(message);
        }
        originals.try_for_each(|(_, original)| verify(original))
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}
