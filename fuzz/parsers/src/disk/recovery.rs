//! An input is a byte that picks a data directory, and [edits](super::files) to its segments,
//! journal, checkpoints, indexes and status.

use super::storage::{FIXTURES, Node, PARTITIONS};

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let seeds = FIXTURES.iter().zip(0..).flat_map(|(fixture, number)| {
        let edits = fixture.files.idle_edits().into_iter();
        edits.map(move |edit| [vec![number], edit].concat())
    });
    seeds.collect()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let Some((fixture, edits)) = input.split_first() else {
        return false;
    };
    let fixture = &FIXTURES[usize::from(fixture % 2)];
    let (sim, machine) = fixture.files.edited(edits).on_new_machine();
    let Ok(node) = Node::start(&sim, &machine) else {
        return false;
    };
    let mut is_whole = node.directory.lost().is_empty();
    for (partition, written) in PARTITIONS.into_iter().zip(&fixture.batches) {
        let log = node.log(partition);
        node.search(&log);
        is_whole &= node.read_all(&log).len() == written.len();
    }
    // The next start finds the same, or reports a new loss.
    sim.block_on(node.directory.acknowledge(&machine.host())).unwrap();
    let ends = |node: &Node| PARTITIONS.map(|partition| node.log(partition).end());
    let found = ends(&node);
    machine.lose_power();
    drop(node);
    let node = Node::start(&sim, &machine).unwrap();
    assert!(ends(&node) == found || !node.directory.lost().is_empty());
    is_whole
}
