//! Changes to groups.
//!
//! Tools reset offsets and remove members with the very requests that consumers send all day. What
//! else a connection has done tells the two apart.

use skidway_protocol::messages::{
    DeleteGroupsRequest, LeaveGroupRequest, OffsetCommitRequest, OffsetDeleteRequest, TopicName,
};

use super::Audited;
use super::changes::{Changes, partition, phrase, short};
use super::outcome::{Answer, Answers};
use crate::api::handler::Call;

/// How the default client id of Java's admin client starts. That client never consumes.
const JAVA_ADMIN: &str = "adminclient-";

impl Audited for OffsetCommitRequest {
    fn is_change(&self, call: &Call) -> bool {
        if self.generation_id_or_member_epoch >= 0 {
            return false;
        }
        let (activity, now) = (&call.client.groups, call.shard.env.host.now());
        let is_routine = activity.is_continued_by(self, now)
            && !call.request.client_id().starts_with(JAVA_ADMIN);
        if is_routine {
            activity.note_commit(self, now);
        }
        !is_routine
    }

    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let results = || response.topics.iter().flat_map(|topic| &topic.partitions);
        // After a failure, the next attempt is still the first.
        if changes.is_answered && results().all(|it| it.error_code == 0) {
            changes.client.groups.note_commit(self, changes.started);
        }
        changes.is_retried = true;
        let mut answers = Answers::from_iter(response.topics.iter().flat_map(|topic| {
            let results = topic.partitions.iter();
            results.map(|it| ((&topic.name, it.partition_index), Answer::bare(it.error_code)))
        }));
        let asked = self.topics.iter();
        let asked = asked.flat_map(|topic| topic.partitions.iter().map(|it| (&topic.name, it)));
        let parts = asked.map(|(topic, it)| {
            let part = partition(topic, it.partition_index, phrase(" to ", it.committed_offset));
            (part, answers.take((topic, it.partition_index)))
        });
        changes.add_parts("set group offsets", &self.group_id, parts);
    }
}

impl Audited for OffsetDeleteRequest {
    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let mut answers = Answers::from_iter(response.topics.iter().flat_map(|topic| {
            let results = topic.partitions.iter();
            results.map(|it| ((&topic.name, it.partition_index), Answer::bare(it.error_code)))
        }));
        let asked = (self.topics.iter())
            .flat_map(|topic| topic.partitions.iter().map(|it| (&topic.name, it.partition_index)));
        let parts = asked.map(|key: (&TopicName, i32)| {
            (partition(key.0, key.1, ""), Answer::bare(response.error_code).or(answers.take(key)))
        });
        changes.add_parts("delete group offsets", &self.group_id, parts);
    }
}

impl Audited for DeleteGroupsRequest {
    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let results = response.results.iter();
        let mut answers =
            Answers::from_iter(results.map(|it| (&it.group_id, Answer::bare(it.error_code))));
        for group in &self.groups_names {
            changes.add_plain("delete group", group, answers.take(group));
        }
    }
}

impl Audited for LeaveGroupRequest {
    /// A member leaves alone, under its member id, on a connection that it has used before.
    fn is_change(&self, call: &Call) -> bool {
        !call.client.groups.is_member()
            || self.members.len() > 1
            || self.members.iter().any(|it| it.member_id.is_empty())
    }

    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        const ACTION: &str = "remove group members";
        changes.is_retried = true;
        let whole = Answer::bare(response.error_code);
        if !self.member_id.is_empty() {
            return changes.add(ACTION, &self.group_id, [short(&self.member_id)], whole);
        }
        let parts = self.members.iter().enumerate().map(|(index, it)| {
            let result = response.members.get(index);
            let answer = result.map_or_else(Answer::missing, |it| Answer::bare(it.error_code));
            (
                short(it.group_instance_id.as_ref().unwrap_or(&it.member_id)),
                whole.clone().or(answer),
            )
        });
        changes.add_parts(ACTION, &self.group_id, parts);
    }
}
