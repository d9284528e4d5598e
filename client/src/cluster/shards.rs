//! Learning which of a Skidway broker's shards owns each partition. Only that broker knows.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use skidway_protocol::messages::MetadataResponse;
use skidway_protocol::shards;

use super::Metadata;
use super::refresh::ask;
use crate::client::Client;
use crate::network::{Connection, Route};
use crate::sync::lock;

/// Any shard can serve any partition, so a slow leader may delay the metadata only this long.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Fills in the shards that `metadata` lacks, and updates those of brokers that reported a
/// misplaced request. `metadata` was made from `response`. Returns whether every leader answered.
pub(super) async fn locate(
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
    let deadline = client.now() + TIMEOUT;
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

impl Client {
    /// A request to `node` reached the wrong shard, so that broker's shards must be fetched again.
    pub(crate) fn misplaced(&self, node: i32) {
        lock(&self.0.cluster).misplaced.insert(node);
        self.refresh();
    }
}
