//! Membership of a group: what both of Kafka's protocols have in common.
//!
//! A partition is let go in steps. It stops giving records, and a poll gives
//! [`Revoking`](super::Event::Revoking). The next poll says that the program is done with it. Its
//! commits are awaited. Only then is the coordinator told, and heartbeats go on all the while.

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
use crate::cluster::CoordinatorKey;
use crate::cluster::Metadata;
use crate::network::TrafficClass;
use crate::{Error, ErrorKind, GroupMetadata, Result, TopicPartition};

/// One of the protocols.
pub(super) trait Protocol: Send {
    /// Joins, and stays until there is no subscription, by when it has let go of everything. It
    /// fails if it is expelled, or if trying again cannot help.
    fn participate(&mut self) -> impl Future<Output = Result<()>> + Send;

    /// Tells the coordinator that it is gone, in one attempt, if the coordinator knows of it.
    fn leave(&mut self) -> impl Future<Output = Result<()>> + Send;

    /// Becomes a stranger to the coordinator.
    fn forget(&mut self);
}

/// A consumer's place in its group.
#[derive(Clone)]
pub(super) struct GroupMember {
    shared: Arc<Shared>,
    group: String,
    coordinator: CoordinatorKey,
}

impl GroupMember {
    pub(super) fn new(shared: &Arc<Shared>, group: &str) -> Self {
        Self {
            shared: Arc::clone(shared),
            group: group.to_owned(),
            coordinator: CoordinatorKey::Group(group.to_owned()),
        }
    }

    /// Keeps the consumer in the group whenever it subscribes and polls.
    pub(super) async fn keep(&self, protocol: &mut impl Protocol) -> Infallible {
        let Shared { client, .. } = &*self.shared;
        loop {
            (self.shared)
                .until(|state| state.subscription().is_some() && state.is_acknowledged())
                .await;
            let Err(error) = race(protocol.participate(), self.overdue()).await else {
                self.leave(protocol).await;
                continue;
            };
            let error = error.context(format!("taking part in group {:?}", self.group));
            tracing::warn!("{error}");
            let is_expelled = is_expulsion(&error);
            // To join again would throw out the other in turn, for ever.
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
            let pause = match is_routine {
                true => settings.retry_backoff,
                false => settings.retry_backoff_max,
            };
            client.sleep(pause).await;
        }
    }

    /// If the coordinator cannot be told in a few tries, the session's timeout tells it.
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
                let why = format!("the program has not polled within {limit:?}, so it leaves");
                return Err(Error::new(ErrorKind::Rebalanced, why));
            }
            client.sleep_until(deadline).await;
        }
    }

    fn subscription(&self) -> Option<Arc<Topics>> {
        self.shared.lock().subscription().cloned()
    }

    /// Waits until the subscription is other than `known`.
    async fn resubscribed(&self, known: &Arc<Topics>) {
        (self.shared)
            .until(|state| state.subscription() != Some(known))
            .await;
    }

    async fn newer_metadata(&self, seen: &Metadata) {
        poll_fn(|cx| self.shared.client.poll_metadata(cx, seen.version)).await;
    }

    /// The partitions that it has, of those that `wanted` picks.
    fn owned(&self, wanted: impl Fn(&TopicPartition) -> bool) -> Vec<TopicPartition> {
        let state = self.shared.lock();
        let partitions = state.assignment.partitions();
        partitions.filter(|it| wanted(it)).cloned().collect()
    }

    /// Gives commits a new identity to go under.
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

    /// Lets go of `partitions`, which are in order. Only a loss of them all may interrupt it.
    async fn release(&self, partitions: Vec<TopicPartition>) {
        let shared = &self.shared;
        if partitions.is_empty() {
            return;
        }
        shared.update(|state| state.revoke(&partitions));
        shared.until(|state| state.is_acknowledged()).await;
        if shared.options.auto_commit.is_some() {
            let is_going = |it: &TopicPartition| partitions.binary_search(it).is_ok();
            let outcome = shared.update(|state| state.commit_processed(is_going));
            if let Err(error) = outcome.await {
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

    /// One attempt at a request whose answer should come at once. A coordinator that is silent
    /// for `timeout` may have been replaced, and its successor's sessions are running.
    async fn ask<R: ApiRequest + Send + Sync>(
        &self,
        timeout: Duration,
        versions: std::ops::RangeInclusive<i16>,
        request: impl FnOnce(i16) -> R + Send,
        code: fn(&R::Response) -> i16,
    ) -> Result<R::Response> {
        let (client, key) = (&self.shared.client, &self.coordinator);
        let (class, wait) = (TrafficClass::General, Duration::ZERO);
        let call = client.call_coordinator(key, class, wait, versions, request, code);
        let answer = client.before(client.now() + timeout, call).await;
        answer.unwrap_or_else(|| {
            client.forget_coordinator(key);
            let why = format!("the coordinator did not answer within {timeout:?}");
            Err(Error::new(ErrorKind::TimedOut, why))
        })
    }
}

/// Whether the coordinator has gone on without the member.
fn is_expulsion(error: &Error) -> bool {
    use ResponseError::*;
    matches!(
        error.response(),
        Some(UnknownMemberId | IllegalGeneration | FencedMemberEpoch)
    )
}
