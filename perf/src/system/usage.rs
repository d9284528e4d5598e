//! The CPU time, memory and files that processes use.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{fs, io, mem, process};

use anyhow::{Context, Result, ensure};

/// Kernel threads that do a process's writeback, I/O completion, networking and page reclaim.
const KERNEL_HELPERS: [&str; 6] = ["kworker", "ksoftirqd", "kswapd", "jbd2", "xfs", "btrfs"];
const JIT_COMPILERS: [&str; 2] = ["C1 Compiler", "C2 Compiler"];
/// The unit of `/proc/stat`, on every architecture in use.
const TICK: Duration = Duration::from_millis(10);

/// Measures who uses the CPUs from its start on.
pub struct CpuMeter {
    brokers: Vec<u32>,
    first: Reading,
}

/// CPU time spent during [`elapsed`](Self::elapsed).
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuUse {
    /// The time on the clock.
    pub elapsed: Duration,
    /// By the brokers' processes, their io_uring workers included, less `compiling`.
    pub processes: Duration,
    /// By JIT compilers in those processes, which a long-lived broker would no longer pay.
    pub compiling: Duration,
    /// By the kernel's threads for writeback, I/O completion, networking and page reclaim.
    pub kernel: Duration,
    /// By this process.
    pub harness: Duration,
    /// By the rest of the machine, to the nearest few scheduler ticks.
    pub others: Duration,
    /// Withheld by a hypervisor from CPUs that had work to do.
    pub stolen: Duration,
}

impl CpuUse {
    /// What the brokers cost.
    pub fn brokers(&self) -> Duration {
        self.processes + self.kernel
    }

    /// `part` as a share of one CPU.
    pub fn share(&self, part: Duration) -> f64 {
        part.div_duration_f64(self.elapsed)
    }
}

impl CpuMeter {
    /// Starts measuring, given the brokers' process ids.
    pub fn start(brokers: &[u32]) -> Result<Self> {
        Ok(Self { brokers: brokers.to_vec(), first: Reading::take(brokers)? })
    }

    /// What was used since the start.
    pub fn read(&self) -> Result<CpuUse> {
        let (first, last) = (&self.first, Reading::take(&self.brokers)?);
        let brokers = last.brokers - first.brokers;
        let compiling = last.compilers.since(&first.compilers);
        let kernel = last.kernel.since(&first.kernel);
        let harness = last.harness - first.harness;
        let machine = last.machine.saturating_sub(first.machine);
        Ok(CpuUse {
            elapsed: last.at - first.at,
            processes: brokers.saturating_sub(compiling),
            compiling,
            kernel,
            harness,
            others: machine.saturating_sub(brokers + kernel + harness),
            stolen: last.stolen.saturating_sub(first.stolen),
        })
    }
}

struct Reading {
    at: Instant,
    brokers: Duration,
    compilers: ThreadTimes,
    kernel: ThreadTimes,
    harness: Duration,
    machine: Duration,
    stolen: Duration,
}

impl Reading {
    fn take(brokers: &[u32]) -> Result<Self> {
        let compilers = ThreadTimes::of_compilers(brokers);
        let mut kernel = ThreadTimes::default();
        kernel.add_named("/proc", &KERNEL_HELPERS);
        let (machine, stolen) = machine_times().context("reading /proc/stat")?;
        Ok(Self {
            at: Instant::now(),
            brokers: brokers.iter().map(|id| cpu_time(*id)).sum::<Result<_>>()?,
            compilers,
            kernel,
            harness: cpu_time(process::id())?,
            machine,
            stolen,
        })
    }
}

/// Kept by thread, since these threads come and go.
#[derive(Default)]
struct ThreadTimes(BTreeMap<libc::pid_t, Duration>);

impl ThreadTimes {
    fn of_compilers(processes: &[u32]) -> Self {
        let mut compilers = Self::default();
        for id in processes {
            compilers.add_named(&format!("/proc/{id}/task"), &JIT_COMPILERS);
        }
        compilers
    }

