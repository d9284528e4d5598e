//! The binary's `--scale`, at a small size.

use std::process::Command;

#[test]
fn a_run_at_scale_reports_its_figures() {
    let arguments = "--scale --nodes 4 --shards 8 --partitions 32 --memory 64 --batches 40";
    let mut simulator = Command::new(env!("CARGO_BIN_EXE_skidway-simulator"));
    let output = simulator.args(arguments.split(' ')).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{report}{}", String::from_utf8_lossy(&output.stderr));
    let figures = |label: &str| -> Vec<f64> {
        let line = report.lines().find_map(|line| line.strip_prefix(label)).expect(label);
        line.split_whitespace().map(|figure| figure.parse().unwrap()).collect()
    };

    // At least one for each pair of nodes, and about one for each shard and other node.
    let connections = figures("between nodes")[0];
    assert!((6.0..=4.0 * 3.0 * (8.0 + 2.0)).contains(&connections), "{report}");
    assert_eq!(figures("one partition")[0], 8.0 * 40.0, "{report}");
    assert!(figures("every partition in turn")[2] < 50.0, "most cross to another shard: {report}");
    let heap = figures("after producing")[2];
    assert!(figures("without topics")[2] < heap && heap < 1.25 * 64.0 + 2.0 * 8.0, "{report}");
    for crashed in ["a leader", "the active controller"] {
        let outage = figures(crashed)[0];
        assert!(0.0 < outage && outage < 5.0, "{report}");
    }
    // Both halves of the three kinds of producer, and three rounds for each crash.
    let records = 2 * (2 * 3 * 32 + 2 * 8 * 40) + 2 * 3 * 32;
    assert!(report.contains(&format!("\n{records} acknowledged records are on all")), "{report}");
}
