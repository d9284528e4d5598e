//! The binary's `--scale`, at a small size.

use std::process::Command;

#[test]
fn a_run_at_scale_reports_its_figures() {
    let arguments = "--scale --nodes 3 --shards 8 --partitions 24 --memory 64 --batches 70";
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
    assert!((3.0..=3.0 * 2.0 * (8.0 + 2.0)).contains(&connections), "{report}");
    let (one, every) = (figures("one partition"), figures("every partition in turn"));
    assert_eq!([one[0], every[0]], [6.0 * 70.0; 2], "batches: {report}");
    assert!(one[1] < every[1], "messages a batch: {report}");
    assert!(one[2] > 90.0 && every[2] < 50.0, "produced locally: {report}");
    let heap = figures("after producing")[2];
    assert!(figures("without topics")[2] < heap && heap < 1.25 * 64.0 + 2.0 * 8.0, "{report}");
    for crashed in ["a leader", "the active controller"] {
        let outage = figures(crashed)[0];
        assert!(0.0 < outage && outage < 5.0, "{report}");
    }
    // Both halves of the three kinds of producer, and three rounds for each crash.
    let records = 2 * (2 * 3 * 24 + 2 * 6 * 70) + 2 * 3 * 24;
    assert!(report.contains(&format!("\n{records} acknowledged records are on all")), "{report}");
}
