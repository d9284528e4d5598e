//! As many seeds as a build without optimisation runs quickly. The binary runs thousands.

use skidway_simulator::{Counts, Size, run};

fn pass(seeds: u64, size: Size) -> Counts {
    let mut counts = Counts::default();
    for seed in 0..seeds {
        let report = run(seed, size, None);
        assert_eq!(report.result, Ok(()), "seed {seed} of {size:?}");
        counts.merge(&report.counts);
    }
    counts
}

#[test]
fn one_node_keeps_its_promises() {
    let counts = pass(20, Size::OneNode);
    assert!(counts.get("fault: power loss") > 0, "{counts}");
    assert!(counts.get("check: acknowledgements and reads verified") > 1000, "{counts}");
}

#[test]
fn clusters_keep_their_promises() {
    let counts = pass(20, Size::Cluster);
    for name in [
        "controller_elections",
        "isr_changes",
        "balancer_moves",
        "check: balanced clusters",
        "moved_replicas",
        "metadata_snapshots",
        "truncations",
        "producer_lookups",
        "transactions_timed_out",
        "bank: aborted records skipped",
        "bank: delayed EndTxn",
        "bank: zombies",
        "check: committed transfers verified",
    ] {
        assert!(counts.get(name) > 0, "no {name} in\n{counts}");
    }
}

#[test]
fn a_large_node_keeps_its_promises() {
    let report = run(37, Size::OneNode, None);
    assert_eq!(report.result, Ok(()));
    for name in ["run: large", "forwarded_batches", "check: acknowledgements and reads verified"] {
        assert!(report.counts.get(name) > 0, "no {name} in\n{}", report.counts);
    }
}

#[test]
fn a_seed_replays_exactly() {
    for size in [Size::OneNode, Size::Cluster] {
        assert_eq!(run(100, size, None), run(100, size, None));
    }
}
