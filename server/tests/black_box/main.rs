//! The real binary, seen only through its ports, its log, its files and its exit status.
//!
//! [`skidway_test_kit::Node`] runs a process, and [`load::Load`] writes records that it can later
//! account for.

mod addresses;
mod backends;
mod bad_input;
mod cluster;
mod commands;
mod console;
mod container;
mod crash;
mod damage;
mod disks;
mod docs;
mod ephemeral;
mod files;
mod footprint;
mod http;
mod load;
mod logging;
mod migration;
mod monitoring;
mod operating;
mod resident;
mod routing;
mod security;
mod settings;
mod start_up;
