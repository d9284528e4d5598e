//! Reading what one shard's journal holds beyond its checkpoint.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use skidway_host::{BLOCK, Budget, Disk, OpenMode};

use crate::blocks::read_at;
use crate::checkpoint::CheckpointHeader;
use crate::journal::round::{Block, JournalEntry, Round, VERSION};
use crate::layout::LogId;
use crate::open_error::OpenError;

#[derive(Default)]
pub(super) struct Replay {
    /// Each log's entries in order, with their rounds.
    pub(super) entries: BTreeMap<LogId, Vec<(u64, JournalEntry)>>,
    /// Whether a round is lost that may have been flushed. It is unknown whose entries it held.
    pub(super) has_hole: bool,
}

/// Reads the rounds from the floor on in `files`, which come with their lengths.
pub(super) async fn read(
    disk: &dyn Disk,
    files: &[(PathBuf, u64)],
    header: &CheckpointHeader,
) -> Result<Replay, OpenError> {
    let (salt, floor) = (header.journal_salt, header.journal_floor);
    let mut firsts = Vec::new();
    for (path, _) in files {
        firsts.push(Round::number_at(&read_file(disk, path, BLOCK as u64).await?, salt));
    }
    // Files are filled one after the other, so those before the one with the floor are obsolete.
    let with_floor = firsts.iter().flatten().filter(|&&first| first <= floor).max();
    let (mut rounds, mut has_broken_round) = (BTreeMap::new(), false);
    for ((path, len), first) in files.iter().zip(&firsts) {
        if first.is_some() && first.as_ref() < with_floor {
            continue;
        }
        let bytes = read_file(disk, path, *len).await?;
        let mut position = 0;
        while position < bytes.len() {
            let mut size = BLOCK;
            match Round::decode(&bytes.slice(position..), salt) {
                Block::Round(mut round, len) if round.number >= floor => {
                    // A file can be mostly padding, which is not worth keeping in memory.
                    for entry in &mut round.entries {
                        entry.batches = Bytes::copy_from_slice(&entry.batches);
                    }
                    size = len.next_multiple_of(BLOCK);
                    rounds.insert(round.number, round);
                }
                Block::Broken(number) if number >= floor => has_broken_round = true,
                Block::Newer(found) => {
                    return Err(OpenError::Newer { path: path.clone(), found, known: VERSION });
                }
                _ => {}
            }
            position += size;
        }
    }
    let flushed = rounds.values().map(|round| round.flushed_through).max();
    let mut replay = Replay {
        has_hole: has_broken_round
            || (floor..=flushed.unwrap_or(0)).any(|number| !rounds.contains_key(&number)),
        ..Replay::default()
    };
    for (number, round) in rounds {
        for entry in round.entries {
            replay.entries.entry(entry.log).or_default().push((number, entry));
        }
    }
    Ok(replay)
}

async fn read_file(disk: &dyn Disk, path: &Path, len: u64) -> Result<Bytes, OpenError> {
    let read = async {
        let file = disk.open(path, OpenMode::Existing).await?;
        read_at(&file, 0, len as usize, &Budget::new(0)).await
    };
    read.await.map_err(OpenError::at(path))
}
