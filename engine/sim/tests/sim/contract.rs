//! The suite that the Linux host runs too.

use std::path::Path;
use std::time::Duration;

use skidway_host::contract::{Case, TestSite};
use skidway_sim::Sim;

skidway_host::contract_tests!(run);

fn run(case: Case) {
    for seed in 0..5 {
        let sim = Sim::new(seed);
        let machine = sim.machine("node");
        let dir = Path::new("/contract");
        sim.block_on(machine.host().disk.create_dir(dir)).unwrap();
        machine.crash();

        let (dir, ip) = (dir.into(), machine.ip());
        let outcome = case.start(&machine, TestSite { dir, ip });
        sim.run_until(Duration::from_secs(600), || machine.running_threads() == 0);
        outcome.assert_passed();
    }
}
