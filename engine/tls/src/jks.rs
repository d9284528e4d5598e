//! Java's older key store.

use jks::common::{TRUSTED_CERT_TAG, WHITENER_MESSAGE};
use jks::decoder::Decoder;
use jks::{Entry, KeyStoreError};
use rustls::pki_types::PrivateKeyDer;
use sha1::{Digest, Sha1};

use crate::store::{Chain, Identity, password_error};
use crate::{Passwords, StoreError};

const MALFORMED: StoreError = StoreError::Malformed("JKS");

/// A password in the encoding that Java hashes.
fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

/// The decoder trusts a key entry's lengths, so that is read only from a file whose digest is right.
/// As in Java, trusted certificates can be read without the password.
fn entries(file: &[u8], password: &str) -> Result<Vec<Entry>, StoreError> {
    let (mut body, digest) = file.split_last_chunk::<20>().ok_or(MALFORMED)?;
    let salted = Sha1::new_with_prefix(utf16(password)).chain_update(WHITENER_MESSAGE);
    let digest_matches = salted.chain_update(body).finalize()[..] == *digest;
    if !digest_matches && !password.is_empty() {
        return Err(StoreError::WrongPassword);
    }
    let mut header = Decoder::new(&mut body);
    let [_magic, version, count] = [(); 3].map(|()| header.read_u32().or(Err(MALFORMED)));
    let read = |_| {
        if !digest_matches && !body.starts_with(&TRUSTED_CERT_TAG.to_be_bytes()) {
            return Err(password_error(password));
        }
        let (_alias, entry) = Decoder::new(&mut body).read_entry(version?).or(Err(MALFORMED))?;
        Ok(entry)
    };
    (0..count?).map(read).collect()
}

/// As in Java, a key's own certificate is trusted too.
pub(crate) fn trusted(file: &[u8], password: &str) -> Result<Chain, StoreError> {
    let certificate = |entry| match entry {
        Entry::TrustedCertificate(entry) => Some(entry.certificate),
        Entry::PrivateKey(entry) => entry.certificate_chain.into_iter().next(),
    };
    let found = entries(file, password)?.into_iter().filter_map(certificate);
    Ok(found.map(|it| it.content.into()).collect())
}

/// The first key.
pub(crate) fn identity(file: &[u8], passwords: Passwords<'_>) -> Result<Identity, StoreError> {
    let key_entry = |entry| match entry {
        Entry::PrivateKey(entry) => Some(entry),
        Entry::TrustedCertificate(_) => None,
    };
    let mut entries = entries(file, passwords.store)?.into_iter();
    let entry = entries.find_map(key_entry).ok_or(StoreError::NoKey)?;
    let password = utf16(passwords.of_key());
    let key = jks::keyprotector::decrypt(&entry.private_key, &password, <[u8]>::to_vec);
    let key = key.map_err(|error| match error {
        KeyStoreError::InvalidDigest if passwords.key.is_empty() => StoreError::NoKeyPassword,
        KeyStoreError::InvalidDigest => StoreError::WrongKeyPassword,
        _ => MALFORMED,
    })?;
    let chain = entry.certificate_chain.into_iter().map(|it| it.content.into());
    Ok((chain.collect(), PrivateKeyDer::Pkcs8(key.into())))
}
