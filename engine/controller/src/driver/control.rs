//! What the rest of a node sees of its controller thread.

use std::future::ready;
use std::net::SocketAddr;
use std::rc::Rc;

use bytes::Bytes;
use skidway_host::{Host, Instant, LocalFuture, Signal};
use skidway_metadata::{BrokerEpoch, Generation, Image, Nodes, Registration, Reply, Request};
use skidway_peer::Identity;
use skidway_records::NodeId;
use uuid::Uuid;

use super::mirror::{Mirror, Summary};
use super::requests::ControlResponse;
use super::state::Driver;
use super::{
    ChangeVoterError, Config, Contact, ControllerError, Counters, FatalError, Hooks, Job,
    JobResult, StartError, requests, session, shutdown, start,
};
use crate::raft::{ControlRequest, Membership, Status, VoterError};

/// A node's part in the controller quorum.
///
/// [`start`](Self::start) it on the controller's thread, and [`attach`](Self::attach) to use it
/// from another. A broker then calls [`register`](Self::register), gives each new
/// [`image`](Self::image) to its shards, and reports [`shards_applied`](Self::shards_applied). To
/// end, or after [`fatal`](Self::fatal): [`hand_over`](Self::hand_over), then [`stop`](Self::stop).
pub struct ControllerHandle(Reach);

enum Reach {
    Direct(Rc<Driver>),
    ByMail(Rc<Mirror>),
}

impl ControllerHandle {
    /// Opens the metadata log and the peer port. It does not wait for a quorum.
    pub async fn start(
        host: Host,
        config: Config,
        hooks: Rc<dyn Hooks>,
    ) -> Result<Rc<Self>, StartError> {
        Ok(Rc::new(Self(Reach::Direct(start::start(host, config, hooks).await?))))
    }

    /// A handle for the thread of `host`. `call` sends a job at once, and in order, to run with the
    /// handle that was started. What this one shows may lag, but never behind a result that it gave.
    pub async fn attach(
        host: &Host,
        call: impl Fn(Job<Rc<Self>>) -> JobResult + 'static,
    ) -> Rc<Self> {
        Rc::new(Self(Reach::ByMail(Mirror::start(host, Box::new(call)).await)))
    }

    /// Where the peer port is bound, if there is one.
    pub fn bound_address(&self) -> Option<SocketAddr> {
        self.summary().bound
    }

    /// The peer port as other nodes are told it; empty if there is none.
    pub fn peer_address(&self) -> String {
        self.identity().0.address
    }

    /// For [`skidway_peer::dial`]. Take it once there is a [`ControllerHandle::broker_epoch`].
    pub fn identity(&self) -> Identity {
        match &self.0 {
            Reach::Direct(driver) => driver.identity(),
            Reach::ByMail(mirror) => mirror.state().identity.clone(),
        }
    }

    /// The committed metadata. Until there is a [`ControllerHandle::broker_epoch`], it may be from
    /// long ago.
    pub fn image(&self) -> Image {
        match &self.0 {
            Reach::Direct(driver) => driver.image.borrow().clone(),
            Reach::ByMail(mirror) => mirror.state().image.clone(),
        }
    }

    /// The log index of [`ControllerHandle::image`]. It never goes back.
    pub fn index(&self) -> u64 {
        self.summary().index
    }

    /// Raised when the index, the broker's epoch or the leader changes, and at other times too.
    pub fn changed(&self) -> &Signal {
        match &self.0 {
            Reach::Direct(driver) => &driver.changed,
            Reach::ByMail(mirror) => &mirror.changed,
        }
    }

    /// The active controller, if this node is it or in touch with it.
    pub fn leader(&self) -> Option<NodeId> {
        self.summary().leader
    }

    /// Whether this node hears an active controller, and if not, whether there can be one.
    pub fn contact(&self) -> Contact {
        self.summary().contact
    }

    /// The latest index at which the metadata is known to have this node's broker fenced, or 0.
    /// It may be past [`ControllerHandle::index`], if a peer has said so.
    pub fn fenced_at(&self) -> u64 {
        self.summary().fenced_at
    }

    /// Whether a write to the metadata log has had no answer for many seconds.
    pub fn is_disk_stalled(&self) -> bool {
        self.summary().is_disk_stalled
    }

    /// Has heartbeats say from now on that the broker cannot reach these others.
    pub fn report_unreachable(&self, brokers: Nodes) {
        self.tell(|driver| driver.session.set_unreachable(brokers));
    }

    /// Whether this node is the active controller.
    pub fn is_active(&self) -> bool {
        self.summary().is_active
    }

