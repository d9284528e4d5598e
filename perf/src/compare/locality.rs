//! How much of what followers receive is appended without crossing to another shard.

use anyhow::{Result, ensure};

use super::throughput::SPREAD;
use super::trial::Trial;
use crate::load::Shape;
use crate::report::Metric;
use crate::report::Target::AtLeast;

const CASE: &str = "replication, three nodes of 8 shards";
const LOCAL: Metric = Metric::new("% appended on the shard that received it", &[AtLeast(90.0)]);

/// Every shard leads four partitions.
const PARTITIONS: usize = 96;
/// 30 MB/s. The share does not depend on the rate, and 24 shards may have to share two CPUs.
const SHAPE: Shape =
    Shape { producers: 4, partitions_per_producer: PARTITIONS, rate: Some(2000), ..SPREAD.shape };

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    let topic = trial.topic(PARTITIONS as i32);
    let mut generator = trial.generator(topic, SHAPE)?;
    trial.warm(|limit| generator.run(limit))?;
    let counters = || -> Result<_> {
        let forwarded = trial.counter("skidway_forwarded_replicated_bytes_total")?;
        Ok((forwarded, trial.counter("skidway_replicated_in_bytes_total")?))
    };
    for _ in 0..trial.options.repeats {
        let before = counters()?;
        generator.run(trial.options.limit())?;
        let after = counters()?;
        let (forwarded, appended) = (after.0 - before.0, after.1 - before.1);
        ensure!(appended > 0.0, "no follower appended anything");
        trial.record(CASE, LOCAL, 100.0 * (1.0 - forwarded / appended));
    }
    generator.verify()
}
