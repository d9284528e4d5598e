//! The clusters that workloads run on.

use std::path::Path;

use anyhow::{Context, Result};
use skidway_test_kit::{Cluster, Kafka, Layout, Skidway};

use super::comparison::{Comparison, Placement};
use crate::report::Subject;
use crate::system::usage;

/// Otherwise a deleted topic's files would go a minute later, in the middle of another run.
const KAFKA_PROMPT_DELETION: [(&str, &str); 2] =
    [("log.segment.delete.delay.ms", "1000"), ("log.initial.task.delay.ms", "1000")];

/// Enough to cache the lag in `behind`, and little enough to fill before each case.
const TUNED_MEMORY_MIB: u64 = 1536;
pub(super) const CONFINED_MEMORY_MIB: u32 = 256;
pub(super) const CONFINED_OPEN_FILES: u32 = 1024;
pub(super) const MANY_CLIENTS_MEMORY_MIB: u32 = 512;
pub(super) const CLEANING_MEMORY_MIB: u32 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ClusterSetup {
    /// On the brokers' CPUs, with Kafka tuned and warm.
    Tuned { nodes: u16 },
    /// One tuned node that applies retention promptly.
    Retaining,
    /// One node at default settings, on the brokers' CPUs.
    Fresh,
    /// One node, with all its shards on one of the brokers' CPUs.
    OneCore { shards: usize },
    /// One node, with one of the brokers' CPUs for each shard.
    CoreEach { shards: usize },
    /// Three nodes on every CPU.
    EqualNodes { shards: usize },
    /// One node on every CPU, with little memory.
    LittleMemory { shards: usize },
    /// One node on two CPUs, of which one is the load's if the brokers have only one.
    TwoShards,
    /// A node on each of the same two CPUs, so that nothing can be shared.
    TwoNodes,
    /// As a user would start it: default settings, every CPU.
    Stock { nodes: u16 },
    /// One node with little memory and few open files.
    Confined,
    /// One node with little memory, that applies retention promptly.
    ManyClients,
    /// One node on the brokers' CPUs, with little memory, that compacts and deletes promptly.
    Cleaning,
    /// Three nodes on every CPU that apply retention promptly.
    Trimming,
}

impl ClusterSetup {
    pub(super) fn is_tuned(self) -> bool {
        matches!(self, Self::Tuned { .. } | Self::Retaining)
    }

    pub(super) fn layout(self, comparison: &Comparison<'_>, directory: &Path) -> Result<Layout> {
        let Placement { all, brokers, .. } = comparison.placement.clone();
        let (nodes, cpus) = match self {
            Self::Tuned { nodes } => (nodes, brokers),
            Self::Retaining | Self::Fresh | Self::Cleaning => (1, brokers),
            Self::OneCore { .. } => (1, brokers.last()),
            Self::CoreEach { shards } => {
                let first = brokers.numbers().iter().take(shards).map(usize::to_string);
                (1, Vec::from_iter(first).join(",").parse()?)
            }
            Self::TwoShards | Self::TwoNodes => {
                let two = brokers.last_two().or(all.last_two());
                let nodes = if self == Self::TwoNodes { 2 } else { 1 };
                (nodes, two.context("two shards need two CPUs")?)
            }
            Self::Stock { nodes } => (nodes, all),
            Self::Confined | Self::ManyClients | Self::LittleMemory { .. } => (1, all),
            Self::Trimming | Self::EqualNodes { .. } => (3, all),
        };
        let mut layout = Layout::new(nodes, comparison.options.port, directory);
        (layout.cpus, layout.one_cpu_each) = (Some(cpus), self == Self::TwoNodes);
        Ok(match self {
            Self::Retaining | Self::Trimming | Self::ManyClients => {
                layout.set("log.retention.check.interval.ms", "2000")
            }
            Self::Cleaning => layout
                .set("log.retention.check.interval.ms", "500")
                .set("log.cleaner.backoff.ms", "500"),
            _ => layout,
        })
    }

