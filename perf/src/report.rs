//! Figures and their targets, shown as a table, as JSON and as plots.

mod axis_range;
mod chart;
mod row;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use serde::Serialize;

pub use chart::Axis;
use chart::{Chart, percentiles};
use row::Row;
pub use row::{Metric, Target};

/// What was measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    /// This project's broker.
    Skidway,
    /// The same on its portable back end.
    Portable,
    /// Another build of it.
    Baseline,
    /// The reference broker.
    Kafka,
    /// A cluster of any broker, which somebody else runs.
    Cluster,
    /// The bare disk.
    Fio,
    /// The bare disk, under an open-loop load.
    Disk,
    /// The bare network.
    Loopback,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Skidway => "Skidway",
            Self::Portable => "Portable",
            Self::Baseline => "Baseline",
            Self::Kafka => "Kafka",
            Self::Cluster => "Cluster",
            Self::Fio => "fio",
            Self::Disk => "disk",
            Self::Loopback => "loopback",
        })
    }
}

/// What kept a run from going faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bottleneck {
    /// The broker's CPUs were busy.
    Broker,
    /// The load's CPU was busy.
    Generator,
    /// Neither was, so they were waiting for the disk.
    Disk,
    /// Neither was, but other processes had the CPUs.
    Others,
}

impl fmt::Display for Bottleneck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Broker => "its CPU",
            Self::Generator => "generator",
            Self::Disk => "disk",
            Self::Others => "other processes",
        })
    }
}

/// The results of a comparison. It displays as Markdown and serializes as JSON.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// The machine, versions and settings.
    pub conditions: Vec<String>,
    rows: Vec<Row>,
    /// By case: all that held a broker back in any run.
    bottlenecks: BTreeMap<String, BTreeMap<Subject, BTreeSet<Bottleneck>>>,
    charts: Vec<Chart>,
    /// Reasons to doubt a figure.
    notes: Vec<String>,
    /// Workloads that did not finish, and why.
    pub failures: Vec<String>,
}

impl Report {
    /// Adds one run's value of a figure.
    pub fn add(&mut self, case: &str, metric: Metric, subject: Subject, value: f64) {
        let index = self.rows.iter().position(|row| row.is(case, metric));
        let index = index.unwrap_or_else(|| {
            let last_of_case = self.rows.iter().rposition(|row| row.case == case);
            let index = last_of_case.map_or(self.rows.len(), |last| last + 1);
            self.rows.insert(index, Row::new(case, metric));
            index
        });
        self.rows[index].add(subject, value);
    }

    /// The median of a figure's runs so far.
    pub fn median(&self, case: &str, metric: Metric, subject: Subject) -> Option<f64> {
        let row = self.rows.iter().find(|row| row.is(case, metric));
        row?.median(subject)
    }

    /// Says what held one run back.
    pub fn blame(&mut self, case: &str, subject: Subject, bottleneck: Bottleneck) {
        let of_case = self.bottlenecks.entry(case.into()).or_default();
        of_case.entry(subject).or_default().insert(bottleneck);
    }

    /// Adds a point to a subject's line in a chart of `quantity` along `axis`.
    pub fn plot(
        &mut self,
        case: &str,
        (quantity, axis): (&'static str, Axis),
        subject: Subject,
        point: (f64, f64),
    ) {
        let is_it = |it: &Chart| it.case == case && (it.quantity, it.axis) == (quantity, axis);
        let index = self.charts.iter().position(is_it).unwrap_or_else(|| {
            self.charts.push(Chart::new(case, quantity, axis));
            self.charts.len() - 1
        });
        self.charts[index].add(subject, point);
    }

    /// Adds a subject's line to a chart of latency by percentile, if anything was timed.
    pub fn plot_percentiles(&mut self, case: &str, subject: Subject, latencies: &Histogram<u64>) {
        for point in percentiles(latencies).filter(|_| !latencies.is_empty()) {
            self.plot(case, ("ms", Axis::Percentile), subject, point);
        }
    }

    /// Adds a reason for doubt, unless it has been given.
    pub fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Creates a directory to [`save`](Self::save) in. One that holds earlier results is refused.
    pub fn prepare_directory(directory: &Path) -> Result<()> {
        fs::create_dir_all(directory).with_context(|| format!("creating {directory:?}"))?;
        ensure!(
            !directory.join("results.json").exists(),
            "{directory:?} holds results already; choose another --out"
        );
        Ok(())
    }

    /// Writes `results.md`, `results.json` and an SVG file for each chart, over any from before.
    pub fn save(&self, directory: &Path) -> Result<()> {
        let write = |name: &str, text: String| {
            // A crash then leaves the last whole file.
            let (unfinished, file) = (directory.join("unfinished"), directory.join(name));
            fs::write(&unfinished, text)
                .and_then(|()| fs::rename(&unfinished, &file))
                .with_context(|| format!("writing {file:?}"))
        };
        write("results.json", serde_json::to_string_pretty(self)?)?;
        write("results.md", format!("{self}\n"))?;
        self.charts.iter().try_for_each(|chart| write(&chart.file_name(), chart.to_svg()?))
    }
}

/// The middle value, or the mean of the middle two.
///
/// # Panics
/// If there are no values.
pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2].midpoint(sorted[(sorted.len() - 1) / 2])
}

/// The least and the greatest value.
pub fn range(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let widen = |(least, most): (f64, f64), value: f64| (least.min(value), most.max(value));
    values.into_iter().fold((f64::INFINITY, f64::NEG_INFINITY), widen)
}

/// About three significant digits, and all of the whole part.
pub fn round(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        1.0.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}
