//! TLS for the broker and the client: keys, certificates and encryption. None of it does I/O.
//!
//! Read [`read_identity`] for the certificate that one side presents, and [`Trust`] for how the
//! other side checks it. Both take PEM, PKCS #12 and JKS, as Kafka does. [`TlsPump`] moves a
//! connection's bytes through rustls.

mod der;
mod encrypted_key;
mod error;
mod identity;
mod jks;
mod normalized;
mod pem;
mod pkcs12;
mod pump;
mod store;
mod trust;
mod verifier;

use std::sync::Arc;

pub use error::{StoreError, describe_certificate_error};
pub use identity::read_identity;
pub use pump::{IdleBuffer, TlsPump};
use rustls::crypto::CryptoProvider;
pub use store::Passwords;
pub use trust::Trust;
pub use verifier::ClientVerifier;

/// The cryptography that every connection uses.
pub fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "the other provider needs cmake to build")]
    Arc::new(rustls::crypto::ring::default_provider())
}
