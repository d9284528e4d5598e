//! The node's files as other programs meet them: backups that link to them or read them, and other
//! users who must not.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use skidway_protocol::messages::DeleteRecordsRequest;
use skidway_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use skidway_test_kit::client::{Topic, TopicClient, check, topic_name};
use skidway_test_kit::{Node, eventually, files_under, wait_until};

const SEGMENTS: usize = 5;

/// A stopped node, whose segments have one batch each, large enough to be freed in steps.
fn with_segments() -> (Node, Vec<PathBuf>, Vec<Vec<u8>>) {
    let mut node = Node::isolated().started();
    let mut client = node.create_topic(1, &[("internal.segment.bytes", "700000")]);
    for fill in 0..SEGMENTS {
        client.write(0, &vec![fill as u8 + 1; 600_000]);
    }
    node.stop();
    let segments = node.segments();
    let contents = segments.iter().map(|it| fs::read(it).unwrap()).collect();
    (node, segments, contents)
}

fn delete_all_but_the_last_segment(client: &mut TopicClient) {
    let partition = DeleteRecordsPartition::default().with_offset(SEGMENTS as i64 - 1);
    let topic =
        DeleteRecordsTopic::default().with_name(topic_name()).with_partitions(vec![partition]);
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000);
    eventually(|| check(client.ask_any(2, &request)?.topics[0].partitions[0].error_code));
}

fn delete_topic(node: &Node) {
    node.client().admin.delete(&Topic::new("orders", 1, 1)).unwrap();
}

fn await_removal(path: &Path) {
    wait_until(&format!("{path:?} is gone"), || path.symlink_metadata().is_err());
}

fn assert_backups_outlast(remove: impl FnOnce(&mut TopicClient, &[PathBuf])) {
    let (mut node, segments, contents) = with_segments();
    let [moved, linked] = ["moved", "linked"].map(|name| node.directory().join(name));
    fs::rename(&segments[0], &moved).unwrap();
    symlink(&moved, &segments[0]).unwrap();
    fs::hard_link(&segments[1], &linked).unwrap();
    let mut being_copied = File::open(&segments[2]).unwrap();
    node.start();
    remove(&mut node.client(), &segments);
    // One task removes them all, so it has done with the segments when it removes their directory.
    delete_topic(&node);
    await_removal(segments[0].parent().unwrap());

    let mut copied = Vec::new();
    being_copied.read_to_end(&mut copied).unwrap();
    assert!(fs::read(moved).unwrap() == contents[0], "behind a link");
    assert!(fs::read(linked).unwrap() == contents[1], "hard link");
    assert!(copied == contents[2], "open descriptor");
    node.assert_running();
}

#[test]
fn removing_segments_harms_no_backup() {
    assert_backups_outlast(|client, segments| {
        delete_all_but_the_last_segment(client);
        segments[..SEGMENTS - 1].iter().for_each(|it| await_removal(it));
    });
}

#[test]
fn deleting_a_topic_harms_no_backup() {
    assert_backups_outlast(|_, _| {});
}

#[test]
fn a_linked_directory_keeps_its_retention_and_outlasts_its_topic() {
    let (mut node, segments, contents) = with_segments();
    let (directory, moved) = (segments[0].parent().unwrap(), node.directory().join("moved"));
    fs::rename(directory, &moved).unwrap();
    symlink(&moved, directory).unwrap();
    node.start();
    delete_all_but_the_last_segment(&mut node.client());
    let (last, expired) = segments.split_last().unwrap();
    expired.iter().for_each(|it| await_removal(it));
    delete_topic(&node);
    await_removal(directory);
    node.stop();
    let kept = fs::read(moved.join(last.file_name().unwrap())).unwrap();
    assert!(kept.starts_with(&contents[SEGMENTS - 1]));
}

fn with_directories(root: &Path) -> BTreeSet<PathBuf> {
    let files = files_under(root);
    let all = files.iter().flat_map(|file| file.ancestors());
    all.filter(|it| it.starts_with(root)).map(Into::into).collect()
}

fn is_private(path: &Path) -> bool {
    path.metadata().unwrap().mode() & 0o077 == 0
}

#[test]
#[expect(unsafe_code, reason = "only the child may have this umask")]
fn files_are_private_whatever_the_umask_and_an_older_directory_is_made_so() {
    let mut node = Node::isolated();
    node.start_with(|command| {
        let open_to_all = || {
            // SAFETY: it takes no pointer and cannot fail.
            unsafe { libc::umask(0) };
            Ok(())
        };
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe { command.pre_exec(open_to_all) };
    });
    let mut client = node.create_topic(1, &[]);
    client.write(0, b"paid");
    node.stop();
    let root = node.data_dir();
    for path in with_directories(&root) {
        assert!(is_private(&path), "{path:?}");
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
    }

    // A directory that others use too stays as it is, so each entry must keep them out.
    fs::set_permissions(&root, Permissions::from_mode(0o1777)).unwrap();
    node.start();
    node.stop();
    assert!(!is_private(&root));
    for entry in fs::read_dir(&root).unwrap().map(Result::unwrap) {
        assert!(is_private(&entry.path()), "{entry:?}");
    }
    assert!(files_under(&root.join("metadata")).iter().all(|it| is_private(it)));

    fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
    node.start();
    assert!(is_private(&root));
    assert_eq!(client.read(0, 1), [b"paid"]);
}
