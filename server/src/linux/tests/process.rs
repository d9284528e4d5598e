//! Limits and endings that apply to a whole process, so each test runs again in one of its own.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use skidway_host::{BLOCK, OpenMode, WriteMode};

use super::super::executor::current_ring;
use super::super::system::HALT_STATUS;
use super::super::{LinuxMachine, Placement, StartError, raise_open_files_limit};
use super::{blocks, on_a_shard};

const IS_CHILD: &str = "TEST_IN_OWN_PROCESS";

/// Told apart from 0, which is also the status of a run that found no test.
const PASSED: i32 = 42;

fn in_own_process(expected_status: i32, test: fn()) {
    if env::var_os(IS_CHILD).is_some() {
        test();
        std::process::exit(PASSED);
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    let output = child.env(IS_CHILD, "1").output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(expected_status), "{stderr}");
}

fn set_limit(resource: i32, rlim_cur: u64, rlim_max: u64) {
    // SAFETY: it reads one `rlimit`.
    let result = unsafe { libc::setrlimit(resource as _, &libc::rlimit { rlim_cur, rlim_max }) };
    assert_eq!(result, 0);
}

/// Makes a system call fail on this thread, as a container's seccomp profile does.
fn forbid(call: libc::c_long) {
    let step = |code: u32, jf, k| {
        let code = code as u16;
        libc::sock_filter { code, jt: 0, jf, k }
    };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32),
        step(
            libc::BPF_RET,
            0,
            libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
        ),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let (len, filter) = (steps.len() as u16, steps.as_mut_ptr());
    let (mode, program) = (libc::SECCOMP_MODE_FILTER, libc::sock_fprog { len, filter });
    // SAFETY: the program and its steps outlive the calls.
    unsafe {
        assert_eq!(
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64),
            0
        );
        assert_eq!(
            libc::prctl(libc::PR_SET_SECCOMP, u64::from(mode), &program),
            0
        );
    }
}

fn refusal() -> StartError {
    let machine = LinuxMachine::new(Placement::detect(None, None).unwrap());
    machine.err().expect("it should be refused")
}

#[test]
fn a_filter_on_any_io_uring_call_is_found_at_the_start() {
    for call in [
        libc::SYS_io_uring_setup,
        libc::SYS_io_uring_enter,
        libc::SYS_io_uring_register,
    ] {
        let filtered = thread::spawn(move || {
            forbid(call);
            refusal()
        });
        let refusal = filtered.join().unwrap();
        assert!(
            matches!(refusal, StartError::IoUringBlocked(_)),
            "{refusal}"
        );
    }
}

#[test]
fn too_little_locked_memory_is_found_at_the_start() {
    in_own_process(PASSED, || {
        set_limit(libc::RLIMIT_MEMLOCK as _, 64 << 10, 64 << 10);
        assert!(matches!(refusal(), StartError::LockedMemory(64)));
    });
}

#[test]
fn soft_limits_are_raised() {
    in_own_process(PASSED, || {
        set_limit(libc::RLIMIT_NOFILE as _, 100, 500);
        assert_eq!(raise_open_files_limit(), 500);
        set_limit(libc::RLIMIT_MEMLOCK as _, 0, 512 << 10);
        assert_eq!(super::super::limits::raise_locked_memory_limit(), 512 << 10);
    });
}

#[test]
fn a_listener_rests_while_descriptors_are_short_and_then_goes_on() {
    in_own_process(PASSED, || {
        set_limit(libc::RLIMIT_NOFILE as _, 100, 100);
        on_a_shard!(async |host, site| {
            let listener = host.network.listen("127.0.0.1:0").await.unwrap();
            let client = std::net::TcpStream::connect(listener.local_address()).unwrap();
            let hoard = Vec::from_iter(std::iter::from_fn(|| fs::File::open(&site.dir).ok()));
            let accept = || poll_fn(|cx| listener.poll_accept(cx));

            let (before, a_while) = (current_ring().turns(), Duration::from_millis(120));
            assert!(host.within(a_while, accept()).await.is_none());
            assert!(current_ring().turns() - before < 30, "it must not spin");
            drop(hoard);
            let server = accept().await.unwrap();
            assert_eq!(server.peer_address(), client.local_addr().unwrap());
        });
    });
}

/// A limit on file size cuts a write short and then refuses the rest, just as a full disk does.
#[test]
fn a_short_write_is_not_taken_for_success() {
    in_own_process(PASSED, || {
        let room = 3 * BLOCK as u64;
        set_limit(libc::RLIMIT_FSIZE as _, room, room);
        // SAFETY: ignoring a signal runs no handler.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        on_a_shard!(async |host, site| {
            let file = host.disk.open(&site.dir.join("file"), OpenMode::Create);
            let (file, buffers) = (file.await.unwrap(), vec![blocks(2).bytes(); 2]);
            let write = file.write(0, buffers, WriteMode::Flushed).await;
            assert_eq!(write.unwrap_err().kind(), ErrorKind::FileTooLarge);
            assert_eq!(file.size().await.unwrap(), 3 * BLOCK as u64);
        });
    });
}

#[test]
fn sending_to_a_closed_socket_raises_no_signal() {
    in_own_process(PASSED, || {
        // SAFETY: the default action runs no handler.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        on_a_shard!(skidway_host::contract::network::sending_to_a_closed_socket_fails);
    });
}

#[test]
fn halting_ends_the_process() {
    in_own_process(HALT_STATUS, || {
        on_a_shard!(async |host, site| {
            fs::remove_dir(site.dir).unwrap();
            host.system.halt("a flush failed");
        });
    });
}
