//! What a workload is given: one broker's cluster, and somewhere to put figures.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use kafka_protocol::ResponseError;
use skidway_test_kit::client::{Admin, Topic};
use skidway_test_kit::system::{interrupt, run_only_when_idle};
use skidway_test_kit::{Cluster, Node};
use tempfile::TempDir;

use super::comparison::Comparison;
use super::{Options, Tier};
use crate::load::{Generator, Limit, Outcome, Shape};
use crate::report::{Bottleneck, Metric, Subject};
use crate::system::disk;
use crate::system::usage::{self, CpuMeter, CpuUse};

/// A JVM counts as warm once its compilers take less than this share of the CPU that is left to
/// them, for [`SETTLED_PASSES`] seconds in a row.
const SETTLED_COMPILERS: f64 = 0.04;
const SETTLED_PASSES: u32 = 2;
const DELETION_LIMIT: Duration = Duration::from_secs(60);
const BUSY: f64 = 0.85;
const NOISY: f64 = 0.15;
/// A hypervisor that takes this share of the CPU time can decide the p99.
const THROTTLED: f64 = 0.05;
/// The end of a log stays cached between runs, or the next append would have to read it.
const CACHED_TAIL: u64 = 4 << 20;

pub(super) struct Trial<'a> {
    pub(super) comparison: &'a Comparison<'a>,
    pub(super) options: &'a Options,
    pub(super) subject: Subject,
    pub(super) cluster: Cluster,
    pub(super) admin: Admin,
    /// A client of the port with TLS, if there is one.
    pub(super) tls: Option<Admin>,
    /// After `cluster`, so that the nodes are gone before it is removed.
    directory: TempDir,
    topics_named: u32,
    /// The topics that may still exist.
    topics: Vec<Topic>,
}

/// One run of a load.
pub(super) struct Sample<T = Outcome> {
    pub(super) outcome: T,
    /// While the load ran.
    pub(super) loaded: CpuUse,
    /// Up to when all that was written was on disk, so that it includes writeback.
    pub(super) cpu: CpuUse,
}

impl<T> Sample<T> {
    pub(super) fn per_cpu_second(&self, amount: f64) -> f64 {
        amount / self.cpu.brokers().as_secs_f64()
    }
}

impl<'a> Trial<'a> {
    pub(super) fn new(
        comparison: &'a Comparison<'a>,
        subject: Subject,
        cluster: Cluster,
        directory: TempDir,
    ) -> Self {
        Self {
            comparison,
            options: comparison.options,
            subject,
            admin: cluster.admin(),
            tls: None,
            cluster,
            directory,
            topics_named: 0,
            topics: Vec::new(),
        }
    }

