//! What a key store or a trust store holds, whatever its format.

use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::{StoreError, jks, pem, pkcs12};

pub(crate) type Chain = Vec<CertificateDer<'static>>;
pub(crate) type Identity = (Chain, PrivateKeyDer<'static>);

/// The passwords of a store. An empty one means none.
#[derive(Clone, Copy, Default)]
pub struct Passwords<'a> {
    /// The password of a PKCS #12 or JKS store.
    pub store: &'a str,
    /// The password of the private key, if it differs from the store's.
    pub key: &'a str,
}

impl<'a> Passwords<'a> {
    pub(crate) fn of_key(self) -> &'a str {
        if self.key.is_empty() { self.store } else { self.key }
    }
}

/// As in Java, the format is decided by a file's first bytes, not by its name or its stated type.
enum Format {
    Pem,
    /// One certificate in DER.
    Certificate,
    Pkcs12,
    Jks,
}

fn format_of(file: &[u8]) -> Result<Format, StoreError> {
    Ok(match file {
        [0xfe, 0xed, 0xfe, 0xed, ..] => Format::Jks,
        [0xce, 0xce, 0xce, 0xce, ..] => return Err(StoreError::Jceks),
        [0x30, 0x80..=0x84, ..] if x509_parser::parse_x509_certificate(file).is_ok() => {
            Format::Certificate
        }
        [0x30, 0x80..=0x84, ..] => Format::Pkcs12,
        _ => Format::Pem,
    })
}

/// The certificates that a trust store trusts. There is at least one.
pub(crate) fn trusted(file: &[u8], password: &str) -> Result<Chain, StoreError> {
    let found = match format_of(file)? {
        Format::Pem => pem::certificates(file)?,
        Format::Certificate => vec![file.to_vec().into()],
        Format::Pkcs12 => pkcs12::trusted(file, password)?,
        Format::Jks => jks::trusted(file, password)?,
    };
    Some(found).filter(|it| !it.is_empty()).ok_or(StoreError::NoCertificate)
}

/// A certificate chain and its key. `key` is ignored if `file` is a PKCS #12 or JKS store.
pub(crate) fn identity(
    file: &[u8],
    key: &[u8],
    passwords: Passwords<'_>,
) -> Result<Identity, StoreError> {
    let chain = match format_of(file)? {
        Format::Pem => pem::certificates(file)?,
        Format::Certificate => vec![file.to_vec().into()],
        Format::Pkcs12 => return pkcs12::identity(file, passwords),
        Format::Jks => return jks::identity(file, passwords),
    };
    Ok((chain, pem::private_key(key, passwords.of_key())?))
}

/// The error for a wrong or empty `password`.
pub(crate) fn password_error(password: &str) -> StoreError {
    if password.is_empty() { StoreError::NoPassword } else { StoreError::WrongPassword }
}
