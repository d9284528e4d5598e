//! snappy, both raw as librdkafka writes it and in the frames of Java's snappy library.

use snap::raw::{Decoder, Encoder, decompress_len, max_compress_len};

use super::{Codec, InflateError, Output, append_with, take};

const CORRUPT: InflateError = InflateError::Corrupt(Codec::Snappy);

/// A magic number, the format's version and the oldest version that can read it.
const STREAM_HEADER: [u8; 16] = *b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const MAGIC_SIZE: usize = 8;
const BLOCK_SIZE: usize = 32 << 10;

/// The densest element, a copy of 64 bytes, takes 3.
const MAX_RATIO: usize = 22;

pub(super) fn inflate(mut input: &[u8], output: &mut Output) -> Result<(), InflateError> {
    if !input.starts_with(&STREAM_HEADER[..MAGIC_SIZE]) {
        return inflate_block(input, output);
    }
    while !input.is_empty() {
        // Streams may be concatenated, so a header can stand wherever a block's size can.
        if input.starts_with(&STREAM_HEADER[..MAGIC_SIZE]) {
            input.split_off(..STREAM_HEADER.len()).ok_or(CORRUPT)?;
            continue;
        }
        let size = u32::from_be_bytes(take(&mut input).ok_or(CORRUPT)?);
        inflate_block(input.split_off(..size as usize).ok_or(CORRUPT)?, output)?;
    }
    Ok(())
}

fn inflate_block(block: &[u8], output: &mut Output) -> Result<(), InflateError> {
    let size = decompress_len(block).or(Err(CORRUPT))?;
    // Otherwise a few bytes of input could make us zero the largest buffer.
    if size / MAX_RATIO > block.len() {
        return Err(CORRUPT);
    }
    Decoder::new().decompress(block, output.claim(size)?).map(drop).or(Err(CORRUPT))
}

pub(super) fn compress(encoder: &mut Encoder, input: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&STREAM_HEADER);
    for block in input.chunks(BLOCK_SIZE) {
        append_with(out, 4 + max_compress_len(block.len()), |room| {
            let size = encoder.compress(block, &mut room[4..]).expect("room for the worst case");
            room[..4].copy_from_slice(&(size as u32).to_be_bytes());
            4 + size
        });
    }
}
