//! The brokers that the tests run against.
//!
//! They are the `skidway` binary that `cargo test --workspace` has just built. As in the interop
//! suites, `INTEROP_BINARY` names another, or is empty for Apache Kafka.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use skidway_perf::broker::{self, Kafka, Layout, Node, Skidway};
use skidway_perf::client::{Admin, Topic};
use skidway_perf::system::Signal;

/// Three ports for each of up to five nodes, and one that is held to reserve them all.
const PORTS_A_CLUSTER: u16 = 16;

pub(crate) struct Cluster {
    brokers: broker::Cluster,
    layout: Layout,
    _reservation: TcpListener,
}

/// One node, for all the tests that leave it running.
pub(crate) fn shared() -> &'static Cluster {
    static SHARED: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(1, &[]));
    &SHARED
}

pub(crate) fn is_skidway() -> bool {
    env::var_os("INTEROP_BINARY").is_none_or(|binary| !binary.is_empty())
}

/// A name for a topic, group or transactional id that no other test has.
pub(crate) fn fresh_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("test-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

impl Cluster {
    /// A cluster of the test's own. The settings must be ones that both brokers know.
    pub(crate) fn start(nodes: u16, settings: &[(&str, &str)]) -> Self {
        Self::start_with(nodes, |layout| {
            (settings.iter()).fold(layout, |layout, (key, value)| layout.set(key, value))
        })
    }

    /// For settings that depend on the cluster's ports or its directory.
    pub(crate) fn start_with(nodes: u16, configure: impl FnOnce(Layout) -> Layout) -> Self {
        let mut blocks = (24_000..24_800).step_by(PORTS_A_CLUSTER.into());
        let reserve = |port| Some((port, TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?));
        let (port, reservation) = blocks.find_map(reserve).expect("free ports");
        // The system's temporary directory may be in memory, where direct I/O means nothing.
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("client-{port}"));
        let _ = fs::remove_dir_all(&directory);

        let mut layout = Layout::new(nodes, port + 1, directory)
            .set("offsets.topic.num.partitions", "3")
            .set("group.consumer.min.heartbeat.interval.ms", "100")
            .set("group.consumer.heartbeat.interval.ms", "100")
            .set("group.initial.rebalance.delay.ms", "0");
        if !is_skidway() {
            layout = layout.set("transaction.state.log.num.partitions", "3");
        }
        let layout = configure(layout);
        let brokers = if is_skidway() {
            let mut skidway = Skidway::at(binary());
            let small = [
                "--shards=2",
                "--memory=128MiB",
                "--set=journal.bytes=4194304",
            ];
            skidway.arguments.extend(small.map(String::from));
            broker::Cluster::start(&skidway, &layout)
        } else {
            broker::Cluster::start(&Kafka::fetch().unwrap().for_tests(), &layout)
        };
        Self {
            brokers: brokers.unwrap(),
            layout,
            _reservation: reservation,
        }
    }

    pub(crate) fn bootstrap(&self) -> String {
        self.brokers.bootstrap_servers()
    }

    pub(crate) fn addresses(&self) -> Vec<SocketAddr> {
        self.brokers.addresses()
    }

    /// An administrator that owes nothing to the client under test.
    pub(crate) fn admin(&self) -> Admin {
        Admin::new(self.addresses())
    }

    /// Makes a topic with a replica on every node, and returns its name.
    pub(crate) fn topic(&self, partitions: i32) -> String {
        self.topic_with(partitions, &[])
    }

    pub(crate) fn topic_with(&self, partitions: i32, settings: &[(&str, &str)]) -> String {
        let mut topic = Topic::new(fresh_name(), partitions, self.layout.nodes as i16);
        for (key, value) in settings {
            topic = topic.set(key, value);
        }
        self.admin().create(&topic).unwrap();
        self.admin().wait_until_whole(&topic).unwrap();
        topic.name
    }

    /// The node with this id, to kill, signal or start again. The first is 1.
    pub(crate) fn node(&mut self, id: i32) -> &mut Node {
        self.brokers.node(id).unwrap()
    }

    /// Kills a node, starts it again, and waits until it serves.
    pub(crate) fn restart(&mut self, id: i32) {
        self.node(id).kill();
        self.node(id).start().unwrap();
        self.brokers.wait_until_serving().unwrap();
    }

    /// Sends SIGSTOP to a node, and waits until all of its threads have obeyed.
    pub(crate) fn freeze(&mut self, id: i32) {
        self.node(id).signal(Signal::Stop).unwrap();
        let threads = format!("/proc/{}/task", self.node(id).process_id().unwrap());
        let runs = |thread: fs::DirEntry| {
            let status = fs::read_to_string(thread.path().join("status"));
            status.is_ok_and(|it| !it.contains("State:\tT") && !it.contains("Name:\tiou-"))
        };
        while fs::read_dir(&threads).unwrap().flatten().any(runs) {
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// The sum of all series of a metric on Skidway's first node.
    pub(crate) fn metric(&self, name: &str) -> u64 {
        let port = self.layout.first_port + 2 * self.layout.nodes;
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        (stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: skidway\r\nConnection: close\r\n\r\n"))
            .unwrap();
        let mut page = String::new();
        stream.read_to_string(&mut page).unwrap();
        let series = page.lines().filter_map(|line| line.strip_prefix(name));
        let values = series.filter(|rest| rest.starts_with([' ', '{']));
        let values = values.map(|rest| rest.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
        values.reduce(|sum, value| sum + value).expect(name)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for id in 1..=self.layout.nodes.into() {
            if thread::panicking() {
                eprintln!("--- the log of node {id}\n{}", self.node(id).log_tail());
            }
            self.node(id).kill();
        }
        let _ = fs::remove_dir_all(&self.layout.directory);
    }
}

/// Cargo names a binary only to the tests of its own package, so it is looked for beside this
/// test's, and built if this package is being tested alone in a new checkout.
fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(named) = env::var_os("INTEROP_BINARY") {
            return named.into();
        }
        let this = env::current_exe().unwrap();
        let binary = this.ancestors().nth(2).unwrap().join("skidway");
        if !binary.exists() {
            let mut cargo = Command::new(env!("CARGO"));
            cargo.args(["build", "--package", "skidway"]);
            cargo.args((!cfg!(debug_assertions)).then_some("--release"));
            assert!(cargo.status().unwrap().success(), "building skidway failed");
        }
        binary
    });
    &BINARY
}
