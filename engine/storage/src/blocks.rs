//! Turning bytes at any position into the whole, aligned blocks that direct I/O wants.

use std::io;
use std::rc::Rc;

use bytes::{Buf, Bytes};
use skidway_host::{BLOCK, Budget, Chunk, File, WriteMode};

use crate::segment_source::SegmentData;

/// The bytes that are copied from one file to another at a time.
pub(crate) const COPY_BYTES: usize = 1 << 20;

/// The start of the block that holds `position`.
pub(crate) fn block_start(position: u64) -> u64 {
    position - position % BLOCK as u64
}

/// How far into its block `position` lies.
pub(crate) fn block_offset(position: u64) -> usize {
    (position % BLOCK as u64) as usize
}

/// Buffers for writing `pieces` back to back from the start of a block, padded with zeros.
///
/// Blocks that lie whole and aligned in one piece are shared. Only the others are copied.
pub(crate) fn gather(pieces: impl IntoIterator<Item = Bytes>, budget: &Budget) -> Vec<Bytes> {
    let mut buffers = Vec::new();
    let mut loose = Vec::new();
    let mut position = 0;
    for mut piece in pieces {
        let head = usize::next_multiple_of(position, BLOCK) - position;
        position += piece.len();
        if piece.len() >= head + BLOCK && (piece.as_ptr().addr() + head).is_multiple_of(BLOCK) {
            loose.push(piece.split_to(head));
            buffers.extend(join(&mut loose, budget));
            buffers.push(piece.split_to(piece.len() - piece.len() % BLOCK));
        }
        loose.push(piece);
    }
    buffers.extend(join(&mut loose, budget));
    buffers
}

fn join(pieces: &mut Vec<Bytes>, budget: &Budget) -> Option<Bytes> {
    let len = pieces.iter().map(Bytes::len).sum();
    let pieces = pieces.drain(..);
    if len == 0 {
        return None;
    }
    let mut chunk = Chunk::new(len, budget);
    pieces.for_each(|piece| chunk.extend_from_slice(&piece));
    chunk.pad_to_block();
    Some(chunk.bytes())
}

/// The `len` bytes of `data` at `position`, with zeros for what lies past its end.
pub(crate) async fn read_at(
    data: &dyn SegmentData,
    position: u64,
    len: usize,
    budget: &Budget,
) -> io::Result<Bytes> {
    if len == 0 {
        return Ok(Bytes::new());
    }
    let skip = block_offset(position);
    let mut chunk = data.read_blocks(block_start(position), Chunk::new(skip + len, budget)).await?;
    chunk.extend_with_zeros(chunk.remaining());
    let mut bytes = chunk.slice(0..skip + len);
    bytes.advance(skip);
    Ok(bytes)
}

/// Writes `pieces` at any `position`, unflushed, keeping the bytes around them.
pub(crate) async fn patch(
    file: &Rc<dyn File>,
    position: u64,
    pieces: &[Bytes],
    budget: &Budget,
) -> io::Result<()> {
    let start = block_start(position);
    let end = position + pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
    let before = read_at(file, start, block_offset(position), budget).await?;
    let after = read_at(file, end, (BLOCK - block_offset(end)) % BLOCK, budget).await?;
    let pieces = [before].into_iter().chain(pieces.to_vec()).chain([after]);
    // These pieces are not parts of chunks, so all are copied. Sharing those that the allocator
    // happened to align would make a simulation depend on addresses.
    let buffer = join(&mut pieces.collect(), budget);
    file.write(start, Vec::from_iter(buffer), WriteMode::Written).await
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn whole_blocks_of_a_chunk_are_shared_not_copied() {
        let budget = Budget::new(0);
        let mut chunk = Chunk::new(4 * BLOCK, &budget);
        chunk.extend_with_zeros(3 * BLOCK + 10);
        let buffers = gather([Bytes::from_static(&[1; 100]), chunk.bytes().slice(100..)], &budget);
        let lens: Vec<_> = buffers.iter().map(Bytes::len).collect();
        assert_eq!(lens, [BLOCK, 2 * BLOCK, BLOCK]);
        assert_eq!(buffers[1].as_ptr(), chunk.as_slice()[BLOCK..].as_ptr());
    }

    proptest! {
        #[test]
        fn gathered_buffers_are_aligned_and_hold_the_pieces(
            shapes in prop::collection::vec((0..3 * BLOCK, any::<bool>()), 0..6),
        ) {
            let budget = Budget::new(0);
            let (mut expected, mut pieces) = (Vec::new(), Vec::new());
            for (number, (len, aligned)) in shapes.into_iter().enumerate() {
                let skip = if aligned { expected.len() % BLOCK } else { 7 };
                let mut chunk = Chunk::new(skip + len, &budget);
                chunk.extend_with_zeros(skip);
                chunk.extend_from_slice(&vec![number as u8 + 1; len]);
                expected.extend_from_slice(&chunk.as_slice()[skip..]);
                pieces.push(chunk.slice(skip..skip + len));
            }
            expected.resize(expected.len().next_multiple_of(BLOCK), 0);
            let buffers = gather(pieces, &budget);
            for buffer in &buffers {
                prop_assert_eq!((buffer.as_ptr().addr() % BLOCK, buffer.len() % BLOCK), (0, 0));
            }
            prop_assert!(buffers.concat() == expected);
        }
    }
}
