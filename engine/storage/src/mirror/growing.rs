//! A document that grows at its end, at a cost that does not depend on its length.
//!
//! Its file is what [`Format::encode`] makes of the whole body. Each change rewrites the first block,
//! which has the length and the checksum, so a copy is always either whole or seen to be damaged.

use bytes::{BufMut, Bytes};
use crc_fast::CrcAlgorithm::Crc32Iscsi;
use crc_fast::{Digest, checksum_combine};
use skidway_host::document::Format;
use skidway_host::{BLOCK, Budget, Chunk};

use crate::blocks::block_start;

/// The magic, the version, the checksum and the length.
const HEADER: usize = 24;
/// A long addition is written in pieces of about this size.
const PIECE: usize = 1 << 20;

/// One write to a copy.
pub(crate) struct Extent {
    pub(crate) position: u64,
    pub(crate) bytes: Bytes,
}

/// [`Self::extend`] it, and then write [`Self::take_extents`] to each copy in turn.
pub(crate) struct GrowingDocument {
    format: Format,
    /// The part of the body that is in the first block.
    first: Vec<u8>,
    /// Covers the rest of the body.
    rest_digest: Digest,
    /// Whole blocks that are not written yet.
    unwritten: Vec<Extent>,
    /// The end of the body, and the start of the block at which that goes.
    last: Vec<u8>,
    last_position: u64,
}

impl GrowingDocument {
    pub(crate) fn new(format: Format) -> Self {
        Self {
            format,
            first: Vec::new(),
            rest_digest: Digest::new(Crc32Iscsi),
            unwritten: Vec::new(),
            last: Vec::new(),
            last_position: BLOCK as u64,
        }
    }

    /// The length of its body.
    pub(crate) fn len(&self) -> u64 {
        self.first.len() as u64 + self.rest_len()
    }

    /// The length that its file needs.
    pub(crate) fn file_len(&self) -> u64 {
        (HEADER as u64 + self.len()).next_multiple_of(BLOCK as u64)
    }

    fn rest_len(&self) -> u64 {
        self.last_position - BLOCK as u64 + self.last.len() as u64
    }

    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(BLOCK - HEADER - self.first.len()));
        self.first.extend_from_slice(first);
        self.rest_digest.update(rest);
        self.last.extend_from_slice(rest);
        if self.last.len() >= PIECE {
            let whole = block_start(self.last.len() as u64) as usize;
            self.unwritten.push(extent(self.last_position, &[&self.last[..whole]]));
            self.drop_whole_blocks();
        }
    }

    /// The writes that bring a copy up to date, if it has had all the earlier ones.
    pub(crate) fn take_extents(&mut self) -> Vec<Extent> {
        let (header, mut extents) = (self.header(), std::mem::take(&mut self.unwritten));
        if self.last_position == BLOCK as u64 {
            extents.push(extent(0, &[&header, &self.first, &self.last]));
        } else {
            extents.push(extent(0, &[&header, &self.first]));
            if !self.last.is_empty() {
                extents.push(extent(self.last_position, &[&self.last]));
            }
        }
        self.drop_whole_blocks();
        extents
    }

    fn drop_whole_blocks(&mut self) {
        let whole = block_start(self.last.len() as u64);
        self.last = self.last[whole as usize..].to_vec();
        self.last_position += whole;
    }

    fn header(&self) -> Vec<u8> {
        let (Format { magic, version }, len) = (self.format, self.len());
        let mut digest = Digest::new(Crc32Iscsi);
        for field in [&magic[..], &version.to_le_bytes(), &len.to_le_bytes(), &self.first] {
            digest.update(field);
        }
        let checksum = match self.rest_len() {
            0 => digest.finalize(),
            len => {
                checksum_combine(Crc32Iscsi, digest.finalize(), self.rest_digest.finalize(), len)
            }
        };
        let mut header = magic.to_vec();
        header.put_u32_le(version);
        header.put_u32_le(checksum as u32);
        header.put_u64_le(len);
        header
    }
}

fn extent(position: u64, pieces: &[&[u8]]) -> Extent {
    let mut chunk = Chunk::new(pieces.iter().map(|it| it.len()).sum(), &Budget::new(0));
    pieces.iter().for_each(|piece| chunk.extend_from_slice(piece));
    chunk.pad_to_block();
    Extent { position, bytes: chunk.bytes() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FORMAT: Format = Format { magic: *b"SKIDTEST", version: 2 };

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn its_file_is_that_of_the_whole_body_and_each_change_writes_little_more_than_it_adds(
            changes in prop::collection::vec(prop::collection::vec(prop_oneof![
                20 => 0..3 * BLOCK,
                5 => prop::sample::select(&[BLOCK - HEADER, BLOCK][..]),
                1 => Just(PIECE + 1),
            ], 0..3), 1..6),
        ) {
            let (mut document, mut body, mut file) = (GrowingDocument::new(FORMAT), vec![], vec![]);
            for lengths in changes {
                for &len in &lengths {
                    let bytes = vec![body.len() as u8 | 1; len];
                    document.extend(&bytes);
                    body.extend_from_slice(&bytes);
                }
                file.resize(document.file_len() as usize, 0);
                let mut written = 0;
                for Extent { position, bytes } in document.take_extents() {
                    file[position as usize..][..bytes.len()].copy_from_slice(&bytes);
                    written += bytes.len();
                }
                prop_assert!(file == FORMAT.encode(&body));
                prop_assert!(written <= lengths.iter().sum::<usize>() + 3 * BLOCK);
            }
        }
    }
}
