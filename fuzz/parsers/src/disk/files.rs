//! The files of a disk, and edits to them that keep their checksums valid.
//!
//! An edit is a byte that picks a file, a byte that picks a block of it, and the block's new start.
//! For a segment, whose length matters, the bytes are the whole file.

use std::path::{Path, PathBuf};

use skidway_host::BLOCK;
use skidway_sim::{Sim, SimMachine};

use crate::{parts, seal};

#[derive(Clone)]
pub(super) struct Files(pub(super) Vec<(PathBuf, Vec<u8>)>);

fn is_segment(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "log")
}

/// `bytes` without the zeros at their end.
pub(super) fn trimmed(bytes: &[u8]) -> &[u8] {
    let last = bytes.iter().rposition(|&byte| byte != 0);
    &bytes[..last.map_or(0, |last| last + 1)]
}

impl Files {
    /// The files that hold anything, less the blocks that were only allocated ahead.
    pub(super) fn of(machine: &SimMachine) -> Self {
        let disk = machine.disk();
        let files = disk.files().into_iter().map(|(path, _)| {
            let mut bytes = disk.read(&path).unwrap();
            bytes.truncate(trimmed(&bytes).len().next_multiple_of(BLOCK));
            (path, bytes)
        });
        Self(files.filter(|(_, bytes)| !bytes.is_empty()).collect())
    }

    /// A new simulation, and a machine in it that has these files.
    pub(super) fn on_new_machine(&self) -> (Sim, SimMachine) {
        let sim = Sim::new(2);
        let machine = sim.machine("node");
        // A simulated file has no holes, so a write far into one must fail and not take the memory.
        machine.disk().set_capacity(Some(8 << 20));
        for (path, bytes) in &self.0 {
            machine.disk().write(path, bytes);
        }
        (sim, machine)
    }

    /// For each block that holds anything, the edit that leaves it as it is.
    pub(super) fn idle_edits(&self) -> Vec<Vec<u8>> {
        let mut edits = Vec::new();
        for ((path, bytes), file) in self.0.iter().zip(0..) {
            if is_segment(path) {
                // A batch may end in zeros.
                let size = bytes.len().min(trimmed(bytes).len() + 16);
                edits.push([&[file, 0], &bytes[..size]].concat());
            } else if path.extension().is_none_or(|it| it != "b") {
                let blocks = bytes.chunks(BLOCK).map(trimmed).zip(0..);
                let blocks = blocks.filter(|(block, _)| !block.is_empty());
                edits.extend(blocks.map(|(block, number)| [&[file, number], block].concat()));
            }
        }
        edits
    }

    pub(super) fn edited(&self, edits: &[u8]) -> Self {
        let mut files = self.0.clone();
        for edit in parts::split(edits) {
            let [file, block, new @ ..] = edit else {
                continue;
            };
            let (path, bytes) = &mut files[usize::from(*file) % self.0.len()];
            if is_segment(path) {
                *bytes = new.into();
            } else {
                let start = usize::from(*block) * BLOCK % bytes.len();
                let block = &mut bytes[start..start + BLOCK];
                let new = &new[..new.len().min(BLOCK)];
                block.fill(0);
                block[..new.len()].copy_from_slice(new);
            }
            seal::file(bytes);
        }
        Self(files)
    }
}
