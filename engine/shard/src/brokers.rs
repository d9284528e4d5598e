//! A shard's connections to other brokers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;

use futures::FutureExt;
use skidway_host::Host;
use skidway_metadata::{BrokerEpoch, BrokerState};
use skidway_peer::rpc::{RpcClient, Unanswered};
use skidway_peer::{
    Accepted, ConnectionError, Dialed, Limits, PeerConnection, PeerShard, Purpose, until_broken,
};
use skidway_protocol::ApiRequest;
use skidway_records::NodeId;

use crate::env::ShardEnv;

const LIMITS: Limits = Limits {
    header: 1 << 20,
    // One batch may be as large as a topic allows.
    payload: i32::MAX as usize,
};

/// Connects to `node`, and gives the epoch with which it is registered.
pub async fn dial_broker(
    env: &ShardEnv,
    purpose: Purpose,
    node: NodeId,
) -> Result<(PeerConnection, BrokerEpoch), ConnectionError> {
    let view = env.view();
    let ends = view.image.broker(node).zip(view.identity.as_ref());
    let (broker, me) = ends.ok_or(ConnectionError::Replaced)?;
    let me = me.at(view.image.format());
    let shard = PeerShard { index: env.index, count: env.node.shards.len() };
    let dialed =
        skidway_peer::dial(&env.host, &me, shard, purpose, node, &broker.profile.peer).await?;
    Ok((PeerConnection::new(&env.host, dialed, LIMITS), broker.epoch))
}

/// Takes over a connection that the controller's thread has accepted.
pub fn attach_broker(host: &Host, accepted: Accepted) -> std::io::Result<PeerConnection> {
    let dialed = Dialed {
        socket: host.network.attach(accepted.socket)?,
        unread: accepted.unread,
        version: accepted.version,
        secret: accepted.secret,
    };
    let mut connection = PeerConnection::new(host, dialed, LIMITS);
    connection.peer_shard = accepted.shard;
    Ok(connection)
}

/// Fails once the cluster's version passes that of `connection`, so that it is dialled again.
pub async fn until_outdated(
    env: &ShardEnv,
    connection: &PeerConnection,
) -> Result<Infallible, ConnectionError> {
    let is_outdated = || env.view().image.format() > connection.version;
    env.view_changed.until(is_outdated).await;
    Err(ConnectionError::Outdated)
}

/// One client for each broker that the shard calls.
#[derive(Default)]
pub struct RpcClients(Rc<RefCell<BTreeMap<NodeId, Rc<RpcClient>>>>);

impl RpcClients {
    /// Has another broker serve `request`. It takes as long as that does, unless the broker falls
    /// silent or is fenced. Then all its calls fail, and the next one connects again.
    pub async fn call<R: ApiRequest>(
        &self,
        env: &Rc<ShardEnv>,
        node: NodeId,
        version: i16,
        request: &R,
    ) -> Result<R::Response, Unanswered> {
        let connect = || {
            let client = Rc::<RpcClient>::default();
            let (shard, clients, held) = (Rc::clone(env), Rc::clone(&self.0), Rc::clone(&client));
            env.host.spawn(async move {
                let Err(cause) = run(&shard, node, &held).await;
                tracing::debug!(%node, %cause, "lost the connection for requests to a broker");
                clients.borrow_mut().remove(&node);
                held.fail_calls();
            });
            client
        };
        let client = Rc::clone(self.0.borrow_mut().entry(node).or_insert_with(connect));
        client.call(version, request).await
    }
}

async fn run(
    env: &ShardEnv,
    node: NodeId,
    client: &RpcClient,
) -> Result<Infallible, ConnectionError> {
    let unfenced_epoch = || {
        let view = env.view();
        let broker = view.image.broker(node)?;
        (broker.state != BrokerState::Fenced).then_some(broker.epoch)
    };
    let epoch = unfenced_epoch().ok_or(ConnectionError::Replaced)?;
    let gone = async {
        env.view_changed.until(|| unfenced_epoch() != Some(epoch)).await;
        Err(ConnectionError::Replaced)
    };
    let talk = async {
        let (connection, _) = dial_broker(env, Purpose::Calls, node).await?;
        let outdated = until_outdated(env, &connection).boxed_local();
        Err(until_broken(vec![client.run(&connection).boxed_local(), outdated]).await)
    };
    Err(until_broken(vec![gone.boxed_local(), talk.boxed_local()]).await)
}
