//! A report as Markdown.

use std::{array, fmt};

use super::row::Row;
use super::{Report, Subject, median, range, round};

const TITLES: [&str; 11] = [
    "Workload",
    "Median (range)",
    "Skidway",
    "Portable",
    "Baseline",
    "Kafka",
    "Cluster",
    "Machine's limit",
    "Ratio",
    "Target",
    "Held back by",
];

fn spread(row: &Row, subject: Subject) -> Option<String> {
    let samples = row.samples.get(&subject)?;
    let (least, most) = range(samples.iter().copied());
    let [middle, least, most] = [median(samples), least, most].map(round);
    Some(if least == most { middle } else { format!("{middle} ({least}–{most})") })
}

fn join(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(parts).join(separator)
}

impl Report {
    fn cells(&self, index: usize) -> [String; TITLES.len()] {
        let row = &self.rows[index];
        let limit = |limit| Some(format!("{limit} {}", spread(row, limit)?));
        let ratio = |other| Some(format!("{}× {other}", round(row.ratio(other)?)));
        let portable = [Subject::Skidway, Subject::Kafka].into_iter().filter_map(|other| {
            let ratio = round(row.ratio_of(Subject::Portable, other)?);
            Some(format!("portable {ratio}× {other}"))
        });
        let limits = [Subject::Fio, Subject::Disk, Subject::Loopback];
        let others = [Subject::Baseline, Subject::Kafka].into_iter().chain(limits);
        let opens_case = index == 0 || self.rows[index - 1].case != row.case;
        let blamed = self.bottlenecks.get(&row.case).filter(|_| opens_case);
        let blamed = blamed.into_iter().flatten().map(|(subject, causes)| {
            let causes = causes.iter().map(ToString::to_string);
            format!("{subject}: {}", join(causes, ", "))
        });
        [
            row.case.clone(),
            row.metric.name.into(),
            spread(row, Subject::Skidway).unwrap_or_default(),
            spread(row, Subject::Portable).unwrap_or_default(),
            spread(row, Subject::Baseline).unwrap_or_default(),
            spread(row, Subject::Kafka).unwrap_or_default(),
            spread(row, Subject::Cluster).unwrap_or_default(),
            join(limits.into_iter().filter_map(limit), ", "),
            join(others.filter_map(ratio).chain(portable), ", "),
            row.verdicts().join("; "),
            join(blamed, "; "),
        ]
    }

    fn write_rows(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::from_iter((0..self.rows.len()).map(|index| self.cells(index)));
        // An empty column is left out.
        let widths: [_; TITLES.len()] = array::from_fn(|column| {
            let widths = lines.iter().map(|line| line[column].chars().count());
            let widest = widths.max().filter(|width| *width > 0);
            widest.map(|width| width.max(TITLES[column].len()))
        });
        let rule = widths.map(|width| "-".repeat(width.unwrap_or(0)));
        lines.splice(..0, [TITLES.map(String::from), rule]);
        for line in lines {
            for (cell, width) in line.iter().zip(widths) {
                if let Some(width) = width {
                    write!(f, "| {cell:width$} ")?;
                }
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for condition in &self.conditions {
            writeln!(f, "- {condition}")?;
        }
        if !self.rows.is_empty() {
            writeln!(f)?;
            self.write_rows(f)?;
        }
        let timelines = self.charts.iter().flat_map(|chart| chart.timelines());
        let notes = self.notes.iter().map(|note| format!("Note: {note}"));
        let failures = self.failures.iter().map(|it| format!("FAILED: {it}"));
        timelines.chain(notes).chain(failures).try_for_each(|line| write!(f, "\n- {line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Bottleneck, Metric, Target};

    #[test]
    fn rows_of_a_case_stay_together_under_what_held_it_back() {
        let (rate, cost) = (Metric::new("MB/s", &[]), Metric::new("µs", &[]));
        let mut report = Report::default();
        for value in [900.0, 100.0, 90.5] {
            report.add("a", rate, Subject::Skidway, value);
        }
        report.add("b", rate, Subject::Skidway, 1.0);
        report.add("a", cost, Subject::Skidway, 2.0);
        report.blame("a", Subject::Skidway, Bottleneck::Disk);
        let expected = "
| Workload | Median (range) | Skidway        | Held back by  |
| -------- | -------------- | -------------- | ------------- |
| a        | MB/s           | 100 (90.5–900) | Skidway: disk |
| a        | µs             | 2              |               |
| b        | MB/s           | 1              |               |
";
        assert_eq!(report.to_string(), expected);
    }

    #[test]
    fn a_baseline_has_a_column_and_a_ratio_but_is_not_judged() {
        let share = Metric::new("%", &[Target::AtLeast(90.0)]);
        let mut report = Report::default();
        for (case, ours, baseline) in [("a", 90.0, 45.0), ("b", 50.0, 100.0)] {
            report.add(case, share, Subject::Skidway, ours);
            report.add(case, share, Subject::Baseline, baseline);
        }
        let expected = "
| Workload | Median (range) | Skidway | Baseline | Ratio           | Target       |
| -------- | -------------- | ------- | -------- | --------------- | ------------ |
| a        | %              | 90      | 45       | 2× Baseline     | ≥ 90: met    |
| b        | %              | 50      | 100      | 0.500× Baseline | ≥ 90: MISSED |
";
        assert_eq!(report.to_string(), expected);
    }
}
