//! Changes to replicas, leaders, brokers, voters and the cluster's version.

use std::fmt::Write;

use skidway_protocol::ResponseError;
use skidway_protocol::messages::{
    AddRaftVoterRequest, AlterPartitionReassignmentsRequest, AlterReplicaLogDirsRequest, BrokerId,
    ElectLeadersRequest, RemoveRaftVoterRequest, UnregisterBrokerRequest, UpdateFeaturesRequest,
};
use skidway_security::acl::Operation;

use super::Audited;
use super::changes::{Changes, partition, phrase, short};
use super::outcome::{Answer, Answers};
use crate::api::access::{Authorizer, Resource};
use crate::api::handler::Call;

/// Where a partition is to move.
fn destination(replicas: Option<&[BrokerId]>) -> String {
    let Some(replicas) = replicas else {
        return " cancelled".into();
    };
    let mut text = String::from(" to");
    for broker in replicas {
        let _ = write!(text, " {}", broker.0);
    }
    short(&text).to_string()
}

impl Audited for AlterPartitionReassignmentsRequest {
    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let mut answers = Answers::from_iter(response.responses.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| {
                ((&topic.name, it.partition_index), Answer::new(it.error_code, &it.error_message))
            })
        }));
        for topic in &self.topics {
            let parts = topic.partitions.iter().map(|it| {
                let (index, destination) =
                    (it.partition_index, destination(it.replicas.as_deref()));
                (partition(&topic.name, index, destination), answers.take((&topic.name, index)))
            });
            changes.add_parts("reassign partitions", &topic.name, parts);
        }
    }
}

impl Audited for AlterReplicaLogDirsRequest {
    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let mut answers = Answers::from_iter(response.results.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions
                .map(|it| ((&topic.topic_name, it.partition_index), Answer::bare(it.error_code)))
        }));
        for dir in &self.dirs {
            let destination = format!(" to {}", short(&dir.path));
            for topic in &dir.topics {
                let parts = topic.partitions.iter().map(|&index| {
                    (
                        partition(&topic.name, index, &destination),
                        answers.take((&topic.name, index)),
                    )
                });
                changes.add_parts("move replicas between disks", &topic.name, parts);
            }
        }
    }
}

impl Audited for ElectLeadersRequest {
    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let action = if self.election_type == 1 {
            "elect unclean leaders"
        } else {
            "elect preferred leaders"
        };
        // A request for all partitions names none, so the reply says which they were.
        let results = &response.replica_election_results;
        for topic in results {
            let parts = topic.partition_result.iter().map(|it| {
                let answer = Answer::new(it.error_code, &it.error_message);
                (partition(&topic.topic, it.partition_id, ""), answer)
            });
            changes.add_parts(action, &topic.topic, parts);
        }
        if results.iter().all(|it| it.partition_result.is_empty()) {
            // Version 0 has no code for the whole request, but a success lists every topic.
            let access = Authorizer::of(&changes.shard, &changes.client);
            let answer = match response.error_code {
                0 if access.is_some_and(|it| !it.allows(Operation::Alter, Resource::Cluster)) => {
                    Answer::bare(ResponseError::ClusterAuthorizationFailed.code())
                }
                0 if results.is_empty() && changes.before.topics().next().is_some() => {
                    Answer::missing()
                }
                code => Answer::bare(code),
            };
            let Some(topics) = &self.topic_partitions else {
                return changes.add_plain(action, "all partitions", answer);
            };
            for it in topics {
                let parts = it.partitions.iter().map(|&index| partition(&it.topic, index, ""));
                changes.add_parts(action, &it.topic, parts.map(|part| (part, answer.clone())));
            }
        }
    }
}

impl Audited for UnregisterBrokerRequest {
    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let answer = Answer::new(response.error_code, &response.error_message);
        changes.add_plain("unregister broker", &format!("broker {}", self.broker_id.0), answer);
    }
}

impl Audited for AddRaftVoterRequest {
    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let answer = Answer::new(response.error_code, &response.error_message);
        changes.add_plain("add voter", &format!("node {}", self.voter_id), answer);
    }
}

impl Audited for RemoveRaftVoterRequest {
    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let answer = Answer::new(response.error_code, &response.error_message);
        changes.add_plain("remove voter", &format!("node {}", self.voter_id), answer);
    }
}

impl Audited for UpdateFeaturesRequest {
    fn is_change(&self, _: &Call) -> bool {
        !self.validate_only
    }

    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        for update in &self.feature_updates {
            let answer = Answer::new(response.error_code, &response.error_message);
            let level = [phrase("level=", update.max_version_level)];
            changes.add("update feature", &update.feature, level, answer);
        }
    }
}
