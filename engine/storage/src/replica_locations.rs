//! The files that tie a node's data directories together.
//!
//! The *main* directory holds the metadata, and the file `roster`, which lists the replicas in all
//! the others. Each other directory names the main one in its file `owner`. A node that has only
//! ever had one directory has neither file.
//!
//! From version 2 on, the roster's lists may be followed by changes to them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use skidway_host::Disk;
use skidway_host::document::{Document, Format};
use skidway_records::PartitionId;
use uuid::Uuid;

use crate::decode::{Malformed, decode_list, decode_partition, known_body};
use crate::layout::Layout;
use crate::mirror;
use crate::open_error::OpenError;

pub(crate) const REPLICA_LOCATIONS_FORMAT: Format = Format { magic: *b"SKIDROST", version: 2 };

pub(crate) const OWNER_FORMAT: Format = Format { magic: *b"SKIDOWNR", version: 1 };

/// Which replicas are in which directory, by its id. Any that it lacks are in the main one.
///
/// Only this record says which of two copies of a partition is the replica, and what a missing disk
/// held.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReplicaLocations(pub BTreeMap<Uuid, DirReplicas>);

/// What one directory holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DirReplicas {
    /// It failed or was missing. A disk that fails may be unable to note that itself.
    pub has_failed: bool,
    /// Its replicas.
    pub partitions: Vec<PartitionId>,
}

/// A replica that has been added, moved or removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocationChange {
    /// Which one.
    pub partition: PartitionId,
    /// The id of its directory from now on. None if that is the main one, or if it is gone.
    pub directory: Option<Uuid>,
}

impl LocationChange {
    /// Gives about how many more bytes the file then has than its lists alone would.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        encode_partition(self.partition, out);
        let listed = out.len() - start;
        out.put_u8(self.directory.is_some().into());
        out.put_u128(self.directory.unwrap_or_default().as_u128());
        let len = out.len() - start;
        if self.directory.is_some() { len - listed } else { len + listed }
    }

    fn decode(bytes: &mut Bytes) -> Result<Self, Malformed> {
        let (partition, is_listed) = (decode_partition(bytes)?, bytes.try_get_u8()? != 0);
        let directory = is_listed.then_some(Uuid::from_u128(bytes.try_get_u128()?));
        Ok(Self { partition, directory })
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
        out.put_u32_le(self.0.len() as u32);
        for (directory, replicas) in &self.0 {
            out.put_u128(directory.as_u128());
            out.put_u8(replicas.has_failed.into());
            out.put_u32_le(replicas.partitions.len() as u32);
            replicas.partitions.iter().for_each(|&it| encode_partition(it, &mut out));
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
        let (mut locations, mut changes) = (Self(directories?), BTreeMap::new());
        while bytes.has_remaining() {
            let change = LocationChange::decode(&mut bytes)?;
            changes.insert(change.partition, change.directory);
        }
        if !changes.is_empty() {
            locations.apply(&changes);
        }
        Ok(locations)
    }

    fn apply(&mut self, changes: &BTreeMap<PartitionId, Option<Uuid>>) {
        for replicas in self.0.values_mut() {
            replicas.partitions.retain(|partition| !changes.contains_key(partition));
        }
        for (&partition, &directory) in changes {
            if let Some(directory) = directory {
                self.0.entry(directory).or_default().partitions.push(partition);
            }
        }
        self.0.retain(|_, replicas| !replicas.partitions.is_empty());
        self.0.values_mut().for_each(|replicas| replicas.partitions.sort_unstable());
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
