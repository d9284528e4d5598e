//! The thread and JVM settings from which Kafka gets the best.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use anyhow::{Context, Result, anyhow};
use clap::ValueEnum;
use skidway_test_kit::system::Cpus;

/// Leaves socket buffers to the kernel, which grows them well beyond Kafka's defaults.
const SOCKETS: [&str; 3] = [
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
    "replica.socket.receive.buffer.bytes",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum Tuning {
    /// As kafka-server-start.sh has it: G1, 1 GB, 3 network and 8 I/O threads
    Shipped,
    /// The parallel collector, 1 GB, and 1 network and 8 I/O threads a CPU
    #[default]
    Parallel,
    /// The parallel collector, 1 GB, and 1 network and 2 I/O threads a CPU
    FewThreads,
    /// The parallel collector, 1 GB, and 3 network and 32 I/O threads a CPU
    ManyThreads,
    /// G1, 4 GB, and 1 network and 8 I/O threads a CPU
    LargeHeap,
}

impl Tuning {
    /// `shipped` is what Kafka's own script passes. Of two values for an option, the last counts.
    pub(super) fn jvm_options(self, shipped: &[String]) -> Vec<String> {
        match self {
            Self::Shipped => shipped.to_vec(),
            Self::LargeHeap => {
                let heap = ["-Xms4G", "-Xmx4G", "-XX:+AlwaysPreTouch"].map(String::from);
                [shipped, &heap].concat()
            }
            _ => ["-Xms1G", "-Xmx1G", "-XX:+UseParallelGC"].map(String::from).into(),
        }
    }

    pub(super) fn settings(self, cpus: &Cpus) -> Vec<(String, String)> {
        let (network, io) = match self {
            Self::Shipped => return Vec::new(),
            Self::Parallel | Self::LargeHeap => (1, 8),
            Self::FewThreads => (1, 2),
            Self::ManyThreads => (3, 32),
        };
        let threads = [("num.network.threads", network), ("num.io.threads", io)]
            .map(|(key, each)| (key.into(), (each * cpus.numbers().len()).to_string()));
        let sockets = SOCKETS.map(|key| (key.into(), "-1".into()));
        threads.into_iter().chain(sockets).collect()
    }

    /// What the last sweep in `directory` found best.
    pub(super) fn recall(directory: &Path) -> Result<Option<Self>> {
        let file = file(directory);
        let name = match fs::read_to_string(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            result => result.with_context(|| format!("reading {file:?}"))?,
        };
        let tuning = Self::from_str(name.trim(), false);
        tuning.map(Some).map_err(|_| anyhow!("{file:?} names no tuning; remove it or sweep again"))
    }

    pub(super) fn remember(self, directory: &Path) -> Result<()> {
        let file = file(directory);
        fs::write(&file, format!("{self}\n")).with_context(|| format!("writing {file:?}"))
    }
}

fn file(directory: &Path) -> PathBuf {
    directory.join("kafka-tuning")
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_of_a_sweep_is_recalled_and_a_damaged_file_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let recall = || Tuning::recall(directory.path());
        assert_eq!(recall().unwrap(), None);
        Tuning::FewThreads.remember(directory.path()).unwrap();
        assert_eq!(recall().unwrap(), Some(Tuning::FewThreads));
        fs::write(file(directory.path()), "fastest").unwrap();
        assert!(recall().unwrap_err().to_string().contains("names no tuning"));
    }
}
