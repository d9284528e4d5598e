//! The brokers that the tests run against.
//!
//! They are the `skidway` binary that `cargo test --workspace` has just built. As in the interop
//! suites, `INTEROP_BINARY` names another, or is empty for Apache Kafka.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs};

use skidway_test_kit::client::Topic;
use skidway_test_kit::{Kafka, Layout, Skidway};

/// Three ports for each of up to five nodes, and one that is held to reserve them all.
const PORTS_A_CLUSTER: u16 = 16;

/// The kit's cluster, with the ports and the directory that it runs in.
pub(crate) struct Cluster {
    brokers: skidway_test_kit::Cluster,
    directory: PathBuf,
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
            settings.iter().fold(layout, |layout, (key, value)| layout.set(key, value))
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
            let named = env::var_os("INTEROP_BINARY");
            let skidway = named.map_or_else(Skidway::beside_this_test, Skidway::at);
            skidway_test_kit::Cluster::start(&skidway.small(), &layout)
        } else {
            skidway_test_kit::Cluster::start(&Kafka::fetch().unwrap().for_tests(), &layout)
        };
        Self { brokers: brokers.unwrap(), directory: layout.directory, _reservation: reservation }
    }

    /// Makes a topic with a replica on every node, and returns its name.
    pub(crate) fn topic(&self, partitions: i32) -> String {
        self.topic_with(partitions, &[])
    }

    pub(crate) fn topic_with(&self, partitions: i32, settings: &[(&str, &str)]) -> String {
        let topic = Topic::new(fresh_name(), partitions, self.nodes.len() as i16).set_all(settings);
        self.admin().create(&topic).unwrap();
        topic.name
    }

    /// Kills a node, starts it again, and waits until it serves.
    pub(crate) fn restart(&mut self, id: i32) {
        self.node(id).kill();
        self.node(id).spawn();
        self.wait_until_serving().unwrap();
    }
}

impl Deref for Cluster {
    type Target = skidway_test_kit::Cluster;

    fn deref(&self) -> &Self::Target {
        &self.brokers
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.brokers
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.nodes.clear();
        let _ = fs::remove_dir_all(&self.directory);
    }
}
