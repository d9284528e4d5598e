//! How much memory, and how many files, the process may use.

use crate::cgroup::Cgroups;

/// The machine's memory, or the limit of the process's cgroup if that is lower, in bytes.
pub fn usable_memory() -> u64 {
    // SAFETY: it takes no pointer.
    let setting = |name| unsafe { libc::sysconf(name) } as u64;
    let ram = setting(libc::_SC_PHYS_PAGES).saturating_mul(setting(libc::_SC_PAGESIZE));
    let limit = Cgroups::of_this_process().memory_limit();
    limit.map_or(ram, |limit| limit.min(ram))
}

/// Raises the soft limit on open files to the hard one, and returns the limit now in force.
pub fn raise_open_files_limit() -> u64 {
    raise(libc::RLIMIT_NOFILE as _)
}

/// Raises the limit on locked memory in the same way, and returns it in bytes.
pub(crate) fn raise_locked_memory_limit() -> u64 {
    raise(libc::RLIMIT_MEMLOCK as _)
}

fn raise(resource: i32) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: each call reads or writes one `rlimit`. The last tells whether the second worked.
    unsafe {
        if libc::getrlimit(resource as _, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(resource as _, &limit);
            libc::getrlimit(resource as _, &mut limit);
        }
    }
    limit.rlim_cur
}
