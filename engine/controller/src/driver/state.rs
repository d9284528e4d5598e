//! What the thread's tasks share, and how the quorum's effects are carried out.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use skidway_dial::NameCache;
use skidway_host::{Host, Signal};
use skidway_metadata::{DecodeError, FormatVersion, Image, Request, Sender, decode_entry};
use skidway_peer::codec::kafka_text;
use skidway_peer::{Identity, Peer, Trust};
use skidway_records::NodeId;
use skidway_settings::Settings;

use super::connection::ControlConnection;
use super::connections::ControlConnections;
use super::contact::{self, ContactWatch};
use super::dial::{BACK_OFF_TICKS, VoterDirectory};
use super::generations::{self, Generations};
use super::requests::{ControlResponse, Requester};
use super::role::ControllerRole;
use super::session::Session;
use super::snapshots::{self, Snapshots};
use super::store::{QuorumState, random_id};
use super::tasks::Tasks;
use super::writer::Writer;
use super::{Counters, FatalError, Hooks};
use crate::raft::{ControlMessage, ControlRequest, Effect, Quorum, TICKS_TO_ELECTION};
use crate::rules::Controller;

pub(crate) struct Driver {
    pub(crate) host: Host,
    pub(crate) hooks: Rc<dyn Hooks>,
    pub(crate) settings: Settings,
    pub(crate) trust: Trust,
    /// The addresses of peers' names, shared with the shards.
    pub(crate) names: NameCache,
    pub(crate) node: NodeId,
    pub(crate) has_peer_port: bool,
    /// Where the peer port is bound.
    pub(crate) bound: Option<SocketAddr>,
    /// The time between ticks, and how many there have been.
    pub(crate) tick: Duration,
    pub(crate) ticks: Cell<usize>,

    /// Changed only through [`Driver::update`].
    pub(crate) quorum: RefCell<Quorum>,
    pub(crate) role: RefCell<ControllerRole>,
    pub(crate) writer: Writer,
    pub(crate) snapshots: Snapshots,
    pub(crate) connections: ControlConnections,
    pub(crate) directory: VoterDirectory,
    pub(crate) session: Session,
    pub(crate) contact: ContactWatch,
    pub(crate) generations: Generations,
    pub(crate) tasks: Rc<Tasks>,

    /// The committed metadata, and its index.
    pub(crate) image: RefCell<Image>,
    pub(crate) index: Cell<u64>,
    /// The latest term known to have had a leader.
    led_term: Cell<u64>,
    leader: Cell<Option<NodeId>>,
    pub(crate) counters: Cell<Counters>,
    /// An election needn't wait for its timeout.
    pub(crate) elect_now: Cell<bool>,
    pub(crate) fatal: RefCell<Option<FatalError>>,
    pub(crate) changed: Signal,
    /// How many copies of its state have gone to other threads.
    pub(crate) states_sent: Cell<u64>,
}

impl Driver {
    pub(crate) fn new(
        host: Host,
        settings: Settings,
        hooks: Rc<dyn Hooks>,
        quorum: Quorum,
        generations: Generations,
        bound: Option<SocketAddr>,
    ) -> Self {
        let has_peer_port = !quorum.me().address.is_empty();
        let controller = Controller::new(settings.clone(), host.system.random(), host.now());
        Self {
            trust: Trust::new(&settings),
            names: NameCache::default(),
            node: settings.node_id,
            has_peer_port,
            bound,
            // With no peer to hear from, only the controller's slow duties are left.
            tick: settings.election_timeout
                / if has_peer_port { TICKS_TO_ELECTION as u32 } else { 1 },
            ticks: Cell::new(0),
            directory: VoterDirectory::new(quorum.listed().clone()),
            quorum: RefCell::new(quorum),
            role: RefCell::new(ControllerRole::new(controller)),
            writer: Writer::default(),
            snapshots: Snapshots::default(),
            connections: ControlConnections::default(),
            session: Session::default(),
            contact: ContactWatch::default(),
            generations,
            tasks: Rc::default(),
            image: RefCell::default(),
            index: Cell::new(0),
            led_term: Cell::new(0),
            leader: Cell::new(None),
            counters: Cell::default(),
            elect_now: Cell::new(false),
            fatal: RefCell::new(None),
            changed: Signal::default(),
            states_sent: Cell::new(0),
            host,
            hooks,
            settings,
        }
    }

