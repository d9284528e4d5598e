//! Kafka's protocol, and the records that its requests leave in the internal topics.

mod apis;
pub(crate) mod broker;
mod conversations;
pub(crate) mod coordinator_records;
pub(crate) mod replies;
pub(crate) mod requests;
mod sample;
mod session;
