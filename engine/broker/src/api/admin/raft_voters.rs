//! AddRaftVoter and RemoveRaftVoter.

use std::ops::RangeInclusive;

use skidway_controller::ChangeVoterError;
use skidway_controller::api::Failure;
use skidway_controller::raft::VoterError;
use skidway_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, RemoveRaftVoterRequest, RemoveRaftVoterResponse,
};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_records::NodeId;
use skidway_security::acl::Operation::Alter;

use super::access::require_cluster;
use super::fields::cluster_id;
use super::forward::deadline;
use crate::api::access::{Authorization, Authorizer};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};

impl Api for AddRaftVoterRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        require_cluster(access, Alter, |Failure { code, message }| {
            Self::Response::default().with_error_code(code).with_error_message(message)
        })
    }

    /// The listeners are not needed: the node is an observer already, and has told its address.
    async fn handle(call: &Call, request: Self) -> AddRaftVoterResponse {
        let directory = request.voter_directory_id;
        let deadline = deadline(&call.shard, Some(request.timeout_ms));
        let added = async {
            let node = check(call, request.cluster_id, request.voter_id)?;
            let added = call.shard.env.on_controller(move |control| async move {
                control.add_voter(node, directory, deadline).await
            });
            added.await.map_err(failure)
        };
        let (code, message) = Failure::fields(added.await);
        AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
    }
}

impl Api for RemoveRaftVoterRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        require_cluster(access, Alter, |Failure { code, message }| {
            Self::Response::default().with_error_code(code).with_error_message(message)
        })
    }

    async fn handle(call: &Call, request: Self) -> RemoveRaftVoterResponse {
        let (directory, deadline) = (request.voter_directory_id, deadline(&call.shard, None));
        let removed = async {
            let node = check(call, request.cluster_id, request.voter_id)?;
            let removed = call.shard.env.on_controller(move |control| async move {
                control.remove_voter(node, directory, deadline).await
            });
            removed.await.map_err(failure)
        };
        let (code, message) = Failure::fields(removed.await);
        RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
    }
}

fn check(call: &Call, cluster: Option<StrBytes>, voter: i32) -> Result<NodeId, Failure> {
    if cluster.is_some() && cluster != cluster_id(&call.shard.env.image()) {
        let message = "The request names another cluster.";
        return Err(Failure::new(ResponseError::InconsistentClusterId, message));
    }
    NodeId::from_wire(voter).ok_or_else(|| Failure::invalid("A node id is never negative."))
}

fn failure(error: ChangeVoterError) -> Failure {
    let code = match error {
        ChangeVoterError::Unanswered(error) => return error.into(),
        ChangeVoterError::Declined(VoterError::Duplicate) => ResponseError::DuplicateVoter,
        ChangeVoterError::Declined(VoterError::NotFound) => ResponseError::VoterNotFound,
        ChangeVoterError::Declined(_) => ResponseError::InvalidRequest,
    };
    Failure::new(code, error.to_string())
}
