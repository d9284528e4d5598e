//! AlterPartitionReassignments.

use std::ops::RangeInclusive;

use skidway_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use skidway_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use skidway_protocol::messages::{
    AlterPartitionReassignmentsRequest as Request, AlterPartitionReassignmentsResponse as Response,
};
use skidway_protocol::{ResponseError, planned};
use skidway_records::PartitionId;

use super::failure::Failure;
use super::fields::nodes;
use super::request::AdminRequest;
use crate::admin::{self, AdminContext, Choice};

impl AdminRequest for Request {
    const SERVED_VERSIONS: RangeInclusive<i16> = 0..=1;

    fn items(&self) -> usize {
        self.topics.iter().map(|it| it.partitions.len()).sum()
    }

    fn decide(&self, cx: &mut AdminContext) -> Response {
        let choice = if planned::is_marked(self) { Choice::Planned } else { Choice::ByHand };
        if choice == Choice::Planned && self.topics.is_empty() {
            admin::pause_balancer(cx);
        }
        respond(self, |name, asked| {
            let found = cx.draft.image().topic_named(name);
            let topic = found.ok_or_else(|| Failure::unknown_topic(name))?;
            let id = PartitionId { topic: topic.id, index: asked.partition_index };
            let Some(target) = asked.replicas.as_deref().map(nodes) else {
                return admin::cancel_reassignment(cx, id, choice).map_err(cancel_failure);
            };
            let present = topic.partition(id.index).map(|it| it.target().len());
            if !self.allow_replication_factor_change
                && let Some(present) = present.filter(|&count| count != target.len())
            {
                let message = format!(
                    "The replication factor would change from {present} to {}.",
                    target.len()
                );
                return Err(Failure::new(ResponseError::InvalidReplicationFactor, message));
            }
            Ok(admin::reassign(cx, id, &target, choice)?)
        })
    }

    fn fail(&self, failure: &Failure) -> Response {
        respond(self, |_, _| Err(failure.clone()))
            .with_error_code(failure.code)
            .with_error_message(failure.message.clone())
    }
}

fn cancel_failure(refused: admin::AdminError) -> Failure {
    match refused.kind {
        ResponseError::NoReassignmentInProgress => Failure::bare(refused.kind),
        _ => refused.into(),
    }
}

fn respond(
    request: &Request,
    mut alter: impl FnMut(&str, &ReassignablePartition) -> Result<(), Failure>,
) -> Response {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            let (code, message) = Failure::fields(alter(&topic.name, partition));
            ReassignablePartitionResponse::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReassignableTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    Response::default()
        .with_allow_replication_factor_change(request.allow_replication_factor_change)
        .with_error_message(None)
        .with_responses(topics.collect())
}
