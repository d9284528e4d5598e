//! The file of counts, and how far a count may exceed it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::iter;

use anyhow::{Context, Result};

/// What one operation takes, rounded up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Count {
    /// Instructions in the program: Skidway, its crates and Rust's library.
    pub(crate) own: u64,
    /// Instructions in the C library but for its allocator: `memcpy` and its like.
    pub(crate) copying: u64,
    /// Calls that allocate. Their instructions depend on all that the heap held before.
    pub(crate) allocations: u64,
}

/// By the workload's name.
pub(crate) type Counts = BTreeMap<String, Count>;

impl Count {
    /// The most that passes. Copying depends on glibc's version and on where buffers lie, so it
    /// has more room, but not enough for a second copy.
    pub(crate) fn limit(self) -> Self {
        Self {
            own: self.own + self.own * 2 / 100,
            copying: self.copying + self.copying / 4 + (self.own * 2 / 100).max(10),
            allocations: self.allocations,
        }
    }

    pub(crate) fn exceeds(self, limit: Self) -> bool {
        iter::zip(self.columns(), limit.columns()).any(|(count, limit)| count > limit)
    }

    /// In the order of [`COLUMNS`].
    pub(crate) fn columns(self) -> [u64; 3] {
        [self.own, self.copying, self.allocations]
    }
}

pub(crate) const COLUMNS: [&str; 3] = ["own", "copying", "allocations"];

/// One line of a table.
pub(crate) fn row(name: &str, [a, b, c]: [impl Display; 3]) -> String {
    format!("{name:22}{a:>18}{b:>18}{c:>18}")
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Baseline {
    /// The kind of CPU that it holds for.
    pub(crate) cpu: String,
    pub(crate) counts: Counts,
}

const PREAMBLE: &str = "# What one operation takes. `benches/count --write` writes this file.";

impl Baseline {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let is_comment = |line: &str| line.starts_with('#') || line.trim().is_empty();
        let mut lines = text.lines().filter(|line| !is_comment(line));
        let cpu = lines.next().and_then(|line| line.strip_prefix("cpu "));
        let cpu = cpu.context("it does not begin with a CPU")?.into();
        let read = |line: &str| {
            let [name, own, copying, allocations] = Vec::from_iter(line.split_whitespace())[..]
            else {
                return None;
            };
            let count = Count {
                own: own.parse().ok()?,
                copying: copying.parse().ok()?,
                allocations: allocations.parse().ok()?,
            };
            Some((name.into(), count))
        };
        let rows = lines
            .map(|it| read(it).with_context(|| format!("{it:?} is not a name and three counts")));
        let counts = rows.collect::<Result<_>>()?;
        Ok(Self { cpu, counts })
    }

    pub(crate) fn render(&self) -> String {
        let rows = self.counts.iter().map(|(name, count)| row(name, count.columns()) + "\n");
        let (heading, rows) = (row("# workload", COLUMNS), String::from_iter(rows));
        format!("{PREAMBLE}\ncpu {}\n\n{heading}\n{rows}", self.cpu)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(own: u64, copying: u64, allocations: u64) -> Count {
        Count { own, copying, allocations }
    }

    #[test]
    fn more_work_a_second_copy_and_one_more_allocation_are_each_too_much() {
        let limit = count(1000, 400, 2).limit();
        assert!(!count(1020, 520, 2).exceeds(limit));
        assert!(count(1021, 0, 0).exceeds(limit));
        assert!(count(900, 800, 0).exceeds(limit));
        assert!(count(900, 0, 3).exceeds(limit));
        assert!(!count(60, 10, 0).exceeds(count(60, 0, 0).limit()));
    }

    #[test]
    fn what_is_written_reads_back_and_a_broken_row_is_refused() {
        let baseline = Baseline {
            cpu: "x86_64 avx2".into(),
            counts: [("a".into(), count(1, 0, 0)), ("b".into(), count(20, 3, 4))].into(),
        };
        assert_eq!(Baseline::parse(&baseline.render()).unwrap(), baseline);
        assert!(Baseline::parse(&(baseline.render() + "c 1\n")).is_err());
    }
}
