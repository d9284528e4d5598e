//! Refusing system calls, as a container's profile or an old kernel does.
#![allow(unsafe_code)]

use std::io;

/// The calls that Docker's default profile refuses, with `EPERM`.
pub const IO_URING_CALLS: [libc::c_long; 3] =
    [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];

/// Makes `calls` fail with `errno` on this thread, and in all that it starts. It allocates nothing,
/// so a child may call it before `exec`.
pub fn refuse_calls(calls: &[libc::c_long], errno: i32) -> io::Result<()> {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    for &call in calls {
        let mut steps = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let (len, filter) = (steps.len() as u16, steps.as_mut_ptr());
        let (mode, program) = (libc::SECCOMP_MODE_FILTER, libc::sock_fprog { len, filter });
        // SAFETY: the program and its steps outlive the calls.
        let failed = unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64) != 0
                || libc::prctl(libc::PR_SET_SECCOMP, u64::from(mode), &program) != 0
        };
        if failed {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}
