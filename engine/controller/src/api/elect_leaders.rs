//! ElectLeaders.

use std::ops::RangeInclusive;

use skidway_protocol::ResponseError;
use skidway_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use skidway_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};
use skidway_records::PartitionId;

use super::failure::Failure;
use super::fields::topic_name;
use super::request::{AdminRequest, MAX_ITEMS};
use crate::admin::{self, AdminContext, Election};

impl AdminRequest for ElectLeadersRequest {
    const SERVED_VERSIONS: RangeInclusive<i16> = 0..=2;

    fn items(&self) -> usize {
        let topics = self.topic_partitions.iter().flatten();
        topics.map(|topic| topic.partitions.len()).sum()
    }

    fn decide(&self, cx: &mut AdminContext) -> Self::Response {
        let election = match self.election_type {
            0 => Election::Preferred,
            1 => Election::Unclean,
            other => {
                return self.fail(&Failure::invalid(format!("Unknown election type {other}.")));
            }
        };
        if self.topic_partitions.is_none() {
            return elect_all(cx, election);
        }
        respond(self, |name, index| {
            let found = cx.draft.image().topic_named(name);
            let topic = found.ok_or_else(|| Failure::unknown_topic(name))?.id;
            Ok(admin::elect_leader(cx, PartitionId { topic, index }, election)?)
        })
    }

    fn fail(&self, failure: &Failure) -> ElectLeadersResponse {
        respond(self, |_, _| Err(failure.clone())).with_error_code(failure.code)
    }
}

/// Reports only the partitions that needed an election. Any beyond the limit take another request.
fn elect_all(cx: &mut AdminContext, election: Election) -> ElectLeadersResponse {
    let mut response = ElectLeadersResponse::default();
    let mut elected = 0;
    for topic in cx.draft.image().clone().topics() {
        let mut results = Vec::new();
        for (id, _) in topic.iter() {
            if elected == MAX_ITEMS {
                break;
            }
            match admin::elect_leader(cx, id, election) {
                Err(refused) if refused.kind == ResponseError::ElectionNotNeeded => {}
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
            asked.partitions.iter().map(|&index| result(index, elect(&asked.topic, index)));
        topic_results(asked.topic.clone(), results.collect())
    });
    ElectLeadersResponse::default().with_replica_election_results(topics.collect())
}

fn topic_results(name: TopicName, results: Vec<PartitionResult>) -> ReplicaElectionResult {
    ReplicaElectionResult::default().with_topic(name).with_partition_result(results)
}

fn result(index: i32, outcome: Result<(), Failure>) -> PartitionResult {
    let (code, message) = Failure::fields(outcome);
    PartitionResult::default()
        .with_partition_id(index)
        .with_error_code(code)
        .with_error_message(message)
}
