//! The file that identifies a data directory. It remembers losses and unclean stops until the
//! controller has been told of them.

use std::collections::BTreeSet;
use std::io;

use bytes::{Buf, BufMut};
use skidway_host::Disk;
use skidway_host::document::{Document, Format};
use skidway_records::PartitionId;
use uuid::Uuid;

use crate::decode::{Malformed, decode_list, decode_partition, known_body};
use crate::layout::Layout;
use crate::mirror;
use crate::open_error::OpenError;

/// Its version is that of the whole directory: raise it with that of any other file.
pub(super) const FORMAT: Format = Format { magic: *b"SKIDDATA", version: 2 };

#[derive(Clone, Debug, Default)]
pub(crate) struct Status {
    pub(crate) id: Uuid,
    /// The boot of the kernel in which the latest run began.
    pub(crate) boot_id: u128,
    /// The mount that it was on then, if the kernel could tell.
    pub(crate) mount_id: Option<u64>,
    pub(crate) generation: u64,
    pub(crate) stopped_cleanly: bool,
    pub(crate) intact: bool,
    pub(crate) lost: BTreeSet<PartitionId>,
}

impl Status {
    /// The status of a new directory.
    pub(crate) fn new(id: Uuid, boot_id: u128, mount_id: Option<u64>) -> Self {
        Self { id, boot_id, mount_id, stopped_cleanly: true, intact: true, ..Self::default() }
    }

    pub(crate) fn has_unreported_problems(&self) -> bool {
        !(self.stopped_cleanly && self.intact && self.lost.is_empty())
    }

    pub(crate) fn acknowledged(&self) -> Self {
        Self { generation: self.generation, ..Self::new(self.id, self.boot_id, self.mount_id) }
    }

    pub(crate) async fn read(disk: &dyn Disk, layout: &Layout) -> Result<Option<Self>, OpenError> {
        let document = mirror::restore(disk, FORMAT, &layout.status()).await?;
        Ok(document.and_then(|document| Self::decode(document).ok()))
    }

    pub(crate) async fn write(&self, disk: &dyn Disk, layout: &Layout) -> io::Result<()> {
        let mut out = Vec::new();
        out.put_u128(self.id.as_u128());
        out.put_u128(self.boot_id);
        out.put_u8(self.intact.into());
        out.put_u32_le(self.lost.len() as u32);
        for partition in &self.lost {
            out.put_u128(partition.topic.0.as_u128());
            out.put_i32_le(partition.index);
        }
        out.put_u8(self.mount_id.is_some().into());
        out.put_u64_le(self.mount_id.unwrap_or(0));
        out.put_u64_le(self.generation);
        out.put_u8(self.stopped_cleanly.into());
        mirror::write(disk, FORMAT, &layout.status(), &out).await
    }

    fn decode(document: Document) -> Result<Self, Malformed> {
        let (version, mut bytes) = (document.version, known_body(document, FORMAT)?);
        let id = Uuid::from_u128(bytes.try_get_u128()?);
        let boot_id = bytes.try_get_u128()?;
        let mut status = Self {
            intact: bytes.try_get_u8()? != 0,
            lost: decode_list(&mut bytes, decode_partition)?,
            ..Self::new(id, boot_id, None)
        };
        if version >= 2 {
            status.mount_id = (bytes.try_get_u8()? != 0).then_some(bytes.try_get_u64_le()?);
            status.generation = bytes.try_get_u64_le()?;
            status.stopped_cleanly = bytes.try_get_u8()? != 0;
        }
        Ok(status)
    }
}
