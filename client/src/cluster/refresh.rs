//! Keeping the metadata of the watched topics fresh, one request at a time. Only a Skidway broker
//! knows which of its shards owns each partition, so each leader is asked about its own.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::join_all;
use skidway_protocol::messages::metadata_request::MetadataRequestTopic;
use skidway_protocol::messages::{MetadataRequest, MetadataResponse};
use skidway_protocol::shards;

use super::{CoordinatorKey, Metadata, Topic};
use crate::client::Client;
use crate::network::{Connection, Route};
use crate::sync::{Waiters, lock};
use crate::time::Instant;
use crate::types::text;
use crate::{Error, ErrorKind, Result};

/// Any shard can serve any partition, so a slow leader may delay the metadata only this long.
const SHARDS_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Cluster {
    metadata: Arc<Metadata>,
    watched: BTreeSet<Arc<str>>,
    need: RefreshNeed,
    /// How many refreshes have begun. Each gives its number to the metadata when it ends.
    begun: u64,
    refresher: Waiters,
    readers: Waiters,
    /// The brokers whose shard assignments must be fetched again.
    misplaced: BTreeSet<i32>,
    pub(super) coordinators: BTreeMap<CoordinatorKey, i32>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum RefreshNeed {
    #[default]
    None,
    /// After the pause that follows every refresh.
    Soon,
    Now,
}

impl Cluster {
    pub(crate) fn close(&mut self) {
        self.readers.wake();
    }

    fn raise(&mut self, need: RefreshNeed) {
        if need > self.need {
            self.need = need;
            self.refresher.wake();
        }
    }
}

impl Client {
    pub(crate) fn metadata(&self) -> Arc<Metadata> {
        lock(&self.0.cluster).metadata.clone()
    }

    /// Includes `topic` in the metadata from now on.
    pub(crate) fn watch(&self, topic: &str) {
        let mut cluster = lock(&self.0.cluster);
        if !cluster.watched.contains(topic) {
            cluster.watched.insert(topic.into());
            cluster.raise(RefreshNeed::Now);
        }
    }

    pub(crate) fn unwatch(&self, topic: &str) {
        lock(&self.0.cluster).watched.remove(topic);
    }

    /// Requests a refresh. It is safe to call after every failure.
    pub(crate) fn refresh(&self) {
        lock(&self.0.cluster).raise(RefreshNeed::Soon);
    }

    /// A request to `node` reached the wrong shard, so that broker's shards must be fetched again.
    pub(crate) fn misplaced(&self, node: i32) {
        lock(&self.0.cluster).misplaced.insert(node);
        self.refresh();
    }

    /// Ready when the metadata's version is past `seen`. Never ready once the client has stopped.
    pub(crate) fn poll_metadata(&self, cx: &Context<'_>, seen: u64) -> Poll<Arc<Metadata>> {
        let mut cluster = lock(&self.0.cluster);
        if cluster.metadata.version > seen {
            return Poll::Ready(cluster.metadata.clone());
        }
        cluster.readers.add(cx);
        Poll::Pending
    }

    /// Waits for a refresh that begins after this call.
    pub(crate) async fn refreshed(&self) -> Result<Arc<Metadata>> {
        let begun = {
            let mut cluster = lock(&self.0.cluster);
            cluster.raise(RefreshNeed::Soon);
            cluster.begun
        };
        let metadata = poll_fn(|cx| match self.poll_metadata(cx, begun) {
            Poll::Pending if self.is_stopped() => Poll::Ready(Err(Error::closed())),
            newer => newer.map(Ok),
        });
        let metadata = metadata.await?;
        metadata.failure.clone().map_or(Ok(metadata), Err)
    }

    /// Watches a topic, and returns it from the cache or after one refresh.
    pub(crate) async fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        let find = |metadata: Arc<Metadata>| match metadata.topics.get(name) {
            Some(topic) => topic.error.clone().map_or_else(|| Ok(topic.clone()), Err),
            None => Err(Error::new(ErrorKind::TimedOut, "the topic is not watched")),
        };
        self.watch(name);
        match find(self.metadata()) {
            Ok(topic) => Ok(topic),
            Err(_) => find(self.refreshed().await?),
        }
    }
}

