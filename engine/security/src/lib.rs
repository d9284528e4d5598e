//! Who someone is, and what they may do. None of it does I/O or draws a random number.
//!
//! Read [`Mechanism`] first, then [`scram`], which has both sides of a login. A client's certificate
//! becomes a [`Principal`] through [`subject_of`] and [`PrincipalRules`]. [`acl`] is Kafka's model
//! of permissions.

pub mod acl;
mod certificate;
mod principal;
mod sasl;
pub mod scram;
mod secret;

pub use certificate::subject_of;
pub use principal::{Principal, PrincipalRules};
pub use sasl::{LoginError, Mechanism, Plain};
pub use secret::Secret;
