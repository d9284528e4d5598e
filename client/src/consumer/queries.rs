//! Queries that a program may make about any partition, assigned or not.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryFutureExt;
use futures::future::try_join_all;
use skidway_protocol::ResponseError;

use super::cursor::{EARLIEST, LATEST};
use super::handle::{check_partition, check_topic};
use super::requests::{self, PartitionQuery};
use super::state::Shared;
use super::{Consumer, MAX_MISSES, Offsets, no_group};
use crate::{Error, ErrorKind, Result, TopicPartition};

impl Consumer {
    /// A topic's partitions. It fails if there is no such topic.
    pub async fn partitions(&self, topic: &str) -> Result<Vec<TopicPartition>> {
        check_topic(topic)?;
        let client = &self.shared().client;
        let count = self.with_retries(|| async {
            client.watch(topic);
            client.refreshed().await?;
            Ok(client.topic(topic).await?.partitions.len() as i32)
        });
        let (count, name) = (count.await?, std::sync::Arc::<str>::from(topic));
        Ok((0..count).map(|index| TopicPartition::new(name.clone(), index)).collect())
    }

    /// The group's committed offsets in these partitions. Those with none are left out.
    pub async fn committed(&self, partitions: &[TopicPartition]) -> Result<Offsets> {
        let shared @ Shared { client, options, .. } = self.shared();
        let group = options.group.as_ref().ok_or_else(no_group)?;
        let partitions = distinct(partitions);
        shared.earlier_commits().await;
        self.with_retries(|| async {
            let mut answers = requests::fetch_committed(client, group, &partitions).await?;
            let mut offsets = Offsets::new();
            for partition in &partitions {
                let commit = answers.take(partition).map_err(|it| it.context(partition))?;
                offsets.extend(commit.map(|commit| (partition.clone(), commit)));
            }
            Ok(offsets)
        })
        .await
    }

    /// The first offset that each of these partitions still has.
    pub async fn beginning_offsets(&self, partitions: &[TopicPartition]) -> Result<Offsets> {
        self.offsets(partitions, EARLIEST).await
    }

    /// The offset after the last record that this consumer's [isolation](super::Isolation) level
    /// lets it read, for each of these partitions.
    pub async fn end_offsets(&self, partitions: &[TopicPartition]) -> Result<Offsets> {
        self.offsets(partitions, LATEST).await
    }

    /// ListOffsets for one timestamp.
    async fn offsets(&self, partitions: &[TopicPartition], time: i64) -> Result<Offsets> {
        partitions.iter().try_for_each(check_partition)?;
        let partitions = distinct(partitions);
        let refresh = |_: &Error| self.shared().client.refresh();
        self.with_retries(|| self.try_offsets(&partitions, time).inspect_err(refresh)).await
    }

    async fn try_offsets(&self, partitions: &[TopicPartition], time: i64) -> Result<Offsets> {
        let (client, isolation) = (&self.shared().client, self.shared().options.isolation);
        partitions.iter().for_each(|partition| client.watch(partition.topic()));
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for partition in partitions {
            let refuse =
                |error: ResponseError| Error::broker(error.code(), None).context(partition);
            let topic = client.topic(partition.topic()).await?;
            let known = topic.partitions.get(partition.partition() as usize);
            let known = known.ok_or_else(|| refuse(ResponseError::UnknownTopicOrPartition))?;
            let leader = known.leader.ok_or_else(|| refuse(ResponseError::LeaderNotAvailable))?;
            let query = PartitionQuery::new(partition.clone(), known.epoch, time);
            by_leader.entry(leader).or_default().push(query);
        }
        let asking = by_leader
            .iter()
            .map(|(&leader, queries)| requests::list_offsets(client, leader, isolation, queries));
        let replies = try_join_all(asking.collect::<Vec<_>>()).await?;
        let mut offsets = Offsets::new();
        for (queries, mut answers) in by_leader.into_values().zip(replies) {
            for PartitionQuery { partition, .. } in queries {
                let answer = answers.take(&partition);
                if let Some(offset) = answer.map_err(|error| error.context(&partition))? {
                    offsets.insert(partition, offset);
                }
            }
        }
        Ok(offsets)
    }

    /// Retries `attempt` until `call_timeout`.
    async fn with_retries<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let shared = self.shared();
        shared.lock().check_open()?;
        let mut retry = shared.client.retry(shared.options.call_timeout).fail_if_unreachable();
        let mut misses = 0;
        loop {
            let error = match attempt().await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            misses += u32::from(error.kind() == ErrorKind::NotFound);
            if misses > MAX_MISSES {
                return Err(error);
            }
            retry.after(error).await?;
        }
    }
}

/// A broker refuses a request that names a partition twice.
fn distinct(partitions: &[TopicPartition]) -> Vec<TopicPartition> {
    BTreeSet::from_iter(partitions).into_iter().cloned().collect()
}
