//! The files that tie a node's data directories together.
//!
//! The *main* directory holds the metadata, and the file `roster`, which lists the replicas in all
//! the others. Each other directory names the main one in its file `owner`. A node that has only
//! ever had one directory has neither file.
//!
//! From version 2 on, the roster's lists may be followed by changes to them. Pins and leftovers
//! are always written as changes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use skidway_host::Disk;
use skidway_host::document::{Document, Format};
use skidway_records::PartitionId;
use uuid::Uuid;

use crate::data_dir::DataDir;
use crate::decode::{Malformed, decode_list, decode_partition, known_body};
use crate::layout::{Layout, LogId, LogKey};
use crate::mirror;
use crate::open_error::OpenError;

pub(crate) const REPLICA_LOCATIONS_FORMAT: Format = Format { magic: *b"SKIDROST", version: 2 };

pub(crate) const OWNER_FORMAT: Format = Format { magic: *b"SKIDOWNR", version: 1 };

/// The first byte after the partition in each kind of change.
const UNLISTED: u8 = 0;
const LISTED: u8 = 1;
const UNPINNED: u8 = 2;
const PINNED: u8 = 3;
const NO_LEFTOVER: u8 = 4;
const LEFTOVER: u8 = 5;

/// What the roster holds.
///
/// Only this record says which of two copies of a partition is the replica, and what a missing disk
/// held.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReplicaLocations {
    /// Which replicas are in which directory, by its id. Any that it lacks are in the main one.
    pub directories: BTreeMap<Uuid, DirReplicas>,
    /// The directory that an operator chose for a replica. The replica may be yet to move there.
    pub pins: BTreeMap<PartitionId, Uuid>,
    /// Of a replica that moves between directories, the log that is not the replica. A start deletes
    /// these without reading them.
    pub leftovers: BTreeSet<LogRef>,
}

/// Names one log in one directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogRef {
    /// The directory's id.
    pub directory: Uuid,
    pub(crate) key: LogKey,
}

impl LogRef {
    pub(crate) fn new(directory: &DataDir, key: LogKey) -> Self {
        Self { directory: directory.id(), key }
    }
}

/// What one directory holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DirReplicas {
    /// It failed or was missing. A disk that fails may be unable to note that itself.
    pub has_failed: bool,
    /// Its replicas.
    pub partitions: Vec<PartitionId>,
}

/// One change to [`ReplicaLocations`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LocationChange {
    /// A replica's directory from now on. None if that is the main one, or if the replica is gone.
    Directory(PartitionId, Option<Uuid>),
    /// A replica's pin from now on.
    Pin(PartitionId, Option<Uuid>),
    /// Whether a log is a leftover from now on.
    Leftover(LogRef, bool),
}

impl LocationChange {
    /// Gives about how many more bytes the file then has than a full write would give it.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) -> usize {
        let (partition, kind, directory) = match *self {
            Self::Directory(id, to) => (id, if to.is_some() { LISTED } else { UNLISTED }, to),
            Self::Pin(id, to) => (id, if to.is_some() { PINNED } else { UNPINNED }, to),
            Self::Leftover(log, is) => {
                (log.key.partition, if is { LEFTOVER } else { NO_LEFTOVER }, Some(log.directory))
            }
        };
        let start = out.len();
        encode_partition(partition, out);
        let listed = out.len() - start;
        out.put_u8(kind);
        out.put_u128(directory.unwrap_or_default().as_u128());
        if let Self::Leftover(log, _) = self {
            out.put_u64_le(log.key.id.0);
        }
        let len = out.len() - start;
        if kind == LISTED { len - listed } else { len + listed }
    }

    fn decode(bytes: &mut Bytes) -> Result<Self, Malformed> {
        let (partition, kind) = (decode_partition(bytes)?, bytes.try_get_u8()?);
        let directory = Uuid::from_u128(bytes.try_get_u128()?);
        Ok(match kind {
            UNLISTED | LISTED => Self::Directory(partition, (kind == LISTED).then_some(directory)),
            UNPINNED | PINNED => Self::Pin(partition, (kind == PINNED).then_some(directory)),
            NO_LEFTOVER | LEFTOVER => {
                let key = LogKey { partition, id: LogId(bytes.try_get_u64_le()?) };
                Self::Leftover(LogRef { directory, key }, kind == LEFTOVER)
            }
            _ => return Err(Malformed),
        })
    }
}

fn encode_partition(partition: PartitionId, out: &mut Vec<u8>) {
    out.put_u128(partition.topic.0.as_u128());
    out.put_i32_le(partition.index);
}

