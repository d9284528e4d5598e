//! A cluster of controller threads. Its admin request notes a word, and answers with its position.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use skidway_controller::{
    Config, Controller, ControllerError, ControllerHandle, FatalError, Hooks, Job, JobResult,
    StartError,
};
use skidway_host::{Host, Instant};
use skidway_metadata::{
    ConfigResource, DirectoryId, FormatVersion, Incarnation, MetadataDraft, MetadataRecord,
    Profile, Registration,
};
use skidway_peer::codec::kafka_text;
use skidway_peer::{Accepted, PeerShard};
use skidway_records::NodeId;
use skidway_security::Secret;
use skidway_settings::{PeerSecrets, Secrets, Settings};
use skidway_sim::{Sim, SimMachine};
use uuid::Uuid;

pub(crate) const DIR: &str = "/data/metadata";
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const SHARD: PeerShard = PeerShard { index: 41, count: 64 };
pub(crate) const OFTEN: (&str, &str) = ("metadata.log.max.record.bytes.between.snapshots", "2000");

pub(crate) fn config(settings: Settings) -> Config {
    Config { settings, dir: DIR.into(), holds_partitions: false, generation: Default::default() }
}

#[derive(Default)]
pub(crate) struct Broker {
    pub(crate) stalled: Cell<bool>,
    /// Its shards apply no image.
    pub(crate) slow: Cell<bool>,
    pub(crate) accepted: RefCell<Vec<Accepted>>,
    /// The handshakes, and the snapshots to encode or decode, that it was given.
    pub(crate) handshakes: Cell<usize>,
    pub(crate) snapshot_jobs: Cell<usize>,
    /// How long each of those snapshots takes.
    pub(crate) snapshot_time: Cell<Duration>,
}

impl Hooks for Broker {
    /// The empty word changes nothing, and is answered with how many there are. One that starts
    /// with `#` is only stored, which is cheaper.
    fn decide(&self, _: &mut Controller, draft: &mut MetadataDraft, request: Bytes) -> Bytes {
        let name = String::from_utf8_lossy(&request).into_owned();
        if name.starts_with('#') {
            let (name, cause) = (name.into(), Some("".into()));
            draft.push(MetadataRecord::TopicRefusalSet { name, cause });
            return vec![0; 4].into();
        }
        let configs = draft.image().configs(ConfigResource::AllBrokers);
        let known = configs.get(&*name).map(|position| position.parse().unwrap());
        let position: u32 = known.unwrap_or(configs.len() as u32);
        if known.is_none() && !name.is_empty() {
            draft.push(MetadataRecord::ConfigSet {
                resource: ConfigResource::AllBrokers,
                name,
                value: Some(position.to_string()),
            });
        }
        position.to_be_bytes().to_vec().into()
    }

    fn makes_progress(&self) -> bool {
        !self.stalled.get()
    }

    fn has_room(&self) -> bool {
        true
    }

    fn accept_broker(&self, connection: Accepted) {
        self.accepted.borrow_mut().push(connection);
    }

    fn run_handshake(&self, host: &Host, job: Job<Host>) -> JobResult {
        self.handshakes.update(|count| count + 1);
        job(host.clone())
    }

    fn run_snapshot_job(&self, host: &Host, job: Job<Host>) -> JobResult {
        self.snapshot_jobs.update(|count| count + 1);
        let (wait, work) = (host.sleep(self.snapshot_time.get()), job(host.clone()));
        Box::pin(async {
            wait.await;
            work.await
        })
    }
}

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) host: Host,
    pub(crate) control: Rc<ControllerHandle>,
    pub(crate) broker: Rc<Broker>,
    pub(crate) fatal: Rc<RefCell<Option<FatalError>>>,
}

impl Node {
    pub(crate) fn deadline(&self) -> Instant {
        self.host.now() + 10 * SECOND
    }

    pub(crate) async fn note(&self, word: &str) -> Result<u32, ControllerError> {
        let answer = self.control.forward(word.to_owned().into(), self.deadline()).await;
        answer.map(|(mut reply, _)| reply.get_u32())
    }

    pub(crate) fn words(&self) -> BTreeMap<String, u32> {
        let image = self.control.image();
        let configs = image.configs(ConfigResource::AllBrokers).iter();
        configs.map(|(word, position)| (word.to_string(), position.parse().unwrap())).collect()
    }

