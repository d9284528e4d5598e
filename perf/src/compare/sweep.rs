//! Finds the tuning with which Kafka does best on this machine.

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use skidway_test_kit::system::interrupt;

use super::throughput::{BULK, SMALL};
use super::tuning::Tuning;
use super::{Broker, Options, Workload};
use crate::report::{Metric, Report, Subject};

const SCORE: Metric = Metric::new("geometric mean", &[]);

/// Runs `small` and `bulk` on Kafka with each tuning, and notes the best for later comparisons.
pub fn sweep(options: &Options) -> Result<Report> {
    ensure!(
        options.workloads.is_empty()
            && options.only.is_none()
            && options.kafka_tuning.is_none()
            && options.kafka_jvm.is_none(),
        "a sweep chooses its own workloads, broker, tunings and JVM options"
    );
    let (results, mut summary) = (options.results_directory(), Report::default());
    let mut scores = Vec::new();
    for &tuning in Tuning::value_variants() {
        interrupt::check()?;
        let report = super::run(&Options {
            workloads: vec![Workload::Small, Workload::Bulk],
            only: Some(Broker::Kafka),
            kafka_tuning: Some(tuning),
            out: Some(results.join(tuning.to_string())),
            ..options.clone()
        })?;
        let conditions = report.conditions.iter();
        let new = Vec::from_iter(conditions.filter(|it| !summary.conditions.contains(it)).cloned());
        summary.conditions.extend(new);
        scores.extend(score(tuning, &report, options, &mut summary).map(|it| (it, tuning)));
        summary.failures.extend(report.failures.iter().map(|it| format!("{tuning}: {it}")));
        summary.save(&results)?;
    }
    interrupt::check()?;
    let best = scores.into_iter().max_by(|a, b| a.0.total_cmp(&b.0));
    let (_, best) = best.context("Kafka ran with no tuning")?;
    best.remember(&options.dir)?;
    summary.note(format!("comparisons in {:?} now use {best}", options.dir));
    summary.save(&results)?;
    Ok(summary)
}

/// The geometric mean of the figures on which Kafka is judged, unless any is missing.
fn score(tuning: Tuning, report: &Report, options: &Options, summary: &mut Report) -> Option<f64> {
    let mut logarithms = Vec::new();
    for (workload, benchmark) in [(Workload::Small, SMALL), (Workload::Bulk, BULK)] {
        for &tier in &options.tiers {
            let (case, metric) = (format!("{workload}, {tier}"), benchmark.headline(tier));
            let value = report.median(&case, metric, Subject::Kafka)?;
            let metric = Metric::new(metric.name, &[]);
            summary.add(&format!("{tuning}: {case}"), metric, Subject::Kafka, value);
            logarithms.push(value.ln());
        }
    }
    let mean = (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp();
    summary.add(&tuning.to_string(), SCORE, Subject::Kafka, mean);
    report.failures.is_empty().then_some(mean)
}
