//! Calling the voters, and finding out whether a node that hung up is gone.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::rc::Rc;

use skidway_peer::{
    DialError, Dialed, HandshakeError, HandshakeErrorKind, Hello, Peer, Purpose, Voters, connect,
    greet, prefetch,
};
use skidway_records::NodeId;

use super::state::Driver;
use super::{FatalError, connections};
use crate::raft::TICKS_TO_ELECTION;

/// Short, because a lost SYN is sent again only after a second, and then after longer and longer.
const CONNECT_TICKS: usize = 3 * TICKS_TO_ELECTION / 2;
/// Long enough for the other node to see out the connections to this one's last run.
const ANSWER_TICKS: usize = 5 * TICKS_TO_ELECTION;
/// The longest wait between two calls.
pub(crate) const BACK_OFF_TICKS: usize = 4;

/// Whom this node calls.
#[derive(Default)]
pub(crate) struct VoterDirectory {
    listed: Voters,
    /// The voters that each listed voter named, through which a new node finds the leader.
    hints: RefCell<BTreeMap<NodeId, Voters>>,
    calling: RefCell<BTreeSet<NodeId>>,
    /// The listed voters that belong to another cluster, or are at a version that this node lacks.
    foreign: RefCell<BTreeSet<NodeId>>,
}

impl VoterDirectory {
    pub(crate) fn new(listed: Voters) -> Self {
        Self { listed, ..Self::default() }
    }

    /// Every voter that `me` knows of, with every address given for it, its own log's first.
    fn voters(&self, me: &Peer) -> BTreeMap<NodeId, Vec<String>> {
        let hints = self.hints.borrow();
        let known = [&me.voters, &self.listed].into_iter().chain(hints.values());
        let mut voters: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (&node, address) in known.flatten() {
            if node != me.node && !address.is_empty() {
                let addresses = voters.entry(node).or_default();
                addresses.extend((!addresses.contains(address)).then(|| address.clone()));
            }
        }
        voters
    }

    /// Notes the outcome of a call, and says whether most listed voters are of another cluster. One
    /// that is may be the misconfigured one itself.
    fn note(&self, node: NodeId, foreign: bool) -> bool {
        let mut nodes = self.foreign.borrow_mut();
        nodes.remove(&node);
        nodes.extend(Some(node).filter(|node| foreign && self.listed.contains_key(node)));
        2 * nodes.len() > self.listed.len()
    }
}

/// Starts calling the voters that no task calls yet.
pub(crate) fn call_voters(driver: &Rc<Driver>) {
    let voters = driver.directory.voters(driver.quorum.borrow().me());
    for node in voters.into_keys() {
        if driver.directory.calling.borrow_mut().insert(node) {
            driver.spawn(|driver| keep_calling(driver, node));
        }
    }
}

/// Any shard may have to dial any broker at once, when it becomes a leader.
pub(crate) fn look_up_brokers(driver: &Driver) {
    let image = driver.image.borrow();
    for broker in image.brokers().filter(|broker| broker.id != driver.node) {
        prefetch(&driver.host, &driver.names, &broker.profile.peer);
    }
}

async fn keep_calling(driver: Rc<Driver>, node: NodeId) {
    let directory = &driver.directory;
    let (mut failures, mut last_errors) = (0, BTreeMap::new());
    while let Some(addresses) = directory.voters(&driver.me()).remove(&node) {
        let address = &addresses[failures % addresses.len()];
        let started = driver.ticks.get();
        match call(&driver, node, address).await {
            Ok((dialed, peer)) => {
                directory.note(node, false);
                if directory.listed.contains_key(&node) {
                    directory.hints.borrow_mut().insert(node, peer.voters.clone());
                }
                last_errors.clear();
                connections::serve(&driver, peer, true, dialed).await;
            }
            Err(error) => {
                let text = error.to_string();
                if last_errors.insert(address.clone(), text.clone()) != Some(text) {
                    tracing::warn!("cannot reach voter {node} at {address}: {error}");
                }
                if let DialError::Refused(refusal) = error {
                    on_rejection(&driver, node, refusal);
                }
            }
        }
        let lasted = last_errors.is_empty() && driver.ticks.get() - started > BACK_OFF_TICKS;
        failures = if lasted { 0 } else { failures + 1 };
        let longest = driver.tick * BACK_OFF_TICKS as u32;
        driver.host.sleep(longest / (32 >> failures.min(5))).await;
    }
    directory.calling.borrow_mut().remove(&node);
}

async fn call(driver: &Driver, node: NodeId, address: &str) -> Result<(Dialed, Peer), DialError> {
    let limit = driver.tick * CONNECT_TICKS as u32;
    let (socket, reached) = connect(&driver.host, &driver.names, address, limit).await?;
    let socket = driver.trust.call(&driver.host, socket, address);
    let socket = driver.within(ANSWER_TICKS, socket).await??;
    let hello = Hello::new(Purpose::Control, driver.me(), node);
    let answer = driver.within(ANSWER_TICKS, greet(socket, &hello)).await??;
    reached.confirm();
    if driver.me().cluster != hello.from.cluster {
        return Err(io::Error::other("this node joined a cluster during the hello").into());
    }
    if driver.me().versions.cluster > answer.0.version {
        return Err(io::Error::other("the cluster's version rose during the hello").into());
    }
    Ok(answer)
}

/// Ends this node if the refusal is the cluster's, not just one stray node's.
fn on_rejection(driver: &Driver, node: NodeId, refusal: HandshakeError) {
    let foreign =
        matches!(refusal.kind, HandshakeErrorKind::OtherCluster | HandshakeErrorKind::OtherVersion);
    let outvoted = driver.directory.note(node, foreign);
    let leader = driver.quorum.borrow().leader();
    let displaced =
        refusal.kind == HandshakeErrorKind::Duplicate && leader.is_none_or(|it| it == node);
    // One such refusal is enough, or two old voters would carry on as a second cluster. Only a node
    // that was called counts: a recovered copy that runs elsewhere, as in a drill, must stop
    // nobody.
    if outvoted || displaced || refusal.kind == HandshakeErrorKind::Superseded {
        driver.fail(FatalError::Peers(refusal));
    }
}

/// After the last connection to a member ends, a refused connection shows that its process has too.
pub(crate) async fn probe(driver: Rc<Driver>, node: NodeId) {
    let member = driver.quorum.borrow().membership().get(node).cloned();
    let Some(address) = member.map(|member| member.address) else {
        return;
    };
    // A dying process may close its connections a moment before its port.
    for attempt in 0..6 {
        let is_refused = is_refused(&driver, &address, CONNECT_TICKS).await;
        if driver.connections.to(node).is_some() {
            return;
        } else if is_refused {
            return driver.gone(node);
        }
        driver.host.sleep(driver.tick * (1 << attempt) / 8).await;
    }
}

/// Whether a connection to `address` is refused within `ticks`.
pub(crate) async fn is_refused(driver: &Driver, address: &str, ticks: usize) -> bool {
    let called = connect(&driver.host, &driver.names, address, driver.tick * ticks as u32).await;
    let error = called.map(|(_, reached)| reached.confirm()).err();
    error.is_some_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}
