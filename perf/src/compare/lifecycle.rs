//! What happens to records once they are written: compaction and deletion.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use skidway_test_kit::system::interrupt;

use super::cluster_setup::CLEANING_MEMORY_MIB;
use super::throughput::{BULK, WIDE};
use super::trial::Trial;
use crate::load::{Generator, KeyedLog, Limit, Shape, milliseconds_at};
use crate::report::Metric;
use crate::report::Target::AtMost;
use crate::system::{disk, usage};

const SETTLING: Duration = Duration::from_secs(5);
const QUIET: Duration = Duration::from_secs(10);

const BEFORE: Metric = Metric::new("produce p99 before, ms", &[]);
const MEANWHILE: Metric = Metric::new("produce p99 meanwhile, ms", &[]);

/// Flushed 4 KiB batches, well below what a broker can take.
const BYSTANDER: Shape =
    Shape { partitions_per_producer: 1, batches_per_request: 1, rate: Some(2000), ..WIDE.shape };

pub(super) fn compaction(trial: &mut Trial<'_>) -> Result<()> {
    const CASE: &str = "compaction";
    const TIME: Metric = Metric::new("s", &[]);
    const MEMORY: Metric = Metric::new("peak MiB resident", &[AtMost(CLEANING_MEMORY_MIB as f64)]);
    trial.record(CASE, Metric::new("keys", &[]), trial.options.keys.into());
    let mut probe = LatencyProbe::new(trial, CASE)?;
    for _ in 0..trial.options.repeats {
        let topic = trial.topic(1).set("segment.bytes", "134217728");
        let mut log = KeyedLog::write(&trial.admin, topic, trial.options.keys)?;
        let (admin, name) = (trial.admin.clone(), log.topic().name.clone());
        // The active segment is never compacted, so it must roll.
        admin.alter(&name, &[("segment.ms", "1000")])?;
        probe.measure_quiet(trial)?;
        interrupt::sleep(Duration::from_secs(1))?;
        log.append_spare_key()?;
        let policy = [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")];
        admin.alter(&name, &policy)?;
        let time = probe.measure_until(trial, || log.is_compacted())?;
        trial.record(CASE, TIME, time.as_secs_f64());
        log.verify_compacted()?;
        trial.delete(log.topic())?;
    }
    trial.record(CASE, MEMORY, usage::peak_mebibytes(trial.process_ids()[0])?);
    probe.finish(trial)
}

pub(super) fn deletion(trial: &mut Trial<'_>) -> Result<()> {
    const CASE: &str = "retention deleting 4 GB";
    const TIME: Metric = Metric::new("s", &[]);
    const BYTES: u64 = 4_000_000_000;
    let mut probe = LatencyProbe::new(trial, CASE)?;
    for _ in 0..trial.options.repeats {
        let topic = trial.topic(BULK.partitions);
        let mut backlog = trial.generator(topic, BULK.shape)?;
        backlog.run(Limit::writing(BYTES))?;
        probe.measure_quiet(trial)?;
        let data = trial.cluster.nodes[0].data_dir();
        // A little less than all of it, since the probe's own topic grows meanwhile.
        let goal = disk::space_free(&data)? + BYTES * 9 / 10;
        trial.admin.alter(&backlog.topic().name, &[("retention.ms", "1")])?;
        let time = probe.measure_until(trial, || Ok(disk::space_free(&data)? >= goal))?;
        trial.record(CASE, TIME, time.as_secs_f64());
        trial.delete(backlog.topic())?;
    }
    probe.finish(trial)
}

/// A steady load on a topic of its own, whose latency shows what background work costs others.
struct LatencyProbe {
    case: &'static str,
    generator: Generator,
}

impl LatencyProbe {
    fn new(trial: &mut Trial<'_>, case: &'static str) -> Result<Self> {
        let topic = trial.topic(BULK.partitions);
        Ok(Self { case, generator: trial.generator(topic, BYSTANDER)? })
    }

    fn measure_quiet(&mut self, trial: &mut Trial<'_>) -> Result<()> {
        // What was just written disturbs the disk for a while, which would improve the ratio.
        self.generator.run(Limit::lasting(SETTLING))?;
        let sample = trial.sample(self.case, |_| self.generator.run(Limit::lasting(QUIET)))?;
        trial.record(self.case, BEFORE, milliseconds_at(&sample.outcome.latency, 0.99));
        Ok(())
    }

    fn measure_until(
        &mut self,
        trial: &mut Trial<'_>,
        mut is_done: impl FnMut() -> Result<bool>,
    ) -> Result<Duration> {
        let (outcome, time) = self.generator.run_during(|| {
            let start = Instant::now();
            while !is_done()? {
                ensure!(start.elapsed().as_secs() < 300, "not done in five minutes");
                interrupt::sleep(Duration::from_millis(500))?;
            }
            Ok(start.elapsed())
        })?;
        trial.record(self.case, MEANWHILE, milliseconds_at(&outcome.latency, 0.99));
        Ok(time)
    }

    fn finish(self, trial: &mut Trial<'_>) -> Result<()> {
        const GROWTH: Metric = Metric::new("p99 meanwhile against before", &[AtMost(2.0)]);
        let growth = trial.median(self.case, MEANWHILE)? / trial.median(self.case, BEFORE)?;
        trial.record(self.case, GROWTH, growth);
        self.generator.verify()?;
        trial.delete(self.generator.topic())
    }
}
