//! Fetch sessions, by which a consumer names, and hears of, only the partitions that changed.
//!
//! A session belongs to its connection, so it needs no eviction and costs nothing once the client
//! is gone. A client that reconnects is told that it wasn't found, and starts another.

use std::collections::{BTreeMap, BTreeSet};

use skidway_protocol::messages::{FetchRequest, TopicName};
use skidway_protocol::{ResponseError, StrBytes, TopicRef, Uuid, fetch};
use skidway_records::{LeaderEpoch, Offset};
use skidway_replica::PartitionRead;

use crate::api::handler::Call;
use crate::client::Client;
use crate::client::fetch_session::{CachedPartition, FetchSession};
use crate::shard::Shard;

/// The session epoch that opens a session.
const OPENING: i32 = 0;

/// The session epoch of a fetch that wants none.
const SESSIONLESS: i32 = -1;

/// The partitions to read for one request, and the session that they will be kept in.
pub(super) struct FetchContext {
    entries: Vec<CachedPartition>,
    incremental: bool,
    session: Option<FetchSession>,
    /// The memory of the entries.
    size: usize,
}

impl FetchContext {
    pub(super) fn new(call: &Call, request: &FetchRequest) -> Result<Self, ResponseError> {
        let (id, epoch) = (request.session_id, request.session_epoch);
        let incremental = epoch != OPENING && epoch != SESSIONLESS;
        let mut kept = call.client.fetch_session.borrow_mut();
        let mut entries = Vec::new();
        if incremental {
            let session = kept.as_mut().filter(|session| session.id == id);
            let session = session.ok_or(ResponseError::FetchSessionIdNotFound)?;
            if session.next_epoch != epoch {
                return Err(ResponseError::InvalidFetchSessionEpoch);
            }
            let by_id = |entry: &CachedPartition| matches!(entry.topic, TopicRef::Id(_));
            let wants_ids = call.version >= TopicRef::IDS_SINCE;
            if session.entries.first().is_some_and(|e| by_id(e) != wants_ids) {
                return Err(ResponseError::FetchSessionTopicIdError);
            }
            entries = std::mem::take(&mut session.entries);
        }
        let earlier = kept.take_if(|session| session.id == id || epoch == OPENING);
        revise(&mut entries, request, call.version, incremental);
        entries.shrink_to_fit();

        let size = entries.iter().map(CachedPartition::size).sum();
        let session = match earlier.filter(|_| incremental) {
            // It keeps its slot, which any shard could take if it were given up for a moment.
            Some(session) => {
                let session = session.resize(&call.shard, size);
                Some(session.ok_or(ResponseError::FetchSessionIdNotFound)?)
            }
            None if epoch == OPENING => FetchSession::open(&call.shard, size),
            None => None,
        };
        let next_epoch = epoch.checked_add(1).unwrap_or(1);
        let session = session.map(|session| FetchSession { next_epoch, ..session });
        Ok(Self { entries, incremental, session, size })
    }

    /// The memory of its entries, unless a session is charged for that.
    pub(super) fn size_outside_session(&self) -> usize {
        if self.session.is_some() { 0 } else { self.size }
    }

    pub(super) fn entries(&self) -> &[CachedPartition] {
        &self.entries
    }

    /// Of the answers to its entries, those that the client needs to hear.
    pub(super) fn conclude(
        &mut self,
        answers: Vec<fetch::Partition>,
    ) -> Vec<(TopicRef, fetch::Partition)> {
        let (mut news, mut served) = (Vec::new(), Vec::new());
        let entries = std::mem::replace(&mut self.entries, Vec::with_capacity(answers.len()));
        for (mut entry, answer) in entries.into_iter().zip(answers) {
            let state = [answer.high_watermark, answer.last_stable_offset, answer.log_start_offset];
            let (ordinary, has_records) = (answer.is_ordinary(), !answer.records.is_empty());
            let unchanged = ordinary && !has_records && entry.told == Some(state);
            entry.told = ordinary.then_some(state);
            if !(self.incremental && unchanged) {
                news.push((entry.topic.clone(), answer));
            }
            // Those that had records go last, so that a byte limit starves no partition.
            if has_records { served.push(entry) } else { self.entries.push(entry) }
        }
        self.entries.append(&mut served);
        news
    }

