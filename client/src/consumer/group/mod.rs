//! Membership of a group: what both of Kafka's protocols have in common.
//!
//! A partition is released in steps. It stops returning records, and a poll returns
//! [`Revoking`](super::Event::Revoking). The next poll shows that the program is done with it. Its
//! commits are awaited. Only then is the coordinator told. Heartbeats continue throughout.

mod assignor;
mod classic;
mod consumer_protocol;
mod embedded;
mod sticky;

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::time::Duration;

use skidway_protocol::{ApiRequest, ResponseError};

pub use self::assignor::Assignor;
pub(super) use self::classic::Classic;
pub(super) use self::consumer_protocol::ConsumerProtocol;
pub(crate) use self::embedded::decode_assignment;
use super::state::{Shared, Topics};
use super::{commits, race};
use crate::cluster::{CoordinatorKey, Metadata};
use crate::{Error, ErrorKind, GroupMetadata, Result, TopicPartition};

/// The classic protocol or the consumer protocol.
pub(super) trait Protocol: Send {
    /// Joins, and returns once there is no subscription and every partition is released. It fails
    /// if the member is removed from the group, or on an error that is not retriable.
    fn participate(&mut self) -> impl Future<Output = Result<()>> + Send;

    /// Tries once to tell the coordinator that the member leaves, if the coordinator knows it.
    fn leave(&mut self) -> impl Future<Output = Result<()>> + Send;

    /// Resets the membership, so that the next join starts from nothing.
    fn forget(&mut self);
}

/// A consumer as a member of its group, under either protocol.
#[derive(Clone)]
pub(super) struct GroupMember {
    shared: Arc<Shared>,
    group: String,
    coordinator: CoordinatorKey,
}

impl GroupMember {
    pub(super) fn new(shared: &Arc<Shared>, group: &str) -> Self {
        let coordinator = CoordinatorKey::Group(group.to_owned());
        Self { shared: Arc::clone(shared), group: group.to_owned(), coordinator }
    }

    /// Keeps the consumer in the group whenever it subscribes and polls.
    pub(super) async fn keep(&self, protocol: &mut impl Protocol) -> Infallible {
        let Shared { client, .. } = &*self.shared;
        loop {
            self.shared
                .until(|state| state.subscription().is_some() && state.is_acknowledged())
                .await;
            let Err(error) = race(protocol.participate(), self.overdue()).await else {
                self.leave(protocol).await;
                continue;
            };
            let error = error.context(format!("taking part in group {:?}", self.group));
            tracing::warn!("{error}");
            let is_expelled = is_expulsion(&error);
            // Joining again would fence the other consumer, which would then fence this one.
            let is_replaced = error.is(ResponseError::FencedInstanceId);
            let is_routine = is_expelled || error.kind() == ErrorKind::Rebalanced;
            self.shared.update(|state| {
                state.lose();
                if is_replaced {
                    let why = "another consumer has taken this instance id";
                    state.ended = Some(error.context(why).with_kind(ErrorKind::Fenced));
                } else if !is_routine {
                    state.report(error);
                }
            });
            if is_replaced {
                protocol.forget();
                pending::<()>().await;
            }
            self.leave(protocol).await;
            let settings = client.settings();
            let pause =
                if is_routine { settings.retry_backoff } else { settings.retry_backoff_max };
            client.sleep(pause).await;
        }
    }

    /// If the coordinator cannot be reached in time, the session timeout removes the member.
    pub(super) async fn leave(&self, protocol: &mut impl Protocol) {
        let client = &self.shared.client;
        let limit = client.settings().connect_timeout;
        let attempts = async {
            let mut retry = client.retry(limit);
            while let Err(error) = protocol.leave().await {
                if let Err(error) = retry.after(error).await {
                    return tracing::debug!("cannot leave group {:?}: {error}", self.group);
                }
            }
        };
        client.before(client.now() + limit, attempts).await;
        protocol.forget();
    }

    /// Fails once the program has gone too long without polling.
    async fn overdue(&self) -> Result<()> {
        let (client, limit) = (&self.shared.client, self.shared.options.max_poll_interval);
        loop {
            let now = client.now();
            let deadline = self.shared.lock().busy_since.unwrap_or(now) + limit;
            if now >= deadline {
                let why = format!("leaving: no poll within max_poll_interval ({limit:?})");
                return Err(Error::new(ErrorKind::Rebalanced, why));
            }
            client.sleep_until(deadline).await;
        }
    }

    fn subscription(&self) -> Option<Arc<Topics>> {
        self.shared.lock().subscription().cloned()
    }

    async fn newer_metadata(&self, seen: &Metadata) {
        poll_fn(|cx| self.shared.client.poll_metadata(cx, seen.version)).await;
    }

    /// The assigned partitions that `wanted` selects.
    fn owned(&self, wanted: impl Fn(&TopicPartition) -> bool) -> Vec<TopicPartition> {
        self.shared.lock().assignment.partitions().filter(|it| wanted(it)).cloned().collect()
    }

    /// Sets the member id and the generation that commits are sent with.
    fn identify(&self, member_id: &str, generation: i32) {
        let identity = Some(GroupMetadata {
            group_id: self.group.clone(),
            generation,
            member_id: member_id.to_owned(),
            instance_id: self.shared.options.instance_id.clone(),
        });
        if self.shared.lock().identity != identity {
            self.shared.update(|state| state.identity = identity);
        }
    }

    /// Releases `partitions`, which are sorted. Cancel it only if all partitions are lost.
    async fn release(&self, partitions: Vec<TopicPartition>) {
        let shared = &self.shared;
        if partitions.is_empty() {
            return;
        }
        shared.update(|state| state.revoke(&partitions));
        shared.until(|state| state.is_acknowledged()).await;
        if shared.options.auto_commit.is_some() {
            let is_going = |it: &TopicPartition| partitions.binary_search(it).is_ok();
            let commit = shared.update(|state| state.commit_processed(is_going));
            if let Err(error) = commit.outcome().await {
                commits::note_failure(shared, error);
            }
        }
        // From here on their commits are refused, so this wait is only for those already made.
        let earlier = shared.update(|state| {
            state.assignment.remove(&partitions);
            state.commits.flushed()
        });
        earlier.await;
    }

    /// Sends, once, a request that should be answered at once. A coordinator that is silent for
    /// `timeout` may have been replaced, and the session is already expiring on the new one.
    async fn ask<R: ApiRequest + Send + Sync>(
        &self,
        timeout: Duration,
        versions: std::ops::RangeInclusive<i16>,
        request: impl FnOnce(i16) -> R + Send,
        code: fn(&R::Response) -> i16,
    ) -> Result<R::Response> {
        let (client, key) = (&self.shared.client, &self.coordinator);
        let call = client.call_coordinator(key, Duration::ZERO, versions, request, code);
        let answer = client.before(client.now() + timeout, call).await;
        answer.unwrap_or_else(|| {
            client.forget_coordinator(key);
            let why = format!("the coordinator did not answer within {timeout:?}");
            Err(Error::new(ErrorKind::TimedOut, why))
        })
    }
}

/// Whether the coordinator has removed the member from the group.
fn is_expulsion(error: &Error) -> bool {
    use ResponseError::*;
    matches!(error.response(), Some(UnknownMemberId | IllegalGeneration | FencedMemberEpoch))
}
