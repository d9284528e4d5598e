//! `skidway recover`: makes a stopped node a cluster of one, when its quorum is gone for good.

use std::fs::{self, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use clap::Args;
use serde_json::{Value, json};
use skidway_controller::{Recovery, RecoveryError};
use skidway_host::{Host, Machine, ThreadRole};
use skidway_linux::{DataDir, LinuxMachine, Placement};
use skidway_metadata::Image;
use skidway_records::PartitionId;
use skidway_settings::IoChoice;

use crate::failure::{Failure, Result};
use crate::inspect::check_is_data_dir;
use crate::output::{Output, ask_yes_or_no, print_notice};
use crate::phrases::{count, list};

#[derive(Debug, Args)]
pub struct Arguments {
    /// The node's --data-dir; of several, the one with the metadata, or all of them
    #[arg(required = true, value_name = "DIR")]
    dirs: Vec<PathBuf>,
    /// Don't ask first
    #[arg(short, long)]
    yes: bool,
    /// Say what it would do, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Use JSON, for scripts
    #[arg(long)]
    pub(crate) json: bool,
}

impl Arguments {
    pub(crate) fn run(&self, out: &mut Output) -> Result {
        let main = main_directory(&self.dirs)?;
        let _lock = lock(main)?;
        let dir = main.join("metadata");
        let main = DataDir::existing(main).map_err(Failure::failed)?;
        let recovery = on_disk(&main, async move |host| Recovery::prepare(&host, &dir).await)?;
        let (node, is_repeat) = (recovery.node, recovery.is_repeat);
        let mut report = to_json(&recovery);
        if !is_repeat {
            explain(&recovery).into_iter().for_each(print_notice);
        }
        report["recovered"] = (!self.dry_run || is_repeat).into();
        if self.dry_run {
            return out.done("Nothing was changed.", &report);
        }
        if !self.yes && !is_repeat {
            ask_yes_or_no(format!("Recover the cluster from node {node}?"))
                .map_err(|failure| failure.hint("in a script, give --yes"))?;
        }
        let note = "the metadata is either as it was or recovered; running this again is safe";
        let committed = on_disk(&main, async move |host| recovery.commit(&host).await);
        committed.map_err(|failure| failure.note(note))?;
        let already = if is_repeat { " already" } else { "" };
        let sentence = format!(
            "Node {node} is{already} the only voter of its cluster. Start it with its usual flags, \
             and then the others. A node that still has its data keeps its partitions if you move \
             `metadata` out of its data directory; any other starts empty."
        );
        out.done(sentence, &report)
    }
}

/// The one of `dirs` that holds the metadata. The others need no change.
fn main_directory(dirs: &[PathBuf]) -> Result<&Path> {
    dirs.iter().try_for_each(|dir| check_is_data_dir(dir))?;
    let has_owner = |dir: &Path| dir.join("owner.a").exists() || dir.join("owner.b").exists();
    let mut mains = dirs.iter().filter(|dir| !has_owner(dir));
    match (mains.next(), mains.next()) {
        (Some(main), None) => Ok(main),
        (Some(one), Some(other)) => {
            Err(Failure::invalid(format!("{one:?} and {other:?} each hold a node's metadata"))
                .hint("recover only one node, and give each of its directories once"))
        }
        (None, _) => Err(Failure::invalid(format!(
            "{:?} is one of several data directories, and not the one with the metadata",
            dirs[0]
        ))
        .hint("give all of the node's data directories, or the one that has `metadata` in it")),
    }
}

/// Fails if a node is running, and keeps one from starting meanwhile.
fn lock(dir: &Path) -> Result<fs::File> {
    let path = dir.join("lock");
    let failed = |error| Failure::failed(format!("cannot lock {path:?}: {error}"));
    let mut options = fs::File::options();
    let file = options.write(true).create(true).truncate(false).mode(0o600);
    let file = file.open(&path).map_err(failed)?;
    // A backup may lack the file, and the node could not open one that root has made.
    let (owner, made) = (fs::metadata(dir), file.metadata());
    let (owner, made) = (owner.map_err(failed)?, made.map_err(failed)?);
    if made.uid() == 0 && owner.uid() != 0 {
        fchown(&file, Some(owner.uid()), Some(owner.gid())).map_err(failed)?;
    }
    let in_use = format!("a node is running in {dir:?}, or another command is using it");
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Failure::failed(in_use).hint("stop it first")),
        Err(TryLockError::Error(error)) => Err(failed(error)),
    }
}

