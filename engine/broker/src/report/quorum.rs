//! How far the voters are.

use std::rc::Rc;

use skidway_controller::api::Failure;
use skidway_report::ReportError;
use skidway_report::quorum::{VoterReport, VotersQuery};
use skidway_security::acl::Operation::Describe;

use super::{Answer, require};
use crate::api::access::{Authorizer, Resource};
use crate::api::quorum_status;
use crate::shard::Shard;

impl Answer for VotersQuery {
    async fn answer(
        self,
        shard: &Rc<Shard>,
        access: Option<&Authorizer>,
    ) -> Result<Vec<VoterReport>, ReportError> {
        require(access, Describe, Resource::Cluster)?;
        let status = quorum_status(shard).await.map_err(|error| {
            let Failure { code, message } = error.into();
            ReportError { code, message: message.unwrap_or_default().to_string() }
        })?;
        let voters = status.members.into_iter().filter(|it| it.member.votes);
        Ok(Vec::from_iter(voters.map(|it| VoterReport {
            id: it.member.node.0,
            behind: status.committed_end.saturating_sub(it.end),
            silent_ms: if it.member.node == status.leader {
                Some(0)
            } else {
                it.heard.map(|ago| ago.as_millis() as u64)
            },
            address: it.member.address,
        })))
    }
}
