//! What the disk does with no broker in the way.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use skidway_test_kit::system::{Child, interrupt};

use super::Tier;
use super::comparison::Comparison;
use super::throughput::BULK;
use crate::system::disk;

/// How fio writes the bulk workload's bytes, to as many files and with as many in flight.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WriteMode {
    /// As well as a broker could: all that a partition has in flight in one write, from huge pages.
    Joined,
    /// As `Joined`, and flushed at the end, as a cached topic is within `flush.ms`.
    JoinedThenFlushed,
    /// Each batch in a write of its own.
    Plain,
}

/// Bytes a second.
pub(super) fn write_rate(comparison: &Comparison<'_>, tier: Tier, mode: WriteMode) -> Result<f64> {
    let in_flight = comparison.options.in_flight;
    let (batches, depth) = match mode {
        WriteMode::Joined | WriteMode::JoinedThenFlushed => (in_flight, BULK.shape.producers),
        WriteMode::Plain => (1, BULK.shape.producers * in_flight),
    };
    let mut fio = command(mode != WriteMode::Plain, depth);
    if mode == WriteMode::JoinedThenFlushed {
        fio.arg("--end_fsync=1");
    }
    if tier == Tier::Flushed {
        fio.arg("--sync=dsync");
    }
    run(comparison, fio, "write", BULK.shape.batch_bytes() * batches as u64)
}

/// Bytes a second, with a fetch's worth of each file in flight.
pub(super) fn read_rate(comparison: &Comparison<'_>) -> Result<f64> {
    run(comparison, command(true, BULK.partitions as usize), "read", 1 << 20)
}

fn command(has_huge_pages: bool, depth: usize) -> Command {
    let mut fio = Command::new("fio");
    if has_huge_pages {
        fio.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
    }
    fio.args(["--output-format=json", "--output=result.json"]);
    fio.args(["--name=bulk", "--thread", "--ioengine=io_uring"]);
    fio.args(["--direct=1", "--fallocate=native"]);
    fio.arg(format!("--nrfiles={}", BULK.partitions));
    fio.arg(format!("--iodepth={depth}"));
    fio
}

fn run(comparison: &Comparison<'_>, mut fio: Command, direction: &str, block: u64) -> Result<f64> {
    interrupt::check()?;
    let directory = tempfile::tempdir_in(&comparison.options.dir)?;
    disk::sync(directory.path())?;
    let limit = comparison.options.limit();
    let least = BULK.partitions as u64 * block;
    fio.current_dir(&directory).stdout(Stdio::null());
    fio.arg(format!("--rw={direction}"));
    fio.arg(format!("--bs={block}"));
    fio.arg(format!("--size={}", limit.bytes.max(least)));
    fio.arg(format!("--runtime={}ms", limit.duration.as_millis().max(1000)));
    let child = Child::spawn(fio, Some(comparison.placement.brokers.clone()));
    let status = child.context("starting fio; is it installed?")?.wait()?;
    ensure!(status.success(), "fio ended with {status}");
    let result = fs::read(directory.path().join("result.json"))?;
    let result: serde_json::Value = serde_json::from_slice(&result)?;
    let rate = result["jobs"][0][direction]["bw_bytes"].as_f64();
    rate.context("fio reported no bandwidth")
}
