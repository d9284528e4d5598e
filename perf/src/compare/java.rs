//! The bulk workload from Kafka's own performance tools, as a check on this crate's generator.

use std::fs::{self, File};
use std::iter;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use skidway_test_kit::Kafka;
use skidway_test_kit::client::Topic;
use skidway_test_kit::system::{Child, interrupt};

use super::benchmark::{Benchmark, Case, Runner};
use super::throughput::BULK;
use super::trial::{Sample, Trial};
use crate::load::Shape;
use crate::report::Target::AtLeastTimes;
use crate::report::{Metric, Subject};

const RECORD_SIZE: usize = Shape::BULK.record_size;
const PAYLOADS: &str = "payloads.txt";

pub(super) struct JavaTools;

impl Benchmark for JavaTools {
    fn prepare(&self, trial: &mut Trial<'_>, case: &Case) -> Result<Box<dyn Runner>> {
        // Making up each value as it goes would take most of the producer's time.
        let line = |_| {
            String::from_iter(iter::repeat_with(fastrand::alphanumeric).take(RECORD_SIZE)) + "\n"
        };
        fs::write(trial.directory().join(PAYLOADS), String::from_iter((0..1000).map(line)))?;
        let tools = Tools::new(trial.options.limit().bytes)?;
        if trial.subject == Subject::Kafka && case.is_first {
            tools.write_and_read(trial, case)?;
        }
        Ok(Box::new(tools))
    }
}

pub(super) struct Tools {
    kafka: Kafka,
    records: u64,
}

impl Runner for Tools {
    fn run(&mut self, trial: &mut Trial<'_>, case: &Case) -> Result<()> {
        const WRITTEN: [Metric; 2] = [
            Metric::new("ProducerPerformance, MB/s", &[]),
            Metric::new("MB written per broker CPU-second", &[AtLeastTimes(2.5, Subject::Kafka)]),
        ];
        const READ: [Metric; 2] = [
            Metric::new("ConsumerPerformance, MB/s", &[]),
            Metric::new("MB read per broker CPU-second", &[AtLeastTimes(1.0, Subject::Kafka)]),
        ];
        let megabytes = |records: f64| records * RECORD_SIZE as f64 / 1e6;
        let [written, read] = self.write_and_read(trial, case)?;
        // The tool is the load here, but the meter counts it among the other processes.
        let mut cpu = written.loaded;
        (cpu.harness, cpu.others) = (cpu.others, Duration::ZERO);
        trial.blame(&case.name, &cpu);
        for ([rate, efficiency], sample) in [(WRITTEN, written), (READ, read)] {
            trial.record(&case.name, rate, megabytes(sample.outcome));
            let total = megabytes(self.records as f64);
            trial.record(&case.name, efficiency, sample.per_cpu_second(total));
        }
        Ok(())
    }

    /// Nothing is left to check, since each run has counted its records.
    fn finish(&mut self, _: &mut Trial<'_>, _: &Case) -> Result<()> {
        Ok(())
    }
}

impl Tools {
    /// Tools that write or read this many bytes of the bulk workload's records.
    pub(super) fn new(bytes: u64) -> Result<Self> {
        Ok(Self { kafka: Kafka::fetch()?, records: bytes / RECORD_SIZE as u64 })
    }

    /// The records a second that each tool reports.
    fn write_and_read(&self, trial: &mut Trial<'_>, case: &Case) -> Result<[Sample<f64>; 2]> {
        let topic = trial.topic_in(case.tier, BULK.partitions);
        trial.admin.create(&topic)?;
        let written = trial.meter(|| self.write(trial, &topic))?;
        let ends = trial.admin.end_offsets(&topic)?;
        let (stored, sent) = (ends.values().map(|end| end.0 as u64).sum::<u64>(), self.records);
        ensure!(stored == sent, "{stored} of {sent} records were stored");
        // Each broker may read from its cache.
        let read = trial.meter_as_is(|| self.read(trial, &topic))?;
        trial.delete(&topic)?;
        Ok([written, read])
    }

    fn tool(&self, name: &str, trial: &Trial<'_>, topic: &Topic) -> Command {
        let mut tool = self.kafka.fast_tool(&format!("org.apache.kafka.tools.{name}"));
        tool.args(["--bootstrap-server", &trial.cluster.bootstrap()]);
        tool.args(["--topic", &topic.name, "--num-records", &self.records.to_string()]);
        tool
    }

    fn write(&self, trial: &Trial<'_>, topic: &Topic) -> Result<f64> {
        let mut tool = self.tool("ProducerPerformance", trial, topic);
        tool.arg("--payload-file").arg(trial.directory().join(PAYLOADS));
        tool.args(["--throughput", "-1", "--command-property", "acks=all"]);
        tool.args([
            "enable.idempotence=true",
            "batch.size=131072",
            "linger.ms=10",
            "send.buffer.bytes=-1",
        ]);
        let output = output_of(tool, trial)?;
        produced(&output).with_context(|| format!("ProducerPerformance printed:\n{output}"))
    }

    pub(super) fn read(&self, trial: &Trial<'_>, topic: &Topic) -> Result<f64> {
        let output = output_of(self.tool("ConsumerPerformance", trial, topic), trial)?;
        let count = consumed(&output, "data.consumed.in.nMsg");
        let rate =
            consumed(&output, "fetch.nMsg.sec").filter(|_| count == Some(self.records as f64));
        rate.with_context(|| {
            format!("of {} records, ConsumerPerformance printed:\n{output}", self.records)
        })
    }
}

fn output_of(mut tool: Command, trial: &Trial<'_>) -> Result<String> {
    let file = trial.directory().join("tool.log");
    let log = File::create(&file)?;
    tool.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    let mut child = Child::spawn(tool, Some(trial.comparison.placement.load.clone()))
        .context("starting java")?;
    loop {
        if let Some(status) = child.exit_status()? {
            let output = String::from_utf8_lossy(&fs::read(file)?).into_owned();
            ensure!(status.success(), "the tool ended with {status}:\n{output}");
            return Ok(output);
        }
        interrupt::sleep(Duration::from_millis(20))?;
    }
}

/// The records a second in the producer's summary.
fn produced(output: &str) -> Option<f64> {
    let summary = output.lines().rfind(|line| line.ends_with("99.9th."))?;
    let (before, _) = summary.split_once(" records/sec")?;
    before.rsplit(' ').next()?.parse().ok()
}

/// A column of the consumer's summary.
fn consumed(output: &str, column: &str) -> Option<f64> {
    let titles = output.lines().find(|line| line.starts_with("start.time"))?;
    let values = output.lines().rfind(|it| it.split(", ").count() == titles.split(", ").count())?;
    let (_, value) =
        titles.split(", ").zip(values.split(", ")).find(|(title, _)| *title == column)?;
    value.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_come_from_the_summaries() {
        let producer = "9 records sent, 1.5 records/sec (0.01 MB/sec), 3.0 ms avg latency, 4.0 ms max latency.\n\
            20 records sent, 2.250000 records/sec (0.02 MB/sec), 4 ms 99th, 4 ms 99.9th.\n";
        assert_eq!(produced(producer), Some(2.25));
        assert_eq!(produced(producer.lines().next().unwrap()), None);
        let consumer = "start.time, data.consumed.in.nMsg, fetch.nMsg.sec\n[main] WARN late\n12:00, 20, 7.5000\n";
        assert_eq!(consumed(consumer, "fetch.nMsg.sec"), Some(7.5));
        assert_eq!(consumed(consumer.lines().next().unwrap(), "fetch.nMsg.sec"), None);
    }
}
