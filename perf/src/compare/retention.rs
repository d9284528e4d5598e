//! Whether a node stays as fast and as small while retention deletes as much as is written.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use skidway_test_kit::client::Topic;
use skidway_test_kit::system::interrupt;

use super::Tier;
use super::backlog::BYSTANDER;
use super::throughput::BULK;
use super::trial::Trial;
use crate::load::{Generator, Outcome, Shape, milliseconds_at};
use crate::report::Target::AtMost;
use crate::report::{Axis, Metric, median, range};
use crate::system::{disk, usage};

/// A minute each, at the usual length.
const WINDOWS: u32 = 20;
/// Differences within this share are noise even if the windows happen to agree more closely.
const LEAST_NOISE: f64 = 0.05;
/// The workload fails rather than fill the disk.
const SPARE_DISK: u64 = 5_000_000_000;

/// Something that should stay flat.
struct Gauge {
    metric: Metric,
    drift: Metric,
    /// 1 if more is worse, and -1 if less is.
    worse: f64,
}

const fn gauge(name: &'static str, drift: &'static str, worse: f64) -> Gauge {
    Gauge { metric: Metric::new(name, &[]), drift: Metric::new(drift, &[AtMost(1.0)]), worse }
}

const GAUGES: [Gauge; 4] = [
    gauge("MB/s", "loss of throughput, in units of noise", -1.0),
    gauge("produce p99, ms", "rise of p99, in units of noise", 1.0),
    gauge("MB resident", "rise of memory, in units of noise", 1.0),
    gauge("GB on disk", "rise of disk use, in units of noise", 1.0),
];

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    trial.options.tiers.iter().try_for_each(|&tier| run_in(trial, tier))
}

fn run_in(trial: &mut Trial<'_>, tier: Tier) -> Result<()> {
    let (case, options) = (format!("retention, {tier}"), trial.options);
    let batches =
        |megabytes: u32| (f64::from(megabytes) * 1e6 / Shape::BULK.batch_bytes() as f64) as u32;
    let shape = Shape { rate: options.retention_rate.map(batches), ..Shape::BULK };
    let (flooded, watched) =
        (trimmed_topic(trial, tier, 128 << 20), trimmed_topic(trial, tier, 8 << 20));
    let mut flood = trial.generator(flooded, shape)?;
    // The bulk load waits for the broker, so only a paced load beside it shows true latency.
    let mut bystander = trial.generator(watched, BYSTANDER)?;
    trial.ready_page_cache()?;
    let (length, free) =
        (options.retention_seconds / WINDOWS, disk::space_free(trial.directory())?);
    let mut history = GAUGES.map(|_| Vec::new());
    for window in 1..=WINDOWS {
        let (flooded, watched) = run_window(trial, &mut flood, &mut bystander, length)?;
        let values = [
            flooded.megabytes_a_second(),
            milliseconds_at(&watched.latency, 0.99),
            usage::resident_memory(trial.process_ids()[0])? as f64 / 1e6,
            free.saturating_sub(disk::space_free(trial.directory())?) as f64 / 1e9,
        ];
        let minute = (length * window).as_secs_f64() / 60.0;
        for ((gauge, history), value) in GAUGES.iter().zip(&mut history).zip(values) {
            trial.record(&case, gauge.metric, value);
            let chart = (gauge.metric.name, Axis::Minute);
            trial.comparison.report().plot(&case, chart, trial.subject, (minute, value));
            history.push(value);
        }
        trial.comparison.save();
    }
    for (gauge, history) in GAUGES.iter().zip(history) {
        trial.record(&case, gauge.drift, gauge.worse * drift(&history));
    }
    let starts = trial.admin.start_offsets(flood.topic())?;
    if starts.values().any(|start| start.0 == 0) {
        trial.note(&case, "too little was written for retention to delete from every partition");
    }
    flood.verify()?;
    bystander.verify()?;
    trial.delete_all()
}

/// Each partition keeps two segments.
fn trimmed_topic(trial: &mut Trial<'_>, tier: Tier, segment: u64) -> Topic {
    trial
        .topic_in(tier, BULK.partitions)
        .set("segment.bytes", &segment.to_string())
        .set("retention.bytes", &(2 * segment).to_string())
}

fn run_window(
    trial: &Trial<'_>,
    flood: &mut Generator,
    bystander: &mut Generator,
    length: Duration,
) -> Result<(Outcome, Outcome)> {
    let watch_disk = || {
        let end = Instant::now() + length;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            let free = disk::space_free(trial.directory())?;
            ensure!(
                free > SPARE_DISK,
                "the disk is nearly full: it is too small, or deletion falls behind"
            );
            interrupt::sleep(left.min(Duration::from_millis(200)))?;
        }
        Ok(())
    };
    let (flooded, (watched, ())) = flood.run_during(|| bystander.run_during(watch_disk))?;
    Ok((flooded, watched))
}

/// How far the median of the last third lies above that of the first, in units of the first's
/// range. The first window is left out, since logs and caches are still filling.
fn drift(history: &[f64]) -> f64 {
    let third = history.len() / 3;
    let (early, late) = (&history[1..=third], &history[history.len() - third..]);
    let (least, most) = range(early.iter().copied());
    let noise = (most - least).max(LEAST_NOISE * median(early));
    (median(late) - median(early)) / noise.max(f64::MIN_POSITIVE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steady_growth_is_drift_but_a_first_fill_and_jitter_are_not() {
        let drift_of =
            |value: fn(u32) -> u32| drift(&Vec::from_iter((0..WINDOWS).map(|it| value(it).into())));
        assert!(drift_of(|minute| 100 + minute) > 1.0);
        assert!(drift_of(|minute| 100 - minute) < -1.0);
        assert_eq!(drift_of(|minute| 100 * minute.min(1)), 0.0);
        assert!(drift_of(|minute| 100 + minute * 7 % 20).abs() < 1.0);
    }
}
