//! The names whose explicit creation was refused, which must not be auto-created in its place.
//!
//! MirrorMaker produces to a topic whether or not it could create it. Auto-created, that topic
//! would have the default retention, and lose the history that is being copied into it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::Controller;
use crate::admin::check_topic_name;
use crate::{Draft, FormatVersion, Image, MetadataRecord, Topic};

/// A refusal lapses once no client has wanted the name for this long. MirrorMaker asks for a topic
/// several times a second while it has records for it, and else tries to create it every 10 minutes.
const LAPSE: Duration = Duration::from_secs(3600);

/// About 40,000 usual names and causes. Beyond it, those wanted longest ago are forgotten.
const MAX_BYTES: usize = 8 << 20;
const ENTRY_BYTES: usize = 64;
const MAX_CAUSE_BYTES: usize = 256;

/// The active controller's list. From version 2 the metadata has a copy, for its successors.
#[derive(Debug, Default)]
pub(super) struct RefusedTopics {
    by_name: BTreeMap<Arc<str>, Entry>,
    by_last_use: BTreeSet<(Duration, Arc<str>)>,
    bytes: usize,
}

#[derive(Debug)]
struct Entry {
    cause: Arc<str>,
    last_use: Duration,
    is_logged: bool,
}

impl RefusedTopics {
    /// A new controller doesn't know when a name was last wanted, so each starts its time anew.
    pub(super) fn load(image: &Image, now: Duration) -> Self {
        let mut all = Self::default();
        for (name, cause) in image.refused_topics() {
            let entry = Entry {
                cause: Arc::clone(cause),
                last_use: now,
                is_logged: false,
            };
            all.insert(Arc::clone(name), entry);
        }
        all
    }

    fn insert(&mut self, name: Arc<str>, entry: Entry) {
        self.bytes += ENTRY_BYTES + name.len() + entry.cause.len();
        self.by_last_use.insert((entry.last_use, Arc::clone(&name)));
        self.by_name.insert(name, entry);
    }

    fn remove(&mut self, name: &str) -> Option<Entry> {
        let (name, entry) = self.by_name.remove_entry(name)?;
        self.bytes -= ENTRY_BYTES + name.len() + entry.cause.len();
        self.by_last_use.remove(&(entry.last_use, name));
        Some(entry)
    }

    fn keep(&mut self, draft: &mut Draft, name: &str, entry: Entry) {
        record(draft, name, Some(&entry.cause));
        self.insert(name.into(), entry);
        while self.bytes > MAX_BYTES
            && let Some((_, oldest)) = self.by_last_use.first().cloned()
        {
            self.remove(&oldest);
            record(draft, &oldest, None);
        }
    }
}

/// Brings the metadata's copy of one name up to date.
fn record(draft: &mut Draft, name: &str, cause: Option<&Arc<str>>) {
    let image = draft.image();
    if image.format() >= FormatVersion::V2 && image.topic_refusal(name) != cause {
        let (name, cause) = (name.into(), cause.cloned());
        draft.push(MetadataRecord::TopicRefusalSet { name, cause });
    }
}

impl Controller {
    /// Takes note of how a client's own request to create `name` has ended: `draft` has the topic,
    /// or else it was refused for `cause`. Not for a request that only validates.
    pub fn note_explicit_creation(&mut self, draft: &mut Draft, name: &str, cause: &str) {
        let earlier = self.refused_topics.remove(name);
        // No client may keep the coordinators from getting their topics.
        let is_auto_creatable = check_topic_name(name).is_ok() && !Topic::is_internal_name(name);
        if !is_auto_creatable || draft.image().topic_named(name).is_some() {
            return record(draft, name, None);
        }
        let cause = &cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)];
        let entry = Entry {
            is_logged: earlier.is_some_and(|it| it.is_logged && *it.cause == *cause),
            cause: cause.into(),
            last_use: self.sessions.awake(),
        };
        self.refused_topics.keep(draft, name, entry);
    }

    /// Whether `name` may be created because a client asked for its metadata. Asking renews a
    /// refusal, so a client can't outwait one.
    pub fn may_auto_create(&mut self, draft: &mut Draft, name: &str) -> bool {
        let now = self.sessions.awake();
        let entry = self.refused_topics.remove(name);
        let Some(mut entry) = entry.filter(|it| now - it.last_use < LAPSE) else {
            record(draft, name, None);
            return true;
        };
        if !entry.is_logged {
            tracing::warn!(
                cause = ?entry.cause,
                "topic {name} is not auto-created, because a request to create it was refused; \
                 its clients wait until it is created explicitly"
            );
        }
        (entry.last_use, entry.is_logged) = (now, true);
        self.refused_topics.keep(draft, name, entry);
        false
    }
}
