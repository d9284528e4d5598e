//! The simulated host against the host contract, and the faults that only it can show.

mod contract;
mod disk;
mod network;
mod scheduler;
