//! Simulated machines that run Skidway's engine on one real thread, from one seed.
//!
//! It implements every trait of `skidway-host`, and keeps their promises and no others. Time is
//! virtual: it jumps to the next event. Read [`Sim`] first, then [`SimMachine`], [`SimDisk`] and
//! [`SimNetwork`].
//!
//! ```
//! use std::path::Path;
//! use skidway_host::OpenMode;
//! use skidway_sim::{PowerLoss, Sim};
//!
//! let sim = Sim::new(7);
//! let machine = sim.machine("node");
//! let host = machine.host();
//! sim.block_on(host.disk.open(Path::new("/new"), OpenMode::Create)).unwrap();
//! machine.lose_power_with(PowerLoss::LoseAll);
//! assert_eq!(machine.disk().read("/new"), None, "its directory was never flushed");
//! ```

mod clock;
mod disk;
mod machine;
mod network;
mod notifier;
mod process;
mod sim;
mod tap;
mod thread;
mod world;

pub use disk::{DiskOperation, DiskSnapshot, DiskStats, Outage, PowerLoss, SimDisk};
pub use machine::SimMachine;
pub use network::SimNetwork;
pub use sim::Sim;
pub use tap::Tapped;
