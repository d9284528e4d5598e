//! The names whose explicit creation was refused, which must not be auto-created in its place.
//!
//! MirrorMaker produces to a topic whether or not it could create it. Auto-created, that topic
//! would have the default retention, and lose the history that is being copied into it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use skidway_metadata::{FormatVersion, Image, MetadataDraft, MetadataRecord, Topic};

use super::Controller;
use crate::admin::check_topic_name;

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
            let entry = Entry { cause: Arc::clone(cause), last_use: now, is_logged: false };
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

    fn keep(&mut self, draft: &mut MetadataDraft, name: &str, entry: Entry) {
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
fn record(draft: &mut MetadataDraft, name: &str, cause: Option<&Arc<str>>) {
    let image = draft.image();
    if image.format() >= FormatVersion::V2 && image.topic_refusal(name) != cause {
        draft.push(MetadataRecord::TopicRefusalSet { name: name.into(), cause: cause.cloned() });
    }
}

impl Controller {
    /// Takes note of how a client's own request to create `name` has ended: `draft` has the topic,
    /// or else it was refused for `cause`. Not for a request that only validates.
    pub fn note_explicit_creation(&mut self, draft: &mut MetadataDraft, name: &str, cause: &str) {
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
    pub fn may_auto_create(&mut self, draft: &mut MetadataDraft, name: &str) -> bool {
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

#[cfg(test)]
mod tests {
    use skidway_host::Instant;
    use skidway_records::TopicId;
    use skidway_settings::Settings;

    use super::*;
    use skidway_metadata::ClusterId;

    /// An active controller whose clock may jump by a quarter of a day.
    fn activate(draft: &mut MetadataDraft) -> Controller {
        let settings = Settings::from_pairs([("broker.session.timeout.ms", "86400000")]).unwrap();
        let mut controller = Controller::new(settings, 7, Instant::default());
        controller.activate(draft, Instant::default(), ClusterId(uuid::Uuid::max()));
        controller
    }

    fn cluster_at(version: FormatVersion) -> (Controller, MetadataDraft) {
        let mut image = Image::default();
        image.apply(&MetadataRecord::ClusterSet(ClusterId(uuid::Uuid::max())));
        image.apply(&MetadataRecord::FormatSet(version));
        let mut draft = MetadataDraft::new(&image);
        (activate(&mut draft), draft)
    }

    #[test]
    fn a_refusal_lapses_only_once_nobody_wants_the_name() {
        let (mut controller, mut draft) = cluster_at(FormatVersion::V2);
        controller.note_explicit_creation(&mut draft, "ledger", "no");
        let mut now = Instant::default();
        for _ in 0..10 {
            now += LAPSE / 2;
            controller.idle(now);
            assert!(!controller.may_auto_create(&mut draft, "ledger"));
        }
        assert!(controller.may_auto_create(&mut draft, "other"));
        controller.idle(now + LAPSE);
        assert!(controller.may_auto_create(&mut draft, "ledger"));
        let (image, records) = draft.finish();
        assert_eq!((image.refused_topics().count(), records.len()), (0, 2));
    }

    #[test]
    fn a_successor_finds_it_in_a_snapshot() {
        let (mut controller, mut draft) = cluster_at(FormatVersion::V2);
        controller.note_explicit_creation(&mut draft, "ledger", "no");
        let mut draft = MetadataDraft::new(&Image::decode(&draft.image().encode()).unwrap());
        assert!(!activate(&mut draft).may_auto_create(&mut draft, "ledger"));
    }

    #[test]
    fn version_1_gets_no_record_but_the_active_controller_remembers() {
        let (mut controller, mut draft) = cluster_at(FormatVersion::V1);
        controller.note_explicit_creation(&mut draft, "ledger", "no");
        assert!(!controller.may_auto_create(&mut draft, "ledger"));
        assert_eq!(draft.finish().1, []);
    }

    #[test]
    fn a_topic_that_exists_or_is_the_brokers_own_is_never_listed() {
        let (mut controller, mut draft) = cluster_at(FormatVersion::V2);
        controller.note_explicit_creation(&mut draft, "ledger", "no");
        let (id, name) = (TopicId(uuid::Uuid::max()), "ledger".into());
        draft.push(MetadataRecord::TopicCreated { id, name });
        for name in ["ledger", "__consumer_offsets", "no/name"] {
            controller.note_explicit_creation(&mut draft, name, "no");
        }
        assert_eq!(draft.image().refused_topics().count(), 0);
        assert_eq!(controller.refused_topics.bytes, 0);
    }

    #[test]
    fn a_flood_of_refusals_is_bounded_and_spares_a_name_that_is_still_wanted() {
        let (mut controller, mut draft) = cluster_at(FormatVersion::V2);
        controller.note_explicit_creation(&mut draft, "ledger", "no");
        let cause = "é".repeat(1000);
        for index in 0..20_000 {
            controller.idle(Instant::from_nanos(index));
            controller.note_explicit_creation(&mut draft, &format!("{index:0>249}"), &cause);
            if index % 1000 == 0 {
                assert!(!controller.may_auto_create(&mut draft, "ledger"));
            }
        }
        let kept = draft.image().refused_topics().count();
        assert_eq!(kept, controller.refused_topics.by_name.len());
        assert!(kept * (249 + MAX_CAUSE_BYTES) <= MAX_BYTES, "{kept}");
    }
}
