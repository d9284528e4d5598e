//! Queues of buffers, for vectored sends and writes.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

/// The most buffers in one send.
pub(crate) const MAX_IOVECS: usize = 256;

/// Describes `buffer` for the kernel to read.
pub(crate) fn iovec(buffer: &(impl AsRef<[u8]> + ?Sized)) -> libc::iovec {
    let buffer = buffer.as_ref();
    libc::iovec { iov_base: buffer.as_ptr().cast_mut().cast(), iov_len: buffer.len() }
}

/// Removes `count` bytes from the front of `queue`, and any empty buffers that follow them.
#[inline]
pub fn consume(queue: &mut VecDeque<Bytes>, mut count: usize) {
    while let Some(front) = queue.front_mut() {
        if front.len() > count {
            return front.advance(count);
        }
        count -= front.len();
        queue.pop_front();
    }
}
