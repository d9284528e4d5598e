//! The buffers that replies are read into. A reply is a slice of its buffer, which is reused once
//! every such slice has been dropped.

use std::collections::VecDeque;
use std::mem;

use bytes::{Bytes, BytesMut};
use skidway_protocol::{FrameError, LENGTH_SIZE, split_response};

const SMALLEST: usize = 16 << 10;
/// A larger buffer is freed after use.
const LARGEST_KEPT: usize = 8 << 20;
const MAX_SPARES: usize = 3;

#[derive(Default)]
pub(super) struct ReceiveBuffer {
    buffer: BytesMut,
    /// The size of the allocation behind `buffer`.
    size: usize,
    /// Earlier buffers and their sizes. Their replies may still be in use.
    spares: VecDeque<(BytesMut, usize)>,
}

impl ReceiveBuffer {
    pub(super) fn next_frame(&mut self, limit: usize) -> Result<Option<Bytes>, FrameError> {
        split_response(&mut self.buffer, limit)
    }

    /// The bytes received so far of an incomplete frame.
    pub(super) fn partial(&self) -> &[u8] {
        &self.buffer
    }

    /// The buffer, with room for the rest of its frame. [`next_frame`](Self::next_frame) has
    /// checked that frame's length.
    pub(super) fn room(&mut self) -> &mut BytesMut {
        let received = self.buffer.len();
        if received == 0 && self.size > LARGEST_KEPT {
            self.replace(SMALLEST);
        } else if received == 0 {
            // Going back to the start keeps a run of small replies in the same cache lines.
            let _ = self.buffer.try_reclaim(self.size);
        }
        let needed = match self.buffer.first_chunk() {
            Some(length) => LENGTH_SIZE + u32::from_be_bytes(*length) as usize,
            None => 1024,
        };
        if !self.buffer.try_reclaim(needed - received) {
            self.replace(needed);
        }
        &mut self.buffer
    }

    fn replace(&mut self, needed: usize) {
        let is_free =
            |(spare, size): &mut (BytesMut, usize)| *size >= needed && spare.try_reclaim(*size);
        let free = self.spares.iter_mut().position(is_free);
        let free = free.and_then(|index| self.spares.remove(index));
        let (mut next, size) = free.unwrap_or_else(|| {
            let size = match needed {
                ..=LARGEST_KEPT => needed.next_power_of_two().max(SMALLEST),
                _ => needed,
            };
            (BytesMut::with_capacity(size), size)
        });
        next.extend_from_slice(&self.buffer);
        let mut old = mem::replace(&mut self.buffer, next);
        let old_size = mem::replace(&mut self.size, size);
        if (1..=LARGEST_KEPT).contains(&old_size) {
            old.clear();
            self.spares.push_front((old, old_size));
            self.spares.truncate(MAX_SPARES);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_survive_any_cutting_and_any_reuse() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let sizes: Vec<usize> = (0..40).map(|_| 4 << random.usize(..15)).collect();
            let mut stream = Vec::new();
            for (index, &size) in sizes.iter().enumerate() {
                stream.extend((size as u32).to_be_bytes());
                stream.resize(stream.len() + size, index as u8);
            }
            let (mut receive_buffer, mut rest) = (ReceiveBuffer::default(), &stream[..]);
            let (mut held, mut count) = (Vec::new(), 0);
            while !rest.is_empty() {
                let room = receive_buffer.room();
                let most = rest.len().min(room.capacity() - room.len());
                room.extend_from_slice(rest.split_off(..random.usize(1..=most)).unwrap());
                while let Some(frame) = receive_buffer.next_frame(1 << 20).unwrap() {
                    held.push((count, frame));
                    count += 1;
                }
                held.retain(|(index, frame)| {
                    assert_eq!(*frame, vec![*index as u8; sizes[*index]], "seed {seed}");
                    random.bool()
                });
            }
            assert_eq!(count, sizes.len(), "seed {seed}");
        }
    }
}
