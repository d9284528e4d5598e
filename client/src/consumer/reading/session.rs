//! A fetch session, in which a request lists only the partitions that have changed.

use std::collections::BTreeMap;

use skidway_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use skidway_protocol::messages::{FetchRequest, TopicName};
use skidway_protocol::{TopicRef, Uuid};

use crate::TopicPartition;
use crate::consumer::cursor::Leader;
use crate::types::text;

const SESSIONS_SINCE: i16 = 7;
const LEADER_EPOCHS_SINCE: i16 = 9;

/// One partition of a fetch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) leader: Leader,
    pub(super) offset: i64,
    /// The end offset in the broker's last reply. It is not sent again until it changes.
    pub(super) end: Option<i64>,
}

pub(super) type Entries = BTreeMap<TopicPartition, Entry>;

#[derive(Default)]
pub(super) struct Session {
    /// 0 until the broker assigns one.
    id: i32,
    /// 0 requests a new session, which replaces the one in `id`.
    epoch: i32,
    version: i16,
    /// Every partition of the last request, whether it was listed or implied by the session.
    pub(super) entries: Entries,
    /// Counts full requests. Each starts at another partition, so that a byte limit starves none.
    turn: usize,
}

impl Session {
    /// Starts a request for `wanted`. Call `answered` or `restart` before the next one.
    pub(super) fn request(
        &mut self,
        mut wanted: Entries,
        version: i16,
        limit: i32,
    ) -> FetchRequest {
        let is_recreated = |(partition, new): (&TopicPartition, &Entry)| {
            let old = self.entries.get(partition);
            old.is_some_and(|old| old.leader.topic_id != new.leader.topic_id)
        };
        if version != self.version || wanted.iter().any(is_recreated) {
            self.restart();
            self.version = version;
        }
        let mut earlier = std::mem::take(&mut self.entries);
        if self.epoch == 0 {
            earlier.clear();
        }
        let mut changed = Vec::new();
        for (partition, entry) in &mut wanted {
            let old = earlier.remove(partition);
            entry.end = old.and_then(|old| old.end);
            if old.is_none_or(|old| (old.leader, old.offset) != (entry.leader, entry.offset)) {
                changed.push((partition, &*entry));
            }
        }
        if self.epoch == 0 && !changed.is_empty() {
            let first = self.turn % changed.len();
            changed.rotate_left(first);
            self.turn += 1;
        }

        let mut request = FetchRequest::default();
        for entries in changed.chunk_by(|a, b| a.0.topic == b.0.topic) {
            let (name, id) = self.name(entries[0]);
            let partitions = entries.iter().map(|(partition, entry)| {
                let epoch = (version >= LEADER_EPOCHS_SINCE).then_some(entry.leader.epoch);
                FetchPartition::default()
                    .with_partition(partition.partition())
                    .with_current_leader_epoch(epoch.unwrap_or(-1))
                    .with_fetch_offset(entry.offset)
                    .with_partition_max_bytes(limit)
            });
            let topic = FetchTopic::default().with_topic(name).with_topic_id(id);
            request.topics.push(topic.with_partitions(partitions.collect()));
        }
        for entries in Vec::from_iter(&earlier).chunk_by(|a, b| a.0.topic == b.0.topic) {
            let (name, id) = self.name(entries[0]);
            let indexes = entries.iter().map(|(partition, _)| partition.partition());
            let topic = ForgottenTopic::default().with_topic(name).with_topic_id(id);
            request.forgotten_topics_data.push(topic.with_partitions(indexes.collect()));
        }
        if version >= SESSIONS_SINCE {
            (request.session_id, request.session_epoch) = (self.id, self.epoch);
        }
        self.entries = wanted;
        request
    }

    /// Whether the last request named topics by id.
    pub(super) fn uses_ids(&self) -> bool {
        self.version >= TopicRef::IDS_SINCE
    }

    fn name(&self, (partition, entry): (&TopicPartition, &Entry)) -> (TopicName, Uuid) {
        if self.uses_ids() {
            (TopicName::default(), entry.leader.topic_id)
        } else {
            (TopicName(text(partition.topic())), Uuid::nil())
        }
    }

    pub(super) fn is_incremental(&self) -> bool {
        self.epoch != 0
    }

    /// The request succeeded, and the reply names this session, or 0 for none.
    pub(super) fn answered(&mut self, id: i32) {
        self.epoch = match id {
            0 => 0,
            _ => self.epoch.checked_add(1).unwrap_or(1),
        };
        self.id = id;
    }

    /// The broker may have missed the request, so the next one lists every partition.
    pub(super) fn restart(&mut self) {
        self.epoch = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::Route;

    fn wanted(offsets: &[(i32, i64)]) -> Entries {
        let leader = Leader { route: Route::general(1), epoch: 0, topic_id: Uuid::from_u128(1) };
        let entry = |offset| Entry { leader, offset, end: None };
        offsets.iter().map(|&(index, at)| (TopicPartition::new("t", index), entry(at))).collect()
    }

    fn named(request: &FetchRequest) -> Vec<i32> {
        let partitions = request.topics.iter().flat_map(|topic| &topic.partitions);
        partitions.map(|it| it.partition).collect()
    }

    #[test]
    fn a_session_names_only_what_changed_until_a_request_fails() {
        let mut session = Session::default();
        let request = session.request(wanted(&[(0, 5), (1, 5), (2, 5)]), 17, 1);
        assert_eq!((request.session_epoch, named(&request)), (0, vec![0, 1, 2]));
        session.answered(77);

        let request = session.request(wanted(&[(0, 5), (1, 9), (3, 0)]), 17, 1);
        assert_eq!((request.session_id, request.session_epoch), (77, 1));
        assert_eq!(named(&request), [1, 3]);
        assert_eq!(request.forgotten_topics_data[0].partitions, [2]);
        session.restart();

        let request = session.request(wanted(&[(0, 5), (1, 9)]), 17, 1);
        assert_eq!((request.session_id, request.session_epoch), (77, 0));
        assert_eq!(named(&request).len(), 2);
        assert!(request.forgotten_topics_data.is_empty());
    }

    #[test]
    fn without_a_session_each_partition_has_its_turn_to_be_first() {
        let mut session = Session::default();
        for first in [0, 1, 2, 0] {
            let request = session.request(wanted(&[(0, 0), (1, 0), (2, 0)]), 12, 1);
            assert_eq!((named(&request)[0], named(&request).len()), (first, 3));
            session.answered(0);
        }
    }
}
