//! What the admin APIs share in authorizing. Only what is authorized is forwarded to the controller,
//! which trusts its brokers.

use skidway_controller::api::{Failure, TOPIC};
use skidway_protocol::{ApiRequest, ResponseError, Uuid};
use skidway_records::TopicId;
use skidway_security::acl::Operation::{self, Describe};

use crate::api::access::Resource::{self, Cluster, Group, Topic};
use crate::api::access::{Authorization, Authorizer};

/// Among the resources that have configs.
const GROUP: i8 = 32;

pub(super) fn denied(error: ResponseError) -> Failure {
    Failure::new(error, "Authorization failed.")
}

pub(super) fn topic_denied() -> Failure {
    denied(ResponseError::TopicAuthorizationFailed)
}

pub(super) fn filter_cluster_operations(access: &Authorizer, operations: &mut i32) {
    access.filter_operations(operations, Cluster);
    if *operations > 0 && !access.allows(Describe, Cluster) {
        *operations = 0;
    }
}

/// The name of the topic with this id. An unknown id is nobody's secret.
pub(super) fn name_of(access: &Authorizer, id: Uuid) -> Option<&str> {
    Some(&access.image().topic(TopicId(id))?.name)
}

/// Adds `refusals`, a reply for what was taken out, to the `list` of the reply for what is left.
/// With nothing left, the controller is not troubled.
pub(super) fn merge<R: ApiRequest, T: 'static>(
    nothing_left: bool,
    mut refusals: R::Response,
    list: fn(&mut R::Response) -> &mut Vec<T>,
) -> Authorization<R>
where
    R::Response: 'static,
{
    if nothing_left {
        Authorization::Refuse(refusals)
    } else {
        Authorization::amend(move |response| list(response).append(list(&mut refusals)))
    }
}

/// Whose permissions govern a resource's configs.
pub(super) fn configured(kind: i8, name: &str) -> Resource<'_> {
    match kind {
        TOPIC => Topic(name),
        GROUP => Group(name),
        _ => Cluster,
    }
}

/// For a request that needs permission for `operation` on the cluster.
pub(super) fn require_cluster<R: ApiRequest>(
    access: &Authorizer,
    operation: Operation,
    refuse: impl FnOnce(Failure) -> R::Response,
) -> Authorization<R> {
    Authorization::whole(access.check(operation, Cluster), |_| refuse(denied(Cluster.denial())))
}
