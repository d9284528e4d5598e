//! The controller quorum, which decides every change to the metadata.
//!
//! Read [`ControllerHandle`] first: a node's part in the quorum, and the only part that does I/O.
//! It drives [`raft`], which orders the metadata log, and [`Controller`], which turns brokers'
//! requests and the passing of time into records. [`admin`] holds the changes that operators ask
//! for, and [`api`] reads them from Kafka's requests.

pub mod admin;
pub mod api;
mod driver;
pub mod raft;
mod rules;

pub use driver::{
    ChangeVoterError, Config, Contact, ControllerError, ControllerHandle, Counters,
    ExaminedMetadata, FatalError, Hooks, Job, JobResult, Recovery, RecoveryError, StartError,
    examine,
};
pub use rules::{BalancerCounters, Controller};
