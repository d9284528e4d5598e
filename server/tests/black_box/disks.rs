//! Several data directories, one of which is taken away from under the node.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::ensure;
use skidway_test_kit::client::{TopicClient, batch_of};
use skidway_test_kit::{Node, eventually};

use crate::commands::Skidway;

/// Gives `second` in a `--data-dir` of its own, after the node's usual one.
fn start(node: &mut Node, second: &Path) {
    node.start_with(|command| _ = command.arg("--data-dir").arg(second));
}

fn await_offline(node: &Node, client: &mut TopicClient, partition: i32) {
    eventually(|| {
        let partitions = client.partitions()?;
        let leaderless = partitions.iter().filter(|it| it.leader_id.0 < 0);
        ensure!(leaderless.map(|it| it.partition_index).eq([partition]));
        let metrics = node.metrics()?;
        for line in
            ["skidway_offline_directories 1\n", "skidway_offline_replicas 1\n", "second\"} 0\n"]
        {
            ensure!(metrics.contains(line), "no {line}");
        }
        Ok(())
    });
}

#[test]
fn a_lost_directory_takes_only_its_partition_offline_and_has_it_whole_when_it_is_back() {
    let mut node = Node::isolated();
    let [second, away] = ["second", "away"].map(|name| node.directory().join(name));
    start(&mut node, &second);
    let mut client = node.create_topic(2, &[]);
    let mut acknowledged = [0, 1].map(|partition| {
        client.write(partition, b"first");
        vec![b"first".to_vec()]
    });

    // Files that are open go on working, so the node learns of it when it next uses the path.
    fs::rename(&second, &away).unwrap();
    fs::write(&second, "no directory").unwrap();
    eventually(|| {
        let answer = client.try_produce(1, &batch_of(b"doubtful").finish());
        if answer.is_ok_and(|it| it.error_code == 0) {
            acknowledged[1].push(b"doubtful".to_vec());
        }
        ensure!(node.log().contains("has failed"), "it has not noticed");
        Ok(())
    });
    await_offline(&node, &mut client, 1);
    for _ in ["running", "restarted"] {
        client.write(0, b"meanwhile");
        acknowledged[0].push(b"meanwhile".to_vec());
        node.stop();
        start(&mut node, &second);
        await_offline(&node, &mut client, 1);
    }
    node.stop();

    let found = Skidway::new("inspect").with(|it| it.arg(&away)).json();
    assert_eq!(found["metadata_in"], node.data_dir().to_str().unwrap());
    assert_eq!(found["partitions"][0]["partition"], 1, "{found}");

    let main = node.data_dir();
    node.change("--data-dir", away.display());
    node.assert_refuses_to_start(&["metadata", main.to_str().unwrap()]);
    start(&mut node, &main);
    for (partition, values) in (0..).zip(acknowledged) {
        let held = client.read(partition, values.len());
        assert!(held.starts_with(&values), "partition {partition}");
    }
}

#[test]
fn the_check_names_every_directory_and_refuses_one_that_is_given_twice() {
    let node = Node::isolated();
    symlink(node.directory(), node.directory().join("link")).unwrap();
    for (names, code, words) in [
        (["one", "two"], 0, "one\" and \""),
        (["one", "one"], 2, "listed twice"),
        (["one", "link/one"], 2, "the same data directory"),
        (["one", "one/two"], 2, "is inside"),
    ] {
        let [first, second] = names.map(|name| node.directory().join(name));
        let check = Skidway::new("serve --check --data-dir");
        let finished = check.with(|it| it.arg(&first).arg("--data-dir").arg(&second)).run();
        let said = String::from_utf8(finished.stdout).unwrap() + &finished.stderr;
        assert!(finished.code == Some(code) && said.contains(words), "{said}");
        assert!(!first.exists() && !second.exists());
    }
}