    /// Leaves the session with its connection, and returns its id, or 0 if there is none.
    pub(super) fn keep(self, client: &Client) -> i32 {
        let Some(session) = self.session.filter(|_| !self.entries.is_empty()) else {
            return 0;
        };
        let (id, entries) = (session.id, self.entries);
        let session = FetchSession { entries, ..session };
        client.fetch_session.replace(Some(session));
        id
    }
}

impl FetchSession {
    /// A session whose entries take `size` bytes, if the node has a slot and that memory.
    fn open(shard: &Shard, size: usize) -> Option<Self> {
        let fits = shard.session_slots.available() > 0 && shard.session_memory.available() >= size;
        fits.then(|| Self {
            id: ((shard.env.host.system.random() >> 33) as i32).max(1),
            next_epoch: OPENING,
            entries: Vec::new(),
            _slot: shard.session_slots.charge(1),
            memory: (size, shard.session_memory.charge(size)),
        })
    }

    /// The session, charged for `size` bytes, unless there is no memory for it to grow to that.
    fn resize(mut self, shard: &Shard, size: usize) -> Option<Self> {
        if size.saturating_sub(self.memory.0) > shard.session_memory.available() {
            return None;
        }
        if size != self.memory.0 {
            self.memory = (size, shard.session_memory.charge(size));
        }
        Some(self)
    }
}

impl CachedPartition {
    fn size(&self) -> usize {
        match &self.topic {
            TopicRef::Name(name) => size_of::<Self>() + name.len(),
            TopicRef::Id(_) => size_of::<Self>(),
        }
    }
}

/// Adds, updates and forgets what the request names.
fn revise(
    entries: &mut Vec<CachedPartition>,
    request: &FetchRequest,
    version: i16,
    incremental: bool,
) {
    // A name is copied, or the session would keep the request's whole buffer.
    let topic_ref = |name: &TopicName, id: Uuid| {
        if version >= TopicRef::IDS_SINCE {
            TopicRef::Id(id)
        } else {
            TopicRef::Name(StrBytes::from_string(name.to_string()))
        }
    };
    let mut named = Vec::new();
    for topic in &request.topics {
        let reference = topic_ref(&topic.topic, topic.topic_id);
        named.extend(topic.partitions.iter().map(|partition| CachedPartition {
            topic: reference.clone(),
            index: partition.partition,
            wanted: PartitionRead {
                offset: Offset(partition.fetch_offset),
                max_bytes: partition.partition_max_bytes.try_into().unwrap_or(0),
                current_epoch: LeaderEpoch::from_wire(partition.current_leader_epoch),
                last_fetched_epoch: LeaderEpoch::from_wire(partition.last_fetched_epoch),
            },
            told: None,
        }));
    }
    // A partition that is named twice keeps its first place and its last offset and limits.
    let key = |entry: &CachedPartition| (entry.index, entry.topic.clone());
    let mut limits: BTreeMap<_, _> = named.iter().map(|e| (key(e), e.wanted)).collect();
    for entry in entries.iter_mut() {
        if limits.is_empty() {
            break;
        }
        entry.wanted = limits.remove(&key(entry)).unwrap_or(entry.wanted);
    }
    for entry in named {
        entries
            .extend(limits.remove(&key(&entry)).map(|wanted| CachedPartition { wanted, ..entry }));
    }

    let mut forgotten = BTreeSet::new();
    for topic in request.forgotten_topics_data.iter().filter(|_| incremental) {
        let reference = topic_ref(&topic.topic, topic.topic_id);
        forgotten.extend(topic.partitions.iter().map(|&i| (i, reference.clone())));
    }
    if !forgotten.is_empty() {
        entries.retain(|entry| !forgotten.contains(&key(entry)));
    }
}
