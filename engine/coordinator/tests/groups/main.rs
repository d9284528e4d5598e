//! Stories and seeded properties of the coordinator, told through its public API.

mod bench;
mod classic;
mod consumer;
mod offsets;
mod permissions;
mod properties;
mod rebalances;
mod records;
mod transactions;
