//! Reading the metadata directory at start-up.

use std::io;
use std::path::Path;

use bytes::Bytes;
use skidway_host::{BLOCK, Budget, Chunk, Host, OpenMode, WriteMode};
use skidway_peer::codec::kafka_text;
use uuid::Uuid;

use super::head::{Head, QuorumState};
use super::{HEAD, LOGS, frames, random_id};
use crate::driver::{Config, StartError};
use crate::raft::Log;

/// The head and the log to go on from.
///
/// A node that has lost flushed metadata can't keep the promises that it made, so it never again
/// uses the directory id under which it made them.
pub(super) async fn recover(host: &Host, config: &Config) -> Result<(Head, Log), StartError> {
    let (dir, node) = (&config.dir, config.settings.node_id);
    let path = dir.join(HEAD);
    let contents = read(host, &path).await?;
    let head = Head::decode(&contents.clone().unwrap_or_default(), &path);
    let mut quorum_state = QuorumState::default();
    let damaged = match head.map_err(StartError::Newer)? {
        Some(head) if head.node != node => {
            let (dir, stored, given) = (dir.clone(), head.node, node);
            return Err(StartError::OtherNode { dir, stored, given });
        }
        Some(head) => {
            if let Some(log) = read_log(host, dir, &head).await? {
                return Ok((head, log));
            }
            quorum_state = head.quorum_state;
            dir.join(LOGS[head.file])
        }
        None if contents.is_none() && !was_used(host, config).await? => {
            quorum_state.blank = true;
            return Ok((create(host, config, quorum_state).await?, Log::default()));
        }
        None => path,
    };
    let has_peers = config.settings.voters.iter().any(|voter| voter.id != node);
    if !quorum_state.blank && (quorum_state.sole_voter || !has_peers) {
        return Err(StartError::Damaged(damaged));
    }
    tracing::error!(
        "{damaged:?} is damaged or missing: setting the metadata aside, to fetch it from the voters"
    );
    let head = create(host, config, quorum_state).await?;
    set_aside(host, dir).await?;
    Ok((head, Log::default()))
}

/// The head in `dir`, unless it is missing or damaged.
pub(super) async fn read_head(host: &Host, dir: &Path) -> Result<Option<Head>, StartError> {
    let path = dir.join(HEAD);
    let contents = read(host, &path).await?.unwrap_or_default();
    Head::decode(&contents, &path).map_err(StartError::Newer)
}

/// The log that `head` points to, unless something that was flushed is missing from it.
pub(super) async fn read_log(
    host: &Host,
    dir: &Path,
    head: &Head,
) -> Result<Option<Log>, StartError> {
    if head.flushed == 0 {
        return Ok(Some(Log::default()));
    }
    let contents = read(host, &dir.join(LOGS[head.file])).await?;
    let writes = frames::decode(head, &contents.unwrap_or_default());
    Ok(writes.and_then(|writes| Log::replay(&writes).ok()))
}

async fn read(host: &Host, path: &Path) -> Result<Option<Bytes>, StartError> {
    let contents = async {
        let file = host.disk.open(path, OpenMode::Existing).await?;
        let size = usize::try_from(file.size().await?).map_err(io::Error::other)?;
        file.read(0, Chunk::new(size, &Budget::new(size))).await
    };
    match contents.await {
        Ok(chunk) => Ok(Some(chunk.bytes())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(StartError::Io(path.into(), error)),
    }
}

/// The head is made before anything else, so anything else shows that there was one.
async fn was_used(host: &Host, config: &Config) -> Result<bool, StartError> {
    let entries = host.disk.list(&config.dir).await;
    let entries = entries.map_err(|error| StartError::Io(config.dir.clone(), error))?;
    let has_log = entries.iter().any(|entry| LOGS.contains(&&*entry.name));
    Ok(has_log || config.holds_partitions)
}

async fn create(
    host: &Host,
    config: &Config,
    quorum_state: QuorumState,
) -> Result<Head, StartError> {
    let (node, directory) = (config.settings.node_id, random_id(host));
    let head = Head { node, directory, quorum_state, file: 1, ..Head::default() };
    replace(host, &config.dir, HEAD, vec![head.encode(), head.encode()]).await?;
    Ok(head)
}

/// Kafka's `add-controller` command looks for a node's directory id in this file. Nothing else does.
pub(super) async fn describe(host: &Host, dir: &Path, head: &Head) -> Result<(), StartError> {
    const NAME: &str = "meta.properties";
    let contents = properties(head.node.0, head.directory);
    if read(host, &dir.join(NAME)).await?.as_ref() == Some(&contents) {
        return Ok(());
    }
    replace(host, dir, NAME, vec![contents]).await
}

fn properties(node: i32, directory: Uuid) -> Bytes {
    let directory = kafka_text(directory);
    let text = format!("version=0\nbroker.id={node}\ndirectory.id={directory}\n");
    let mut block = Chunk::new(BLOCK, &Budget::new(BLOCK));
    block.extend_from_slice(format!("{text:<0$}\n", BLOCK - 1).as_bytes());
    block.bytes()
}

async fn replace(
    host: &Host,
    dir: &Path,
    name: &str,
    blocks: Vec<Bytes>,
) -> Result<(), StartError> {
    let path = dir.join(name);
    let replaced = async {
        let draft = path.with_added_extension("tmp");
        let file = host.disk.open(&draft, OpenMode::Replace).await?;
        file.write(0, blocks, WriteMode::Flushed).await?;
        host.disk.rename(&draft, &path).await?;
        host.disk.flush_dir(dir).await
    };
    replaced.await.map_err(|error| StartError::Io(path.clone(), error))
}

async fn set_aside(host: &Host, dir: &Path) -> Result<(), StartError> {
    for path in LOGS.map(|name| dir.join(name)) {
        match host.disk.rename(&path, &path.with_added_extension("damaged")).await {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(StartError::Io(path, error));
            }
            _ => {}
        }
    }
    Ok(())
}
