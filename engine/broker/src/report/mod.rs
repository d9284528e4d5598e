//! Answering the queries of the command line and the console, one to a file.

pub(crate) mod clients;
pub(crate) mod configs;
mod events;
mod groups;
mod load;
pub(crate) mod peers;
mod quorum;
mod record_ages;
mod records;
mod replicas;
mod topics;

use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use futures::channel::oneshot;
use futures::future::{Either, select};
use skidway_controller::api::text;
use skidway_host::LocalFuture;
use skidway_protocol::messages::DescribeClusterResponse;
use skidway_protocol::{ResponseError, report};
use skidway_report::{Query, ReportError, node, wire};
use skidway_security::acl::Operation;

use crate::api::access::{Authorizer, Resource};
use crate::shard::Shard;

/// The most rows in any list of a report.
pub(crate) const MAX_ROWS: usize = 1000;

/// The most reports that a shard makes at once, which bounds their memory.
const MAX_RUNNING: usize = 32;

const QUERIES: &[Route] = &[
    Route::of::<skidway_report::clients::ClientsQuery>(),
    Route::of::<skidway_report::events::EventsQuery>(),
    Route::of::<skidway_report::groups::GroupQuery>(),
    Route::of::<skidway_report::groups::GroupsQuery>(),
    Route::of::<skidway_report::groups::RecordAgesQuery>(),
    Route::of::<node::LoadQuery>(),
    Route::of::<node::ReplicasQuery>(),
    Route::of::<node::TopicsQuery>(),
    Route::of::<skidway_report::configs::AccessQuery>(),
    Route::of::<skidway_report::configs::ConfigsQuery>(),
    Route::of::<skidway_report::quorum::VotersQuery>(),
    Route::of::<skidway_report::records::RecordsQuery>(),
];

/// A query, with its permissions and its handler.
pub(crate) trait Answer: Query {
    /// Runs as a background task, on any shard. Without `access` the caller may do everything.
    async fn answer(
        self,
        shard: &Rc<Shard>,
        access: Option<&Authorizer>,
    ) -> Result<Self::Report, ReportError>;
}

type Answering = LocalFuture<Result<Bytes, ReportError>>;
type Start = fn(Rc<Shard>, Option<Authorizer>, &[u8]) -> Result<Answering, ReportError>;

struct Route {
    name: &'static str,
    start: Start,
}

impl Route {
    const fn of<Q: Answer>() -> Self {
        Self {
            name: Q::NAME,
            start: |shard, access, json| {
                let query: Q = wire::decode_query(json)?;
                Ok(Box::pin(async move {
                    let report = query.answer(&shard, access.as_ref()).await?;
                    shard.env.host.system.yield_now().await;
                    Ok(wire::encode_report::<Q>(&report))
                }))
            },
        }
    }
}

/// Answers an encoded query. Dropping the future ends the work.
pub(crate) async fn answer(
    shard: &Rc<Shard>,
    access: Option<Authorizer>,
    query: &[u8],
) -> Result<Bytes, ReportError> {
    let (name, json) = wire::split_query(query)?;
    let route = QUERIES.iter().find(|route| route.name == name).ok_or_else(|| {
        ReportError::new(ResponseError::UnsupportedVersion, "this release has no such report")
    })?;
    let busy = || ReportError::new(ResponseError::RequestTimedOut, "the broker is busy");
    if shard.running_reports.get() == MAX_RUNNING {
        return Err(busy());
    }
    let answering = (route.start)(Rc::clone(shard), access, json)?;
    let ((mut sender, receiver), held) = (oneshot::channel(), Rc::clone(shard));
    shard.running_reports.update(|count| count + 1);
    shard.env.host.spawn_background(async move {
        let outcome = match select(answering, pin!(sender.cancellation())).await {
            Either::Left((outcome, _)) => Some(outcome),
            Either::Right(_) => None,
        };
        held.running_reports.update(|count| count - 1);
        // The caller may have left.
        let _ = outcome.map(|outcome| sender.send(outcome));
    });
    receiver.await.unwrap_or_else(|_| Err(busy()))
}

/// The response that carries what [`answer`] gave.
pub(crate) fn response(outcome: Result<Bytes, ReportError>) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default();
    match outcome {
        Ok(report) => response.with_unknown_tagged_field(report::TAG, report),
        Err(error) => {
            response.with_error_code(error.code).with_error_message(Some(text(&error.message)))
        }
    }
}

/// Refuses a caller that may not do `operation` to `resource`.
pub(crate) fn require(
    access: Option<&Authorizer>,
    operation: Operation,
    resource: Resource,
) -> Result<(), ReportError> {
    access.map_or(Ok(()), |it| it.check(operation, resource)).map_err(|error| {
        let kind = match resource {
            Resource::Topic(_) => "topic",
            Resource::Group(_) => "group",
            Resource::TransactionalId(_) => "transactional id",
            Resource::Cluster => "cluster",
        };
        ReportError::new(error, format!("this needs the permission {operation:?} on the {kind}"))
    })
}
