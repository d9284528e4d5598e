//! Which thread runs on which CPU. The rules see only a [`Topology`], so any machine can be tested.

mod cpu_list;
#[cfg(test)]
mod tests;
mod topology;

use std::{fmt, io};

use skidway_host::ThreadRole;

pub use cpu_list::CpuList;
use topology::{Cpu, Topology};

/// From this many CPUs up, the controller has a core to itself.
const MIN_CPUS_FOR_CONTROLLER_CORE: usize = 4;

/// The limit on shards when there are more of them than CPUs. The memory for mail between them
/// grows with the square of their number.
const MAX_OVERSUBSCRIBED_SHARDS: usize = 64;

/// Why threads can't be placed as asked.
#[derive(Debug, thiserror::Error)]
pub enum PlacementError {
    /// This text is not a list of CPUs.
    #[error("{0:?} is not a list of CPUs: write numbers and ranges below 1024, such as 0-3,8")]
    BadList(String),
    /// A CPU was asked for that the process may not use.
    #[error("--cpus names CPU {cpu}, which this process may not use: choose among {permitted}")]
    NotPermitted {
        /// The first such CPU.
        cpu: usize,
        /// Those that it may use.
        permitted: CpuList,
    },
    /// Too few or too many shards were asked for.
    #[error("--shards {asked} is out of range: choose from 1 to {most}")]
    ShardCount {
        /// The value of `--shards`.
        asked: usize,
        /// The upper limit.
        most: usize,
    },
    /// The kernel did not give the process's affinity mask.
    #[error("cannot find out which CPUs this process may use: {0}")]
    Unknown(io::Error),
}

/// Where a node's threads run.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The CPU of each shard.
    pub shards: Vec<usize>,
    /// The controller's own CPU or, on a small machine, all of them. The lifecycle thread shares it.
    pub controller: CpuList,
    /// All the node's CPUs. Helper threads may run on any of them.
    pub cpus: CpuList,
}

impl Placement {
    /// Places threads on this machine, given `--cpus` and `--shards`.
    pub fn detect(cpus: Option<&CpuList>, shards: Option<usize>) -> Result<Self, PlacementError> {
        let topology = Topology::detect().map_err(PlacementError::Unknown)?;
        Self::plan(&topology, cpus, shards)
    }

    pub(super) fn cpus_of(&self, role: ThreadRole) -> CpuList {
        match role {
            ThreadRole::Shard(index) => CpuList::from_iter([self.shards[index]]),
            // The kernel gives the controller its turn however long the other one runs.
            ThreadRole::Controller | ThreadRole::Lifecycle => self.controller.clone(),
        }
    }

    fn plan(
        topology: &Topology,
        asked: Option<&CpuList>,
        shards: Option<usize>,
    ) -> Result<Self, PlacementError> {
        let mut usable = usable_cpus(topology, asked)?;
        let cpus = CpuList::from_iter(usable.iter().map(|cpu| cpu.id));
        let (controller, for_shards) = match take_controller_cpu(&mut usable) {
            Some(kept) => {
                // Its siblings go last: they get a shard only if `--shards` asks for that many.
                usable.sort_by_key(|cpu| cpu.core == kept.core);
                let elsewhere = usable.iter().filter(|cpu| cpu.core != kept.core).count();
                (CpuList::from_iter([kept.id]), elsewhere.max(1))
            }
            None => (cpus.clone(), usable.len()),
        };
        let (asked, most) =
            (shards.unwrap_or(for_shards), MAX_OVERSUBSCRIBED_SHARDS.max(cpus.len()));
        if !(1..=most).contains(&asked) {
            return Err(PlacementError::ShardCount { asked, most });
        }
        let shards = usable.iter().map(|cpu| cpu.id).cycle().take(asked).collect();
        Ok(Self { shards, controller, cpus })
    }
}

/// The node's CPUs, best first: one of every core before any SMT sibling, and one NUMA node's
/// before the next's, so that a few shards share no core and mail each other cheaply.
fn usable_cpus(topology: &Topology, asked: Option<&CpuList>) -> Result<Vec<Cpu>, PlacementError> {
    let permitted = CpuList::from_iter(topology.cpus.iter().map(|cpu| cpu.id));
    if let Some(cpu) = asked.and_then(|list| list.iter().find(|cpu| !permitted.contains(*cpu))) {
        return Err(PlacementError::NotPermitted { cpu, permitted });
    }
    let list = asked.unwrap_or(&topology.affinity);
    let listed = Vec::from_iter(topology.cpus.iter().filter(|cpu| list.contains(cpu.id)));
    let quota = topology.quota.filter(|quota| asked.is_none() && *quota < listed.len());

    // Containers with a quota share one mask, and would all pick its first CPUs. The scheduler
    // spread them out when it started them, so each begins where it is.
    let start = listed.iter().find(|cpu| quota.is_some() && cpu.id == topology.current);
    let (first_node, first_core) = start.map_or((0, 0), |cpu| (cpu.numa_node, cpu.core));

    let mut usable = Vec::from_iter(listed.iter().map(|cpu| **cpu));
    usable.sort_by_cached_key(|cpu| {
        let is_earlier_sibling = |other: &&&Cpu| other.core == cpu.core && other.id < cpu.id;
        (
            listed.iter().filter(is_earlier_sibling).count(),
            cpu.numa_node.wrapping_sub(first_node),
            cpu.core.wrapping_sub(first_core),
        )
    });
    usable.truncate(quota.unwrap_or(usize::MAX));
    Ok(usable)
}

/// If there are enough CPUs, removes one for the controller, from the core with the fewest usable
/// CPUs.
fn take_controller_cpu(usable: &mut Vec<Cpu>) -> Option<Cpu> {
    if usable.len() < MIN_CPUS_FOR_CONTROLLER_CORE {
        return None;
    }
    let on_core = |core| usable.iter().filter(|cpu| cpu.core == core).count();
    let index = (0..usable.len()).min_by_key(|index| on_core(usable[*index].core))?;
    Some(usable.remove(index))
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = |count| if count == 1 { "" } else { "s" };
        let named = |list: &CpuList| format!("CPU{} {list}", plural(list.len()));
        let count = self.shards.len();
        let shards = named(&self.shards.iter().copied().collect());
        let controller = named(&self.controller);
        let s = plural(count);
        write!(f, "{count} shard{s} on {shards}, controller on {controller}")
    }
}
