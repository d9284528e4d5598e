//! Copying into memory that is not in the CPU's caches.
//!
//! A chunk's memory was last used gigabytes ago. An ordinary copy first reads each line of it, and
//! pushes the shard's own state out of the caches. A non-temporal store does neither.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

/// Below this size the fence at the end costs more than [`copy_past_cache`] saves.
pub(crate) const LARGE_COPY: usize = 8 << 10;

/// Initialises all of `to`, which is as long as `from`.
#[cfg(target_arch = "x86_64")]
pub(crate) fn copy_past_cache(from: &[u8], to: &mut [MaybeUninit<u8>]) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

    /// A store is cheap only if its whole cache line is written.
    #[repr(C, align(64))]
    struct Line([__m128i; 4]);

    assert_eq!(from.len(), to.len());
    // SAFETY: both types may hold any bytes, or none.
    let (head, lines, tail) = unsafe { to.align_to_mut::<MaybeUninit<Line>>() };
    let (first, rest) = from.split_at(head.len());
    let (middle, last) = rest.split_at(size_of_val(lines));
    head.write_copy_of_slice(first);
    tail.write_copy_of_slice(last);
    // SAFETY: each read and each write stays within its 64 bytes, and the writes are aligned. SSE2 is
    // part of x86-64. The fence comes before anything else can touch the lines.
    unsafe {
        for (line, bytes) in lines.iter_mut().zip(middle.as_chunks::<64>().0) {
            let [a, b, c, d] = bytes.as_ptr().cast::<[__m128i; 4]>().read_unaligned();
            let line = line.as_mut_ptr().cast::<__m128i>();
            _mm_stream_si128(line, a);
            _mm_stream_si128(line.add(1), b);
            _mm_stream_si128(line.add(2), c);
            _mm_stream_si128(line.add(3), d);
        }
        _mm_sfence();
    }
}

/// Initialises all of `to`, which is as long as `from`.
#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn copy_past_cache(from: &[u8], to: &mut [MaybeUninit<u8>]) {
    to.write_copy_of_slice(from);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Budget, Chunk};

    proptest! {
        #[test]
        fn every_byte_arrives_whatever_the_alignment(
            (before, skipped, over) in (0..130usize, 0..70usize, 0..130usize),
        ) {
            let source = Vec::from_iter((0..LARGE_COPY + 200).map(|at| (at % 251) as u8));
            let bytes = &source[skipped..][..LARGE_COPY - 1 + over];
            let mut chunk = Chunk::new(2 * LARGE_COPY, &Budget::new(0));
            chunk.extend_with_zeros(before);
            chunk.extend_for_disk(bytes);
            prop_assert_eq!(chunk.as_slice(), [&vec![0; before][..], bytes].concat());
        }
    }
}
