//! The names of everything in a data directory.

use std::path::{Path, PathBuf};

use skidway_records::{Offset, PartitionId};

use crate::mirror;

/// Leaves space for the rest of a directory's name within the 255 bytes that file systems allow.
const LONGEST_TOPIC: usize = 190;

const FUTURE: &str = ".future";

/// Tells a log from any other that the node ever had, even of the same partition. Later logs have
/// higher ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LogId(pub(crate) u64);

impl LogId {
    pub(crate) fn new(run: u64, serial: u32) -> Self {
        Self(run << 32 | u64::from(serial))
    }

    /// The run of the node in which the log was created.
    pub(crate) fn run(self) -> u64 {
        self.0 >> 32
    }
}

/// Finds a log among those that are open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LogKey {
    pub(crate) partition: PartitionId,
    pub(crate) id: LogId,
}

/// Which log a directory holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LogName {
    pub(crate) id: LogId,
    pub(crate) partition: PartitionId,
    /// Only for people who look at the directory.
    topic: String,
}

impl LogName {
    pub(crate) fn new(id: LogId, partition: PartitionId, topic: &str) -> Self {
        let safe = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let topic = topic.chars().take(LONGEST_TOPIC);
        let topic = topic.map(|c| if safe(c) { c } else { '_' }).collect();
        Self { id, partition, topic }
    }

    pub(crate) fn key(&self) -> LogKey {
        LogKey { partition: self.partition, id: self.id }
    }

    pub(crate) fn topic(&self) -> &str {
        &self.topic
    }

    pub(crate) fn directory(&self) -> String {
        let PartitionId { topic, index } = self.partition;
        let index = index.cast_unsigned();
        format!("{}-{index}.{topic}.{:x}", self.topic, self.id.0)
    }

    pub(crate) fn parse(directory: &str) -> Option<Self> {
        let (rest, id) = directory.rsplit_once('.')?;
        let (rest, topic_id) = rest.rsplit_once('.')?;
        let (topic, index) = rest.rsplit_once('-')?;
        let partition = PartitionId {
            topic: topic_id.parse().ok()?,
            index: index.parse::<u32>().ok()?.cast_signed(),
        };
        let name = Self::new(LogId(u64::from_str_radix(id, 16).ok()?), partition, topic);
        (name.directory() == directory).then_some(name)
    }
}

/// The files of a log, each named for an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SegmentFile {
    /// The batches.
    Log,
    /// The sparse index of the batches.
    Index,
    /// This version of the batches, while compaction or a repair is writing it.
    Replacement(u64),
    /// One file of the index of aborted transactions.
    TxnIndex,
    /// Such a file while it is being written.
    TxnIndexTemp,
}

impl SegmentFile {
    pub(crate) fn name(self, base: Offset) -> String {
        match self {
            Self::Log => format!("{:020}.log", base.0),
            Self::Index => format!("{:020}.idx", base.0),
            Self::Replacement(version) => format!("{:020}.{version:x}.new", base.0),
            Self::TxnIndex => format!("{:020}.txn", base.0),
            Self::TxnIndexTemp => format!("{:020}.txn.tmp", base.0),
        }
    }

    pub(crate) fn parse(name: &str) -> Option<(Offset, Self)> {
        let (base, extension) = name.split_once('.')?;
        let kind = match extension {
            "log" => Self::Log,
            "idx" => Self::Index,
            "txn" => Self::TxnIndex,
            "txn.tmp" => Self::TxnIndexTemp,
            other => Self::Replacement(u64::from_str_radix(other.strip_suffix(".new")?, 16).ok()?),
        };
        let base = Offset::from_wire(base.parse().ok()?)?;
        (kind.name(base) == name).then_some((base, kind))
    }
}

/// The two copies, among a log's files, of some producers that are not in memory.
pub(crate) fn spill_file_names(name: u64) -> [String; 2] {
    ["a", "b"].map(|copy| format!("{name:016x}.{copy}.producers"))
}

