//! Stories of whole clusters, one subject a file, and a few seeds of the simulator.

mod damage;
mod growth;
mod healing;
mod no_majority;
mod promises;
mod seeds;
mod zero_copy;

use skidway_simulator::TopicPartition;

const ORDERS: TopicPartition<'_> = ("orders", 0);
