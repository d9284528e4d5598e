//! Keeps free memory as cheap to use in a virtual machine as it is on hardware.
#![allow(unsafe_code)]

use std::{io, ptr};

use skidway_test_kit::system::os_result;

/// Smaller than the blocks that a guest gives back.
const STRIDE: usize = 1 << 20;

/// While this lives, the kernel has free pages that a hypervisor has already backed.
///
/// A guest may give its large free blocks back to the hypervisor, and then pays a fault in the
/// host for each page that it uses again. That can be half of what a write to the page cache
/// costs, and it would fall on Kafka alone. So memory is touched once and freed except for one
/// page in each [`STRIDE`], which leaves no block large enough to give back.
pub(crate) struct WarmPages {
    start: *mut libc::c_void,
    length: usize,
}

impl WarmPages {
    pub(crate) fn new(bytes: usize) -> io::Result<Self> {
        let length = bytes.next_multiple_of(STRIDE);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping touches no existing memory.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, access, kind, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let pages = Self { start, length };
        // This fails only on a kernel that has no huge pages to avoid.
        let _ = pages.advise(0, length, libc::MADV_NOHUGEPAGE);
        pages.advise(0, length, libc::MADV_POPULATE_WRITE)?;
        // SAFETY: the call takes no pointer.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        for offset in (0..length).step_by(STRIDE) {
            pages.advise(offset + page, STRIDE - page, libc::MADV_DONTNEED)?;
        }
        Ok(pages)
    }

    fn advise(&self, offset: usize, length: usize, advice: libc::c_int) -> io::Result<()> {
        assert!(offset + length <= self.length);
        // SAFETY: the range is within the mapping, to which nothing holds a reference.
        os_result(unsafe { libc::madvise(self.start.add(offset), length, advice) })
    }
}

impl Drop for WarmPages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, to which nothing holds a reference.
        unsafe { libc::munmap(self.start, self.length) };
    }
}
