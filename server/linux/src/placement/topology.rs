//! What CPUs there are, and which of them the process may use.

use std::{fs, io, thread};

use super::CpuList;
use crate::cgroup::Cgroups;

/// A hardware thread.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cpu {
    pub(super) id: usize,
    /// The same for SMT siblings, and for no others.
    pub(super) core: usize,
    pub(super) numa_node: usize,
}

/// A machine, as this process sees it.
#[derive(Clone, Debug)]
pub(super) struct Topology {
    /// All that the process could move to, in rising order. There is at least one.
    pub(super) cpus: Vec<Cpu>,
    /// Those that it was started on.
    pub(super) affinity: CpuList,
    /// How many CPUs' worth of time its cgroup gets.
    pub(super) quota: Option<usize>,
    /// The CPU that it is running on.
    pub(super) current: usize,
}

impl Topology {
    pub(super) fn detect() -> io::Result<Self> {
        // SAFETY: it takes no pointer.
        let current = usize::try_from(unsafe { libc::sched_getcpu() }).unwrap_or(0);
        Ok(Self {
            cpus: permitted()?.iter().map(describe).collect(),
            affinity: CpuList::of_this_thread()?,
            quota: Cgroups::of_this_process().cpu_quota(),
            current,
        })
    }
}

/// The CPUs that the process may use. Isolated CPUs are outside the inherited mask, but can still
/// be requested. So a thread asks for every CPU, and reads back what the kernel granted.
fn permitted() -> io::Result<CpuList> {
    let probe = thread::Builder::new().spawn(|| {
        CpuList::every().confine_this_thread()?;
        CpuList::of_this_thread()
    });
    probe?.join().expect("a system call doesn't panic")
}

/// Without sysfs, each CPU counts as a core of its own on one node.
fn describe(id: usize) -> Cpu {
    let dir = format!("/sys/devices/system/cpu/cpu{id}");
    let siblings = fs::read_to_string(format!("{dir}/topology/thread_siblings_list"));
    let siblings = siblings.ok().and_then(|text| text.parse::<CpuList>().ok());
    let mut entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let numa_node =
        entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok());
    let core = siblings.and_then(|list| list.iter().next()).unwrap_or(id);
    Cpu { id, core, numa_node: numa_node.unwrap_or(0) }
}
