//! One figure of one case, and whether it meets its targets.

use std::collections::BTreeMap;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use super::{Subject, median};

/// No broker is asked for more than this share of what the bare disk or network does.
const REACHABLE: f64 = 0.9;

/// A bound on Skidway's median.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// At least this multiple of another's median, or 90% of the row's figure for fio or for
    /// loopback if that is less.
    AtLeastTimes(f64, Subject),
    /// At most this multiple of another's median.
    AtMostTimes(f64, Subject),
    /// For the portable back end: at least this multiple of another's median.
    PortableAtLeastTimes(f64, Subject),
    /// At most this value.
    AtMost(f64),
    /// At least this value.
    AtLeast(f64),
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

#[derive(Debug)]
pub(super) struct Row {
    pub(super) case: String,
    pub(super) metric: Metric,
    pub(super) samples: BTreeMap<Subject, Vec<f64>>,
}

impl Row {
    pub(super) fn new(case: &str, metric: Metric) -> Self {
        Self { case: case.into(), metric, samples: BTreeMap::new() }
    }

    pub(super) fn is(&self, case: &str, metric: Metric) -> bool {
        self.case == case && self.metric.name == metric.name
    }

    pub(super) fn add(&mut self, subject: Subject, value: f64) {
        self.samples.entry(subject).or_default().push(value);
    }

    pub(super) fn median(&self, subject: Subject) -> Option<f64> {
        self.samples.get(&subject).map(|samples| median(samples))
    }

    pub(super) fn ratio(&self, other: Subject) -> Option<f64> {
        self.ratio_of(Subject::Skidway, other)
    }

    pub(super) fn ratio_of(&self, one: Subject, other: Subject) -> Option<f64> {
        let ratio = self.median(one)? / self.median(other)?;
        ratio.is_finite().then_some(ratio)
    }

    pub(super) fn verdicts(&self) -> Vec<String> {
        let has_portable = self.samples.contains_key(&Subject::Portable);
        let applies =
            |it: &&Target| has_portable || !matches!(it, Target::PortableAtLeastTimes(..));
        let targets = self.metric.targets.iter().filter(applies);
        targets.map(|target| self.verdict(*target)).collect()
    }

    /// The lower of the disk's and the network's figures, if 90% of it is below `goal`.
    fn cap(&self, goal: f64) -> Option<Subject> {
        let limits = [Subject::Fio, Subject::Loopback].into_iter();
        let limits = limits.filter_map(|limit| Some((limit, self.median(limit)?)));
        let (limit, value) = limits.min_by(|a, b| a.1.total_cmp(&b.1))?;
        (REACHABLE * value < goal).then_some(limit)
    }

    fn verdict(&self, target: Target) -> String {
        let (bound, is_met) = match target {
            Target::AtLeastTimes(times, other) => {
                let cap = self.median(other).and_then(|it| self.cap(times * it));
                let note = cap.map(|limit| format!(", capped at {REACHABLE}× {limit}"));
                let (least, base) = cap.map_or((times, other), |limit| (REACHABLE, limit));
                let bound = format!("≥ {times}× {other}{}", note.unwrap_or_default());
                (bound, self.ratio(base).map(|ratio| ratio >= least))
            }
            Target::AtMostTimes(times, other) => (
                format!("≤ {}× {other}", (times * 1e3).round() / 1e3),
                self.ratio(other).map(|ratio| ratio <= times),
            ),
            Target::PortableAtLeastTimes(times, other) => (
                format!("portable ≥ {times}× {other}"),
                self.ratio_of(Subject::Portable, other).map(|ratio| ratio >= times),
            ),
            Target::AtMost(most) => {
                (format!("≤ {most}"), self.median(Subject::Skidway).map(|value| value <= most))
            }
            Target::AtLeast(least) => {
                (format!("≥ {least}"), self.median(Subject::Skidway).map(|value| value >= least))
            }
        };
        match is_met {
            Some(true) => format!("{bound}: met"),
            Some(false) => format!("{bound}: MISSED"),
            None => format!("{bound}: not judged"),
        }
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let medians = self.samples.iter().map(|(subject, samples)| (subject, median(samples)));
        let mut row = serializer.serialize_struct("Row", 5)?;
        row.serialize_field("case", &self.case)?;
        row.serialize_field("metric", &self.metric)?;
        row.serialize_field("samples", &self.samples)?;
        row.serialize_field("medians", &BTreeMap::from_iter(medians))?;
        row.serialize_field("verdicts", &self.verdicts())?;
        row.end()
    }
}

#[cfg(test)]
mod tests {
    use super::Subject::{Fio, Kafka, Loopback, Skidway};
    use super::Target::{AtLeastTimes, AtMost, AtMostTimes};
    use super::*;

    fn verdicts(targets: &'static [Target], samples: &[(Subject, f64)]) -> Vec<String> {
        let mut row = Row::new("bulk", Metric::new("MB/s", targets));
        for &(subject, value) in samples {
            row.add(subject, value);
        }
        row.verdicts()
    }

    #[test]
    fn targets_are_judged_on_medians_and_only_with_both_figures() {
        let targets = &[
            AtLeastTimes(3.0, Kafka),
            AtMostTimes(2.0, Kafka),
            AtLeastTimes(0.75, Fio),
            AtMost(100.0),
        ];
        let runs = [(900.0, 50.0), (100.0, 50.0), (90.5, 10.0)];
        let samples = runs.map(|(ours, theirs)| [(Skidway, ours), (Kafka, theirs)]);
        let expected =
            ["≥ 3× Kafka: MISSED", "≤ 2× Kafka: met", "≥ 0.75× fio: not judged", "≤ 100: met"];
        assert_eq!(verdicts(targets, samples.as_flattened()), expected);
    }

    #[test]
    fn the_portable_back_end_is_judged_only_where_it_ran() {
        let targets = &[Target::PortableAtLeastTimes(0.6, Skidway)];
        assert_eq!(verdicts(targets, &[(Skidway, 100.0)]), [""; 0]);
        let both = [(Skidway, 100.0), (Subject::Portable, 59.0)];
        assert_eq!(verdicts(targets, &both), ["portable ≥ 0.6× Skidway: MISSED"]);
    }

    #[test]
    fn the_lower_limit_caps_a_target_only_when_the_target_is_beyond_it() {
        let judge = |ours, fio, loopback| {
            let samples = [(Skidway, ours), (Kafka, 100.0), (Fio, fio), (Loopback, loopback)];
            verdicts(&[AtLeastTimes(5.0, Kafka)], &samples).concat()
        };
        assert_eq!(judge(400.0, 600.0, 700.0), "≥ 5× Kafka: MISSED");
        assert_eq!(judge(400.0, 440.0, 500.0), "≥ 5× Kafka, capped at 0.9× fio: met");
        assert_eq!(judge(400.0, 500.0, 450.0), "≥ 5× Kafka, capped at 0.9× loopback: MISSED");
    }
}
