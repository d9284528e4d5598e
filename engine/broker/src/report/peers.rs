//! Reports between nodes, for a console that shows the whole cluster.
//!
//! The node that asks has checked the user's login, and names the user. The broker that answers
//! applies the ACLs.

use std::rc::Rc;

use bytes::Bytes;
use skidway_peer::rpc::{PendingResponse, respond};
use skidway_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use skidway_protocol::report::{CALLER_TAG, TAG};
use skidway_protocol::{Request, ResponseError};
use skidway_report::ReportError;
use skidway_security::Principal;
use skidway_security::acl::Caller;

use crate::api::access::Authorizer;
use crate::shard::Shard;

/// Asks on behalf of `caller`. Without one, no ACL applies.
pub(crate) fn request(caller: Option<&Caller>, query: Bytes) -> DescribeClusterRequest {
    let mut request = DescribeClusterRequest::default().with_unknown_tagged_field(TAG, query);
    let field = caller.map(|it| format!("{} {}", it.ip, it.principal.as_str()));
    request.unknown_tagged_fields.extend(field.map(|it| (CALLER_TAG, it.into())));
    request
}

fn read_caller(field: &[u8]) -> Option<Caller> {
    let (ip, user) = str::from_utf8(field).ok()?.split_once(" User:")?;
    Some(Caller { principal: Principal::user(user), ip: ip.parse().ok()? })
}

/// The report in a response, or the reason that there is none.
pub(crate) fn outcome(mut response: DescribeClusterResponse) -> Result<Bytes, ReportError> {
    response.unknown_tagged_fields.remove(&TAG).ok_or_else(|| ReportError {
        code: response.error_code,
        message: response.error_message.unwrap_or_default().to_string(),
    })
}

/// Answers what [`request`] made, on this node or on another.
pub(crate) async fn answer(
    shard: Rc<Shard>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let fields = &request.unknown_tagged_fields;
    let caller = fields.get(&CALLER_TAG).map(|field| read_caller(field));
    super::response(match (fields.get(&TAG), caller) {
        (None, _) | (_, Some(None)) => {
            Err(ReportError::new(ResponseError::InvalidRequest, "the query is malformed"))
        }
        (Some(query), caller) => {
            let access = caller.flatten().and_then(|it| Authorizer::of_caller(&shard, it));
            super::answer(&shard, access, query).await
        }
    })
}

/// Starts on a request from the peer port.
pub(crate) fn serve(shard: &Rc<Shard>, request: &Request) -> PendingResponse {
    let shard = Rc::clone(shard);
    respond(request, async move |request| answer(shard, request).await)
}
