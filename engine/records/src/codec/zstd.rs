//! Zstandard.

use std::io::Cursor;

use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;
use zstd::zstd_safe::{CCtx, DCtx, compress_bound};

use super::{Codec, InflateError, Output};

/// The library returns its error codes negated.
const NEEDS_ROOM: usize = (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();

/// Inflates in one call, and starts again if the buffer was too small. Streaming would copy
/// everything through a window of whatever size the frame asks for.
pub(super) fn inflate(
    context: &mut DCtx<'_>,
    input: &[u8],
    output: &mut Output,
) -> Result<(), InflateError> {
    let mut wanted = (input.len() * 2).max(64 << 10);
    loop {
        let room = output.room(wanted);
        wanted = room.len() * 4;
        match context.decompress(room, input) {
            Ok(written) => {
                output.filled = written;
                return Ok(());
            }
            Err(NEEDS_ROOM) if output.is_fully_grown() => output.enlarge()?,
            Err(NEEDS_ROOM) => {}
            Err(_) => return Err(InflateError::Corrupt(Codec::Zstd)),
        }
    }
}

pub(super) fn compress(context: &mut CCtx<'_>, level: i32, input: &[u8], out: &mut Vec<u8>) {
    // The worst case is only reserved, since filling it would touch as much memory as the input.
    out.reserve(compress_bound(input.len()));
    let start = out.len() as u64;
    let mut room = Cursor::new(out);
    room.set_position(start);
    context.compress(&mut room, input, level).expect("room for the worst case");
}
