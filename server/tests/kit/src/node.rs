//! One broker process, and the directory that outlives it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::client::TopicClient;
use crate::http::get;
use crate::system::{Child, Cpus, Signal};
use crate::wait::within;
use crate::{HANG_TIMEOUT, Layout, Product, Skidway, eventually};

/// A node of Skidway or Kafka, which can be stopped and started again. Dropping it kills it.
#[derive(Debug)]
pub struct Node {
    /// First, so that the process ends before its directory goes.
    child: Option<Child>,
    id: i32,
    /// For clients, for peers and for HTTP.
    addresses: [SocketAddr; 3],
    directory: PathBuf,
    /// The program, and the arguments that come before `flags`.
    pub(crate) command_line: Vec<OsString>,
    pub(crate) flags: Vec<(String, OsString)>,
    cpus: Option<Cpus>,
    /// Where the latest process's lines start in the log.
    log_start: usize,
    /// Only an [`isolated`](Self::isolated) node has one.
    temporary: Option<TempDir>,
}

impl Node {
    /// A small Skidway node for a test, not running yet. It has a temporary directory, an empty
    /// environment, and a loopback address of its own, on which all ports are free.
    pub fn isolated() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(1);
        let unique =
            ((process::id() % 0x3f00 + 0x100) << 10) + COUNT.fetch_add(1, Ordering::Relaxed);
        // The system's temporary directory may be in memory, where direct I/O means nothing.
        let test = env::current_exe().unwrap();
        let in_target = test.ancestors().nth(3).unwrap().join("tmp");
        let temporary = TempDir::new_in(in_target).unwrap();
        let mut layout =
            Layout::new(1, 21092, temporary.path()).set("group.initial.rebalance.delay.ms", "0");
        layout.ip = Ipv4Addr::from(127 << 24 | unique);
        let skidway = Skidway::beside_this_test().small();
        let mut node = skidway.node(&layout, 1).unwrap().without("--node-id");
        node.temporary = Some(temporary);
        node
    }

    /// Makes the node's directory. The caller fills in the command line.
    pub(crate) fn create(layout: &Layout, id: i32) -> Result<Self> {
        let directory = layout.directory.join(format!("node-{id}"));
        fs::create_dir(&directory).with_context(|| format!("creating {directory:?}"))?;
        Ok(Self {
            child: None,
            id,
            addresses: layout.addresses(id),
            directory,
            command_line: Vec::new(),
            flags: Vec::new(),
            cpus: layout.cpus_of(id),
            log_start: 0,
            temporary: None,
        })
    }

    /// Makes an isolated node a member of the cluster that has these voters.
    pub fn member(mut self, id: i32, roles: &str, voters: &str) -> Self {
        self.id = id;
        self.change("--peer-listen", self.peer_address());
        self.with("--node-id", id).with("--roles", roles).with("--voters", voters)
    }

    /// Runs an isolated node as `skidway --container serve`.
    pub fn in_container(mut self) -> Self {
        self.command_line.insert(1, "--container".into());
        self
    }

    /// As [`change`](Self::change).
    pub fn with(mut self, flag: &str, value: impl ToString) -> Self {
        self.change(flag, value);
        self
    }

    /// Removes a flag.
    pub fn without(mut self, flag: &str) -> Self {
        self.flags.retain(|(old, _)| old != flag);
        self
    }

    /// Sets a flag for the next start. `--set` is added; any other replaces its earlier value.
    pub fn change(&mut self, flag: &str, value: impl ToString) {
        self.flags.retain(|(old, _)| old != flag || flag == "--set");
        self.flags.push((flag.into(), value.to_string().into()));
    }

    /// The node's id in its cluster.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    /// Where other nodes connect.
    pub fn peer_address(&self) -> SocketAddr {
        self.addresses[1]
    }

    /// Where Skidway serves HTTP.
    pub fn http_address(&self) -> SocketAddr {
        self.addresses[2]
    }

    /// Holds the data directory and the log. Tests may put their own files there.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The data directory, which the node makes at its first start.
    pub fn data_dir(&self) -> PathBuf {
        self.directory.join("data")
    }

    /// The process id, unless the node was killed or never started.
    pub fn process_id(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    /// A new client of this node.
    pub fn client(&self) -> TopicClient {
        TopicClient::new(vec![self.address()])
    }

    /// Creates the test's topic with one replica, and returns a new client.
    pub fn create_topic(&self, partitions: i32, configs: &[(&str, &str)]) -> TopicClient {
        let mut client = self.client();
        client.create(partitions, 1, configs);
        client
    }

    /// Starts the process without waiting for it to serve.
    pub fn try_spawn(&mut self) -> Result<()> {
        self.launch(|_| {})
    }

    /// As [`try_spawn`](Self::try_spawn).
    pub fn spawn(&mut self) {
        self.spawn_with(|_| {});
    }

    /// As [`spawn`](Self::spawn), after `edit` has changed the command.
    pub fn spawn_with(&mut self, edit: impl FnOnce(&mut Command)) {
        self.launch(edit).unwrap();
    }

    fn launch(&mut self, edit: impl FnOnce(&mut Command)) -> Result<()> {
        let mut log = File::options();
        let log = log.append(true).create(true).open(self.log_path())?;
        self.log_start = log.metadata()?.len() as usize;
        let program = &self.command_line[0];
        let mut command = Command::new(program);
        command.args(&self.command_line[1..]).stdin(Stdio::null());
        command.stdout(log.try_clone()?).stderr(log);
        for (flag, value) in &self.flags {
            command.arg(flag).arg(value);
        }
        if self.temporary.is_some() {
            let is_kept = |(name, _): &(OsString, _)| name == "RUST_LOG" || name == "SKIDWAY_IO";
            command.env_clear().envs(env::vars_os().filter(is_kept));
        }
        edit(&mut command);
        let child = Child::spawn(command, self.cpus.clone());
        self.child = Some(child.with_context(|| format!("starting {program:?}"))?);
        Ok(())
    }

    /// As [`start`](Self::start).
    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    /// Starts Skidway, and waits until it is ready.
    pub fn start(&mut self) {
        self.start_with(|_| {});
    }

    /// As [`start`](Self::start), after `edit` has changed the command.
    pub fn start_with(&mut self, edit: impl FnOnce(&mut Command)) {
        self.spawn_with(edit);
        self.await_ready();
    }

    /// Waits until Skidway's readiness probe passes.
    pub fn await_ready(&mut self) {
        eventually(|| {
            self.assert_running();
            let (status, body) = get(self.http_address(), "/health/ready")?;
            ensure!(status == 200, "not ready: {body}");
            Ok(())
        });
    }

    /// Fails, with the end of its log, if the process has ended without being told to.
    pub fn check(&mut self) -> Result<()> {
        let status = self.child.as_mut().map(Child::exit_status).transpose()?;
        match status.flatten() {
            Some(status) => bail!("node {} ended with {status}:\n{}", self.id, self.log_tail()),
            None => Ok(()),
        }
    }

    /// Panics unless the process is running.
    pub fn assert_running(&mut self) {
        let status = self.child().unwrap().exit_status().unwrap();
        assert_eq!(status, None, "the node ended");
    }

    /// Sends SIGKILL and waits for the process to end. Fails if it had ended by itself.
    pub fn try_kill(&mut self) -> Result<()> {
        self.child()?;
        self.check()?;
        self.child = None;
        Ok(())
    }

    /// As [`try_kill`](Self::try_kill).
    pub fn kill(&mut self) {
        self.try_kill().unwrap();
    }

    /// Sends a signal.
    pub fn try_signal(&mut self, signal: Signal) -> Result<()> {
        Ok(self.child()?.signal(signal)?)
    }

    /// As [`try_signal`](Self::try_signal).
    pub fn signal(&mut self, signal: Signal) {
        self.try_signal(signal).unwrap();
    }

    /// Sends SIGSTOP, and waits until all threads have stopped but io_uring's own.
    pub fn freeze(&mut self) {
        self.signal(Signal::Stop);
        let threads = format!("/proc/{}/task", self.process_id().unwrap());
        let runs = |thread: fs::DirEntry| {
            let status = fs::read_to_string(thread.path().join("status"));
            status.is_ok_and(|it| !it.contains("State:\tT") && !it.contains("Name:\tiou-"))
        };
        let has_stopped = || Ok(!fs::read_dir(&threads)?.flatten().any(runs));
        assert!(within(HANG_TIMEOUT, has_stopped).unwrap());
    }

    /// Sends SIGTERM and waits for the process to end.
    pub fn try_stop(&mut self) -> Result<ExitStatus> {
        self.try_signal(Signal::Terminate)?;
        self.try_await_exit()
    }

    /// As [`try_stop`](Self::try_stop). The process must exit with 0.
    pub fn stop(&mut self) {
        assert!(self.try_stop().unwrap().success());
    }

    fn try_await_exit(&mut self) -> Result<ExitStatus> {
        let child = self.child()?;
        within(HANG_TIMEOUT, || Ok(child.exit_status()?.is_some()))?;
        let status = child.exit_status()?;
        status.with_context(|| format!("node {} still runs:\n{}", self.id, self.log_tail()))
    }

    /// Waits for the process to end.
    pub fn await_exit(&mut self) -> ExitStatus {
        self.try_await_exit().unwrap()
    }

    /// Waits for a failure that is not a crash, and checks that its message has all of `words`.
    #[track_caller]
    pub fn assert_refuses(&mut self, words: &[&str]) {
        let status = self.await_exit();
        assert!(matches!(status.code(), Some(1 | 2)), "{status}");
        let log = self.log();
        let (_, message) = log.rsplit_once("error: ").expect("a message");
        for word in words {
            assert!(message.contains(word), "no {word:?} in: {message}");
        }
    }

    /// Starts the process, which must fail as in [`assert_refuses`](Self::assert_refuses).
    #[track_caller]
    pub fn assert_refuses_to_start(&mut self, words: &[&str]) {
        self.spawn();
        self.assert_refuses(words);
    }

    /// What the latest process has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.log_path()).unwrap()[self.log_start..].into()
    }

    /// The last lines of the log, whichever process wrote them.
    pub fn log_tail(&self) -> String {
        self.last_lines(20)
    }

    fn last_lines(&self, count: usize) -> String {
        let bytes = fs::read(self.log_path()).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let lines = Vec::from_iter(text.lines());
        lines[lines.len().saturating_sub(count)..].join("\n")
    }

    /// Waits for a line in the log that contains `start`, and returns the rest of that line.
    pub fn await_line(&self, start: &str) -> String {
        eventually(|| {
            let log = self.log();
            let rest = log.split_once(start).map(|(_, rest)| rest);
            let line = rest.and_then(|rest| rest.split_once('\n'));
            Ok(line.with_context(|| format!("no {start:?}"))?.0.into())
        })
    }

    /// Skidway's page of metrics.
    pub fn metrics(&self) -> Result<String> {
        Ok(get(self.http_address(), "/metrics")?.1)
    }

    /// The sum of all series of one of Skidway's counters.
    pub fn counter(&self, name: &str) -> u64 {
        let page = self.metrics().unwrap();
        let series = page.lines().filter_map(|line| line.strip_prefix(name));
        let values = series.filter(|rest| rest.starts_with([' ', '{']));
        let values = values.map(|rest| rest.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
        values.reduce(|sum, value| sum + value).expect(name)
    }

    /// How many produced batches, and how many fetched partitions, have crossed shards.
    pub fn shard_crossings(&self) -> [u64; 2] {
        ["batches", "fetches"].map(|it| self.counter(&format!("skidway_forwarded_{it}_total")))
    }

    /// The most memory that the process has held, in MiB.
    pub fn peak_memory(&self) -> usize {
        self.mebibytes("VmHWM:")
    }

    /// As [`peak_memory`](Self::peak_memory), less the program's code and its libraries.
    pub fn peak_data_memory(&self) -> usize {
        self.peak_memory() - self.mebibytes("RssFile:")
    }

    fn mebibytes(&self, field: &str) -> usize {
        let status = format!("/proc/{}/status", self.process_id().unwrap());
        let status = fs::read_to_string(status).unwrap();
        let mut words = status.split_whitespace().skip_while(|&it| it != field);
        words.nth(1).unwrap().parse::<usize>().unwrap() >> 10
    }

    /// The segment files of all partitions, in order of name.
    pub fn segments(&self) -> Vec<PathBuf> {
        let metadata = self.data_dir().join("metadata");
        let mut files = files_under(&self.data_dir());
        files.retain(|it| it.extension() == Some("log".as_ref()) && !it.starts_with(&metadata));
        files
    }

    fn child(&mut self) -> Result<&mut Child> {
        self.child.as_mut().context("the node is not running")
    }

    fn log_path(&self) -> PathBuf {
        self.directory.join("output.log")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if thread::panicking() {
            let (address, log) = (self.address(), self.last_lines(100));
            eprintln!("--- the log of {address}\n{log}");
        }
    }
}

/// Every file at or below `path`, in order of name.
pub fn files_under(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else {
        return vec![path.into()];
    };
    let mut files = Vec::from_iter(entries.flat_map(|entry| files_under(&entry.unwrap().path())));
    files.sort();
    files
}
