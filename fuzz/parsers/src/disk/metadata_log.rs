//! An input is [edits](super::files) to the metadata directory of a lone node.

use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use skidway_controller::{Config, Controller, ControllerHandle, Hooks, StartError, examine};
use skidway_metadata::{FormatVersion, MetadataDraft, decode_entry, encode_entry};
use skidway_peer::Accepted;
use skidway_settings::Settings;
use skidway_sim::{Sim, SimMachine};

use super::files::Files;
use crate::cluster::samples;

const DIRECTORY: &str = "/data/metadata";
const TIMEOUT: Duration = Duration::from_secs(60);

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let often = ("metadata.log.max.record.bytes.between.snapshots", "1000");
    Settings::from_pairs([often]).unwrap()
});

/// A snapshot, and entries after it.
static FILES: LazyLock<Files> = LazyLock::new(|| {
    let sim = Sim::new(1);
    let machine = sim.machine("node");
    let control = start(&sim, &machine).unwrap();
    for records in samples::entries() {
        let deadline = machine.host().now() + TIMEOUT;
        let proposed =
            control.forward(encode_entry(&records, FormatVersion::NEWEST).into(), deadline);
        sim.block_on(proposed).unwrap();
    }
    machine.crash();
    Files::of(&machine)
});

/// Its admin request is the entry to propose.
struct Proposer;

impl Hooks for Proposer {
    fn decide(&self, _: &mut Controller, draft: &mut MetadataDraft, entry: Bytes) -> Bytes {
        decode_entry(&entry).unwrap().into_iter().for_each(|record| draft.push(record));
        Bytes::new()
    }

    fn makes_progress(&self) -> bool {
        true
    }

    fn has_room(&self) -> bool {
        true
    }

    fn accept_broker(&self, _: Accepted) {}
}

fn start(sim: &Sim, machine: &SimMachine) -> Result<Rc<ControllerHandle>, StartError> {
    let config = Config {
        settings: SETTINGS.clone(),
        dir: DIRECTORY.into(),
        holds_partitions: false,
        generation: Default::default(),
    };
    sim.block_on(ControllerHandle::start(machine.host(), config, Rc::new(Proposer)))
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    FILES.idle_edits()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let (sim, machine) = FILES.edited(input).on_new_machine();
    let examined = sim.block_on(examine(&machine.host(), Path::new(DIRECTORY)));
    let is_sound = examined.is_ok_and(|found| found.damaged.is_none());
    let control = match start(&sim, &machine) {
        Ok(control) => control,
        Err(error) => {
            assert!(!is_sound || !matches!(error, StartError::Damaged(_)));
            return false;
        }
    };
    // A start writes the log anew, and the next must find the same in it.
    let found = (control.index(), control.image());
    machine.lose_power();
    drop(control);
    let control = start(&sim, &machine).unwrap();
    assert_eq!((control.index(), control.image()), found);
    is_sound && found.0 > 0
}
