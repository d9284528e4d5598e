//! Several data directories, one of which is taken away from under the node.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::ensure;
use serde_json::Value;
use skidway_test_kit::client::{TopicClient, batch_of};
use skidway_test_kit::http::get;
use skidway_test_kit::{Node, eventually};

/// Gives `second` in a `--data-dir` of its own, after the node's usual one.
fn spawn(node: &mut Node, second: &Path) {
    node.spawn_with(|command| {
        command.arg("--data-dir").arg(second);
    });
}

fn skidway(arguments: &[&str], dirs: &[PathBuf]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_skidway"));
    let (last, others) = arguments.split_last().unwrap();
    command.env_clear().args(others);
    for dir in dirs {
        command.arg(last).arg(dir);
    }
    command.output().unwrap()
}

fn await_offline(node: &Node, client: &mut TopicClient, partition: i32) {
    eventually(|| {
        let partitions = client.partitions()?;
        let leaderless = partitions.iter().filter(|it| it.leader_id.0 < 0);
        ensure!(leaderless.map(|it| it.partition_index).eq([partition]));
        let (_, metrics) = get(node.http_address(), "/metrics")?;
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
    spawn(&mut node, &second);
    node.await_ready();
    let mut client = node.client();
    client.create(2, 1, &[]);
    let mut acknowledged = [0, 1].map(|partition| {
        client.produce(partition, &batch_of(b"first").finish());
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
        client.produce(0, &batch_of(b"meanwhile").finish());
        acknowledged[0].push(b"meanwhile".to_vec());
        node.stop();
        spawn(&mut node, &second);
        node.await_ready();
        await_offline(&node, &mut client, 1);
    }
    node.stop();

    let inspected = skidway(&["inspect", "--json"], std::slice::from_ref(&away));
    assert!(inspected.status.success(), "{inspected:?}");
    let found: Value = serde_json::from_slice(&inspected.stdout).unwrap();
    assert_eq!(found["metadata_in"], node.data_dir().to_str().unwrap());
    assert_eq!(found["partitions"][0]["partition"], 1, "{found}");

    let main = node.data_dir();
    node.change("--data-dir", away.display());
    node.spawn();
    node.assert_refuses(&["metadata", main.to_str().unwrap()]);
    spawn(&mut node, &main);
    node.await_ready();
    for (partition, values) in (0..).zip(acknowledged) {
        let held = client.read(partition, values.len());
        assert!(held.starts_with(&values), "partition {partition}");
    }
}

#[test]
fn the_check_names_every_directory_and_refuses_one_that_is_given_twice() {
    let node = Node::isolated();
    symlink(node.directory(), node.directory().join("link")).unwrap();
    let check = |names: [&str; 2]| {
        let dirs = names.map(|name| node.directory().join(name));
        let output = skidway(&["serve", "--check", "--data-dir"], &dirs);
        assert!(dirs.iter().all(|dir| !dir.exists()));
        let said = String::from_utf8([output.stdout, output.stderr].concat());
        (output.status.code(), said.unwrap())
    };
    for (names, code, words) in [
        (["one", "two"], 0, "one\" and \""),
        (["one", "one"], 2, "listed twice"),
        (["one", "link/one"], 2, "the same data directory"),
        (["one", "one/two"], 2, "is inside"),
    ] {
        let (status, said) = check(names);
        assert!(status == Some(code) && said.contains(words), "{said}");
    }
}
