//! Figures, their targets, and the table that shows them.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

/// What was measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    /// This project's broker.
    Skidway,
    /// The reference broker.
    Kafka,
    /// The bare disk.
    Fio,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Skidway => "Skidway",
            Self::Kafka => "Kafka",
            Self::Fio => "fio",
        })
    }
}

/// A bound on Skidway's median.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// At least this multiple of another's median.
    AtLeastTimes(f64, Subject),
    /// At most this multiple of another's median.
    AtMostTimes(f64, Subject),
    /// At most this value.
    AtMost(f64),
}

/// Names a figure, and says what it should be.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Metric {
    /// The name, with its unit.
    pub name: &'static str,
    /// What Skidway should reach.
    pub targets: &'static [Target],
}

impl Metric {
    /// A metric with these targets.
    pub const fn new(name: &'static str, targets: &'static [Target]) -> Self {
        Self { name, targets }
    }
}

/// The results of a comparison. It displays as Markdown and serializes as JSON.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// The machine, versions and settings.
    pub conditions: Vec<String>,
    rows: Vec<Row>,
    /// Reasons to doubt a figure.
    pub notes: Vec<String>,
    /// Workloads that did not finish, and why.
    pub failures: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Row {
    case: String,
    metric: Metric,
    samples: BTreeMap<Subject, Vec<f64>>,
}

impl Report {
    /// Adds one run's value of a figure.
    pub fn add(&mut self, case: &str, metric: Metric, subject: Subject, value: f64) {
        let is_it = |row: &Row| row.case == case && row.metric.name == metric.name;
        let index = self.rows.iter().position(is_it).unwrap_or_else(|| {
            self.rows.push(Row {
                case: case.into(),
                metric,
                samples: BTreeMap::new(),
            });
            self.rows.len() - 1
        });
        let samples = self.rows[index].samples.entry(subject).or_default();
        samples.push(value);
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

impl Row {
    fn median(&self, subject: Subject) -> Option<f64> {
        self.samples.get(&subject).map(|samples| median(samples))
    }

    fn cell(&self, subject: Subject) -> String {
        let Some(samples) = self.samples.get(&subject) else {
            return String::new();
        };
        let least = samples.iter().copied().fold(f64::INFINITY, f64::min);
        let most = samples.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let [middle, least, most] = [median(samples), least, most].map(round);
        if least == most {
            middle
        } else {
            format!("{middle} ({least}–{most})")
        }
    }

    fn ratio(&self, other: Subject) -> Option<f64> {
        let ratio = self.median(Subject::Skidway)? / self.median(other)?;
        ratio.is_finite().then_some(ratio)
    }

    fn verdict(&self, target: Target) -> String {
        let (bound, is_met) = match target {
            Target::AtLeastTimes(times, other) => (
                format!("≥ {times}× {other}"),
                self.ratio(other).map(|ratio| ratio >= times),
            ),
            Target::AtMostTimes(times, other) => (
                format!("≤ {times}× {other}"),
                self.ratio(other).map(|ratio| ratio <= times),
            ),
            Target::AtMost(most) => (
                format!("≤ {most}"),
                self.median(Subject::Skidway).map(|value| value <= most),
            ),
        };
        match is_met {
            Some(true) => format!("{bound}: met"),
            Some(false) => format!("{bound}: MISSED"),
            None => format!("{bound}: not judged"),
        }
    }

    fn cells(&self) -> [String; 7] {
        let ratio = |other| Some(format!("{:.2}× {other}", self.ratio(other)?));
        let ratios: Vec<_> = [Subject::Kafka, Subject::Fio]
            .into_iter()
            .filter_map(ratio)
            .collect();
        let targets = self.metric.targets.iter();
        let verdicts: Vec<_> = targets.map(|target| self.verdict(*target)).collect();
        [
            self.case.clone(),
            self.metric.name.into(),
            self.cell(Subject::Skidway),
            self.cell(Subject::Kafka),
            self.cell(Subject::Fio),
            ratios.join(", "),
            verdicts.join("; "),
        ]
    }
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

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for condition in &self.conditions {
            writeln!(f, "- {condition}")?;
        }
        let titles = [
            "Workload",
            "Median (range)",
            "Skidway",
            "Kafka",
            "fio",
            "Ratio",
            "Target",
        ];
        let mut lines = vec![titles.map(String::from)];
        lines.extend(self.rows.iter().map(Row::cells));
        let widths: [usize; 7] = std::array::from_fn(|column| {
            let widths = lines.iter().map(|line| line[column].chars().count());
            widths.max().unwrap_or_default()
        });
        lines.insert(1, widths.map(|width| "-".repeat(width)));
        writeln!(f)?;
        for line in lines {
            for (cell, width) in line.iter().zip(widths) {
                write!(f, "| {cell:width$} ")?;
            }
            writeln!(f, "|")?;
        }
        for (label, lines) in [("Note", &self.notes), ("FAILED", &self.failures)] {
            for line in lines {
                write!(f, "\n{label}: {line}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_are_judged_on_medians_and_only_with_both_figures() {
        const METRIC: Metric = Metric::new(
            "MB/s",
            &[
                Target::AtLeastTimes(3.0, Subject::Kafka),
                Target::AtMostTimes(2.0, Subject::Kafka),
                Target::AtLeastTimes(0.75, Subject::Fio),
                Target::AtMost(100.0),
            ],
        );
        let mut report = Report::default();
        for (ours, theirs) in [(900.0, 50.0), (100.0, 50.0), (90.5, 10.0)] {
            report.add("bulk", METRIC, Subject::Skidway, ours);
            report.add("bulk", METRIC, Subject::Kafka, theirs);
        }
        let verdicts = "≥ 3× Kafka: MISSED; ≤ 2× Kafka: met; ≥ 0.75× fio: not judged; ≤ 100: met";
        assert_eq!(
            report.rows[0].cells()[2..],
            ["100 (90.5–900)", "50 (10–50)", "", "2.00× Kafka", verdicts]
        );
    }
}
