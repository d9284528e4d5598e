//! How two nodes introduce themselves.

use std::collections::BTreeMap;

use bytes::Bytes;
use flatbuffers::FlatBufferBuilder;
use skidway_metadata::flat::verify;
use skidway_metadata::{FIRST_RELEASE, FormatVersion, Versions};
use skidway_records::NodeId;
use uuid::Uuid;

use self::fb::HandshakeStatus;
use crate::codec::{self, Malformed};
use crate::{PeerShard, lineage};

skidway_metadata::schema!("hello");

/// Voters and the addresses of their peer ports.
pub type Voters = BTreeMap<NodeId, String>;

/// A running node, as it describes itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Its node id.
    pub node: NodeId,
    /// Names its copy of the metadata log.
    pub directory: Uuid,
    /// Differs with every start of its process.
    pub incarnation: u64,
    /// Its cluster, once it has one.
    pub cluster: Option<Uuid>,
    /// Whether its disk has never been part of a cluster.
    pub blank: bool,
    /// Whether it has the controller role.
    pub controller: bool,
    /// Its peer port; empty if it has none.
    pub address: String,
    /// The voters that its log names or, without a log, those that it was started with.
    pub voters: Voters,
    /// Its release, and the versions that it speaks.
    pub versions: Versions,
}

/// What a connection will carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Messages between controller threads.
    Control,
    /// Partition data from one shard.
    Replication,
    /// Requests from one shard, such as for the markers of a transaction, and their answers.
    Calls,
}

/// The kinds of [`HandshakeError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandshakeErrorKind {
    /// One of the two does not support the cluster's version.
    OtherVersion,
    /// They belong to different clusters.
    OtherCluster,
    /// The other node's cluster was recovered from this node's, which is thus no longer the cluster.
    Superseded,
    /// This node's cluster was recovered from the other node's.
    PeerSuperseded,
    /// The address is not that of the node that was wanted.
    OtherNode,
    /// Another node has the caller's id.
    Duplicate,
    /// It may work later.
    NotReady,
}

/// A status is read as the first kind that has it.
const STATUSES: [(HandshakeStatus, HandshakeErrorKind); 7] = [
    (HandshakeStatus::OtherVersion, HandshakeErrorKind::OtherVersion),
    (HandshakeStatus::OtherCluster, HandshakeErrorKind::OtherCluster),
    (HandshakeStatus::OtherCluster, HandshakeErrorKind::Superseded),
    (HandshakeStatus::OtherCluster, HandshakeErrorKind::PeerSuperseded),
    (HandshakeStatus::OtherNode, HandshakeErrorKind::OtherNode),
    (HandshakeStatus::Duplicate, HandshakeErrorKind::Duplicate),
    (HandshakeStatus::NotReady, HandshakeErrorKind::NotReady),
];

/// Why a node won't talk to another.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct HandshakeError {
    /// For the program.
    pub kind: HandshakeErrorKind,
    /// For the operator: the cause and the cure, in printable ASCII.
    pub reason: String,
}

/// The first frame in each direction of a peer connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    /// What the caller wants the connection for.
    pub purpose: Purpose,
    /// The sender.
    pub from: Peer,
    /// The shard that dials, unless it is of the first release.
    pub shard: Option<PeerShard>,
    /// The node that the sender believes it is talking to.
    pub to: NodeId,
    /// Set in an answer that ends the connection.
    pub refusal: Option<HandshakeError>,
}

impl Hello {
    /// The hello of this build.
    pub fn new(purpose: Purpose, from: Peer, to: NodeId) -> Self {
        Self { purpose, from, shard: None, to, refusal: None }
    }

    /// The version in which `me` talks to its sender, unless they must not talk.
    pub fn agree(&self, me: &Peer) -> Result<FormatVersion, HandshakeError> {
        let refuse = |kind, reason| Err(HandshakeError { kind, reason });
        let (theirs, ours) = (self.from.node, me.node);
        match (self.from.cluster, me.cluster) {
            (Some(their_cluster), Some(our_cluster)) if their_cluster != our_cluster => {
                if let Some(refusal) =
                    lineage::refusal((theirs, their_cluster), (ours, our_cluster))
                {
                    return Err(refusal);
                }
                let reason = format!(
                    "node {theirs} belongs to cluster {} and node {ours} to another cluster, {}: \
                     correct --voters or --data-dir, or join with an empty data directory",
                    codec::kafka_text(their_cluster),
                    codec::kafka_text(our_cluster),
                );
                refuse(HandshakeErrorKind::OtherCluster, reason)
            }
            (None, _) | (_, None) if self.purpose != Purpose::Control => {
                let reason = format!("node {theirs} or node {ours} has not joined a cluster yet");
                refuse(HandshakeErrorKind::NotReady, reason)
            }
            _ if self.to != ours => {
                let (wanted, address) = (self.to, &me.address);
                let reason =
                    format!("{address} is node {ours}, not node {wanted}: correct --voters");
                refuse(HandshakeErrorKind::OtherNode, reason)
            }
            _ if theirs == ours => Err(HandshakeError::duplicate(me)),
            _ => self.agree_on_version(me),
        }
    }

