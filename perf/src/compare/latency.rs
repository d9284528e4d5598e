//! From when a record was due to be sent until a consumer has it, under open-loop load.

use anyhow::{Context, Result};
use hdrhistogram::Histogram;

use super::Tier;
use super::benchmark::{Benchmark, Case, Runner};
use super::comparison::Comparison;
use super::trial::Trial;
use crate::load::{Generator, Outcome, Shape, bare_disk_latency, histogram, milliseconds_at};
use crate::report::Subject::{Baseline, Disk, Kafka, Skidway};
use crate::report::Target::AtMostTimes;
use crate::report::{Axis, Metric, Target};

const PARTITIONS: i32 = 16;

/// As producers with `linger.ms=0` send: a 1 KiB record as soon as it is there.
const SHAPE: Shape = Shape { records_per_batch: 1, consumers: 1, ..Shape::BULK };

const TOP_RATE: Metric = Metric::new("top rate, records/s", &[]);
const RATE: Metric = Metric::new("records/s offered", &[]);
const AGAINST_LOAD: (&str, Axis) = ("p99, ms", Axis::Load);

/// The other points of the plot against load, as shares of Kafka's top rate. A faster broker goes
/// on with those shares of its own.
const LOADS: [f64; 4] = [0.1, 0.25, 0.75, 0.9];

fn figures(tier: Tier) -> [(f64, Metric); 4] {
    const HALF: &[Target] = &[AtMostTimes(0.5, Kafka)];
    const THIRD: &[Target] = &[AtMostTimes(1.0 / 3.0, Kafka)];
    const FIFTH: &[Target] = &[AtMostTimes(0.2, Kafka)];
    let (p99, p999) = match tier {
        Tier::Flushed => (THIRD, FIFTH),
        Tier::Cached => (HALF, HALF),
    };
    [
        (0.5, Metric::new("p50, ms", &[])),
        (0.99, Metric::new("p99, ms", p99)),
        (0.999, Metric::new("p99.9, ms", p999)),
        (0.9999, Metric::new("p99.99, ms", &[])),
    ]
}

pub(super) struct Latency;

impl Benchmark for Latency {
    fn prepare(&self, trial: &mut Trial<'_>, case: &Case) -> Result<Box<dyn Runner>> {
        let topic = trial.topic_in(case.tier, PARTITIONS);
        let mut generator = trial.generator(topic, SHAPE)?;
        trial.warm(|limit| generator.run(limit))?;
        for _ in 0..trial.options.repeats {
            let sample = trial.sample(&case.name, |limit| generator.run(limit))?;
            let consumed = sample.outcome.consumed;
            let records = consumed.bytes as f64 / SHAPE.batch_bytes() as f64;
            trial.record(&case.name, TOP_RATE, records / consumed.elapsed.as_secs_f64());
            trial.blame(&case.name, &sample.loaded);
        }
        // A broker that waits between requests takes other paths than a busy one.
        generator.set_rate(Some(offered_rate(trial, case)?));
        trial.warm(|limit| generator.run(limit))?;
        let all_runs = histogram();
        Ok(Box::new(Timing { generator, all_runs }))
    }

    /// Shows how much of the tail is the machine's, for a broker that writes before it acknowledges.
    fn probe(&self, comparison: &Comparison<'_>, case: &Case) -> Result<()> {
        let Some(rate) = comparison.report().median(&case.name, RATE, Skidway) else {
            return Ok(());
        };
        let (options, is_flushed) = (comparison.options, case.tier == Tier::Flushed);
        let length = options.latency_limit().duration;
        let latency = bare_disk_latency(&options.dir, is_flushed, rate as u32, length)?;
        for (quantile, metric) in figures(case.tier) {
            comparison.record(&case.name, metric, Disk, milliseconds_at(&latency, quantile));
        }
        Ok(())
    }
}

/// Kafka's top rate and the broker's own. Without Kafka, the baseline's or its own stands in.
fn top_rates(trial: &Trial<'_>, case: &Case) -> Result<(f64, f64)> {
    let of = |subject| trial.comparison.report().median(&case.name, TOP_RATE, subject);
    let own = of(trial.subject).context("no top rate was measured")?;
    Ok((of(Kafka).or(of(Baseline)).unwrap_or(own), own))
}

fn offered_rate(trial: &Trial<'_>, case: &Case) -> Result<u32> {
    let (reference, _) = top_rates(trial, case)?;
    Ok(trial.options.latency_rate.unwrap_or((reference / 2.0) as u32))
}

struct Timing {
    generator: Generator,
    all_runs: Histogram<u64>,
}

impl Runner for Timing {
    fn run(&mut self, trial: &mut Trial<'_>, case: &Case) -> Result<()> {
        let (rate, limit) = (offered_rate(trial, case)?, trial.options.latency_limit());
        self.generator.set_rate(Some(rate));
        let outcome = trial.sample(&case.name, |_| self.generator.run(limit))?.outcome;
        trial.record(&case.name, RATE, rate.into());
        for (quantile, metric) in figures(case.tier) {
            trial.record(&case.name, metric, milliseconds_at(&outcome.consumed.latency, quantile));
        }
        note_doubts(trial, &case.name, &outcome);
        self.all_runs += outcome.consumed.latency;
        Ok(())
    }

    fn finish(&mut self, trial: &mut Trial<'_>, case: &Case) -> Result<()> {
        let plot =
            |point| trial.comparison.report().plot(&case.name, AGAINST_LOAD, trial.subject, point);
        trial.comparison.report().plot_percentiles(&case.name, trial.subject, &self.all_runs);
        let offered = offered_rate(trial, case)?.into();
        plot((offered, milliseconds_at(&self.all_runs, 0.99)));
        let (reference, own) = top_rates(trial, case)?;
        let shared = LOADS.map(|share| share * reference).into_iter();
        let beyond = LOADS.map(|share| share * own).into_iter();
        for rate in shared.filter(|it| *it < own).chain(beyond.filter(|it| *it > reference)) {
            self.generator.set_rate(Some(rate as u32));
            let sample = trial.meter(|| self.generator.run(trial.options.limit()))?;
            let p99 = milliseconds_at(&sample.outcome.consumed.latency, 0.99);
            plot((rate.floor(), p99));
        }
        self.generator.verify()
    }
}

fn note_doubts(trial: &Trial<'_>, case: &str, outcome: &Outcome) {
    let latency = &outcome.consumed.latency;
    if latency.len() < 10_000 {
        trial.note(case, "a run had under 10,000 records, so its p99.99 is its slowest");
    }
    for (quantile, name) in [(0.99, "p99"), (0.999, "p99.9")] {
        if outcome.lateness.value_at_quantile(quantile) > latency.value_at_quantile(quantile) / 2 {
            trial.note(case, &format!("the generator's own delay was over half of a run's {name}"));
        }
    }
}
