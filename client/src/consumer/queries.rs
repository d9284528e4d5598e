//! Queries that a program may make about any partition, assigned or not.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use skidway_protocol::ResponseError;

use super::requests::{self, PartitionQuery};
use super::state::Shared;
use super::{MAX_MISSES, Offsets, no_group};
use crate::{Error, ErrorKind, Result, TopicPartition};

impl Shared {
    pub(super) async fn partitions(&self, topic: &str) -> Result<Vec<TopicPartition>> {
        let count = self.with_retries(|| async {
            self.client.watch(topic);
            self.client.refreshed().await?;
            Ok(self.client.topic(topic).await?.partitions.len() as i32)
        });
        let (count, name) = (count.await?, std::sync::Arc::<str>::from(topic));
        Ok((0..count).map(|index| TopicPartition::new(name.clone(), index)).collect())
    }

    pub(super) async fn committed(&self, partitions: &[TopicPartition]) -> Result<Offsets> {
        let group = self.options.group.as_ref().ok_or_else(no_group)?;
        let partitions = distinct(partitions);
        self.earlier_commits().await;
        self.with_retries(|| async {
            let mut answers = requests::fetch_committed(&self.client, group, &partitions).await?;
            let mut offsets = Offsets::new();
            for partition in &partitions {
                let commit = answers.take(partition).map_err(|it| it.context(partition))?;
                offsets.extend(commit.map(|commit| (partition.clone(), commit)));
            }
            Ok(offsets)
        })
        .await
    }

    /// ListOffsets for one timestamp.
    pub(super) async fn offsets(
        &self,
        partitions: &[TopicPartition],
        time: i64,
    ) -> Result<Offsets> {
        let partitions = distinct(partitions);
        self.with_retries(|| async {
            let offsets = self.try_offsets(&partitions, time).await;
            offsets.inspect_err(|_| self.client.refresh())
        })
        .await
    }

    async fn try_offsets(&self, partitions: &[TopicPartition], time: i64) -> Result<Offsets> {
        let (client, isolation) = (&self.client, self.options.isolation);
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
        self.lock().check_open()?;
        let mut retry = self.client.retry(self.options.call_timeout).fail_if_unreachable();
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