    fn run_broker(&self, id: NodeId) {
        let random = || Uuid::from_u64_pair(self.host.system.random(), 1);
        let profile = Profile {
            incarnation: Incarnation(random()),
            directory: DirectoryId(Uuid::from_u128(id.0 as u128)),
            listeners: BTreeMap::new(),
            peer: self.control.peer_address(),
            rack: None,
            formats: FormatVersion::OLDEST..=FormatVersion::NEWEST,
            min_isr: None,
            write_caching: false,
            release: None,
            log_dirs: Vec::new(),
            cordoned_dirs: Default::default(),
        };
        self.control.register(Registration {
            node: id,
            profile,
            generation: Default::default(),
            stopped_cleanly: true,
            intact: true,
            damaged: Vec::new(),
            offline: Vec::new(),
        });
        let Self { control, broker, .. } = self.clone();
        self.host.spawn(async move {
            loop {
                if !broker.slow.get() {
                    control.shards_applied(control.index());
                }
                control.changed().next().await;
            }
        });
    }
}

/// Machines are numbered, and a node has its machine's number unless its settings say otherwise.
pub(crate) struct Cluster {
    pub(crate) nodes: BTreeMap<i32, Node>,
    pub(crate) voters: Vec<i32>,
    pub(crate) settings: Vec<(&'static str, &'static str)>,
    pub(crate) secrets: BTreeMap<i32, PeerSecrets>,
    pub(crate) sim: Sim,
}

impl Cluster {
    /// Nothing runs yet. With no `voters`, a node is alone and has no peer port.
    pub(crate) fn new(seed: u64, voters: &[i32]) -> Self {
        let (nodes, settings) = (BTreeMap::new(), Vec::new());
        Self {
            nodes,
            voters: voters.to_vec(),
            settings,
            secrets: BTreeMap::new(),
            sim: Sim::new(seed),
        }
    }

    /// Three voters, and as many other brokers as it takes to make `size`.
    pub(crate) fn formed(seed: u64, size: i32) -> Self {
        let mut cluster = Self::new(seed, &[1, 2, 3]);
        cluster.settings.push(OFTEN);
        (1..=size).for_each(|id| cluster.start(id));
        cluster.settle();
        cluster
    }

    pub(crate) fn machine(&self, id: i32) -> SimMachine {
        self.sim.machine(&format!("n{id}"))
    }

    pub(crate) fn start(&mut self, id: i32) {
        self.try_start(id, &[]).unwrap();
    }

    pub(crate) fn try_start(&mut self, id: i32, extra: &[(&str, &str)]) -> Result<(), StartError> {
        let voters: Vec<_> = self.voters.iter().map(|id| format!("{id}@n{id}:9093")).collect();
        let mut pairs = vec![
            ("node.id", id.to_string()),
            ("listen", format!("n{id}:9092")),
            ("peer.allow.unauthenticated", "true".into()),
        ];
        if !voters.is_empty() {
            pairs.push(("controller.quorum.voters", voters.join(",")));
            pairs.push(("peer.listen", format!("n{id}:9093")));
        }
        pairs.extend(self.settings.iter().chain(extra).map(|&(key, value)| (key, value.into())));
        let settings = Settings::from_pairs(pairs).unwrap();
        // A file's name stands for what it holds.
        let peer = settings.peer_secret_file.as_ref();
        let peer = peer.map(|name| PeerSecrets::new(Secret::new(name), None));
        self.secrets.extend(peer.clone().map(|secrets| (id, secrets)));
        let settings = settings.with_secrets(Secrets { peer, ..Secrets::default() });
        let config = config(settings.clone());
        let (host, broker) = (self.machine(id).host(), Rc::new(Broker::default()));
        let started = self.sim.block_on(async {
            host.disk.create_dir("/data".as_ref()).await.unwrap();
            host.disk.flush_dir("/".as_ref()).await.unwrap();
            ControllerHandle::start(host.clone(), config, broker.clone()).await
        });
        let node = Node {
            control: started.inspect_err(|_| self.machine(id).crash())?,
            host,
            broker,
            fatal: Rc::default(),
        };
        let Node { control, fatal, .. } = node.clone();
        node.host.spawn(async move {
            fatal.replace(Some(control.fatal().await));
            control.stop().await;
        });
        if settings.roles.broker {
            node.run_broker(settings.node_id);
        }
        self.nodes.insert(id, node);
        Ok(())
    }

