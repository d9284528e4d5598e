//! What the rest of a node sees of its controller thread.

use std::net::SocketAddr;
use std::rc::Rc;

use bytes::Bytes;
use skidway_host::{Host, Instant, Listener, Signal};
use skidway_metadata::{
    BrokerEpoch, Generation, Image, Nodes, Registration, Reply, Request, Versions,
};
use skidway_peer::{Identity, Peer, Voters};
use skidway_records::NodeId;
use skidway_settings::Settings;
use uuid::Uuid;

use super::generations::Generations;
use super::state::Driver;
use super::store::Store;
use super::{
    ChangeVoterError, Config, Contact, ControllerError, Counters, FatalError, Hooks, StartError,
    accept, requests, session, timers, writer,
};
use crate::raft::{ControlRequest, Log, Membership, Quorum, Status, TICKS_TO_ELECTION, VoterError};

/// The longest that each step of a shutdown may take.
const SHUTDOWN_TICKS: u32 = 4 * TICKS_TO_ELECTION as u32;

/// A node's part in the controller quorum, on the controller thread.
///
/// [`start`](Self::start) it. A broker then calls [`register`](Self::register), gives each new
/// [`image`](Self::image) to its shards, and reports [`shards_applied`](Self::shards_applied). To
/// end, or after [`fatal`](Self::fatal): [`hand_over`](Self::hand_over), then [`stop`](Self::stop).
pub struct ControllerHandle {
    driver: Rc<Driver>,
    bound: Option<SocketAddr>,
}

impl ControllerHandle {
    /// Opens the metadata log and the peer port. It does not wait for a quorum.
    pub async fn start(
        host: Host,
        config: Config,
        hooks: Rc<dyn Hooks>,
    ) -> Result<Rc<Self>, StartError> {
        let (store, log) = Store::open(&host, &config).await?;
        let settings = config.settings;
        let (listener, address) = listen(&host, &settings, &log).await?.unzip();
        let address = address.unwrap_or_default();
        let listed = settings.voters.iter().map(|voter| (voter.id, voter.address.to_string()));
        let mut voters: Voters = listed.collect();
        if voters.is_empty() {
            voters.insert(settings.node_id, address.clone());
        }
        let me = Peer {
            node: settings.node_id,
            directory: store.directory(),
            incarnation: host.system.random(),
            cluster: store.quorum_state().cluster,
            blank: store.quorum_state().blank,
            controller: settings.roles.controller,
            address,
            voters,
            versions: Versions {
                upgrades_automatically: settings.upgrade_automatically,
                ..Versions::default()
            },
        };
        let generations = Generations::new(config.generation, &log);
        let quorum = Quorum::new(me, log, host.system.random());
        let driver = Rc::new(Driver::new(host, settings, hooks, quorum, generations));
        driver.update(|_| ());
        driver.spawn(|driver| writer::run(driver, store));
        driver.spawn(timers::tick);
        let bound = listener.as_ref().map(|listener| listener.local_address());
        if let Some(listener) = listener {
            driver.spawn(|driver| accept::run(driver, listener));
            driver.spawn(timers::elect_early);
        }
        Ok(Rc::new(Self { driver, bound }))
    }

    /// Where the peer port is bound, if there is one.
    pub fn bound_address(&self) -> Option<SocketAddr> {
        self.bound
    }

    /// The peer port as other nodes are told it; empty if there is none.
    pub fn peer_address(&self) -> String {
        self.driver.me().address
    }

    /// For [`skidway_peer::dial`]. Take it once there is a [`ControllerHandle::broker_epoch`].
    pub fn identity(&self) -> Identity {
        Identity(self.driver.me(), self.driver.trust.clone(), self.driver.names.clone())
    }

    /// The committed metadata. Until there is a [`ControllerHandle::broker_epoch`], it may be from
    /// long ago.
    pub fn image(&self) -> Image {
        self.driver.image.borrow().clone()
    }

    /// The log index of [`ControllerHandle::image`]. It never goes back.
    pub fn index(&self) -> u64 {
        self.driver.index.get()
    }