    pub(crate) fn spawn<F: Future<Output = ()> + 'static>(
        self: &Rc<Self>,
        task: impl FnOnce(Rc<Self>) -> F,
    ) {
        self.tasks.spawn(&self.host, task(Rc::clone(self)));
    }

    /// The length of a tick on a node with a peer port.
    pub(crate) fn election_tick(&self) -> Duration {
        self.settings.election_timeout / TICKS_TO_ELECTION as u32
    }

    pub(crate) async fn sleep(&self, ticks: usize) {
        self.host.sleep(self.tick * ticks as u32).await;
    }

    pub(crate) async fn within<F: Future>(&self, ticks: usize, future: F) -> io::Result<F::Output> {
        let output = self.host.within(self.tick * ticks as u32, future).await;
        output.ok_or(io::ErrorKind::TimedOut.into())
    }

    pub(crate) fn me(&self) -> Peer {
        self.quorum.borrow().me().clone()
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity(self.me(), self.trust.clone(), self.names.clone())
    }

    pub(crate) fn fail(&self, fatal: FatalError) {
        self.fatal.borrow_mut().get_or_insert(fatal);
        self.changed.raise();
    }

    /// A connection has come up.
    pub(crate) fn connected(&self) {
        self.elect_now.set(true);
        self.session.news.raise();
        self.changed.raise();
    }

    /// The process of `node` has ended.
    pub(crate) fn gone(&self, node: NodeId) {
        tracing::info!("node {node} is down: its peer port refuses connections");
        let epoch = self.image.borrow().broker(node).map(|broker| broker.epoch);
        if let Some(epoch) = epoch {
            self.notice(&Request::Gone(Sender { node, epoch }));
        }
        self.update(|quorum| quorum.gone(node));
        self.elect_now.set(true);
        self.changed.raise();
    }

    /// Handles a message. What Raft is to store is checked first: later it could not be refused.
    pub(crate) fn receive(
        self: &Rc<Self>,
        connection: &Rc<ControlConnection>,
        message: ControlMessage,
    ) -> Result<(), DecodeError> {
        match message {
            ControlMessage::Ping => {}
            ControlMessage::Fenced(index) => contact::on_fenced(self, index),
            ControlMessage::Raft(message) => {
                message.proposals().try_for_each(|data| decode_entry(data).map(drop))?;
                snapshots::receive(self, connection, *message);
            }
            ControlMessage::Notice(body) => self.notice(&Request::decode(&body)?),
            ControlMessage::Request(id, request) => {
                self.answer(Requester::Remote(Rc::clone(connection), id), request)
            }
            ControlMessage::Answer { id, index, body } => {
                connection.complete(id, Some(ControlResponse { body, index }))
            }
            ControlMessage::NotActive(id) => connection.complete(id, None),
            ControlMessage::Generation(known) => {
                generations::hear(self, connection.peer.node, known)
            }
        }
        Ok(())
    }

    pub(crate) fn notice(&self, request: &Request) {
        self.update(|quorum| self.role.borrow_mut().notice(quorum, request, self.host.now()));
    }

    pub(crate) fn answer(&self, requester: Requester, request: ControlRequest) {
        let (hooks, now) = (&*self.hooks, self.host.now());
        self.update(|quorum| {
            self.role.borrow_mut().answer(quorum, hooks, (requester, request), now)
        });
    }

    /// Tells the quorum something, and carries out all that follows from it.
    pub(crate) fn update(&self, event: impl FnOnce(&mut Quorum)) {
        if matches!(*self.fatal.borrow(), Some(FatalError::Metadata(_))) {
            return;
        }
        let quorum = &mut *self.quorum.borrow_mut();
        let (cluster, index) = (quorum.me().cluster, self.index.get());
        event(quorum);
        if let Err(error) = self.complete(quorum) {
            return self.fail(error.into());
        }
        if let Some(joined) = quorum.me().cluster.filter(|_| cluster.is_none()) {
            // After a recovery, clients still see the id that the cluster was founded with.
            let shown = self.image.borrow().cluster_id().map_or(joined, |id| id.0);
            tracing::info!("this node is part of cluster {}", kafka_text(shown));
            // Their hellos said that this node had no cluster, so none of them was checked for it.
            for connection in self.connections.all() {
                connection.close("this node has joined a cluster");
            }
        }
        if self.note_leader(quorum) || self.index.get() != index {
            self.changed.raise();
        }
    }

    fn complete(&self, quorum: &mut Quorum) -> Result<(), DecodeError> {
        let now = self.host.now();
        let mut effects = quorum.effects(now);
        loop {
            for effect in effects {
                self.carry_out(quorum, effect)?;
            }
            self.follow_up(quorum);
            effects = quorum.effects(now);
            if effects.is_empty() {
                return Ok(());
            }
        }
    }

    fn carry_out(&self, quorum: &Quorum, effect: Effect) -> Result<(), DecodeError> {
        match effect {
            Effect::Send(node, message) => {
                self.connections
                    .to(node)
                    .inspect(|connection| connection.send(&ControlMessage::Raft(message)));
            }
            Effect::Write(write) => {
                let Peer { cluster, blank, .. } = *quorum.me();
                let sole_voter = quorum.is_sole_voter();
                self.writer.push(write, QuorumState { cluster, blank, sole_voter });
            }
            Effect::Restore(index, state) => {
                let installed = u64::from(quorum.leader().is_some());
                self.count(|counters| counters.snapshots_installed += installed);
                self.image.replace(self.snapshots.image_of(&state)?);
                self.index.set(index);
            }
            Effect::Apply(index, data) => {
                if !data.is_empty() {
                    let mut image = self.image.borrow_mut();
                    decode_entry(&data)?.iter().for_each(|record| image.apply(record));
                }
                self.index.set(index);
            }
            Effect::Confirmed(confirmation) => self.role.borrow_mut().confirm(confirmation),
        }
        Ok(())
    }

    /// Does what has become due, now that the image is level with the quorum.
    fn follow_up(&self, quorum: &mut Quorum) {
        let image = self.image.borrow();
        generations::halt_if_rolled_back(self, &image);
        self.follow_version(quorum, image.format());
        self.role.borrow_mut().follow(quorum, &image, self.index.get(), self.host.now());
        quorum.update_members();
        snapshots::wake_if_due(self, quorum);
        if quorum.is_sole_voter() {
            quorum.stand();
        }
        // Were this a wiped voter of a cluster that it wasn't told of, the others would have called.
        let unclaimed = !self.has_peer_port
            || quorum.listed().len() > 1
            || self.ticks.get() > 2 * BACK_OFF_TICKS;
        if unclaimed && quorum.may_found() {
            let state = Image::first_snapshot(quorum.newest_shared_version());
            quorum.found(random_id(&self.host), &state);
        }
    }

    /// Connections that were agreed at a lower version start again, which also turns older nodes away.
    fn follow_version(&self, quorum: &mut Quorum, version: FormatVersion) {
        if quorum.me().versions.cluster == version {
            return;
        }
        tracing::info!("the cluster is at version {version}");
        quorum.set_cluster_version(version);
        for connection in self.connections.all().iter().filter(|it| it.version < version) {
            connection.close("the cluster's version has risen");
        }
    }

    /// Says whether the leader has changed.
    fn note_leader(&self, quorum: &Quorum) -> bool {
        let (leader, term) = (quorum.leader(), quorum.term());
        if let Some(node) = leader
            && self.led_term.replace(term) != term
        {
            tracing::info!("node {node} is the active controller, in term {term}");
            self.count(|counters| counters.elections += 1);
        }
        self.leader.replace(leader) != leader
    }

    pub(crate) fn count(&self, change: impl FnOnce(&mut Counters)) {
        let mut counters = self.counters.get();
        change(&mut counters);
        self.counters.set(counters);
    }
}
