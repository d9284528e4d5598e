//! What a workload is given: one broker's cluster, and somewhere to put figures.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::{Options, Tier};
use crate::broker::{Cluster, Node};
use crate::client::{Admin, Topic};
use crate::load::{Generator, Limit, Outcome, Shape};
use crate::report::{Metric, Report, Subject, round};
use crate::system::usage::{CpuMeter, CpuUse};
use crate::system::{disk, interrupt};

/// A JVM counts as warm once its compilers take less than this share of a CPU.
const SETTLED_COMPILERS: f64 = 0.04;
const DELETION_LIMIT: Duration = Duration::from_secs(60);
const BUSY: f64 = 0.9;
const NOISY: f64 = 0.15;

pub(super) struct Trial<'a> {
    pub(super) subject: Subject,
    pub(super) cluster: Cluster,
    pub(super) admin: Admin,
    pub(super) options: &'a Options,
    directory: &'a Path,
    report: &'a mut Report,
    topics: u32,
}

/// One run of a load.
pub(super) struct Sample {
    pub(super) outcome: Outcome,
    /// Up to when all that was written was on disk, so that it includes writeback.
    pub(super) cpu: CpuUse,
}

impl<'a> Trial<'a> {
    pub(super) fn new(
        subject: Subject,
        cluster: Cluster,
        directory: &'a Path,
        options: &'a Options,
        report: &'a mut Report,
    ) -> Self {
        Self {
            subject,
            admin: Admin::new(cluster.addresses()),
            cluster,
            options,
            directory,
            report,
            topics: 0,
        }
    }

    pub(super) fn record(&mut self, case: &str, metric: Metric, value: f64) {
        eprintln!("  {case}: {} {}", round(value), metric.name);
        self.report.add(case, metric, self.subject, value);
    }

    fn note(&mut self, case: &str, text: &str) {
        let note = format!("{case}, {}: {text}", self.subject);
        if !self.report.notes.contains(&note) {
            self.report.notes.push(note);
        }
    }

    pub(super) fn process_ids(&self) -> Vec<u32> {
        let nodes = self.cluster.nodes().iter();
        nodes.filter_map(Node::process_id).collect()
    }

    /// Describes a new topic with a replica on every node.
    pub(super) fn topic(&mut self, partitions: i32) -> Topic {
        self.topics += 1;
        let replicas = self.cluster.nodes().len() as i16;
        let topic = Topic::new(format!("perf-{}", self.topics), partitions, replicas);
        match replicas {
            1 => topic,
            _ => topic.set("min.insync.replicas", "2"),
        }
    }

    pub(super) fn topic_in(&mut self, tier: Tier, partitions: i32) -> Topic {
        let topic = self.topic(partitions);
        match tier.setting(self.subject) {
            Some((key, value)) => topic.set(key, value),
            None => topic,
        }
    }

    pub(super) fn generator(&self, topic: Topic, shape: Shape) -> Result<Generator> {
        Generator::new(self.admin.clone(), topic, shape)
    }

    /// Repeats a second's `load` until the JIT compilers
    /// have settled or a limit is reached.
    pub(super) fn warm(&self, mut load: impl FnMut(Limit) -> Result<Outcome>) -> Result<()> {
        let start = Instant::now();
        let mut limit = self.options.limit();
        limit.duration = limit.duration.min(Duration::from_secs(1));
        loop {
            let meter = CpuMeter::start(&self.process_ids())?;
            limit.bytes = limit.bytes.saturating_sub(load(limit)?.bytes);
            let cpu = meter.read()?;
            let compiling = cpu.share(cpu.compiling);
            let is_spent = limit.bytes == 0 || start.elapsed() >= self.options.warm_up;
            if compiling < SETTLED_COMPILERS || is_spent {
                eprintln!("  warmed for {:.0?}", start.elapsed());
                return Ok(());
            }
        }
    }

    /// Runs a load once, and notes anything that makes its figures doubtful.
    pub(super) fn sample(
        &mut self,
        case: &str,
        load: impl FnOnce(Limit) -> Result<Outcome>,
    ) -> Result<Sample> {
        self.sync()?;
        // Every run then starts alike, and uses the same warm pages again.
        disk::evict(self.directory);
        let meter = CpuMeter::start(&self.process_ids())?;
        let outcome = load(self.options.limit())?;
        let loaded = meter.read()?;
        self.sync()?;
        let cpu = meter.read()?;
        self.note_doubts(case, &loaded);
        if outcome.retries > 0 {
            self.note(case, "some batches had to be sent again");
        }
        Ok(Sample { outcome, cpu })
    }

    fn note_doubts(&mut self, case: &str, cpu: &CpuUse) {
        let parts = [
            cpu.processes,
            cpu.kernel,
            cpu.compiling,
            cpu.harness,
            cpu.others,
        ];
        let [processes, kernel, compiling, harness, others] = parts.map(|part| cpu.share(part));
        eprintln!(
            "  {case}: CPUs used: broker {processes:.2}, kernel {kernel:.2}, JIT {compiling:.2}, \
             load {harness:.2}, others {others:.2}"
        );
        if harness > BUSY {
            self.note(
                case,
                "the generator's CPU was over 90% busy, so it may be the limit",
            );
        }
        if others > NOISY {
            self.note(case, "other processes were using the machine");
        }
        if compiling > 2.0 * SETTLED_COMPILERS {
            self.note(case, "its JIT compilers were still at work");
        }
    }

    fn sync(&self) -> Result<()> {
        Ok(disk::sync(self.directory)?)
    }

    /// Deletes a topic, and waits for its files to go so that they disturb no later run.
    pub(super) fn delete(&self, topic: &Topic) -> Result<()> {
        self.admin.delete(topic)?;
        // Both brokers name a partition's directory after its topic and number.
        let prefix = format!("{}-", topic.name);
        let start = Instant::now();
        while disk::holds_name(self.directory, &prefix) && start.elapsed() < DELETION_LIMIT {
            interrupt::sleep(Duration::from_millis(200))?;
        }
        self.sync()
    }

    pub(super) fn with_logs(&self, error: anyhow::Error) -> anyhow::Error {
        if interrupt::check().is_err() {
            return error;
        }
        let log = |node: &Node| format!("\n--- node {}\n{}", node.id(), node.log_tail());
        let logs: String = self.cluster.nodes().iter().map(log).collect();
        anyhow!("{error:#}{logs}")
    }
}
