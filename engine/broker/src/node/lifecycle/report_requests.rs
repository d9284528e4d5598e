//! Reports that are asked for from outside the node, of this broker or of another.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::channel::oneshot;
use skidway_host::Notifier;
use skidway_metadata::{BrokerState, FormatVersion};
use skidway_peer::rpc::RpcClient;
use skidway_peer::{ConnectionError, Limits, PeerConnection, PeerShard, Purpose, until_broken};
use skidway_protocol::ResponseError::{BrokerNotAvailable, RequestTimedOut, UnsupportedVersion};
use skidway_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use skidway_protocol::report::VERSION;
use skidway_records::NodeId;
use skidway_report::ReportError;

use super::BrokerLifecycle;
use crate::report::peers;

/// How long a broker has for a report.
const TIMEOUT: Duration = Duration::from_secs(5);

/// A connection is closed when it has not been in use at two checks this far apart.
const IDLE: Duration = Duration::from_secs(60);

const LIMITS: Limits = Limits { header: 1 << 20, payload: 64 << 20 };

type Outcome = Result<Bytes, ReportError>;

struct Asked {
    broker: NodeId,
    request: DescribeClusterRequest,
    recipient: oneshot::Sender<Outcome>,
}

/// Where any thread may ask for a report.
pub(crate) struct ReportRequests {
    notifier: Arc<dyn Notifier>,
    /// None until the node has recovered.
    asked: Mutex<Option<Vec<Asked>>>,
}

impl ReportRequests {
    pub(crate) fn new(notifier: Arc<dyn Notifier>) -> Self {
        Self { notifier, asked: Mutex::default() }
    }

    pub(crate) fn ask(
        &self,
        broker: NodeId,
        request: DescribeClusterRequest,
    ) -> impl Future<Output = Outcome> + use<> {
        let (recipient, outcome) = oneshot::channel();
        if let Some(asked) = &mut *self.asked() {
            asked.push(Asked { broker, request, recipient });
            self.notifier.notify();
        }
        let absent =
            |_| Err(ReportError::new(BrokerNotAvailable, "this node is starting or stopping"));
        outcome.map(move |outcome| outcome.unwrap_or_else(absent))
    }

    fn asked(&self) -> MutexGuard<'_, Option<Vec<Asked>>> {
        self.asked.lock().expect("a panic ends the process")
    }
}

/// The lifecycle thread's own connections, since a node that is only a controller has no shard.
struct ReportClients {
    lifecycle: Rc<BrokerLifecycle>,
    /// Each with whether it has been used since the last check.
    clients: RefCell<BTreeMap<NodeId, (Rc<RpcClient>, bool)>>,
}

impl BrokerLifecycle {
    pub(super) async fn serve_report_requests(self: Rc<Self>) {
        let requests = &self.requests.reports;
        let notifier = Arc::clone(&requests.notifier).listen();
        let clients =
            Rc::new(ReportClients { lifecycle: Rc::clone(&self), clients: <_>::default() });
        let mut turn = 0;
        loop {
            let asked = requests.asked().replace(Vec::new());
            for Asked { broker, request, recipient } in asked.unwrap_or_default() {
                let clients = Rc::clone(&clients);
                turn += 1;
                self.host.spawn(async move {
                    let outcome =
                        clients.lifecycle.host.within(TIMEOUT, clients.ask(broker, request, turn));
                    let late = || ReportError::new(RequestTimedOut, "it did not answer in time");
                    let outcome = outcome.await.unwrap_or_else(|| Err(late()));
                    // The caller may have left.
                    let _ = recipient.send(outcome.and_then(peers::outcome));
                });
            }
            poll_fn(|cx| notifier.poll_notified(cx)).await;
        }
    }
}

impl ReportClients {
    async fn ask(
        self: &Rc<Self>,
        broker: NodeId,
        request: DescribeClusterRequest,
        turn: usize,
    ) -> Result<DescribeClusterResponse, ReportError> {
        let lifecycle = &self.lifecycle;
        if broker == lifecycle.settings.node_id
            && let Some(shard) = turn.checked_rem(lifecycle.node.shards.len())
        {
            return Ok(lifecycle.mail.call(shard, |it| peers::answer(it, request)).await);
        }
        let image = lifecycle.control().image();
        if image.format() < FormatVersion::V2 {
            return Err(ReportError::new(
                UnsupportedVersion,
                "the cluster's upgrade is not complete",
            ));
        }
        let address = match image.broker(broker) {
            None => return Err(ReportError::new(BrokerNotAvailable, "there is no such broker")),
            Some(it) if it.state == BrokerState::Fenced => {
                return Err(ReportError::new(BrokerNotAvailable, "it is fenced"));
            }
            Some(it) => &it.profile.peer,
        };
        let response = self.client(broker, address).call(VERSION, &request).await;
        response.map_err(|_| ReportError::new(BrokerNotAvailable, "it cannot be reached"))
    }

    fn client(self: &Rc<Self>, broker: NodeId, address: &str) -> Rc<RpcClient> {
        let connect = || {
            let client = Rc::<RpcClient>::default();
            let (this, held, address) = (Rc::clone(self), Rc::clone(&client), address.to_owned());
            self.lifecycle.host.spawn(async move {
                let Err(cause) = this.run(broker, &address, &held).await;
                tracing::debug!(%broker, %cause, "a connection for reports ended");
                this.clients.borrow_mut().remove(&broker);
                held.fail_calls();
            });
            (client, true)
        };
        let mut clients = self.clients.borrow_mut();
        let (client, is_used) = clients.entry(broker).or_insert_with(connect);
        *is_used = true;
        Rc::clone(client)
    }

    async fn run(
        &self,
        broker: NodeId,
        address: &str,
        client: &RpcClient,
    ) -> Result<Infallible, ConnectionError> {
        let (host, control) = (&self.lifecycle.host, self.lifecycle.control());
        let me = control.identity().at(control.image().format());
        let shard = PeerShard { index: 0, count: 1 };
        let dialed = skidway_peer::dial(host, &me, shard, Purpose::Calls, broker, address).await?;
        let connection = PeerConnection::new(host, dialed, LIMITS);
        let take_use =
            || self.clients.borrow_mut().get_mut(&broker).map(|it| std::mem::take(&mut it.1));
        let idle = async {
            while take_use() == Some(true) {
                host.sleep(IDLE).await;
            }
            Err(ConnectionError::Unused)
        };
        Err(until_broken(vec![client.run(&connection).boxed_local(), idle.boxed_local()]).await)
    }
}