impl ReplicaLocations {
    pub(crate) async fn read(disk: &dyn Disk, main: &Layout) -> Result<Option<Self>, OpenError> {
        let document =
            mirror::restore(disk, REPLICA_LOCATIONS_FORMAT, &main.replica_locations()).await?;
        Ok(document.and_then(|document| Self::decode(document).ok()))
    }

    /// Writes an empty one.
    pub(crate) async fn create(disk: &dyn Disk, main: &Layout) -> Result<(), OpenError> {
        let encoded = REPLICA_LOCATIONS_FORMAT.encode(&Self::default().encode());
        create(disk, &main.replica_locations(), &encoded).await
    }

    /// The body of its file.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u32_le(self.directories.len() as u32);
        for (directory, replicas) in &self.directories {
            out.put_u128(directory.as_u128());
            out.put_u8(replicas.has_failed.into());
            out.put_u32_le(replicas.partitions.len() as u32);
            replicas.partitions.iter().for_each(|&it| encode_partition(it, &mut out));
        }
        let pins = self.pins.iter().map(|(&id, &to)| LocationChange::Pin(id, Some(to)));
        let leftovers = self.leftovers.iter().map(|&log| LocationChange::Leftover(log, true));
        for change in pins.chain(leftovers) {
            change.encode(&mut out);
        }
        out
    }

    fn decode(document: Document) -> Result<Self, Malformed> {
        let mut bytes = known_body(document, REPLICA_LOCATIONS_FORMAT)?;
        let directories = decode_list(&mut bytes, |bytes| {
            let directory = Uuid::from_u128(bytes.try_get_u128()?);
            let has_failed = bytes.try_get_u8()? != 0;
            Ok((
                directory,
                DirReplicas { has_failed, partitions: decode_list(bytes, decode_partition)? },
            ))
        });
        let mut locations = Self { directories: directories?, ..Self::default() };
        let mut changes = BTreeMap::new();
        while bytes.has_remaining() {
            match LocationChange::decode(&mut bytes)? {
                LocationChange::Directory(id, to) => _ = changes.insert(id, to),
                LocationChange::Pin(id, Some(to)) => _ = locations.pins.insert(id, to),
                LocationChange::Pin(id, None) => _ = locations.pins.remove(&id),
                LocationChange::Leftover(log, true) => _ = locations.leftovers.insert(log),
                LocationChange::Leftover(log, false) => _ = locations.leftovers.remove(&log),
            }
        }
        if !changes.is_empty() {
            locations.apply(&changes);
        }
        Ok(locations)
    }

    fn apply(&mut self, changes: &BTreeMap<PartitionId, Option<Uuid>>) {
        for replicas in self.directories.values_mut() {
            replicas.partitions.retain(|partition| !changes.contains_key(partition));
        }
        for (&partition, &directory) in changes {
            if let Some(directory) = directory {
                self.directories.entry(directory).or_default().partitions.push(partition);
            }
        }
        self.directories.retain(|_, replicas| !replicas.partitions.is_empty());
        self.directories.values_mut().for_each(|replicas| replicas.partitions.sort_unstable());
    }
}

/// The main directory, as another one knows it.
pub(crate) struct MainDirRef {
    pub(crate) id: Uuid,
    /// Where it was when the other was added. Only for messages.
    pub(crate) path: PathBuf,
}

impl MainDirRef {
    pub(crate) async fn read(disk: &dyn Disk, layout: &Layout) -> Result<Option<Self>, OpenError> {
        let document = mirror::restore(disk, OWNER_FORMAT, &layout.owner()).await?;
        Ok(document.and_then(|document| {
            let mut body = known_body(document, OWNER_FORMAT).ok()?;
            let id = Uuid::from_u128(body.try_get_u128().ok()?);
            let path = String::from_utf8_lossy(&body).into_owned().into();
            Some(Self { id, path })
        }))
    }

    pub(crate) async fn create(&self, disk: &dyn Disk, layout: &Layout) -> Result<(), OpenError> {
        let mut body = self.id.as_u128().to_be_bytes().to_vec();
        body.put_slice(self.path.to_string_lossy().as_bytes());
        create(disk, &layout.owner(), &OWNER_FORMAT.encode(&body)).await
    }
}

/// The second copy is begun once the first is durable, so it proves that the document was whole.
async fn create(disk: &dyn Disk, path: &Path, encoded: &Bytes) -> Result<(), OpenError> {
    for copy in mirror::copies(path) {
        mirror::write_copy(disk, &copy, encoded).await.map_err(OpenError::at(path))?;
        disk.flush_dir(path.parent().unwrap_or(path)).await.map_err(OpenError::at(path))?;
    }
    Ok(())
}
