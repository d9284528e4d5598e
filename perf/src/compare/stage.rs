//! The clusters that workloads run on.

use std::iter;

use anyhow::Result;

use super::trial::Trial;
use super::{Options, Placement, Workload, throughput};
use crate::broker::{Cluster, Kafka, Layout, Skidway};
use crate::report::{Report, Subject};
use crate::system::{Cpus, interrupt, usage};

/// Leaves socket buffers to the kernel, which grows them well beyond Kafka's defaults.
const KAFKA_SOCKETS: [(&str, &str); 3] = [
    ("socket.receive.buffer.bytes", "-1"),
    ("socket.send.buffer.bytes", "-1"),
    ("replica.socket.receive.buffer.bytes", "-1"),
];

/// Otherwise a deleted topic's files would go a minute later, in the middle of another run.
const KAFKA_PROMPT_DELETION: [(&str, &str); 2] = [
    ("log.segment.delete.delay.ms", "1000"),
    ("log.initial.task.delay.ms", "1000"),
];

pub(super) const CONFINED_MEMORY_MIB: u32 = 256;
pub(super) const CONFINED_OPEN_FILES: u32 = 1024;
pub(super) const CROWDED_MEMORY_MIB: u32 = 512;
pub(super) const CLEANING_MEMORY_MIB: u32 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// On the brokers' CPUs, with Kafka tuned and warm.
    Tuned { nodes: u16 },
    /// As a user would start it: default settings, every CPU.
    Stock { nodes: u16 },
    /// One node with little memory and few open files.
    Confined,
    /// One node with little memory, that applies retention promptly.
    Crowded,
    /// One node on the brokers' CPUs, with little memory, that compacts and deletes promptly.
    Cleaning,
    /// Three nodes on every CPU that apply retention promptly.
    Trimming,
}

pub(super) enum Contender {
    Skidway(Skidway),
    Kafka(Kafka),
}

impl Contender {
    fn subject(&self) -> Subject {
        match self {
            Self::Skidway(_) => Subject::Skidway,
            Self::Kafka(_) => Subject::Kafka,
        }
    }

    pub(super) fn describe(&self, options: &Options, cpus: &Cpus) -> String {
        let list = |settings: &[(String, String)]| -> String {
            settings
                .iter()
                .map(|(key, value)| format!(" {key}={value}"))
                .collect()
        };
        match self {
            Self::Skidway(_) => format!("Skidway: defaults{}", list(&options.skidway_set)),
            Self::Kafka(kafka) => format!(
                "Kafka {} on {}: defaults{}; for throughput {}{}",
                Kafka::VERSION,
                kafka.java_version().unwrap_or("an unknown Java".into()),
                list(&options.kafka_set),
                options.kafka_jvm,
                list(&kafka_tuning(cpus)),
            ),
        }
    }

    fn start(&self, stage: Stage, mut layout: Layout, options: &Options) -> Result<Cluster> {
        match self {
            Self::Skidway(skidway) => {
                let mut skidway = skidway.clone();
                if stage == Stage::Confined {
                    (skidway.arguments).push(format!("--memory={CONFINED_MEMORY_MIB}MiB"));
                    skidway.open_files = Some(CONFINED_OPEN_FILES);
                }
                if stage == Stage::Crowded {
                    (skidway.arguments).push(format!("--memory={CROWDED_MEMORY_MIB}MiB"));
                }
                if stage == Stage::Cleaning {
                    (skidway.arguments).push(format!("--memory={CLEANING_MEMORY_MIB}MiB"));
                }
                layout.settings.extend_from_slice(&options.skidway_set);
                Cluster::start(&skidway, &layout)
            }
            Self::Kafka(kafka) => {
                let mut kafka = kafka.clone();
                if let (Stage::Tuned { .. }, Some(cpus)) = (stage, &layout.cpus) {
                    let jvm = options.kafka_jvm.split_whitespace();
                    kafka.jvm_options = jvm.map(String::from).collect();
                    layout.settings.extend(kafka_tuning(cpus));
                    layout.settings.extend(KAFKA_PROMPT_DELETION.map(owned));
                }
                layout.settings.extend_from_slice(&options.kafka_set);
                Cluster::start(&kafka, &layout)
            }
        }
    }
}

fn kafka_tuning(cpus: &Cpus) -> Vec<(String, String)> {
    // More network threads than CPUs only add context switches.
    let threads = (
        "num.network.threads".into(),
        cpus.numbers().len().to_string(),
    );
    iter::once(threads)
        .chain(KAFKA_SOCKETS.map(owned))
        .collect()
}

fn owned((key, value): (&str, &str)) -> (String, String) {
    (key.into(), value.into())
}

impl Stage {
    fn layout(self, options: &Options, placement: &Placement) -> Layout {
        let (nodes, cpus) = match self {
            Self::Tuned { nodes } => (nodes, &placement.brokers),
            Self::Stock { nodes } => (nodes, &placement.all),
            Self::Confined | Self::Crowded => (1, &placement.all),
            Self::Cleaning => (1, &placement.brokers),
            Self::Trimming => (3, &placement.all),
        };
        let mut layout = Layout::new(nodes, options.port, &options.dir);
        layout.cpus = Some(cpus.clone());
        match self {
            Self::Trimming | Self::Crowded => layout.set("log.retention.check.interval.ms", "2000"),
            Self::Cleaning => layout
                .set("log.retention.check.interval.ms", "500")
                .set("log.cleaner.backoff.ms", "500"),
            _ => layout,
        }
    }
}

/// Runs workloads that share a stage. After a failure the rest get a new cluster.
pub(super) fn play(
    contender: &Contender,
    workloads: &[Workload],
    options: &Options,
    placement: &Placement,
    report: &mut Report,
) {
    let subject = contender.subject();
    let mut waiting = workloads.to_vec();
    waiting.retain(|workload| workload.applies_to(subject));
    while !waiting.is_empty() && interrupt::check().is_ok() {
        if let Err(error) = play_on_one_cluster(contender, &mut waiting, options, placement, report)
        {
            let failure = format!("{:?} on {subject}: {error:#}", waiting.remove(0));
            eprintln!("{failure}");
            report.failures.push(failure);
        }
    }
}

/// Removes each workload from `waiting` once it has finished.
fn play_on_one_cluster(
    contender: &Contender,
    waiting: &mut Vec<Workload>,
    options: &Options,
    placement: &Placement,
    report: &mut Report,
) -> Result<()> {
    let (stage, subject) = (waiting[0].stage(), contender.subject());
    let directory = tempfile::tempdir_in(&options.dir)?;
    let mut layout = stage.layout(options, placement);
    layout.directory = directory.path().into();
    eprintln!("Starting {} × {subject}", layout.nodes);
    let cluster = contender.start(stage, layout, options)?;
    let mut trial = Trial::new(subject, cluster, directory.path(), options, report);
    if subject == Subject::Kafka && matches!(stage, Stage::Tuned { .. }) {
        // Among a dozen busy threads on one CPU, the compilers would take many minutes to finish.
        for thread in usage::jit_compilers(&trial.process_ids()) {
            placement.load.pin_thread(thread)?;
        }
        throughput::warm_jvm(&mut trial)?;
    }
    while let Some(workload) = waiting.first() {
        let result = workload.run(&mut trial);
        // A node's death explains whatever else went wrong.
        trial.cluster.check()?;
        result.map_err(|error| trial.with_logs(error))?;
        waiting.remove(0);
    }
    Ok(())
}