    fn configure(self, mut skidway: Skidway) -> Skidway {
        skidway.open_files = (self == Self::Confined).then_some(CONFINED_OPEN_FILES);
        match self {
            Self::Confined => skidway.with("--memory", format!("{CONFINED_MEMORY_MIB}MiB")),
            Self::ManyClients => skidway.with("--memory", format!("{MANY_CLIENTS_MEMORY_MIB}MiB")),
            Self::Cleaning => skidway.with("--memory", format!("{CLEANING_MEMORY_MIB}MiB")),
            Self::TwoShards => skidway.with("--shards", 2),
            Self::OneCore { shards } | Self::CoreEach { shards } | Self::EqualNodes { shards } => {
                skidway.with("--shards", shards)
            }
            Self::LittleMemory { shards } => skidway
                .with("--memory", format!("{CONFINED_MEMORY_MIB}MiB"))
                .with("--shards", shards),
            _ => skidway,
        }
    }
}

pub(super) enum Implementation {
    Skidway(Skidway),
    /// It has `--io portable` among its arguments.
    Portable(Skidway),
    /// The binary of `--baseline`.
    Baseline(Skidway),
    Kafka(Kafka),
}

impl Implementation {
    pub(super) fn subject(&self) -> Subject {
        match self {
            Self::Skidway(_) => Subject::Skidway,
            Self::Portable(_) => Subject::Portable,
            Self::Baseline(_) => Subject::Baseline,
            Self::Kafka(_) => Subject::Kafka,
        }
    }

    pub(super) fn describe(&self, comparison: &Comparison<'_>, why_this_tuning: &str) -> String {
        let list = |settings: &[(String, String)]| -> String {
            settings.iter().map(|(key, value)| format!(" {key}={value}")).collect()
        };
        match self {
            Self::Skidway(_) => {
                let set = list(&comparison.options.skidway_set);
                format!("Skidway: defaults, with at most {TUNED_MEMORY_MIB} MiB under load{set}")
            }
            Self::Portable(_) => "Portable: Skidway with --io portable".into(),
            Self::Baseline(_) => {
                "Baseline: another build of Skidway, with the same settings".into()
            }
            Self::Kafka(kafka) => format!(
                "Kafka {} on {}: defaults{}; for speed, tuning {} ({why_this_tuning}): {}{}",
                Kafka::VERSION,
                kafka.java_version().unwrap_or("an unknown Java".into()),
                list(&comparison.options.kafka_set),
                comparison.tuning,
                tuned_jvm_options(kafka, comparison).join(" "),
                list(&comparison.tuning.settings(&comparison.placement.brokers)),
            ),
        }
    }

    pub(super) fn start(
        &self,
        setup: ClusterSetup,
        mut layout: Layout,
        comparison: &Comparison<'_>,
    ) -> Result<Cluster> {
        match self {
            Self::Skidway(skidway) | Self::Portable(skidway) | Self::Baseline(skidway) => {
                let skidway = setup.configure(skidway.clone());
                if layout.nodes > 1 || setup.is_tuned() {
                    // Each would otherwise fill a quarter of the machine's memory with its cache.
                    let share = usage::machine_memory()? / 4 / u64::from(layout.nodes);
                    let most = if setup.is_tuned() { TUNED_MEMORY_MIB } else { u64::MAX };
                    layout = layout.set("memory", &format!("{}MiB", most.min(share >> 20)));
                }
                layout.settings.extend_from_slice(&comparison.options.skidway_set);
                Cluster::start(&skidway, &layout)
            }
            Self::Kafka(kafka) => {
                let mut kafka = kafka.clone();
                if setup.is_tuned() {
                    kafka.jvm_options = tuned_jvm_options(&kafka, comparison);
                    let tuned = comparison.tuning.settings(&comparison.placement.brokers);
                    layout.settings.extend(tuned);
                    for (key, value) in KAFKA_PROMPT_DELETION {
                        layout = layout.set(key, value);
                    }
                }
                layout.settings.extend_from_slice(&comparison.options.kafka_set);
                Cluster::start(&kafka, &layout)
            }
        }
    }
}

fn tuned_jvm_options(kafka: &Kafka, comparison: &Comparison<'_>) -> Vec<String> {
    match &comparison.options.kafka_jvm {
        Some(named) => named.split_whitespace().map(String::from).collect(),
        None => comparison.tuning.jvm_options(&kafka.jvm_options),
    }
}
