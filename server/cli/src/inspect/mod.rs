//! `skidway inspect`: checks a stopped node's files, and changes none of them.
//!
//! It runs the node's own recovery on a disk that keeps all changes in memory, and then reads every
//! batch. So it finds the damage that the next start would find, and also the damage that only a
//! consumer would hit later.

mod host;

use std::fs::{self, TryLockError};
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::{Value, json};
use skidway_controller::ExaminedMetadata;
use skidway_storage::{Examination, ExaminedLog};

use crate::failure::{Failure, FailureKind, Result};
use crate::output::{Output, progress};
use crate::phrases::count;
use crate::table::{Cell, Table, row};

#[derive(Debug, Args)]
pub struct Arguments {
    /// The node's --data-dir, or one of them
    dir: PathBuf,
    /// Use JSON, for scripts
    #[arg(long)]
    pub(crate) json: bool,
}

/// Something that is not as it should be.
struct Finding {
    /// Whether flushed data is affected, so that a restart alone cannot repair it.
    is_damage: bool,
    file: PathBuf,
    text: String,
}

pub(crate) async fn run(Arguments { dir, .. }: &Arguments, out: &mut Output) -> Result {
    check_is_data_dir(dir)?;
    let _lock = lock(dir)?;
    let host = host::read_only();
    let bar = progress(Some(0)).with_message("Checking");
    let report = |done, total| {
        bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        })
    };
    let examined = skidway_storage::examine(&host, dir, report).await.map_err(Failure::failed)?;
    let metadata = match &examined.metadata_path {
        Some(path) => skidway_controller::examine(&host, path).await.map_err(Failure::failed)?,
        None => ExaminedMetadata { node: None, cluster: None, damaged: None },
    };
    bar.finish_and_clear();

    let mut findings = findings(&examined, &metadata);
    for it in &mut findings {
        it.file = it.file.strip_prefix(dir).unwrap_or(&it.file).into();
    }
    let shown = if out.is_json {
        out.json(&to_json(&examined, &metadata, &findings))
    } else {
        show(out, &examined, &metadata, &findings)
    };
    match findings.iter().filter(|it| it.is_damage).count() {
        0 => shown,
        places => Err(Failure::new(FailureKind::Unhealthy, format!("{dir:?} is damaged in {}", count(places, "place")))
            .hint("a node fetches what it lacks from other replicas; without any, restore the files from a backup")),
    }
}

pub(crate) fn check_is_data_dir(dir: &Path) -> Result {
    fs::read_dir(dir).map_err(|error| Failure::failed(format!("cannot read {dir:?}: {error}")))?;
    let has = |name: &str| dir.join(name).exists();
    let failure = Failure::invalid(format!("{dir:?} is not a data directory of Skidway"));
    if has("checkpoints") || has("status.a") || has("status.b") {
        Ok(())
    } else if has("meta.properties") && !has("head") {
        Err(failure.note("it looks like Apache Kafka's, which kafka-dump-log can read"))
    } else {
        Err(failure.hint("give the directory that `skidway serve` has as --data-dir"))
    }
}

/// Keeps a node from starting meanwhile.
fn lock(dir: &Path) -> Result<Option<fs::File>> {
    // A copy of the directory may lack it.
    let Ok(file) = fs::File::open(dir.join("lock")) else {
        return Ok(None);
    };
    match file.try_lock_shared() {
        Err(TryLockError::WouldBlock) => {
            Err(Failure::failed(format!("a node is running in {dir:?}"))
                .hint("stop it first: files that are being written can't be checked"))
        }
        _ => Ok(Some(file)),
    }
}

fn findings(examined: &Examination, metadata: &ExaminedMetadata) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut add = |is_damage, file: &Path, text: &str| {
        findings.push(Finding { is_damage, file: file.into(), text: text.into() });
    };
    if let Some(file) = &metadata.damaged {
        let text = "the metadata is damaged or missing; only other voters can replace it";
        add(true, file, text);
    }
    for file in &examined.lost_documents {
        let text = "both copies are damaged or missing; a start rebuilds what it can";
        add(true, file, text);
    }
    for file in &examined.damaged_copies {
        let text = "this copy is damaged or missing; a start replaces it from the other";
        add(false, file, text);
    }
    for log in &examined.logs {
        for it in &log.damage {
            let (first, last) = (it.offsets.start.0, it.offsets.end.0 - 1);
            let text =
                format!("offsets {first} to {last} cannot be read, from byte {}", it.position);
            add(true, &it.file, &text);
        }
        if log.is_suspect && log.damage.is_empty() {
            let end = log.offsets.end.0;
            let text =
                format!("it may have lost its tail; a start keeps what is before offset {end}");
            add(false, &log.directory, &text);
        }
    }
    findings.sort_by_key(|it| !it.is_damage);
    findings
}

fn state(log: &ExaminedLog) -> &'static str {
    match log.is_suspect {
        _ if !log.damage.is_empty() => "damaged",
        true => "torn",
        false => "ok",
    }
}

fn to_json(examined: &Examination, metadata: &ExaminedMetadata, findings: &[Finding]) -> Value {
    let partitions = examined.logs.iter().map(|it| {
        let damage = it.damage.iter().map(
            |it| json!({ "start_offset": it.offsets.start.0, "end_offset": it.offsets.end.0 }),
        );
        json!({
            "topic": it.topic, "partition": it.partition.index, "state": state(it),
            "start_offset": it.offsets.start.0, "end_offset": it.offsets.end.0,
            "segments": it.segments, "bytes": it.bytes, "damage": Vec::from_iter(damage),
        })
    });
    let listed = findings.iter().map(|it| {
        json!({ "damage": it.is_damage, "file": it.file.to_string_lossy(), "message": it.text })
    });
    json!({
        "node": metadata.node.map(|it| it.0), "cluster": metadata.cluster,
        "metadata_in": examined.main_path.as_deref().map(Path::to_string_lossy),
        "clean_stop": examined.stopped_cleanly, "sound": !findings.iter().any(|it| it.is_damage),
        "partitions": Vec::from_iter(partitions), "findings": Vec::from_iter(listed),
    })
}

fn show(
    out: &mut Output,
    examined: &Examination,
    metadata: &ExaminedMetadata,
    findings: &[Finding],
) -> Result {
    let stop = if examined.stopped_cleanly {
        "clean"
    } else {
        "not clean; this is how the files will be once the journal is replayed"
    };
    let mut facts = match &examined.main_path {
        Some(main) => vec![("Metadata in", (&*main.to_string_lossy()).into())],
        None => vec![
            ("Node", metadata.node.map(|it| it.0).into()),
            ("Cluster", metadata.cluster.as_ref().into()),
        ],
    };
    facts.push(("Last stop", stop.into()));
    out.table(&Table::of_facts(facts))?;
    let mut table =
        Table::new(&["TOPIC", "PARTITION", "START", "END", "SEGMENTS", "SIZE", "STATE"]);
    for it in &examined.logs {
        let (start, end, size) = (it.offsets.start.0, it.offsets.end.0, Cell::size(it.bytes));
        let state = Cell::from(state(it)).red_if(state(it) != "ok");
        row!(table, &it.topic, it.partition.index, start, end, it.segments, size, state);
    }
    out.section(&table)?;
    out.line("")?;
    for it in findings {
        let label = if it.is_damage { "damage" } else { "warning" };
        out.line(format!("{label}: {}: {}", it.file.display(), it.text))?;
    }
    if findings.iter().any(|it| it.is_damage) {
        Ok(())
    } else {
        out.line(format!("Found no damage in {}.", count(examined.logs.len(), "partition")))
    }
}
