use super::*;

/// A machine numbered as x86 usually is: the first thread of every core, then the second.
fn machine(numa_nodes: usize, cores: usize, threads_per_core: usize) -> Topology {
    let cpu = |id| Cpu { id, core: id % cores, numa_node: id % cores / (cores / numa_nodes) };
    described((0..cores * threads_per_core).map(cpu).collect())
}

fn described(cpus: Vec<Cpu>) -> Topology {
    Topology { affinity: cpus.iter().map(|cpu| cpu.id).collect(), cpus, quota: None, current: 0 }
}

fn plan(topology: &Topology, cpus: Option<&str>, shards: Option<usize>) -> String {
    let cpus = cpus.map(|list| list.parse().unwrap());
    match Placement::plan(topology, cpus.as_ref(), shards) {
        Ok(placement) => placement.to_string(),
        Err(error) => error.to_string(),
    }
}

#[test]
fn the_controller_keeps_a_core_from_four_cpus_up() {
    for (topology, shards, expected) in [
        (machine(1, 1, 1), None, "1 shard on CPU 0, controller on CPU 0"),
        (machine(1, 3, 1), None, "3 shards on CPUs 0-2, controller on CPUs 0-2"),
        (machine(1, 4, 1), None, "3 shards on CPUs 1-3, controller on CPU 0"),
        (machine(1, 4, 1), Some(8), "8 shards on CPUs 1-3, controller on CPU 0"),
        // The controller's sibling gets a shard only on request.
        (machine(1, 2, 2), None, "2 shards on CPUs 1,3, controller on CPU 0"),
        (machine(1, 2, 2), Some(3), "3 shards on CPUs 1-3, controller on CPU 0"),
        (machine(2, 32, 2), None, "62 shards on CPUs 1-31,33-63, controller on CPU 0"),
    ] {
        assert_eq!(plan(&topology, None, shards), expected);
    }
}

#[test]
fn a_few_shards_get_whole_cores_on_one_node() {
    // Siblings are neighbours, and the nodes alternate from core to core.
    let cpu = |id: usize| Cpu { id, core: id / 2 * 2, numa_node: id / 2 % 2 };
    let topology = described((0..64).map(cpu).collect());
    let expected = "4 shards on CPUs 4,8,12,16, controller on CPU 0";
    assert_eq!(plan(&topology, None, Some(4)), expected);
}

#[test]
fn the_controller_takes_a_core_that_wastes_no_sibling() {
    let expected = "4 shards on CPUs 0-1,32-33, controller on CPU 2";
    assert_eq!(plan(&machine(2, 32, 2), Some("0-2,32-33"), None), expected);
}

#[test]
fn a_quota_is_spent_on_whole_cores_near_where_the_process_started() {
    let mut topology = machine(2, 32, 2);
    (topology.quota, topology.current) = (Some(4), 62);
    let expected = "3 shards on CPUs 16-17,31, controller on CPU 30";
    assert_eq!(plan(&topology, None, None), expected);
    topology.quota = Some(1);
    let expected = "1 shard on CPU 30, controller on CPU 30";
    assert_eq!(plan(&topology, None, None), expected);
}

#[test]
fn the_mask_and_the_quota_are_defaults_that_a_list_overrides() {
    let mut topology = machine(1, 8, 1);
    (topology.affinity, topology.quota) = ("2-3".parse().unwrap(), Some(2));
    let expected = "2 shards on CPUs 2-3, controller on CPUs 2-3";
    assert_eq!(plan(&topology, None, None), expected);
    let expected = "3 shards on CPUs 5-7, controller on CPU 4";
    assert_eq!(plan(&topology, Some("4-7"), None), expected);
}

#[test]
fn what_cannot_be_had_is_refused_with_what_can() {
    let topology = machine(1, 4, 1);
    let expected = "--cpus names CPU 4, which this process may not use: choose among 0-3";
    assert_eq!(plan(&topology, Some("3-5"), None), expected);
    for shards in [0, 65, usize::MAX] {
        assert!(plan(&topology, None, Some(shards)).ends_with("choose from 1 to 64"));
    }
}

#[test]
fn no_mask_or_quota_puts_two_threads_on_a_cpu_or_a_shard_on_the_controllers_core() {
    let mut topology = machine(2, 4, 2);
    for (bits, quota) in (1..1 << 8).flat_map(|bits| (1..=8).map(move |quota| (bits, quota))) {
        topology.affinity = (0..8).filter(|cpu| bits >> cpu & 1 == 1).collect();
        topology.quota = Some(quota);
        let placement = Placement::plan(&topology, None, None).unwrap();
        let (cpus, story) = (&placement.cpus, format!("{topology:?} gave {placement}"));

        assert_eq!(cpus.len(), quota.min(topology.affinity.len()), "{story}");
        assert!(cpus.iter().all(|cpu| topology.affinity.contains(cpu)));
        let taken = CpuList::from_iter(placement.shards.iter().copied());
        assert_eq!(taken.len(), placement.shards.len(), "{story}");
        let core = |cpu: usize| topology.cpus[cpu].core;
        let kept = placement.controller.iter().next().map(core);
        let wanted = |cpu: &usize| cpus.len() < 4 || Some(core(*cpu)) != kept;
        assert!(taken.iter().eq(cpus.iter().filter(wanted)), "{story}");
    }
}
