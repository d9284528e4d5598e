//! Storage on the simulated host: stories for each promise, and a seeded model.

mod cache;
mod checkpoints;
mod compaction;
mod damage;
mod directory;
mod durability;
mod full_disk;
mod limits;
mod model;
mod moving;
mod node;
mod own_files;
mod pacing;
mod producers;
mod reading;
mod removal;
mod repair;
mod set_aside;
mod transactions;
mod workers;