    /// Takes a step, and adds the ends of the nodes' logs to any error.
    pub(super) fn attempt<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = interrupt::check().and_then(|()| step(self));
        interrupt::check()?;
        // A node's death explains whatever else went wrong.
        self.cluster.check()?;
        result.map_err(|error| {
            let log = |node: &Node| format!("\n--- node {}\n{}", node.id(), node.log_tail());
            let logs: String = self.cluster.nodes.iter().map(log).collect();
            anyhow!("{error:#}{logs}")
        })
    }

    pub(super) fn record(&self, case: &str, metric: Metric, value: f64) {
        self.comparison.record(case, metric, self.subject, value);
    }

    /// The median of what was recorded for this broker.
    pub(super) fn median(&self, case: &str, metric: Metric) -> Result<f64> {
        let median = self.comparison.report().median(case, metric, self.subject);
        median.with_context(|| format!("{:?} was not measured", metric.name))
    }

    pub(super) fn note(&self, case: &str, text: &str) {
        self.comparison.report().note(format!("{case}, {}: {text}", self.subject));
    }

    pub(super) fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub(super) fn process_ids(&self) -> Vec<u32> {
        let nodes = self.cluster.nodes.iter();
        nodes.filter_map(Node::process_id).collect()
    }

    /// The sum of one of Skidway's counters over all shards and nodes.
    pub(super) fn counter(&self, name: &str) -> Result<f64> {
        let sum = |node: &Node| {
            sum_of_series(&node.metrics()?, name).with_context(|| format!("no metric {name}"))
        };
        self.cluster.nodes.iter().map(sum).sum()
    }

    /// Describes a new topic with a replica on every node.
    pub(super) fn topic(&mut self, partitions: i32) -> Topic {
        self.topics_named += 1;
        let replicas = self.cluster.nodes.len() as i16;
        let topic = Topic::new(format!("perf-{}", self.topics_named), partitions, replicas);
        self.topics.push(topic.clone());
        match replicas {
            ..3 => topic,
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

    /// Code is compiled once it has run often enough, so small requests warm a JVM soonest and with
    /// the fewest bytes written.
    pub(super) fn warm_new_jvms(&mut self) -> Result<()> {
        let topic = self.topic(16);
        let shape = Shape {
            producers: 64,
            record_size: 200,
            records_per_batch: 2,
            consumers: 1,
            ..Shape::BULK
        };
        let mut generator = self.generator(topic, shape)?;
        let timeout = self.options.warm_up * 4 * self.cluster.nodes.len() as u32;
        self.warm_within(timeout, |limit| generator.run(limit))?;
        self.delete(generator.topic())
    }

    /// Repeats a second's `load` until any JIT compilers have settled or a limit is reached.
    pub(super) fn warm(&self, load: impl FnMut(Limit) -> Result<Outcome>) -> Result<()> {
        self.warm_within(self.options.warm_up, load)
    }

    fn warm_within(
        &self,
        timeout: Duration,
        mut load: impl FnMut(Limit) -> Result<Outcome>,
    ) -> Result<()> {
        let (start, mut settled) = (Instant::now(), 0);
        let mut limit = self.options.limit();
        limit.duration = limit.duration.min(Duration::from_secs(1));
        while limit.bytes > 0 && settled < SETTLED_PASSES {
            let has_compilers = self.move_compilers_aside();
            let meter = CpuMeter::start(&self.process_ids())?;
            limit.bytes = limit.bytes.saturating_sub(load(limit)?.bytes);
            settled = if is_compiling(&meter.read()?, 1.0) { 0 } else { settled + 1 };
            if !has_compilers || start.elapsed() >= timeout {
                break;
            }
        }
        eprintln!("  {} warmed for {:.1?}", self.subject, start.elapsed());
        Ok(())
    }

    /// Among a dozen busy threads on the brokers' CPUs, they would take many minutes to finish. On
    /// the load's, they must not delay the load. Says whether there are any.
    fn move_compilers_aside(&self) -> bool {
        let compilers = usage::jit_compilers(&self.process_ids());
        for &thread in &compilers {
            // A JVM ends spare compiler threads whenever it likes.
            let _ =
                self.comparison.placement.load.pin_thread(thread).and(run_only_when_idle(thread));
        }
        !compilers.is_empty()
    }

    /// Fills Skidway's cache, as that of a node that has been running for a while is. The first
    /// time costs page faults, and is reported as a case of its own.
    pub(super) fn fill_cache(&mut self) -> Result<()> {
        const FIRST: Metric = Metric::new("MB per broker CPU-second", &[]);
        if self.subject == Subject::Kafka {
            return Ok(());
        }
        let (is_first, nodes) = (self.topics_named == 0, self.cluster.nodes.len());
        let bytes = self.counter("skidway_memory_budget_bytes")? as u64 / nodes as u64;
        let topic = self.topic_in(Tier::Cached, 16);
        let mut generator = self.generator(topic, Shape::BULK)?;
        let sample = self.meter(|| generator.run(Limit::writing(bytes)))?;
        if is_first && nodes == 1 {
            let efficiency = sample.per_cpu_second(sample.outcome.bytes as f64 / 1e6);
            self.record("bulk, cached, while the cache first fills", FIRST, efficiency);
        }
        Ok(())
    }

    /// Gives a broker that writes through the page cache free pages that are cheap to use.
    pub(super) fn ready_page_cache(&self) -> Result<()> {
        if self.subject == Subject::Kafka {
            self.empty_page_cache()?;
            self.comparison.warm_pages()?;
        }
        Ok(())
    }

    fn empty_page_cache(&self) -> Result<()> {
        self.sync()?;
        disk::evict(self.directory(), CACHED_TAIL);
        Ok(())
    }

    /// Runs a load once, and counts the CPU time until its writes are on disk.
    pub(super) fn meter<T>(&self, load: impl FnOnce() -> Result<T>) -> Result<Sample<T>> {
        // Every run then starts alike, and uses the same warm pages again.
        self.empty_page_cache()?;
        self.meter_as_is(load)
    }

    /// As [`meter`](Self::meter), with whatever is in the page cache left there.
    pub(super) fn meter_as_is<T>(&self, load: impl FnOnce() -> Result<T>) -> Result<Sample<T>> {
        let meter = CpuMeter::start(&self.process_ids())?;
        let outcome = load()?;
        let loaded = meter.read()?;
        self.sync()?;
        Ok(Sample { outcome, loaded, cpu: meter.read()? })
    }

    /// As [`meter`](Self::meter), and notes anything that makes the figures doubtful.
    pub(super) fn sample(
        &self,
        case: &str,
        load: impl FnOnce(Limit) -> Result<Outcome>,
    ) -> Result<Sample> {
        let sample = self.meter(|| load(self.options.limit()))?;
        self.note_doubts(case, &sample.loaded);
        if sample.outcome.retries > 0 {
            self.note(case, "some batches had to be sent again");
        }
        Ok(sample)
    }

    pub(super) fn note_doubts(&self, case: &str, cpu: &CpuUse) {
        let parts = [cpu.processes, cpu.kernel, cpu.compiling, cpu.harness, cpu.others, cpu.stolen];
        let [processes, kernel, compiling, harness, others, stolen] =
            parts.map(|part| cpu.share(part));
        eprintln!(
            "  {case}, {}: CPUs used: broker {processes:.2}, kernel {kernel:.2}, \
             JIT {compiling:.2}, load {harness:.2}, others {others:.2}, stolen {stolen:.2}",
            self.subject
        );
        if others > NOISY {
            self.note(case, "other processes were using the machine");
        }
        if stolen > THROTTLED {
            self.note(case, "the hypervisor held the CPUs back");
        }
        if is_compiling(cpu, 2.0) {
            self.note(case, "its JIT compilers were still at work");
        }
    }

    /// Says in the table what held back a load that went as fast as it could.
    pub(super) fn blame(&self, case: &str, cpu: &CpuUse) {
        let cores = self.comparison.placement.brokers.numbers().len() as f64;
        let mut causes = Vec::new();
        if cpu.share(cpu.brokers()) > BUSY * cores {
            causes.push(Bottleneck::Broker);
        }
        if cpu.share(cpu.harness) > BUSY {
            causes.push(Bottleneck::Generator);
        }
        if causes.is_empty() {
            let is_noisy = cpu.share(cpu.others) > NOISY;
            causes.push(if is_noisy { Bottleneck::Others } else { Bottleneck::Disk });
        }
        for cause in causes {
            self.comparison.report().blame(case, self.subject, cause);
        }
    }

    pub(super) fn sync(&self) -> Result<()> {
        Ok(disk::sync(self.directory())?)
    }

    /// Deletes a topic, and waits for its files to go so that they disturb no later run.
    pub(super) fn delete(&mut self, topic: &Topic) -> Result<()> {
        self.topics.retain(|other| other.name != topic.name);
        match self.admin.delete(topic) {
            Err(error) if error.downcast_ref() == Some(&ResponseError::UnknownTopicOrPartition) => {
            }
            result => result?,
        }
        // Both brokers name a partition's directory after its topic and number.
        let prefix = format!("{}-", topic.name);
        let start = Instant::now();
        while disk::holds_name(self.directory(), &prefix) && start.elapsed() < DELETION_LIMIT {
            interrupt::sleep(Duration::from_millis(100))?;
        }
        self.sync()
    }

    pub(super) fn delete_all(&mut self) -> Result<()> {
        self.topics.clone().iter().try_for_each(|topic| self.delete(topic))
    }
}

fn sum_of_series(page: &str, name: &str) -> Option<f64> {
    let value = |line: &str| {
        let rest = line.strip_prefix(name).filter(|rest| rest.starts_with([' ', '{']))?;
        rest.rsplit(' ').next()?.parse::<f64>().ok()
    };
    page.lines().filter_map(value).reduce(|sum, value| sum + value)
}

/// Whether compilers took more than `leeway` times what they may in a warm JVM.
fn is_compiling(cpu: &CpuUse, leeway: f64) -> bool {
    // They run at idle priority, so using little CPU may mean only that they got little.
    let left_to_them = (1.0 - cpu.share(cpu.harness + cpu.others)).max(0.05);
    cpu.share(cpu.compiling) > leeway * SETTLED_COMPILERS * left_to_them
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_is_the_sum_of_its_series_and_a_missing_one_is_not_zero() {
        let page = "# TYPE read counter\nread{shard=\"0\"} 3\nread{shard=\"1\"} 4\nreads 9\n";
        let sums = ["read", "reads", "written"].map(|name| sum_of_series(page, name));
        assert_eq!(sums, [Some(7.0), Some(9.0), None]);
    }

    #[test]
    fn compilers_that_get_little_cpu_are_settled_only_if_more_was_free() {
        let cpu = |harness, others| CpuUse {
            elapsed: Duration::from_secs(1),
            processes: Duration::from_secs(1),
            compiling: Duration::from_millis(15),
            harness: Duration::from_millis(harness),
            others: Duration::from_millis(others),
            ..CpuUse::default()
        };
        assert!(!is_compiling(&cpu(300, 0), 1.0));
        assert!(is_compiling(&cpu(980, 0), 1.0));
        assert!(is_compiling(&cpu(300, 680), 1.0));
    }
}
