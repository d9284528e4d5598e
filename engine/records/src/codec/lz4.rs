//! The LZ4 frame format around `lz4_flex`'s blocks. That crate's own frame decoder copies
//! everything twice, and can panic when it is reused.

use lz4_flex::block::{DecompressError, compress_into, decompress_into, get_maximum_output_size};
use twox_hash::XxHash32;

use super::{Codec, InflateError, Output, append_with, take};

const CORRUPT: InflateError = InflateError::Corrupt(Codec::Lz4);

const MAGIC: [u8; 4] = 0x184d_2204_u32.to_le_bytes();

/// Version 1 with independent blocks and no dictionary: Java reads no other kind of frame.
const PLAIN_FLAGS: u8 = 0x60;
const HAS_BLOCK_CHECKSUMS: u8 = 0x10;
const HAS_CONTENT_SIZE: u8 = 0x08;
const HAS_CONTENT_CHECKSUM: u8 = 0x04;

const BLOCKS_OF_64_KIB: u8 = 0x40;
/// Set in the size of a block that is not compressed.
const STORED: u32 = 1 << 31;

/// A byte of input adds at most this much to a match.
const MAX_RATIO: usize = 255;

struct Descriptor {
    flags: u8,
    max_block_size: usize,
    content_size: Option<u64>,
}

impl Descriptor {
    fn take(input: &mut &[u8]) -> Option<Self> {
        *input = input.strip_prefix(&MAGIC)?;
        let whole = *input;
        let [flags, block_code] = take(input)?;
        let options = HAS_BLOCK_CHECKSUMS | HAS_CONTENT_SIZE | HAS_CONTENT_CHECKSUM;
        if flags & !options != PLAIN_FLAGS || !matches!(block_code, 0x40 | 0x50 | 0x60 | 0x70) {
            return None;
        }
        let content_size = match flags & HAS_CONTENT_SIZE {
            0 => None,
            _ => Some(u64::from_le_bytes(take(input)?)),
        };
        let checksum = descriptor_checksum(&whole[..whole.len() - input.len()]);
        let max_block_size = 1 << (8 + 2 * (block_code >> 4));
        (take(input)? == [checksum]).then_some(Self { flags, max_block_size, content_size })
    }

    /// Takes and compares the checksum of `data`, if `flag` says that the frame has one.
    fn verify(&self, flag: u8, data: &[u8], input: &mut &[u8]) -> Result<(), InflateError> {
        let good =
            self.flags & flag == 0 || take(input) == Some(XxHash32::oneshot(0, data).to_le_bytes());
        good.then_some(()).ok_or(CORRUPT)
    }
}

fn descriptor_checksum(descriptor: &[u8]) -> u8 {
    (XxHash32::oneshot(0, descriptor) >> 8) as u8
}

pub(super) fn inflate(mut input: &[u8], output: &mut Output) -> Result<(), InflateError> {
    let frame = Descriptor::take(&mut input).ok_or(CORRUPT)?;
    loop {
        let word = u32::from_le_bytes(take(&mut input).ok_or(CORRUPT)?);
        let size = (word & !STORED) as usize;
        if size == 0 {
            break;
        }
        let block = input.split_off(..size);
        let block = block.filter(|_| size <= frame.max_block_size).ok_or(CORRUPT)?;
        frame.verify(HAS_BLOCK_CHECKSUMS, block, &mut input)?;
        if word & STORED == 0 {
            inflate_block(block, frame.max_block_size.min(size * MAX_RATIO), output)?;
        } else {
            output.claim(size)?.copy_from_slice(block);
        }
    }
    frame.verify(HAS_CONTENT_CHECKSUM, output.filled(), &mut input)?;
    let sizes_agree = frame.content_size.is_none_or(|size| size == output.filled as u64);
    (sizes_agree && input.is_empty()).then_some(()).ok_or(CORRUPT)
}

fn inflate_block(block: &[u8], max_size: usize, output: &mut Output) -> Result<(), InflateError> {
    loop {
        let room = output.room(max_size);
        let size = room.len().min(max_size);
        match decompress_into(block, &mut room[..size]) {
            Ok(written) => {
                output.filled += written;
                return Ok(());
            }
            Err(DecompressError::OutputTooSmall { .. }) if size < max_size => output.enlarge()?,
            Err(_) => return Err(CORRUPT),
        }
    }
}

pub(super) fn compress(input: &[u8], out: &mut Vec<u8>) {
    let descriptor = [PLAIN_FLAGS, BLOCKS_OF_64_KIB];
    out.extend_from_slice(&MAGIC);
    out.extend_from_slice(&descriptor);
    out.push(descriptor_checksum(&descriptor));
    for block in input.chunks(64 << 10) {
        append_with(out, 4 + get_maximum_output_size(block.len()), |room| {
            let (word, data) = room.split_at_mut(4);
            let size = compress_into(block, data).expect("room for the worst case");
            if size < block.len() {
                word.copy_from_slice(&(size as u32).to_le_bytes());
                return 4 + size;
            }
            word.copy_from_slice(&(block.len() as u32 | STORED).to_le_bytes());
            data[..block.len()].copy_from_slice(block);
            4 + block.len()
        });
    }
    out.extend_from_slice(&[0; 4]);
}