    /// Raised when the index, the broker's epoch or the leader changes, and at other times too.
    pub fn changed(&self) -> &Signal {
        &self.driver.changed
    }

    /// The active controller, if this node is it or in touch with it.
    pub fn leader(&self) -> Option<NodeId> {
        self.driver.quorum.borrow().leader()
    }

    /// Whether this node hears an active controller, and if not, whether there can be one.
    pub fn contact(&self) -> Contact {
        self.driver.contact.contact.get()
    }

    /// The latest index at which the metadata is known to have this node's broker fenced, or 0.
    /// It may be past [`ControllerHandle::index`], if a peer has said so.
    pub fn fenced_at(&self) -> u64 {
        self.driver.contact.fenced_at.get()
    }

    /// Whether a write to the metadata log has had no answer for many seconds.
    pub fn is_disk_stalled(&self) -> bool {
        self.driver.writer.is_stalled(self.driver.host.now())
    }

    /// Has heartbeats say from now on that the broker cannot reach these others.
    pub fn report_unreachable(&self, brokers: Nodes) {
        self.driver.session.set_unreachable(brokers);
    }

    /// Whether this node is the active controller.
    pub fn is_active(&self) -> bool {
        self.driver.role.borrow().is_active()
    }

    /// The voters and observers, as of [`ControllerHandle::index`].
    pub fn membership(&self) -> Membership {
        self.driver.quorum.borrow().membership().clone()
    }

    /// Figures for metrics.
    pub fn counters(&self) -> Counters {
        let heals = self.driver.role.borrow().controller.heals;
        Counters { heals, ..self.driver.counters.get() }
    }

    /// Registers this node's broker, however long that takes, and then keeps up its heartbeats.
    /// Call it once. A refusal is [`ControllerHandle::fatal`].
    pub fn register(&self, registration: Registration) {
        self.driver.spawn(|driver| session::run(driver, registration));
    }

    /// The broker's epoch, once [`ControllerHandle::image`] holds its registration.
    pub fn broker_epoch(&self) -> Option<BrokerEpoch> {
        self.driver.session.epoch()
    }

    /// Every shard has applied the image at `index`. Once that has its registration, the broker
    /// asks to be unfenced.
    pub fn shards_applied(&self, index: u64) {
        self.driver.session.set_applied(index);
    }

    /// The data directory has durably reached a generation above any that the metadata had for
    /// this node. Should the metadata ever show a higher one, the node halts.
    pub fn reached_generation(&self, generation: Generation) {
        self.driver.generations.reached.set(Some(generation));
    }

    /// Has the active controller decide a request, and gives the reply once it is committed, with
    /// the index at which it holds. This node's image may not be there yet.
    pub async fn ask(
        &self,
        request: &Request,
        deadline: Instant,
    ) -> Result<(Reply, u64), ControllerError> {
        let request = ControlRequest::Broker(request.encode().into());
        let answer = requests::ask(&self.driver, request, deadline).await?;
        let reply = Reply::decode(&answer.body).or(Err(ControllerError::Malformed))?;
        Ok((reply, answer.index))
    }

    /// As [`ControllerHandle::ask`], for a request that [`Hooks::decide`] understands. If the
    /// controller changes meanwhile, it may be decided twice.
    pub async fn forward(
        &self,
        request: Bytes,
        deadline: Instant,
    ) -> Result<(Bytes, u64), ControllerError> {
        let answer = requests::ask(&self.driver, ControlRequest::Admin(request), deadline).await?;
        Ok((answer.body, answer.index))
    }

    /// The quorum as the active controller sees it.
    pub async fn describe_quorum(&self, deadline: Instant) -> Result<Status, ControllerError> {
        let answer = requests::ask(&self.driver, ControlRequest::Describe, deadline).await?;
        let mut status = Status::decode(&answer.body).or(Err(ControllerError::Malformed))?;
        // A controller of the first release names none, but this node knows those that it talks to.
        let mut known = self.driver.quorum.borrow().versions();
        for member in status.members.iter_mut().filter(|it| it.release.is_none()) {
            let versions = known.remove(&member.member.node).flatten();
            member.release = versions.map(|versions| versions.release);
        }
        Ok(status)
    }

