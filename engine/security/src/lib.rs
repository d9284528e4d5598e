//! Who someone is, and what they may do. None of it does I/O or draws a random number.
//!
//! Read [`Principal`] first. A client's certificate becomes one through [`subject_of`] and
//! [`PrincipalRules`], and its password through a [`Mechanism`]; the client library needs those too,
//! so they are the protocol crate's. [`acl`] is Kafka's model of permissions.

pub mod acl;
mod certificate;
mod principal;

pub use certificate::{Validity, subject_of, validity_of};
pub use principal::{Principal, PrincipalRules};
pub use skidway_protocol::sasl::{LoginError, Mechanism, Plain, Secret, scram};
