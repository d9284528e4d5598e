//! PKCS #12 stores, from keytool, OpenSSL and Windows.

use p12_keystore::error::Error;
use p12_keystore::{CertificateBag, Pkcs12Archive};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::store::{Chain, Identity, password_error};
use crate::{Passwords, StoreError};

fn open(file: &[u8], password: &str) -> Result<Pkcs12Archive, StoreError> {
    // One without a MAC or encryption, such as Java's own list of authorities, takes any password.
    Pkcs12Archive::from_pkcs12(file, password).map_err(|error| match error {
        Error::MacError(_) | Error::UnpadError | Error::Pkcs5Error(_) => password_error(password),
        _ => StoreError::RarePkcs12,
    })
}

fn der_of(bag: &CertificateBag) -> CertificateDer<'static> {
    bag.cert.as_der().to_vec().into()
}

/// As in Java, the authorities of a key are not trusted merely because they came with it.
pub(crate) fn trusted(file: &[u8], password: &str) -> Result<Chain, StoreError> {
    let Pkcs12Archive { keys, certs, .. } = open(file, password)?;
    let is_trusted =
        |it: &&CertificateBag| keys.is_empty() || it.trusted || it.local_key_id.is_some();
    Ok(certs.iter().filter(is_trusted).map(der_of).collect())
}

/// The first key.
pub(crate) fn identity(file: &[u8], passwords: Passwords<'_>) -> Result<Identity, StoreError> {
    let password = if passwords.store.is_empty() { passwords.key } else { passwords.store };
    let Pkcs12Archive { keys, mut certs, .. } = open(file, password)?;
    let key = keys.first().ok_or(StoreError::NoKey)?;
    let id = key.local_key_id.as_ref().map(AsRef::<[u8]>::as_ref);
    let own = certs.iter().position(|it| it.local_key_id.as_deref() == id);
    let (mut next, mut chain) = (Some(own.ok_or(StoreError::NoCertificate)?), Vec::new());
    while let Some(index) = next {
        let bag = certs.remove(index);
        chain.push(der_of(&bag));
        let issuer = Some(bag.cert.issuer()).filter(|it| *it != bag.cert.subject());
        next = certs.iter().position(|it| Some(it.cert.subject()) == issuer);
    }
    Ok((chain, PrivateKeyDer::Pkcs8(key.key.as_der().to_vec().into())))
}
