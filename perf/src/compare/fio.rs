//! What the disk takes with no broker in the way.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::throughput::{BULK, DISK_RATE};
use super::{Options, Tier};
use crate::report::{Metric, Report, Subject, round};
use crate::system::{Child, Cpus, disk, interrupt};

/// How fio writes the bulk workload's bytes, to as many files and with as many in flight.
#[derive(Clone, Copy, PartialEq)]
enum Manner {
    /// As well as a broker could: all that a partition has in flight in one write, from huge pages.
    Joined,
    /// Each batch in a write of its own.
    Plain,
}

pub(super) fn measure(options: &Options, cpus: &Cpus, report: &mut Report) -> Result<()> {
    const PLAIN_RATE: Metric = Metric::new("MB/s, a write for each batch", &[]);
    for &tier in &options.tiers {
        let case = tier.case(BULK.name);
        for (manner, metric) in [(Manner::Joined, DISK_RATE), (Manner::Plain, PLAIN_RATE)] {
            for _ in 0..options.repeats {
                interrupt::check()?;
                let rate = run(tier, manner, options, cpus)? / 1e6;
                eprintln!("  {case}, fio: {} {}", round(rate), metric.name);
                report.add(&case, metric, Subject::Fio, rate);
            }
        }
    }
    Ok(())
}

/// Returns bytes a second.
fn run(tier: Tier, manner: Manner, options: &Options, cpus: &Cpus) -> Result<f64> {
    let directory = tempfile::tempdir_in(&options.dir)?;
    disk::sync(directory.path())?;
    let limit = options.limit();
    let (batches, depth) = match manner {
        Manner::Joined => (options.in_flight, BULK.shape.producers),
        Manner::Plain => (1, BULK.shape.producers * options.in_flight),
    };
    let write = BULK.shape.batch_bytes() * batches as u64;
    let least = BULK.partitions as u64 * write;
    let mut fio = Command::new("fio");
    if manner == Manner::Joined {
        fio.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
    }
    fio.current_dir(&directory).stdout(Stdio::null());
    fio.args([
        "--output-format=json",
        "--output=result.json",
        "--name=bulk",
        "--thread",
    ]);
    fio.args([
        "--rw=write",
        "--ioengine=io_uring",
        "--direct=1",
        "--fallocate=native",
    ]);
    fio.arg(format!("--nrfiles={}", BULK.partitions));
    fio.arg(format!("--bs={write}"));
    fio.arg(format!("--iodepth={depth}"));
    fio.arg(format!("--size={}", limit.bytes.max(least)));
    fio.arg(format!("--runtime={}", limit.duration.as_secs().max(1)));
    if tier == Tier::Flushed {
        fio.arg("--sync=dsync");
    }
    let child = Child::spawn(fio, Some(cpus.clone()));
    let status = child.context("starting fio; is it installed?")?.wait()?;
    ensure!(status.success(), "fio ended with {status}");
    let result = fs::read(directory.path().join("result.json"))?;
    let result: serde_json::Value = serde_json::from_slice(&result)?;
    let rate = result["jobs"][0]["write"]["bw_bytes"].as_f64();
    rate.context("fio reported no bandwidth")
}
