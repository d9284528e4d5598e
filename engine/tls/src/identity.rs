//! The certificate that one side presents, and the key that it signs with.

use pkcs8::PrivateKeyInfoRef;
use pkcs8::der::{Decode, Tag};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::CertifiedKey;
use x509_parser::parse_x509_certificate;

use crate::{Passwords, StoreError, der, provider, store};

/// Reads the first key in the PKCS #12 or JKS store `file`, with its chain. If `file` is PEM
/// instead, `key` is the PEM key of its first certificate. Both may be the same text.
pub fn read_identity(
    file: &[u8],
    key: &[u8],
    passwords: Passwords<'_>,
) -> Result<CertifiedKey, StoreError> {
    let (chain, key) = store::identity(file, key, passwords)?;
    let first = chain.first().ok_or(StoreError::NoCertificate)?;
    let (_, parsed) = parse_x509_certificate(first).or(Err(StoreError::Malformed("X.509")))?;
    let (public, keys) = (parsed.public_key(), provider().key_provider);
    let completed = with_public_key(&key, &public.subject_public_key.data);
    let signer = keys.load_private_key(key);
    let signer = signer.or_else(|error| keys.load_private_key(completed.ok_or(error)?));
    let signer = signer.or(Err(StoreError::UnsupportedKey))?;
    if signer.public_key().is_none_or(|it| *it != *public.raw) {
        return Err(StoreError::Mismatch);
    }
    Ok(CertifiedKey::new(chain, signer))
}

/// Java stores an elliptic-curve key without its public half, which ring requires and checks.
fn with_public_key(key: &PrivateKeyDer<'_>, point: &[u8]) -> Option<PrivateKeyDer<'static>> {
    let info = PrivateKeyInfoRef::from_der(key.secret_der()).ok();
    let inner = info.as_ref().map_or(key.secret_der(), |it| it.private_key.as_bytes());
    let fields = der::elements(inner)?;
    // Older releases also leave out its leading zeros.
    let scalar = der::contents(fields.get(1)?)?;
    let padding = vec![0; (point.len() / 2).checked_sub(scalar.len())?];
    let public = der::encode(Tag::BitString, &[&[0], point].concat())?;
    let whole = der::sequence(&[
        fields[0].clone(),
        der::encode(Tag::OctetString, &[&padding, scalar].concat())?,
        der::encode(der::context(1, true), &public)?,
    ])?;
    Some(PrivateKeyDer::Sec1(whole.into()))
}