/// Runs `task` on a thread with a host, so that it writes and flushes as the node does.
fn on_disk<T: Send + 'static>(
    dir: &DataDir,
    task: impl AsyncFnOnce(Host) -> Result<T, RecoveryError> + Send + 'static,
) -> Result<T> {
    let placement = Placement::detect(None, Some(1)).map_err(Failure::failed)?;
    let machine = LinuxMachine::new(placement, IoChoice::Portable, vec![dir.clone()]);
    let machine = machine.map_err(Failure::failed)?;
    let (sender, outcome) = mpsc::channel();
    let main = move |host| Box::pin(async move { drop(sender.send(task(host).await)) }) as _;
    machine.spawn(ThreadRole::Controller, Box::new(main)).map_err(Failure::failed)?;
    machine.join();
    let outcome = outcome.recv().expect("a panic ends the process");
    outcome.map_err(Failure::failed)
}

/// The lines that an operator should read before answering.
fn explain(recovery: &Recovery) -> Vec<String> {
    let (node, outcome) = (recovery.node, &recovery.outcome);
    let mut lines = vec![format!(
        "This makes node {node} the only voter of its cluster, and the cluster continues from its data. It cannot be undone."
    )];
    if !recovery.lost_voters.is_empty() {
        lines.push(format!(
            "- The other voters ({}) must be gone for good. If a majority can still be started, do that instead.",
            list(&recovery.lost_voters)
        ));
    }
    lines.extend([
        format!(
            "- Whatever did not reach node {node} is lost, even if it was acknowledged: records, offsets, topics, \
             users and ACLs. If the cluster went on after this node had stopped, that can affect any partition."
        ),
        "- Every other node is refused for as long as it has its old metadata.".into(),
        "- Until other nodes have joined, acks=all is answered with one copy on one disk.".into(),
    ]);
    for (ids, consequence) in [
        (&outcome.out_of_sync, "may have lost records, since this node was not in sync"),
        (&outcome.absent, "will be offline, since this node has no replica"),
    ] {
        if !ids.is_empty() {
            lines.push(format!("{} {consequence}:", count(ids.len(), "partition")));
            lines.extend(ids.chunk_by(|a, b| a.topic == b.topic).map(|of_topic| {
                let indexes = list(of_topic.iter().map(|id| id.index));
                format!("  {}: {indexes}", topic_name(&outcome.image, of_topic[0]))
            }));
        }
    }
    if outcome.out_of_sync.is_empty() && outcome.absent.is_empty() {
        lines.push(format!("As far as node {node} knows, it was in sync in every partition."));
    }
    lines
}

fn to_json(recovery: &Recovery) -> Value {
    let image = &recovery.outcome.image;
    let named = |ids: &[PartitionId]| {
        let name =
            |&id: &PartitionId| json!({ "topic": topic_name(image, id), "partition": id.index });
        Vec::from_iter(ids.iter().map(name))
    };
    json!({
        "node": recovery.node.0, "cluster": image.cluster_id().map(|id| id.to_string()),
        "lost_voters": Vec::from_iter(recovery.lost_voters.iter().map(|it| it.0)),
        "out_of_sync": named(&recovery.outcome.out_of_sync),
        "offline": named(&recovery.outcome.absent),
    })
}

fn topic_name(image: &Image, id: PartitionId) -> &str {
    image.topic(id.topic).map_or("", |topic| &topic.name)
}