/// The task that refreshes the metadata.
pub(crate) async fn refresh_metadata(client: Client) {
    let (mut earliest, mut latest) = (Instant::default(), Instant::NEVER);
    let mut failures = 0_u32;
    while !client.is_stopped() {
        let mut timer = client.sleep_until(latest);
        let due = poll_fn(|cx| {
            let mut cluster = lock(&client.0.cluster);
            cluster.refresher.add(cx);
            timer.reset(match cluster.need {
                RefreshNeed::None => latest,
                RefreshNeed::Soon => earliest,
                RefreshNeed::Now => Instant::default(),
            });
            Pin::new(&mut timer).poll(cx).map(|()| {
                cluster.need = RefreshNeed::None;
                cluster.begun += 1;
                Vec::from_iter(cluster.watched.iter().cloned())
            })
        });
        let topics = due.await;
        let (metadata, complete) = fetch(&client, &topics).await.unwrap_or_else(|failure| {
            let mut unchanged = Metadata::clone(&client.metadata());
            unchanged.failure = Some(failure);
            (unchanged, false)
        });
        failures = match metadata.failure {
            Some(_) => failures.saturating_add(1),
            None => 0,
        };
        earliest = client.now() + client.backoff(failures);
        latest = match failures {
            _ if topics.is_empty() => Instant::NEVER,
            0 if complete => client.now() + client.settings().metadata_max_age,
            0 => client.now() + client.backoff(u32::MAX),
            _ => earliest,
        };
        let mut cluster = lock(&client.0.cluster);
        let version = cluster.begun;
        cluster.metadata = Arc::new(Metadata { version, ..metadata });
        cluster.readers.wake();
    }
}

/// Also returns whether every broker that was asked about its shards answered.
async fn fetch(client: &Client, topics: &[Arc<str>]) -> Result<(Metadata, bool)> {
    let connection = client.random_connection().await?;
    let auto_create = client.settings().auto_create_topics;
    let response = ask(client, &connection, topics, auto_create).await?;
    let mut metadata = client.metadata().updated(topics, &response);
    if metadata.brokers.is_empty() {
        let message = format_args!("{connection} lists no broker; it may be starting");
        return Err(Error::new(ErrorKind::Unreachable, message));
    }
    for (&node, address) in &metadata.brokers {
        lock(&client.0.pool).learn(node, address);
    }
    let complete = !connection.has_shards()
        || locate_shards(client, &mut metadata, (&connection, &response)).await;
    Ok((metadata, complete))
}

async fn ask(
    client: &Client,
    connection: &Connection,
    topics: &[Arc<str>],
    auto_create: bool,
) -> Result<MetadataResponse> {
    let version = connection.version::<MetadataRequest>(4..=13)?;
    let topic =
        |name: &Arc<str>| MetadataRequestTopic::default().with_name(Some(text(name).into()));
    let mut request = MetadataRequest::default()
        .with_topics(Some(topics.iter().map(topic).collect()))
        .with_allow_auto_topic_creation(auto_create);
    if connection.has_shards() {
        shards::ask_owners(&mut request);
    }
    // A short timeout, so that a hung broker does not delay finding the new leaders.
    let settings = client.settings();
    let timeout = settings.request_timeout.min(settings.connect_timeout);
    let response = connection.send_within(version, &request, timeout).await?;
    Error::check(response.error_code, None)?;
    Ok(response)
}

/// Fills in the shards that `metadata` lacks, and updates those of brokers that reported a
/// misplaced request. `metadata` was made from `response`. Returns whether every leader answered.
async fn locate_shards(
    client: &Client,
    metadata: &mut Metadata,
    (connection, response): (&Connection, &MetadataResponse),
) -> bool {
    let mut nodes: BTreeSet<i32> = std::mem::take(&mut lock(&client.0.cluster).misplaced);
    let partitions = metadata.topics.values().flat_map(|topic| &topic.partitions);
    nodes.extend(partitions.filter_map(|it| it.leader.filter(|_| it.shard.is_none())));
    nodes.remove(&connection.node());
    record_owners(metadata, connection.node(), response);

    let topics = Vec::from_iter(metadata.topics.keys().cloned());
    let deadline = client.now() + SHARDS_TIMEOUT;
    let queries = nodes.iter().map(|&node| {
        let topics = &topics;
        client.before(deadline, async move {
            let connection = client.dial(Route::general(node))?.opened().await?;
            ask(client, &connection, topics, false).await
        })
    });
    let mut complete = true;
    for (&node, answer) in nodes.iter().zip(join_all(queries).await) {
        match answer {
            Some(Ok(response)) => record_owners(metadata, node, &response),
            _ => complete = false,
        }
    }
    complete
}

fn record_owners(metadata: &mut Metadata, node: i32, response: &MetadataResponse) {
    for answer in &response.topics {
        let name = answer.name.as_ref().map_or("", |name| name.as_str());
        let topic = metadata.topics.get_mut(name);
        let Some(topic) = topic.filter(|topic| topic.id == answer.topic_id) else {
            continue;
        };
        let partitions = &mut Arc::make_mut(topic).partitions;
        for (index, shard) in shards::owners(answer) {
            let partition = usize::try_from(index).ok().and_then(|it| partitions.get_mut(it));
            if let Some(partition) = partition.filter(|it| it.leader == Some(node)) {
                partition.shard = Some(shard);
            }
        }
    }
}