pub(crate) fn parse_spill_file_name(file: &str) -> Option<u64> {
    let name = u64::from_str_radix(file.split_once('.')?.0, 16).ok()?;
    spill_file_names(name).iter().any(|copy| copy == file).then_some(name)
}

/// The paths under a data directory.
#[derive(Clone, Debug)]
pub(crate) struct Layout(pub(crate) PathBuf);

impl Layout {
    pub(crate) fn root(&self) -> &Path {
        &self.0
    }

    pub(crate) fn lock(&self) -> PathBuf {
        self.0.join("lock")
    }

    pub(crate) fn status(&self) -> PathBuf {
        self.0.join("status")
    }

    pub(crate) fn replica_locations(&self) -> PathBuf {
        self.0.join("roster")
    }

    pub(crate) fn owner(&self) -> PathBuf {
        self.0.join("owner")
    }

    pub(crate) fn failure(&self) -> PathBuf {
        self.0.join("io-failed")
    }

    pub(crate) fn spare(&self, shard: usize) -> PathBuf {
        self.0.join(format!("spare-{shard}"))
    }

    /// Whether this is the name of a shard's spare file.
    pub(crate) fn is_spare(name: &str) -> bool {
        name.strip_prefix("spare-").is_some_and(|shard| shard.parse::<usize>().is_ok())
    }

    /// Whether the node makes this entry of the directory, which may hold other things too.
    pub(crate) fn is_own(&self, path: &Path) -> bool {
        let documents = [self.status(), self.replica_locations(), self.owner()];
        let others = [
            self.lock(),
            self.failure(),
            self.metadata(),
            self.set_aside(),
            self.checkpoints(),
            self.journals(),
            self.logs(),
        ];
        documents.iter().flat_map(|it| mirror::copies(it)).chain(others).any(|own| own == path)
    }

    pub(crate) fn metadata(&self) -> PathBuf {
        self.0.join("metadata")
    }

    pub(crate) fn set_aside(&self) -> PathBuf {
        self.0.join("set-aside")
    }

    pub(crate) fn checkpoints(&self) -> PathBuf {
        self.0.join("checkpoints")
    }

    pub(crate) fn base_checkpoint(&self) -> PathBuf {
        self.checkpoints().join("base")
    }

    pub(crate) fn shard_checkpoint(&self, shard: usize) -> PathBuf {
        self.checkpoints().join(shard.to_string())
    }

    pub(crate) fn journals(&self) -> PathBuf {
        self.0.join("journal")
    }

    pub(crate) fn journal(&self, shard: usize, number: usize) -> PathBuf {
        self.journals().join(format!("{shard}-{number}"))
    }

    /// The shard and the number of a journal file.
    pub(crate) fn parse_journal(name: &str) -> Option<(usize, usize)> {
        let (shard, number) = name.split_once('-')?;
        Some((shard.parse().ok()?, number.parse().ok()?))
    }

    pub(crate) fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub(crate) fn log(&self, name: &LogName) -> PathBuf {
        self.logs().join(name.directory())
    }

    /// Where a log is while it is being copied from another directory.
    pub(crate) fn future_log(&self, name: &LogName) -> PathBuf {
        self.logs().join(name.directory() + FUTURE)
    }

    /// Whether this is the name of such a copy.
    pub(crate) fn is_future_log(name: &str) -> bool {
        name.strip_suffix(FUTURE).and_then(LogName::parse).is_some()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use skidway_records::TopicId;
    use uuid::Uuid;

    use super::*;

    proptest! {
        #[test]
        fn any_topic_gives_one_short_path_component_that_parses(
            topic in ".{0,300}", uuid: u128, index: i32, id: u64,
        ) {
            let partition = PartitionId { topic: TopicId(Uuid::from_u128(uuid)), index };
            let name = LogName::new(LogId(id), partition, &topic);
            let directory = name.directory();
            prop_assert!(directory.len() + FUTURE.len() <= 255 && !directory.contains(['/', '\0']));
            prop_assert_eq!(LogName::parse(&directory), Some(name));
        }
    }
}
