//! How busy the shards are, as far as it decides where connections go.
//!
//! A connection is cheapest on the shard that has its partitions. But the clients of one hot
//! partition would then all share one core for their sockets and TLS, beside idle ones.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use skidway_host::Instant;
use skidway_shard::ShardEnv;

/// Below this `cpu_percent` a shard takes more connections.
const HAS_ROOM: u64 = 70;
/// From this on it sends some back.
const OVERLOADED: u64 = 90;

pub(crate) struct ShardLoad {
    env: Rc<ShardEnv>,
    /// When it was last measured, and the thread's CPU time then.
    measured: Cell<(Instant, Duration)>,
    /// How many connections may leave before it is measured again.
    to_shed: Cell<u64>,
}

impl ShardLoad {
    pub(crate) fn new(env: Rc<ShardEnv>) -> Self {
        let measured = Cell::new((env.host.now(), env.host.clock.cpu_time()));
        Self { env, measured, to_shed: Cell::new(0) }
    }

    pub(crate) fn measure(&self) {
        let (now, cpu_time) = (self.env.host.now(), self.env.host.clock.cpu_time());
        let (then, before) = self.measured.replace((now, cpu_time));
        let percent = 100 * (cpu_time - before).as_micros() / (now - then).as_micros().max(1);
        let (metrics, percent) = (self.env.metrics(), percent.min(100) as u64);
        metrics.cpu_percent.set(percent);
        // A few at a time, since the effect shows only in the next measurement.
        let to_shed = if percent < OVERLOADED { 0 } else { metrics.connections.get().div_ceil(8) };
        self.to_shed.set(to_shed);
    }

    /// Whether the shard at `index` should be given another connection.
    pub(crate) fn has_room(&self, index: usize) -> bool {
        self.env.node.shards[index].metrics.cpu_percent.get() < HAS_ROOM
    }

    /// Whether a connection should leave this shard for the one at `index`, to relieve it.
    pub(crate) fn sheds_to(&self, index: usize) -> bool {
        let sheds = self.to_shed.get() > 0 && self.has_room(index);
        self.to_shed.update(|left| left - u64::from(sheds));
        sheds
    }
}