    pub(crate) fn crash(&mut self, id: i32) {
        self.machine(id).crash();
        self.nodes.remove(&id);
    }

    pub(crate) fn lose_power(&mut self, id: i32) {
        self.machine(id).lose_power();
        self.nodes.remove(&id);
    }

    pub(crate) fn wipe(&mut self, id: i32) {
        self.lose_power(id);
        self.machine(id).disk().wipe();
    }

    pub(crate) fn node(&self, id: i32) -> &Node {
        &self.nodes[&id]
    }

    /// Runs `task` on a node's thread, to its end.
    pub(crate) fn on<T: 'static>(&self, id: i32, task: impl AsyncFnOnce(Node) -> T + 'static) -> T {
        let (node, output) = (self.node(id).clone(), Rc::new(RefCell::new(None)));
        let slot = Rc::clone(&output);
        node.host.clone().spawn(async move { drop(slot.replace(Some(task(node).await))) });
        self.wait(60 * SECOND, || output.borrow().is_some());
        output.take().unwrap()
    }

    pub(crate) fn note(&self, id: i32, word: &str) -> Result<u32, ControllerError> {
        let word = word.to_owned();
        self.on(id, async move |node| node.note(&word).await)
    }

    /// Notes `count` new words through a node.
    pub(crate) fn fill(&self, id: i32, count: u32) {
        let first = self.note(id, "").unwrap();
        for position in first..first + count {
            assert_eq!(self.note(id, &format!("word-{position}")), Ok(position));
        }
    }

    #[track_caller]
    pub(crate) fn wait(&self, limit: Duration, condition: impl FnMut() -> bool) {
        assert!(self.sim.run_until(limit, condition), "not within {limit:?}");
    }

    /// Waits until all running nodes follow one leader, at one index, and their brokers are unfenced.
    #[track_caller]
    pub(crate) fn settle(&self) {
        let first = &self.nodes.values().next().unwrap().control;
        let agrees = |(&id, node): (&i32, &Node)| {
            let (control, id) = (&node.control, NodeId(id));
            let serves = control.broker_epoch().is_some() && control.image().is_active(id);
            control.leader() == first.leader() && control.index() == first.index() && serves
        };
        let active = || self.nodes.values().filter(|node| node.control.is_active()).count();
        self.wait(20 * SECOND, || active() == 1 && self.nodes.iter().all(agrees));
    }

    pub(crate) fn leader(&self) -> i32 {
        *self.nodes.iter().find(|(_, node)| node.control.is_active()).unwrap().0
    }

    /// A voter of the first three that doesn't lead.
    pub(crate) fn follower(&self) -> i32 {
        self.leader() % 3 + 1
    }

    /// The voters and their directory ids, as a node has them.
    pub(crate) fn voter_disks(&self, id: i32) -> BTreeMap<i32, Uuid> {
        let membership = self.node(id).control.membership();
        membership.voters().map(|voter| (voter.node.0, voter.directory)).collect()
    }

    /// Waits until every running node has these voters, each with the disk that it has now.
    #[track_caller]
    pub(crate) fn wait_for_voters(&self, voters: &[i32]) {
        let current = |(id, directory)| {
            let properties = self.machine(id).disk().read(format!("{DIR}/meta.properties"));
            let line = format!("\ndirectory.id={}\n", kafka_text(directory));
            String::from_utf8(properties.unwrap()).unwrap().contains(&line)
        };
        let agrees = |&id: &i32| {
            self.voter_disks(id).keys().eq(voters) && self.voter_disks(id).into_iter().all(current)
        };
        self.wait(20 * SECOND, || self.nodes.keys().all(agrees));
    }

    /// Waits for a node to be turned out, and gives its message.
    #[track_caller]
    pub(crate) fn refused(&mut self, id: i32) -> String {
        self.wait(10 * SECOND, || self.node(id).fatal.borrow().is_some());
        let message = self.node(id).fatal.take().unwrap().to_string();
        self.crash(id);
        message
    }

    #[track_caller]
    pub(crate) fn assert_none_refused(&self) {
        for (id, node) in &self.nodes {
            assert!(node.fatal.borrow().is_none(), "node {id}: {:?}", node.fatal);
        }
    }
}