    fn agree_on_version(&self, me: &Peer) -> Result<FormatVersion, HandshakeError> {
        let version = me.versions.in_force(&self.from.versions);
        let mismatch = |peer: &Peer| peer.versions.mismatch(peer.node, version);
        let Some(reason) = mismatch(&self.from).or_else(|| mismatch(me)) else {
            return Ok(version);
        };
        // The first release calls again for ever after `OtherVersion`. After `Duplicate` it exits
        // and prints the reason.
        let kind = if self.from.versions.release == FIRST_RELEASE {
            HandshakeErrorKind::Duplicate
        } else {
            HandshakeErrorKind::OtherVersion
        };
        Err(HandshakeError { kind, reason })
    }

    /// Its frame's header.
    pub fn encode(&self) -> Bytes {
        let (from, refusal) = (&self.from, self.refusal.as_ref());
        let mut builder = FlatBufferBuilder::new();
        let write = |(node, address): (&NodeId, &String)| {
            let (node, address) = (node.0, Some(builder.create_string(address)));
            fb::Voter::create(&mut builder, &fb::VoterArgs { node, address })
        };
        let voters: Vec<_> = from.voters.iter().map(write).collect();
        let kind = refusal.map(|refusal| refusal.kind);
        let status = STATUSES.iter().find(|status| Some(status.1) == kind);
        let cluster = from.cluster.map(id);
        let number = |version: FormatVersion| u16::try_from(version.0).unwrap_or(u16::MAX);
        let args = fb::HelloArgs {
            oldest_version: number(*from.versions.supported.start()),
            newest_version: number(*from.versions.supported.end()),
            cluster_version: number(from.versions.cluster),
            release: Some(builder.create_string(&from.versions.release)),
            upgrades_automatically: from.versions.upgrades_automatically,
            shard: self.shard.map_or(0, |it| it.index as u32),
            shards: self.shard.map_or(0, |it| it.count as u32),
            purpose: match self.purpose {
                Purpose::Control => fb::Purpose::Control,
                Purpose::Replication => fb::Purpose::Replication,
                Purpose::Calls => fb::Purpose::Calls,
            },
            to: self.to.0,
            node: from.node.0,
            directory: Some(&id(from.directory)),
            incarnation: from.incarnation,
            cluster: cluster.as_ref(),
            blank: from.blank,
            controller: from.controller,
            address: Some(builder.create_string(&from.address)),
            voters: Some(builder.create_vector(&voters)),
            status: status.map_or(HandshakeStatus::Accepted, |status| status.0),
            reason: Some(builder.create_string(refusal.map_or("", |refusal| &refusal.reason))),
        };
        let root = fb::Hello::create(&mut builder, &args);
        codec::finish(builder, root)
    }

    /// Reads a frame's header.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let table = verify::<fb::Hello>(bytes).or(Err(Malformed("hello")))?;
        let read = |voter: fb::Voter<'_>| {
            Ok((codec::node(voter.node())?, codec::address(voter.address())?))
        };
        let version = |number: u16| FormatVersion(number.into());
        let from = Peer {
            node: codec::node(table.node())?,
            directory: uuid(table.directory()),
            incarnation: table.incarnation(),
            cluster: table.cluster().map(uuid),
            blank: table.blank(),
            controller: table.controller(),
            address: codec::address(table.address())?,
            voters: table.voters().iter().map(read).collect::<Result<_, _>>()?,
            versions: Versions {
                release: codec::release(table.release().unwrap_or(FIRST_RELEASE))?,
                supported: version(table.oldest_version())..=version(table.newest_version()),
                cluster: version(table.cluster_version()),
                upgrades_automatically: table.upgrades_automatically(),
            },
        };
        let status = STATUSES.iter().find(|status| status.0 == table.status());
        let refusal = (table.status() != HandshakeStatus::Accepted).then(|| HandshakeError {
            kind: status.map_or(HandshakeErrorKind::NotReady, |status| status.1),
            reason: table.reason().replace(|c| !matches!(c, ' '..='~'), "?"),
        });
        let (index, count) = (table.shard() as usize, table.shards() as usize);
        codec::require(index < count.max(1), "shard")?;
        Ok(Self {
            shard: (count > 0).then_some(PeerShard { index, count }),
            purpose: match table.purpose() {
                fb::Purpose::Control => Purpose::Control,
                fb::Purpose::Replication => Purpose::Replication,
                fb::Purpose::Calls => Purpose::Calls,
                _ => return Err(Malformed("purpose")),
            },
            from,
            to: codec::node(table.to())?,
            refusal,
        })
    }
}

impl HandshakeError {
    /// For a node that claims the id of `holder`, which is running.
    pub fn duplicate(holder: &Peer) -> Self {
        let Peer { node, address, .. } = holder;
        Self {
            kind: HandshakeErrorKind::Duplicate,
            reason: format!(
                "node id {node} is already in use by the node at {address}: \
                 give each node a --node-id of its own"
            ),
        }
    }
}

fn id(id: Uuid) -> fb::Id {
    let (high, low) = id.as_u64_pair();
    fb::Id::new(high, low)
}

fn uuid(id: &fb::Id) -> Uuid {
    Uuid::from_u64_pair(id.high(), id.low())
}
