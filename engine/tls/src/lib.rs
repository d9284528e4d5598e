//! Keys and certificates as Kafka's users have them, for the broker and the client alike. No I/O.
//!
//! Read [`read_identity`] for what one side shows, and [`Trust`] for how the other checks it. Both
//! take PEM, PKCS #12 and JKS.

mod der;
mod encrypted_key;
mod error;
mod identity;
mod jks;
mod pem;
mod pkcs12;
mod stand_in;
mod store;
mod trust;
mod verifier;

use std::sync::Arc;

pub use error::{StoreError, in_words};
pub use identity::read_identity;
use rustls::crypto::CryptoProvider;
pub use store::Passwords;
pub use trust::Trust;
pub use verifier::ClientVerifier;

/// The cryptography that every connection uses.
pub fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "the other provider needs cmake to build")]
    Arc::new(rustls::crypto::ring::default_provider())
}
