//! Limits and endings that apply to a whole process, so each test runs again in one of its own.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, thread};

use skidway_host::contract::{Case, TestSite, network};
use skidway_host::{BLOCK, Host, Machine, Notifier, ThreadMain, ThreadRole, WriteMode};
use skidway_settings::IoChoice;

use super::{blocks, on_a_shard};
use crate::backend::NoUring;
use crate::halt::HALT_STATUS;
use crate::limits::raise_locked_memory_limit;
use crate::reactor::current_reactor;
use crate::{Backend, DataDir, LinuxMachine, Placement, StartError, raise_open_files_limit};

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

/// Lowers the limit on locked memory to `most`, unless it is lower, and gives it.
fn limit_locked_memory(most: u64) -> u64 {
    let limit = most.min(raise_locked_memory_limit());
    set_limit(libc::RLIMIT_MEMLOCK as _, 0, limit);
    limit
}

/// Checks that a machine refuses `--io uring`, and works without it.
fn assert_falls_back(is_the_cause: fn(&NoUring) -> bool) {
    let (placement, scratch) = (Placement::detect(None, None).unwrap(), super::scratch_dir());
    let dirs = vec![DataDir::existing(scratch.path()).unwrap()];
    let refusal = LinuxMachine::new(placement, IoChoice::Uring, dirs).err();
    assert!(matches!(&refusal, Some(StartError::NoUring(it)) if is_the_cause(it)), "{refusal:?}");
    let machine = super::machine(IoChoice::Auto, &[scratch.path()]);
    let main = |host: Host| host.sleep(Duration::from_millis(1));
    machine.spawn(ThreadRole::Shard(0), Box::new(main)).unwrap();
    assert_eq!(machine.threads_on(Backend::Portable), 1);
    assert!(machine.why_portable().is_some_and(is_the_cause));
    machine.join();
}

#[test]
fn a_filter_on_any_io_uring_call_is_found_at_the_start() {
    if !super::has_io_uring() {
        return;
    }
    for call in [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register] {
        let filtered = thread::spawn(move || {
            super::forbid(call, libc::EPERM);
            // Other tests may have taken all the locked memory.
            assert_falls_back(|it| matches!(it, NoUring::Blocked(_) | NoUring::LockedMemory(_)));
        });
        filtered.join().unwrap();
    }
}

#[test]
fn too_little_locked_memory_is_found_at_the_start() {
    if !super::has_io_uring() {
        return;
    }
    in_own_process(PASSED, || {
        limit_locked_memory(64 << 10);
        assert_falls_back(|it| matches!(it, NoUring::LockedMemory(64)));
    });
}

#[test]
fn a_thread_that_is_refused_a_ring_works_with_those_that_have_one() {
    if !super::has_io_uring() {
        return;
    }
    let mixed = || {
        let scratch = super::scratch_dir();
        let machine = super::machine(IoChoice::Auto, &[scratch.path()]);
        let site = TestSite { dir: scratch.path().into(), ip: [127, 0, 0, 1].into() };
        let case = Case(network::a_socket_moves_to_another_thread_with_its_unread_bytes);
        let verdict = case.start(&RingsRunOut(&machine), site);
        assert!(machine.threads_on(Backend::Portable) > 0 && machine.why_portable().is_some());
        machine.join();
        verdict.assert_passed();
    };
    thread::spawn(mixed).join().unwrap();
}

/// Only its first thread can have a ring.
struct RingsRunOut<'a>(&'a LinuxMachine);

impl Machine for RingsRunOut<'_> {
    fn notifier(&self) -> io::Result<Arc<dyn Notifier>> {
        self.0.notifier()
    }

    fn spawn(&self, role: ThreadRole, main: ThreadMain) -> io::Result<()> {
        self.0.spawn(role, main)?;
        super::forbid(libc::SYS_io_uring_setup, libc::ENOMEM);
        Ok(())
    }
}

#[test]
fn soft_limits_are_raised() {
    in_own_process(PASSED, || {
        set_limit(libc::RLIMIT_NOFILE as _, 100, 500);
        assert_eq!(raise_open_files_limit(), 500);
        let limit = limit_locked_memory(512 << 10);
        assert_eq!(raise_locked_memory_limit(), limit);
    });
}

#[test]
fn a_listener_pauses_while_descriptors_are_short_and_then_goes_on() {
    in_own_process(PASSED, || {
        set_limit(libc::RLIMIT_NOFILE as _, 100, 100);
        on_a_shard!(async |host, site| {
            let listener = host.network.listen("127.0.0.1:0").await.unwrap();
            let client = std::net::TcpStream::connect(listener.local_address()).unwrap();
            let open_files = Vec::from_iter(std::iter::from_fn(|| fs::File::open(&site.dir).ok()));
            let accept = || poll_fn(|cx| listener.poll_accept(cx));

            let (before, a_while) = (current_reactor().turns(), Duration::from_millis(120));
            assert!(host.within(a_while, accept()).await.is_none());
            assert!(current_reactor().turns() - before < 30, "it must not spin");
            drop(open_files);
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
            let file = super::create(&host, &site, "file").await;
            let write = file.write(0, vec![blocks(2).bytes(); 2], WriteMode::Flushed).await;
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
        on_a_shard!(network::sending_to_a_closed_socket_fails);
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
