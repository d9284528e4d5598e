//! An input is a byte that picks a data directory, and [edits](super::files) to its segments,
//! journal, checkpoints, indexes and status.

use skidway_sim::Sim;

use super::storage::{Node, PARTITIONS, SCENES};

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let seeds = SCENES.iter().zip(0..).flat_map(|(scene, number)| {
        let edits = scene.files.idle_edits().into_iter();
        edits.map(move |edit| [vec![number], edit].concat())
    });
    seeds.collect()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let Some((scene, edits)) = input.split_first() else {
        return false;
    };
    let sim = Sim::new(2);
    let (machine, scene) = (sim.machine("node"), &SCENES[usize::from(scene % 2)]);
    scene.files.edited(edits).copy_to(&machine);
    let Ok(node) = Node::start(&sim, &machine) else {
        return false;
    };
    let mut is_whole = node.directory.lost().is_empty();
    for (partition, written) in PARTITIONS.into_iter().zip(&scene.batches) {
        let log = node.log(partition);
        node.search(&log);
        is_whole &= node.read_all(&log).len() == written.len();
    }
    // The next start finds the same, or reports a new loss.
    sim.block_on(node.directory.acknowledge(&machine.host()))
        .unwrap();
    let ends = |node: &Node| PARTITIONS.map(|partition| node.log(partition).end());
    let found = ends(&node);
    machine.lose_power();
    drop(node);
    let node = Node::start(&sim, &machine).unwrap();
    assert!(ends(&node) == found || !node.directory.lost().is_empty());
    is_whole
}
