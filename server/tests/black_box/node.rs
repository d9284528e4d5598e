//! One `skidway serve` process, and the directory that outlives it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use anyhow::{Context, Result, ensure};
use skidway_perf::system::{Child, Signal};
use tempfile::TempDir;

use crate::client::Client;
use crate::{PATIENCE, eventually};

pub(crate) struct Node {
    /// First, so that the process ends before its directory goes.
    child: Option<Child>,
    dir: TempDir,
    ip: Ipv4Addr,
    flags: Vec<(String, String)>,
    /// Where the latest process's lines start in the log.
    log_start: usize,
    pub(crate) is_in_container: bool,
}

impl Node {
    /// A node that is not running yet. It has a loopback address of its own, so its ports are free
    /// and stay the same across restarts.
    pub(crate) fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(1);
        let unique =
            ((process::id() % 0x3f00 + 0x100) << 10) + COUNT.fetch_add(1, Ordering::Relaxed);
        let node = Self {
            child: None,
            // The system's temporary directory may be in memory, where direct I/O means nothing.
            dir: TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
            ip: Ipv4Addr::from(127 << 24 | unique),
            flags: Vec::new(),
            log_start: 0,
            is_in_container: false,
        };
        let (data, clients, http) = (node.data_dir(), node.address(), node.http_address());
        (node.with("--data-dir", data.display()))
            .with("--listen", clients)
            .with("--http", http)
            .with("--shards", 2)
            .with("--memory", "128MiB")
            .with("--set", "journal.bytes=4194304")
            .with("--set", "group.initial.rebalance.delay.ms=0")
    }

    pub(crate) fn with(mut self, flag: &str, value: impl ToString) -> Self {
        self.change(flag, value);
        self
    }

    pub(crate) fn without(mut self, flag: &str) -> Self {
        self.flags.retain(|(old, _)| old != flag);
        self
    }

    /// Sets a flag for the next start.
    pub(crate) fn change(&mut self, flag: &str, value: impl ToString) {
        self.flags.retain(|(old, _)| old != flag || flag == "--set");
        self.flags.push((flag.into(), value.to_string()));
    }

    pub(crate) fn address(&self) -> SocketAddr {
        (self.ip, 21092).into()
    }

    pub(crate) fn peer_address(&self) -> SocketAddr {
        (self.ip, 21093).into()
    }

    pub(crate) fn http_address(&self) -> SocketAddr {
        (self.ip, 21644).into()
    }

    pub(crate) fn scratch(&self) -> &Path {
        self.dir.path()
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.scratch().join("data")
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(vec![self.address()])
    }

    pub(crate) fn spawn(&mut self) {
        self.spawn_with(|_| {});
    }

    /// Starts the process, after `prepare` has had its say.
    pub(crate) fn spawn_with(&mut self, prepare: impl FnOnce(&mut Command)) {
        let mut log = File::options();
        let log = log.append(true).create(true).open(self.log_path()).unwrap();
        self.log_start = log.metadata().unwrap().len() as usize;
        let mut command = Command::new(env!("CARGO_BIN_EXE_skidway"));
        command.env_clear().stderr(log);
        command.args(self.is_in_container.then_some("--container"));
        command.arg("serve");
        command.args(self.flags.iter().flat_map(|(flag, value)| [flag, value]));
        for name in ["RUST_LOG", "SKIDWAY_IO"] {
            command.envs(std::env::var(name).map(|value| (name, value)));
        }
        prepare(&mut command);
        self.child = Some(Child::spawn(command, None).unwrap());
    }

    pub(crate) fn started(mut self) -> Self {
        self.start();
        self
    }

    pub(crate) fn start(&mut self) {
        self.spawn();
        self.await_ready();
    }

    pub(crate) fn await_ready(&mut self) {
        eventually(|| {
            self.assert_running();
            let (status, body) = get(self.http_address(), "/health/ready")?;
            ensure!(status == 200, "not ready: {body}");
            Ok(())
        });
    }

    pub(crate) fn assert_running(&mut self) {
        assert_eq!(self.child().exit_status().unwrap(), None, "the node ended");
    }

    /// SIGKILL.
    pub(crate) fn kill(&mut self) {
        self.assert_running();
        self.child = None;
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        self.child().signal(signal).unwrap();
    }

    pub(crate) fn stop(&mut self) {
        self.signal(Signal::Terminate);
        assert!(self.await_exit().success());
    }

    pub(crate) fn await_exit(&mut self) -> ExitStatus {
        eventually(|| self.child().exit_status()?.context("the node still runs"))
    }

    /// Waits for a failure that is no crash, and checks that its message has all of `words`.
    #[track_caller]
    pub(crate) fn assert_refuses(&mut self, words: &[&str]) {
        let status = self.await_exit();
        assert!(matches!(status.code(), Some(1 | 2)), "{status}");
        let log = self.log();
        let (_, message) = log.rsplit_once("error: ").expect("a message");
        for word in words {
            assert!(message.contains(word), "no {word:?} in: {message}");
        }
    }

    /// What the latest process has logged.
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.log_path()).unwrap()[self.log_start..].into()
    }

    /// The rest of the first line in the log that has `start` in it.
    pub(crate) fn await_line(&self, start: &str) -> String {
        eventually(|| {
            let log = self.log();
            let line = (log.split_once(start)).and_then(|(_, rest)| rest.split_once('\n'));
            Ok(line.with_context(|| format!("no {start:?}"))?.0.into())
        })
    }

    /// The most memory that the process has held, in MiB.
    pub(crate) fn peak_memory(&mut self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child().id())).unwrap();
        let mut words = status.split_whitespace().skip_while(|&it| it != "VmHWM:");
        words.nth(1).unwrap().parse::<usize>().unwrap() >> 10
    }

    /// The segment files of all partitions, in order of name.
    pub(crate) fn segments(&self) -> Vec<PathBuf> {
        let metadata = self.data_dir().join("metadata");
        let mut files = files_under(&self.data_dir());
        files.retain(|it| it.extension() == Some("log".as_ref()) && !it.starts_with(&metadata));
        files
    }

    fn child(&mut self) -> &mut Child {
        self.child.as_mut().expect("the node was started")
    }

    fn log_path(&self) -> PathBuf {
        self.scratch().join("stderr")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = fs::read_to_string(self.log_path()).unwrap_or_default();
            let end = log.lines().skip(log.lines().count().saturating_sub(100));
            eprintln!(
                "--- the log of {}\n{}",
                self.ip,
                Vec::from_iter(end).join("\n")
            );
        }
    }
}

pub(crate) fn files_under(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else {
        return vec![path.into()];
    };
    let mut files = Vec::from_iter(entries.flat_map(|entry| files_under(&entry.unwrap().path())));
    files.sort();
    files
}

/// The status and body of the answer to an HTTP request.
pub(crate) fn exchange(address: SocketAddr, request: &[u8]) -> Result<(u16, String)> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(request)?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").context("no response")?;
    let status = head.split(' ').nth(1).context("no status")?.parse()?;
    Ok((status, body.into()))
}

pub(crate) fn get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    let request = format!("GET {path} HTTP/1.1\r\nHost: skidway\r\nConnection: close\r\n\r\n");
    exchange(address, request.as_bytes())
}
