//! gzip (RFC 1952) around raw deflate, because only a raw `flate2` context can be reset for reuse.

use flate2::{Compress, Decompress, FlushCompress, FlushDecompress, Status};

use super::{Codec, InflateError, Output, take};

const CORRUPT: InflateError = InflateError::Corrupt(Codec::Gzip);

/// Deflate, with no flags and no time, from an unknown system.
const PLAIN_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

const HAS_HEADER_CRC: u8 = 0x02;
const HAS_EXTRA: u8 = 0x04;
const HAS_NAME: u8 = 0x08;
const HAS_COMMENT: u8 = 0x10;
const RESERVED: u8 = 0xe0;

pub(super) fn inflate(
    context: &mut Decompress,
    mut input: &[u8],
    output: &mut Output,
) -> Result<(), InflateError> {
    loop {
        skip_header(&mut input).ok_or(CORRUPT)?;
        let start = output.filled;
        inflate_member(context, &mut input, output)?;
        if take(&mut input) != Some(trailer(&output.filled()[start..])) {
            return Err(CORRUPT);
        }
        if input.is_empty() {
            return Ok(());
        }
    }
}

fn skip_header(input: &mut &[u8]) -> Option<()> {
    let whole = *input;
    let header: [u8; 10] = take(input)?;
    let flags = header[3];
    if header[..3] != PLAIN_HEADER[..3] || flags & RESERVED != 0 {
        return None;
    }
    if flags & HAS_EXTRA != 0 {
        let size = u16::from_le_bytes(take(input)?);
        input.split_off(..usize::from(size))?;
    }
    for text in [HAS_NAME, HAS_COMMENT] {
        if flags & text != 0 {
            input.split_off(..=input.iter().position(|&byte| byte == 0)?)?;
        }
    }
    if flags & HAS_HEADER_CRC != 0 {
        let crc = crc_fast::crc32_iso_hdlc(&whole[..whole.len() - input.len()]);
        return (u16::from_le_bytes(take(input)?) == crc as u16).then_some(());
    }
    Some(())
}

fn inflate_member(
    context: &mut Decompress,
    input: &mut &[u8],
    output: &mut Output,
) -> Result<(), InflateError> {
    context.reset(false);
    loop {
        let (read, written) = (context.total_in(), context.total_out());
        let room = output.room(4096);
        let no_room = room.is_empty();
        let status = context.decompress(input, room, FlushDecompress::None).or(Err(CORRUPT))?;
        let read = (context.total_in() - read) as usize;
        let written = (context.total_out() - written) as usize;
        *input = &input[read..];
        output.filled += written;
        if status == Status::StreamEnd {
            return Ok(());
        }
        if read == 0 && written == 0 {
            if !no_room {
                return Err(CORRUPT);
            }
            output.enlarge()?;
        }
    }
}

fn trailer(plain: &[u8]) -> [u8; 8] {
    (u64::from(crc_fast::crc32_iso_hdlc(plain)) | (plain.len() as u64) << 32).to_le_bytes()
}

/// A deflate context and the level that it was made for.
pub(super) struct Context {
    level: i32,
    deflate: Compress,
}

pub(super) fn compress(context: &mut Option<Context>, level: i32, input: &[u8], out: &mut Vec<u8>) {
    context.take_if(|context| context.level != level);
    let Context { deflate, .. } = context.get_or_insert_with(|| {
        let zlib_level = u32::try_from(level).map_or(6, |level| level.min(9));
        let deflate = Compress::new(flate2::Compression::new(zlib_level), false);
        Context { level, deflate }
    });
    deflate.reset();
    out.extend_from_slice(&PLAIN_HEADER);
    loop {
        let rest = &input[deflate.total_in() as usize..];
        out.reserve(rest.len() / 2 + 4096);
        let status = deflate.compress_vec(rest, out, FlushCompress::Finish);
        if status.expect("deflate accepts any input") == Status::StreamEnd {
            return out.extend_from_slice(&trailer(input));
        }
    }
}
