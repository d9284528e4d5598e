//! The file that names a data directory, and remembers bad news until it has been passed on.

use std::collections::BTreeSet;
use std::io;

use bytes::{Buf, BufMut};
use skidway_host::Disk;
use skidway_host::document::{Document, Format};
use skidway_records::{PartitionId, TopicId};
use uuid::Uuid;

use crate::contents::{Malformed, decode_list};
use crate::layout::Layout;
use crate::{OpenError, mirror};

/// Its version is that of the whole directory: raise it with that of any other file.
pub(super) const FORMAT: Format = Format {
    magic: *b"SKIDDATA",
    version: 2,
};

#[derive(Debug)]
pub(crate) struct Status {
    pub(crate) id: Uuid,
    /// The boot of the kernel in which the latest run began.
    pub(crate) boot_id: u128,
    pub(crate) intact: bool,
    pub(crate) lost: BTreeSet<PartitionId>,
}

impl Status {
    /// With no bad news.
    pub(crate) fn sound(id: Uuid, boot_id: u128) -> Self {
        Self {
            id,
            boot_id,
            intact: true,
            lost: BTreeSet::new(),
        }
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
        mirror::write(disk, FORMAT, &layout.status(), &out).await
    }

    fn decode(document: Document) -> Result<Self, Malformed> {
        let (1..=2, mut bytes) = (document.version, document.body) else {
            return Err(Malformed);
        };
        Ok(Self {
            id: Uuid::from_u128(bytes.try_get_u128()?),
            boot_id: bytes.try_get_u128()?,
            intact: bytes.try_get_u8()? != 0,
            lost: decode_list(&mut bytes, |bytes| {
                let topic = TopicId(Uuid::from_u128(bytes.try_get_u128()?));
                let index = bytes.try_get_i32_le()?;
                Ok(PartitionId { topic, index })
            })?,
        })
    }
}