    fn add_named(&mut self, directory: &str, prefixes: &[&str]) {
        let time = |entry: fs::DirEntry| {
            let thread = entry.file_name().to_str()?.parse().ok()?;
            let name = fs::read_to_string(entry.path().join("comm")).ok()?;
            prefixes.iter().find(|prefix| name.starts_with(**prefix))?;
            let counts = fs::read_to_string(entry.path().join("schedstat")).ok()?;
            let nanoseconds = counts.split(' ').next()?.parse().ok()?;
            Some((thread, Duration::from_nanos(nanoseconds)))
        };
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        self.0.extend(entries.filter_map(time));
    }

    fn since(&self, earlier: &Self) -> Duration {
        let growth = |(thread, time): (&libc::pid_t, &Duration)| {
            time.saturating_sub(earlier.0.get(thread).copied().unwrap_or_default())
        };
        self.0.iter().map(growth).sum()
    }
}

/// The ids of the JIT compiler threads in these processes.
pub fn jit_compilers(processes: &[u32]) -> Vec<libc::pid_t> {
    ThreadTimes::of_compilers(processes).0.into_keys().collect()
}

/// How long the CPUs have been busy, and how long they have waited for a hypervisor.
fn machine_times() -> Option<(Duration, Duration)> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let fields: Vec<_> = stat.lines().next()?.split_whitespace().collect();
    let (user, nice, system, irq, softirq, steal) = (1, 2, 3, 6, 7, 8);
    let time = |at: usize| Some(TICK.mul_f64(fields.get(at)?.parse().ok()?));
    let busy = [user, nice, system, irq, softirq].into_iter().map(time);
    Some((busy.sum::<Option<Duration>>()?, time(steal)?))
}

/// The CPU time of a process, with that of its ended threads.
pub fn cpu_time(process: u32) -> Result<Duration> {
    let mut clock = 0;
    // SAFETY: the structure holds only integers.
    let mut time: libc::timespec = unsafe { mem::zeroed() };
    // SAFETY: each pointer is to a live value of the right type.
    let found = unsafe {
        libc::clock_getcpuclockid(process as libc::pid_t, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(found, "there is no process {process}");
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// A process's resident memory in bytes.
pub fn resident_memory(process: u32) -> Result<u64> {
    bytes_in(&format!("/proc/{process}/status"), "VmRSS")
}

/// The most resident memory that a process ever had, in MiB.
pub fn peak_mebibytes(process: u32) -> Result<f64> {
    Ok(bytes_in(&format!("/proc/{process}/status"), "VmHWM")? as f64 / f64::from(1 << 20))
}

/// The bytes that a process has had read from disks, as against from the page cache.
pub fn bytes_read(process: u32) -> Result<u64> {
    Ok(field(&format!("/proc/{process}/io"), "read_bytes")?.parse()?)
}

/// The bytes that a process has had written to disks.
pub fn bytes_written(process: u32) -> Result<u64> {
    Ok(field(&format!("/proc/{process}/io"), "write_bytes")?.parse()?)
}

/// The machine's memory in bytes.
pub fn machine_memory() -> Result<u64> {
    bytes_in("/proc/meminfo", "MemTotal")
}

/// How many descriptors a process has open.
pub fn open_files(process: u32) -> io::Result<usize> {
    Ok(fs::read_dir(format!("/proc/{process}/fd"))?.count())
}

/// Raises this process's limit on descriptors as far as it may, and gives the new one.
pub fn raise_open_files_limit() -> Result<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: each call reads or writes one `rlimit`.
    let is_raised = unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 && {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit) == 0
        }
    };
    ensure!(is_raised, "raising `ulimit -n`: {}", io::Error::last_os_error());
    Ok(limit.rlim_cur)
}

/// The value on the first `name: value` line of a file under `/proc`.
pub fn field(file: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(file).with_context(|| format!("reading {file}"))?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let found = fields.find(|(key, _)| key.trim() == name);
    let (_, value) = found.with_context(|| format!("{file} has no {name}"))?;
    Ok(value.trim().into())
}

fn bytes_in(file: &str, name: &str) -> Result<u64> {
    Ok(field(file, name)?.trim_end_matches(" kB").parse::<u64>()? << 10)
}
