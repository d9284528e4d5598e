//! Whole quorums on the simulated host, with a stand-in for the broker.

mod alone;
mod brokers;
mod chaos;
mod cluster;
mod failover;
mod forming;
mod recovery;
mod snapshots;
mod transport;
mod trust;
mod voters;