    /// The voters and observers, as of [`ControllerHandle::index`].
    pub fn membership(&self) -> Membership {
        match &self.0 {
            Reach::Direct(driver) => driver.quorum.borrow().membership().clone(),
            Reach::ByMail(mirror) => mirror.state().membership.clone(),
        }
    }

    /// Figures for metrics.
    pub fn counters(&self) -> Counters {
        self.summary().counters
    }

    /// Registers this node's broker, however long that takes, and then keeps up its heartbeats.
    /// Call it once. A refusal is [`ControllerHandle::fatal`].
    pub fn register(&self, registration: Registration) {
        self.tell(|driver| driver.spawn(|driver| session::run(driver, registration)));
    }

    /// The broker's epoch, once [`ControllerHandle::image`] holds its registration.
    pub fn broker_epoch(&self) -> Option<BrokerEpoch> {
        self.summary().broker_epoch
    }

    /// Every shard has applied the image at `index`. Once that has its registration, the broker
    /// asks to be unfenced.
    pub fn shards_applied(&self, index: u64) {
        self.tell(move |driver| driver.session.set_applied(index));
    }

    /// The data directory has durably reached a generation above any that the metadata had for
    /// this node. Should the metadata ever show a higher one, the node halts.
    pub fn reached_generation(&self, generation: Generation) {
        self.tell(move |driver| driver.generations.reached.set(Some(generation)));
    }

    /// Has the active controller decide a request, and gives the reply once it is committed, with
    /// the index at which it holds. This node's image may not be there yet.
    pub async fn ask(
        &self,
        request: &Request,
        deadline: Instant,
    ) -> Result<(Reply, u64), ControllerError> {
        let request = ControlRequest::Broker(request.encode().into());
        let answer = self.request(request, deadline).await?;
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
        let answer = self.request(ControlRequest::Admin(request), deadline).await?;
        Ok((answer.body, answer.index))
    }

    /// The quorum as the active controller sees it.
    pub async fn describe_quorum(&self, deadline: Instant) -> Result<Status, ControllerError> {
        let answer = self.request(ControlRequest::Describe, deadline).await?;
        let mut status = Status::decode(&answer.body).or(Err(ControllerError::Malformed))?;
        // A controller of the first release names none, but this node knows those that it talks to.
        let mut known = self.run(|driver| ready(driver.quorum.borrow().versions())).await;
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
        let answer = self.request(request, deadline).await?;
        let declined = VoterError::decode(&answer.body).or(Err(ControllerError::Malformed))?;
        declined.map_or(Ok(()), |error| Err(error.into()))
    }

    /// Completes if the node must exit, with the reason.
    pub async fn fatal(&self) -> FatalError {
        self.run(|driver| async move {
            driver.changed.until(|| driver.fatal.borrow().is_some()).await;
            driver.fatal.borrow().clone().expect("it was waited for")
        })
        .await
    }

    /// Has others take over the broker's partitions, and then the role of active controller.
    /// It gives up after a few seconds, and at once without a majority.
    pub async fn hand_over(&self) {
        self.run(shutdown::hand_over).await;
    }

    /// Closes the peer port, the connections and the log.
    pub async fn stop(&self) {
        self.run(shutdown::stop).await;
    }

    pub(super) fn driver(&self) -> &Rc<Driver> {
        match &self.0 {
            Reach::Direct(driver) => driver,
            Reach::ByMail(_) => unreachable!("jobs run with the handle that was started"),
        }
    }

    fn summary(&self) -> Summary {
        match &self.0 {
            Reach::Direct(driver) => Summary::of(driver),
            Reach::ByMail(mirror) => mirror.state().summary,
        }
    }

    async fn request(
        &self,
        request: ControlRequest,
        deadline: Instant,
    ) -> Result<ControlResponse, ControllerError> {
        self.run(move |driver| async move { requests::ask(&driver, request, deadline).await }).await
    }

    fn run<F>(&self, job: impl FnOnce(Rc<Driver>) -> F + Send + 'static) -> LocalFuture<F::Output>
    where
        F: Future<Output: Send + 'static> + 'static,
    {
        match &self.0 {
            Reach::Direct(driver) => Box::pin(job(Rc::clone(driver))),
            Reach::ByMail(mirror) => mirror.run(job),
        }
    }

    fn tell(&self, job: impl FnOnce(&Rc<Driver>) + Send + 'static) {
        drop(self.run(|driver| {
            job(&driver);
            ready(())
        }));
    }
}
