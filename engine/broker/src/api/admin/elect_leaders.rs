//! ElectLeaders.

use std::ops::RangeInclusive;

use skidway_controller::Controller;
use skidway_controller::admin::{self, Election, RefusedKind};
use skidway_metadata::Draft;
use skidway_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use skidway_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};
use skidway_records::PartitionId;

use super::failure::Failure;
use super::fields::topic_name;
use super::forward::{Change, MAX_ITEMS, forward};
use crate::api::{Api, Call};

pub(super) struct ElectLeaders;

impl Api for ElectLeaders {
    type Request = ElectLeadersRequest;

    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(call: &Call, request: ElectLeadersRequest) -> ElectLeadersResponse {
        let mut response = forward::<Self>(call, &request, Some(request.timeout_ms)).await;
        if call.version == 0 {
            // It has no such field.
            response.error_code = 0;
        }
        response
    }
}

impl Change for ElectLeaders {
    fn items(request: &ElectLeadersRequest) -> usize {
        let topics = request.topic_partitions.iter().flatten();
        topics.map(|topic| topic.partitions.len()).sum()
    }

    fn decide(
        controller: &mut Controller,
        draft: &mut Draft,
        request: &ElectLeadersRequest,
    ) -> ElectLeadersResponse {
        let election = match request.election_type {
            0 => Election::Preferred,
            1 => Election::Unclean,
            other => {
                let failure = Failure::invalid(format!("Unknown election type {other}."));
                return Self::fail(request, &failure);
            }
        };
        if request.topic_partitions.is_none() {
            return elect_all(controller, draft, election);
        }
        respond(request, |name, index| {
            let found = draft.image().topic_named(name);
            let topic = found.ok_or_else(|| Failure::unknown_topic(name))?.id;
            Ok(admin::elect_leader(
                controller,
                draft,
                PartitionId { topic, index },
                election,
            )?)
        })
    }

    fn fail(request: &ElectLeadersRequest, failure: &Failure) -> ElectLeadersResponse {
        respond(request, |_, _| Err(failure.clone())).with_error_code(failure.code)
    }
}

/// Reports only the partitions that needed an election. Any beyond the limit take another request.
fn elect_all(
    controller: &Controller,
    draft: &mut Draft,
    election: Election,
) -> ElectLeadersResponse {
    let mut response = ElectLeadersResponse::default();
    let mut elected = 0;
    for topic in draft.image().clone().topics() {
        let mut results = Vec::new();
        for (id, _) in topic.iter() {
            if elected == MAX_ITEMS {
                break;
            }
            match admin::elect_leader(controller, draft, id, election) {
                Err(refused) if refused.kind == RefusedKind::ElectionNotNeeded => {}
                outcome => {
                    elected += usize::from(outcome.is_ok());
                    results.push(result(id.index, outcome.map_err(Into::into)));
                }
            }
        }
        let results = topic_results(topic_name(&topic.name), results);
        response.replica_election_results.push(results);
    }
    response
}

fn respond(
    request: &ElectLeadersRequest,
    mut elect: impl FnMut(&str, i32) -> Result<(), Failure>,
) -> ElectLeadersResponse {
    let topics = request.topic_partitions.iter().flatten().map(|asked| {
        let results =
            (asked.partitions.iter()).map(|&index| result(index, elect(&asked.topic, index)));
        topic_results(asked.topic.clone(), results.collect())
    });
    ElectLeadersResponse::default().with_replica_election_results(topics.collect())
}

fn topic_results(name: TopicName, results: Vec<PartitionResult>) -> ReplicaElectionResult {
    (ReplicaElectionResult::default().with_topic(name)).with_partition_result(results)
}

fn result(index: i32, outcome: Result<(), Failure>) -> PartitionResult {
    let (code, message) = Failure::fields(outcome);
    PartitionResult::default()
        .with_partition_id(index)
        .with_error_code(code)
        .with_error_message(message)
}
