//! What every API's handler is given, and what it provides.

use std::ops::RangeInclusive;
use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use skidway_host::{Charge, LocalFuture};
use skidway_metadata::{Broker, Endpoint};
use skidway_protocol::{
    ApiRequest, CurrentLeader, Encodable, HeaderVersion, Request, RequestHeader, ResponseError,
    ThrottleTime, encode_response,
};
use skidway_records::PartitionId;
use skidway_replica::DoubtedLeaderships;

use super::access::{Authorization, Authorizer};
use super::audit::Audit;
use super::error_codes::ErrorCodes;
use crate::client::Client;
use crate::error::BadRequest;
use crate::shard::Shard;

/// One API: a request, with its permissions and its handler.
pub(crate) trait Api: ApiRequest<Response: ErrorCodes + ThrottleTime> + 'static {
    /// What ApiVersions advertises.
    const VERSIONS: RangeInclusive<i16>;

    /// Set for an API that can make an administrative change.
    const AUDIT: Audit<Self> = None;

    /// Takes out the parts that `access` doesn't allow.
    fn authorize(&mut self, access: &Authorizer, version: i16) -> Authorization<Self>;

    async fn handle(call: &Call, request: Self) -> Self::Response;
}

/// What a handler is given beside its decoded request.
pub(crate) struct Call {
    pub(crate) shard: Rc<Shard>,
    pub(crate) client: Rc<Client>,
    pub(crate) version: i16,
    /// The request as it came.
    pub(crate) request: Request,
}

impl Call {
    /// For a reply that says who leads: what this node must not claim, if it is in doubt.
    pub(crate) async fn doubted_leaderships(&self) -> Option<DoubtedLeaderships> {
        let doubted = self.shard.replicas.doubted_leaderships().await?;
        self.client.redirect.on_doubtful_answer(self.shard.env.host.now());
        Some(doubted)
    }

    /// Counts `code` among the errors in the reply, unless it is 0.
    #[inline]
    pub(super) fn count_error(&self, code: i16) {
        if code != 0 {
            self.shard.request_errors.record(&self.client, self.request.header().api, code);
        }
    }

    /// Where this client should look for `broker`, if that has the client's listener.
    pub(crate) fn address_of(&self, broker: &Broker) -> Option<Endpoint> {
        address_of(&self.client, broker)
    }
}

/// A reply as it is sent.
pub(crate) struct Response {
    pub(crate) pieces: Vec<Bytes>,
    /// Held until the pieces are sent.
    pub(crate) charges: Vec<Charge>,
}

/// An entry in the table of APIs.
pub(crate) struct Route {
    pub(super) key: i16,
    pub(super) versions: RangeInclusive<i16>,
    pub(super) is_audited: bool,
    pub(super) answer: fn(Call) -> LocalFuture<Result<Response, BadRequest>>,
}

impl Route {
    pub(crate) const fn of<A: Api>() -> Self {
        Self {
            key: A::KEY,
            versions: <A as Api>::VERSIONS,
            is_audited: A::AUDIT.is_some(),
            answer: |call| {
                Box::pin(async move {
                    let meter = call.client.meter(&call.shard.quotas, &call.request);
                    let mut request: A = call.request.decode()?;
                    let audit = A::AUDIT.and_then(|begin| begin(&request, &call));
                    let authorization = Authorizer::of(&call.shard, &call.client)
                        .map_or(Authorization::Pass, |access| {
                            request.authorize(&access, call.version)
                        });
                    let mut response = match authorization {
                        Authorization::Refuse(response) => response,
                        authorization => authorization.finish(A::handle(&call, request).await),
                    };
                    if let Some(audit) = audit {
                        audit.finish(&response).await;
                    }
                    if let Some(meter) = meter {
                        meter.throttle(&mut response);
                    }
                    Response::encode(&call, call.request.header(), &response)
                })
            },
        }
    }
}

impl Response {
    pub(crate) fn size(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum()
    }

    pub(super) fn encode(
        call: &Call,
        header: RequestHeader,
        response: &(impl Encodable + HeaderVersion + ErrorCodes),
    ) -> Result<Self, BadRequest> {
        response.visit_error_codes(&mut |code| call.count_error(code));
        let mut frame = BytesMut::new();
        encode_response(&mut frame, header, response)?;
        Ok(Self {
            charges: vec![call.shard.env.reply_memory.charge(frame.capacity())],
            pieces: vec![frame.freeze()],
        })
    }
}

/// A lone node that listens on every address registers none, and goes by the one it was reached at.
fn address_of(client: &Client, broker: &Broker) -> Option<Endpoint> {
    let listeners = &broker.profile.listeners;
    let mut endpoint = listeners.get(&client.login.borrow().listener.name)?.clone();
    let ip = endpoint.host.parse::<std::net::IpAddr>();
    if ip.is_ok_and(|ip| ip.is_unspecified()) {
        endpoint.host = client.local_address.ip().to_canonical().to_string();
    }
    Some(endpoint)
}

/// Whom to name in a reply that tells a client that it asked the wrong broker.
pub(super) fn redirection(
    shard: &Shard,
    partition: PartitionId,
    error_code: i16,
) -> Option<CurrentLeader> {
    let misdirected =
        [ResponseError::NotLeaderOrFollower.code(), ResponseError::FencedLeaderEpoch.code()];
    if !misdirected.contains(&error_code) {
        return None;
    }
    // A leader that says NotLeaderOrFollower is suspended, and must not call the client back.
    let is_stale_client = error_code == ResponseError::FencedLeaderEpoch.code();
    let view = shard.env.view();
    let state = view.image.partition(partition)?;
    Some(CurrentLeader {
        id: (state.leader.filter(|&it| it != shard.env.node_id() || is_stale_client))?.0,
        epoch: state.leader_epoch.0,
    })
}

/// The addresses of the `leaders` that a reply names.
pub(super) fn endpoints(
    shard: &Shard,
    client: &Client,
    leaders: impl Iterator<Item = CurrentLeader>,
) -> Vec<skidway_protocol::Endpoint> {
    let ids: std::collections::BTreeSet<_> = leaders.map(|leader| leader.id).collect();
    let endpoint = |id| {
        let view = shard.env.view();
        let broker = view.image.broker(skidway_records::NodeId(id))?;
        let Endpoint { host, port } = address_of(client, broker)?;
        let rack = broker.profile.rack.clone();
        Some(skidway_protocol::Endpoint { id, host, port, rack })
    };
    ids.into_iter().filter_map(endpoint).collect()
}
