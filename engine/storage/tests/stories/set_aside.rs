//! Keeping a copy of records before they are truncated.

use skidway_records::Offset;
use skidway_sim::PowerLoss;

use crate::node::{LARGE, Node, SMALL, join};

#[test]
fn records_that_were_set_aside_survive_the_truncation_and_a_power_loss() {
    let mut node = Node::new(1);
    let log = node.log(0);
    let mut batches = node.produce(&log, 20, LARGE);
    batches.extend(node.produce(&log, 3, SMALL));
    let path = node.wait(log.set_aside_from(Offset(4))).unwrap();
    node.wait(log.truncate(Offset(4)));
    drop(log);
    node.reboot();
    assert_eq!(node.contents(0), batches[..4]);
    assert!(path.starts_with("/data/set-aside") && path.ends_with("00000000000000000004.log"));
    assert_eq!(node.disk().read(path).unwrap(), join(&batches[4..]));
}

#[test]
fn damaged_batches_are_left_out_of_the_copy() {
    let (mut node, batches) = Node::with_records(2, 3, LARGE);
    node.stop();
    node.lose_power(PowerLoss::KeepAll);
    let inside_the_second = (batches[0].bytes().len() + LARGE / 2) as u64;
    node.disk().flip_bit(&node.segments()[0], 8 * inside_the_second);
    node.start();
    let path = node.wait(node.log(0).set_aside_from(Offset(0)));
    let whole = [batches[0].clone(), batches[2].clone()];
    assert_eq!(node.disk().read(path.unwrap()).unwrap(), join(&whole));
}
