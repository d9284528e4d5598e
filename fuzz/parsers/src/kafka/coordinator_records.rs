//! An input is records, each a byte of kind, a byte of key length, a key and a value.

use std::time::Duration;

use skidway_coordinator::consumer::Assignor;
use skidway_coordinator::{Config, Context, Loader, Text, Topic, Topics, transaction};
use skidway_host::{Budget, Instant};
use skidway_protocol::Uuid;
use skidway_records::{Batches, CheckedBatch, Codecs, Outcome, ProducerId, Timestamp, TopicId};

use super::conversations::CONVERSATIONS;
use super::sample::NAME;
use super::session::Session;
use crate::parts;

const GROUP: u8 = 0;
const PENDING: u8 = 1;
const MARKER: u8 = 2;
const TRANSACTION: u8 = 3;

const MINUTE: Duration = Duration::from_secs(60);

/// What a broker wrote in each conversation.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for converse in CONVERSATIONS {
        let mut session = Session::start();
        converse(&mut session);
        session.stop();
        let disk = session.machine.disk();
        for (path, _) in disk.files() {
            let name = path.to_string_lossy();
            let kind = match name.ends_with(".log") {
                true if name.contains("__consumer_offsets") => GROUP,
                true if name.contains("__transaction_state") => TRANSACTION,
                _ => continue,
            };
            let batches = Batches::new(disk.read(&path).unwrap().into()).map(Result::unwrap);
            let records = Vec::from_iter(batches.flat_map(|batch| as_parts(kind, &batch)));
            seeds.extend((1..=records.len()).map(|count| parts::join(&records[..count])));
        }
    }
    seeds
}

fn as_parts(topic: u8, batch: &CheckedBatch) -> Vec<Vec<u8>> {
    let kind = match batch.header() {
        header if header.is_control() => MARKER,
        header if header.is_transactional() => PENDING,
        _ => topic,
    };
    let codecs = &mut Codecs::default();
    let records = batch.records(codecs).unwrap().map(Result::unwrap);
    let parts = records.map(|record| {
        let (key, value) = (record.key.unwrap(), record.value.unwrap_or_default());
        [&[kind, key.len() as u8], key, value].concat()
    });
    parts.collect()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let (mut groups, mut transactions) = (Loader::default(), transaction::Loader::default());
    let loads = |part: &[u8]| {
        let (&[kind, length], rest) = part.split_first_chunk()?;
        let (key, value) = rest.split_at_checked(length.into())?;
        let (value, producer) = (Some(value).filter(|it| !it.is_empty()), ProducerId(1));
        match kind % 4 {
            GROUP => groups.replay(key, value, Timestamp(0)).ok(),
            PENDING => groups.replay_pending(producer, key, value).ok(),
            TRANSACTION => transactions.replay(key, value).ok(),
            _ => {
                let outcomes = [Outcome::Commit, Outcome::Abort];
                groups.replay_marker(producer, outcomes[usize::from(kind / 4 % 2)]);
                Some(())
            }
        }
    };
    let refused = parts::split(input).map(loads).filter(Option::is_none).count();
    run_groups(groups);
    run_transactions(transactions);
    refused == 0
}

struct OneTopic;

impl Topics for OneTopic {
    fn named(&self, name: &str) -> Option<Topic> {
        let id = TopicId(Uuid::from_u128(1));
        (name == NAME).then(|| Topic { id, name: NAME.into(), partitions: 2 })
    }

    fn names(&self) -> Vec<Text> {
        vec![NAME.into()]
    }
}

fn after(days: u32) -> Context<'static> {
    let time = MINUTE * 60 * 24 * days;
    Context {
        now: Instant::default() + time,
        wall: Timestamp(2_000_000_000_000 + time.as_millis() as i64),
        topics: &OneTopic,
    }
}

/// What was loaded can be described and can expire, and what that writes can be loaded.
fn run_groups(loader: Loader) {
    let config = Config {
        classic_session_timeouts: Duration::ZERO..=MINUTE,
        initial_rebalance_delay: Duration::ZERO,
        classic_max_size: 10,
        consumer_session_timeout: MINUTE,
        consumer_heartbeat_interval: MINUTE / 10,
        consumer_max_size: 10,
        assignors: Vec::from_iter(["uniform", "range"].into_iter().flat_map(Assignor::named)),
        offset_metadata_max_bytes: 100,
        offsets_retention: MINUTE,
        retention_check_interval: MINUTE,
    };
    let mut groups = loader.finish(after(0), config, Budget::new(1 << 20), 1);
    assert!(groups.list().all(|it| groups.describe(&it.id).is_some()));
    (1..4).for_each(|days| groups.on_deadline(after(days)));
    let mut next = Loader::default();
    reload(&groups.take_batches().1, |key, value| {
        next.replay(key, value, Timestamp(0)).unwrap();
    });
}

fn run_transactions(loader: transaction::Loader) {
    let config = transaction::Config {
        max_timeout: MINUTE,
        id_expiration: MINUTE,
        expiration_check_interval: MINUTE,
    };
    let mut ids = loader.finish(after(0), config, Budget::new(1 << 20));
    for days in 1..4 {
        ids.on_deadline(after(days));
        let ((round, batches), mut next) = (ids.take_batches(), transaction::Loader::default());
        reload(&batches, |key, value| next.replay(key, value).unwrap());
        ids.on_committed(round);
        while let Some(decision) = ids.next_decision() {
            ids.on_markers_written(after(days), &decision.id);
        }
    }
}

fn reload(batches: &[CheckedBatch], mut load: impl FnMut(&[u8], Option<&[u8]>)) {
    let codecs = &mut Codecs::default();
    for batch in batches {
        let records = batch.records(codecs).unwrap().map(Result::unwrap);
        records.for_each(|record| load(record.key.unwrap(), record.value));
    }
}
