//! The Kafka APIs, one to a file. Each declares its versions, authorizes, routes and translates;
//! the rules live elsewhere.

pub(crate) mod access;
mod admin;
mod api_versions;
pub(crate) mod audit;
mod delete_records;
mod describe_producers;
mod error_codes;
mod fetch;
mod groups;
pub(crate) mod handler;
mod init_producer_id;
mod internal_topics;
mod list_offsets;
mod offset_for_leader_epoch;
mod produce;
mod sasl;
mod transactions;
mod write_txn_markers;

use std::rc::Rc;

use skidway_host::LocalFuture;
use skidway_protocol::{ApiKey, Request, messages};

use self::handler::{Call, Response, Route};
use crate::client::Client;
use crate::error::BadRequest;
use crate::shard::Shard;

pub(crate) use self::admin::quorum_status;
pub(crate) use self::produce::PendingProduce;
pub(crate) use self::sasl::answer_bare_token;

const ROUTES: &[Route] = &[
    fetch::ROUTE,
    Route::of::<messages::ListOffsetsRequest>(),
    api_versions::ROUTE,
    Route::of::<messages::SaslHandshakeRequest>(),
    Route::of::<messages::SaslAuthenticateRequest>(),
    Route::of::<messages::DeleteRecordsRequest>(),
    Route::of::<messages::InitProducerIdRequest>(),
    Route::of::<messages::OffsetForLeaderEpochRequest>(),
    Route::of::<messages::WriteTxnMarkersRequest>(),
    Route::of::<messages::DescribeProducersRequest>(),
];

/// Every API but Produce, which connections drive themselves so that requests can overlap.
fn routes() -> impl Iterator<Item = &'static Route> {
    ROUTES.iter().chain(admin::ROUTES).chain(groups::ROUTES).chain(transactions::ROUTES)
}

/// Whether requests of this API can be administrative changes.
pub(crate) fn is_audited(api: ApiKey) -> bool {
    routes().any(|route| route.key == api as i16 && route.is_audited)
}

/// Starts on any request but a produce.
pub(crate) fn answer(
    shard: &Rc<Shard>,
    client: &Rc<Client>,
    request: Request,
) -> Result<LocalFuture<Result<Response, BadRequest>>, BadRequest> {
    let (api, version) = (request.header().api, request.header().version);
    let route = routes()
        .find(|route| route.key == api as i16)
        // ApiVersions is how a client finds out that its version is wrong.
        .filter(|route| route.versions.contains(&version) || api == ApiKey::ApiVersions)
        .ok_or(BadRequest::Unsupported(api, version))?;
    Ok((route.answer)(Call {
        shard: Rc::clone(shard),
        client: Rc::clone(client),
        version,
        request,
    }))
}