    /// Makes a running observer that has the controller role a voter.
    pub async fn add_voter(
        &self,
        node: NodeId,
        directory: Uuid,
        deadline: Instant,
    ) -> Result<(), ChangeVoterError> {
        self.change_voter(ControlRequest::AddVoter(node, directory), deadline).await
    }

    /// Makes a voter, running or not, an observer.
    pub async fn remove_voter(
        &self,
        node: NodeId,
        directory: Uuid,
        deadline: Instant,
    ) -> Result<(), ChangeVoterError> {
        self.change_voter(ControlRequest::RemoveVoter(node, directory), deadline).await
    }

    async fn change_voter(
        &self,
        request: ControlRequest,
        deadline: Instant,
    ) -> Result<(), ChangeVoterError> {
        let answer = requests::ask(&self.driver, request, deadline).await?;
        let declined = VoterError::decode(&answer.body).or(Err(ControllerError::Malformed))?;
        declined.map_or(Ok(()), |error| Err(error.into()))
    }

    /// Completes if the node must exit, with the reason.
    pub async fn fatal(&self) -> FatalError {
        let driver = &self.driver;
        driver.changed.until(|| driver.fatal.borrow().is_some()).await;
        driver.fatal.borrow().clone().expect("it was waited for")
    }

    /// Has others take over the broker's partitions, and then the role of active controller.
    /// It gives up after a few seconds, and at once without a majority.
    pub async fn hand_over(&self) {
        let driver = &self.driver;
        driver.session.leave();
        let serves =
            || self.broker_epoch().is_some() && driver.image.borrow().is_active(driver.node);
        self.wait_while(serves).await;
        self.resign().await;
    }

    /// Closes the peer port, the connections and the log.
    pub async fn stop(&self) {
        let driver = &self.driver;
        self.resign().await;
        let limit = driver.election_tick() * SHUTDOWN_TICKS;
        driver.host.within(limit, driver.writer.idle()).await;
        driver.tasks.stop().await;
    }

    async fn resign(&self) {
        let driver = &self.driver;
        self.wait_while(|| {
            driver.update(|quorum| quorum.hand_over());
            let quorum = driver.quorum.borrow();
            quorum.leader() == Some(driver.node) && !quorum.is_sole_voter()
        })
        .await;
    }

    async fn wait_while(&self, unfinished: impl Fn() -> bool) {
        let (driver, tick) = (&self.driver, self.driver.election_tick());
        let deadline = driver.host.now() + tick * SHUTDOWN_TICKS;
        let can_finish =
            || driver.quorum.borrow().reaches_majority() && driver.fatal.borrow().is_none();
        while unfinished() && can_finish() && driver.host.now() < deadline {
            driver.host.within(tick / 4, driver.changed.next()).await;
        }
    }
}

/// Binds the peer port, and gives the address to tell others.
async fn listen(
    host: &Host,
    settings: &Settings,
    log: &Log,
) -> Result<Option<(Box<dyn Listener>, String)>, StartError> {
    // One of several voters needs its port even if it is started without --voters.
    let membership = log.latest_membership();
    let own = membership
        .get(settings.node_id)
        .filter(|_| membership.voters().any(|it| it.node != settings.node_id));
    let stored = own.map(|member| member.address.clone());
    let Some(address) = settings.peer_listen.as_ref().map(ToString::to_string).or(stored) else {
        return Ok(None);
    };
    let listener = host.network.listen(&address).await;
    let listener = listener.map_err(|error| StartError::Listen(address.clone(), error))?;
    settings.check_peer_port(&listener.local_address().into())?;
    let advertised = settings.advertised_to_peers(listener.local_address().port());
    Ok(Some((listener, advertised.map_or(address, |it| it.to_string()))))
}
