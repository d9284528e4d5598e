//! Principals and permissions. None of it does I/O or generates random numbers.
//!
//! Read [`Principal`] first. A client's certificate becomes one through [`subject_of`] and
//! [`PrincipalRules`], and its password through a [`Mechanism`]. The mechanisms live in the
//! protocol crate, because the client library needs them too. [`acl`] is Kafka's model of
//! permissions.

pub mod acl;
mod certificate;
mod principal;

pub use certificate::{Validity, subject_of, validity_of};
pub use principal::{Principal, PrincipalRules};
pub use skidway_protocol::sasl::{LoginError, Mechanism, Plain, Secret, scram};
