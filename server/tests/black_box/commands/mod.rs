//! The commands other than `serve`, as a person or a script runs them.

mod access;
mod acl_files;
mod clients;
mod cluster;
mod connecting;
mod decommission;
mod disks;
mod events;
mod groups;
mod inspect;
mod quotas;
mod records;
mod recover;
mod released;
mod routine;
mod top;
mod topics;
mod transactions;

use std::fs::{self, File};
use std::io::Read;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use serde_json::Value;
use skidway_test_kit::system::{Child, Signal};
use skidway_test_kit::{Node, eventually};
use tempfile::TempDir;

/// A command that is about to run.
pub(crate) struct Skidway {
    command: Command,
    /// Holds its input and its output.
    dir: TempDir,
}

struct Running {
    child: Child,
    dir: TempDir,
}

/// A command that has ended.
#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

/// A client command for the cluster of `node`. Its arguments have no spaces in them.
fn skidway(node: &Node, line: &str) -> Skidway {
    skidway_at(node.address(), line)
}

fn skidway_at(bootstrap: SocketAddr, line: &str) -> Skidway {
    Skidway::new(&format!("{line} --bootstrap {bootstrap} --timeout 2m"))
}

impl Skidway {
    pub(crate) fn new(line: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let file = |name| File::create(dir.path().join(name)).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_skidway"));
        command.env_clear().current_dir(&dir).args(line.split(' '));
        command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr"));
        Self { command, dir }
    }

    /// Gives it `bytes` on standard input, and in a file called `input`.
    fn fed(mut self, bytes: impl AsRef<[u8]>) -> Self {
        let path = self.dir.path().join("input");
        fs::write(&path, bytes).unwrap();
        self.command.stdin(File::open(path).unwrap());
        self
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        change(&mut self.command);
        self
    }

    fn start(self) -> Running {
        Running { child: Child::spawn(self.command, None).unwrap(), dir: self.dir }
    }

    pub(crate) fn run(self) -> Finished {
        self.start().finish()
    }

    /// What it prints. It must succeed.
    #[track_caller]
    fn bytes(self) -> Vec<u8> {
        let finished = self.run();
        assert_eq!(finished.code, Some(0), "{}", finished.stderr);
        finished.stdout
    }

    #[track_caller]
    pub(crate) fn text(self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    /// Its lines, with one space between columns.
    #[track_caller]
    fn rows(self) -> Vec<String> {
        let row = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        self.text().lines().map(row).collect()
    }

    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_slice(&self.with(|it| it.arg("--json")).bytes()).unwrap()
    }

    /// It must exit with `code`, having said all of `words`.
    #[track_caller]
    pub(crate) fn fails(self, code: i32, words: &[&str]) -> Finished {
        let finished = self.run();
        assert!(finished.ended_with(code, words), "{:?}: {}", finished.code, finished.stderr);
        finished
    }

    /// What it shows on a terminal, which must fit the terminal's buffer.
    fn on_a_terminal(self) -> Vec<u8> {
        let (mut screen, terminal) = terminal();
        let finished = self.with(|it| it.stdout(terminal)).run();
        assert_eq!(finished.code, Some(0), "{}", finished.stderr);
        let mut shown = Vec::new();
        // It ends with an error, once the other side is closed.
        let _ = screen.read_to_end(&mut shown);
        shown.retain(|&byte| byte != b'\r');
        shown
    }
}

impl Finished {
    /// Whether it exited with `code`, having said all of `words`.
    fn ended_with(&self, code: i32, words: &[&str]) -> bool {
        self.code == Some(code) && words.iter().all(|word| self.stderr.contains(word))
    }
}

impl Running {
    fn await_output(&self, text: &str) {
        eventually(|| {
            let printed = fs::read_to_string(self.dir.path().join("stdout"))?;
            ensure!(printed.contains(text), "no {text:?} in {printed:?}");
            Ok(())
        });
    }

    fn interrupt(mut self) -> Finished {
        self.child.signal(Signal::Terminate).unwrap();
        self.finish()
    }

    fn finish(mut self) -> Finished {
        let status = eventually(|| self.child.exit_status()?.context("it still runs"));
        let read = |name| fs::read(self.dir.path().join(name)).unwrap();
        let stderr = String::from_utf8(read("stderr")).unwrap();
        Finished { code: status.code(), stdout: read("stdout"), stderr }
    }
}

/// What a terminal shows, and the terminal.
fn terminal() -> (File, File) {
    let open = |path: &str| {
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NOCTTY).open(path).unwrap()
    };
    let screen = open("/dev/ptmx");
    let mut number: libc::c_uint = 0;
    #[allow(unsafe_code)]
    // SAFETY: the descriptor is open, and TIOCGPTN writes one unsigned integer.
    let outcomes = unsafe {
        let descriptor = screen.as_raw_fd();
        [libc::unlockpt(descriptor), libc::ioctl(descriptor, libc::TIOCGPTN, &raw mut number)]
    };
    assert_eq!(outcomes, [0, 0]);
    (screen, open(&format!("/dev/pts/{number}")))
}

/// The lines "0", "1" and so on.
fn numbers(range: std::ops::Range<usize>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

#[test]
fn each_shell_gets_a_script_that_knows_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Skidway::new(&format!("completions {shell}")).text();
        assert!(script.contains("rebalance") && script.contains("from-beginning"), "{shell}");
    }
}
