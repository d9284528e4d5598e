//! A client of the group's coordinator.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use skidway_protocol::ResponseError::{self, *};
use skidway_protocol::messages::{GroupId, OffsetCommitResponse};
use skidway_protocol::{ApiRequest, StrBytes};
use skidway_records::NodeId;

use super::GROUP;
use super::history::{GroupHistory, Slot};
use crate::check::require;
use crate::client::commit_request;
use crate::plan::{one_in, one_of};
use crate::workload::Actor;
use crate::{Check, ClientError, Coordinator, Violation};

/// The result of a request, unless it failed a check.
pub(super) type Attempt<T> = Result<Result<T, ClientError>, Violation>;

pub(super) fn group_id(name: &'static str) -> GroupId {
    GroupId(name.into())
}

/// What a member believes about its membership. The default is a non-member.
#[derive(Clone, Default)]
pub(super) struct Membership {
    pub(super) id: StrBytes,
    pub(super) generation: Option<i32>,
    pub(super) slots: Vec<Slot>,
}

pub(super) struct CoordinatorClient {
    pub(super) actor: Actor,
    pub(super) history: Rc<RefCell<GroupHistory>>,
    /// The brokers' session timeout. The group's timeouts scale with it.
    pub(super) session: Duration,
    /// Its name, if it is a static member.
    pub(super) instance: Option<StrBytes>,
    coordinator: Option<NodeId>,
}

impl CoordinatorClient {
    pub(super) fn new(mut actor: Actor, history: Rc<RefCell<GroupHistory>>) -> Self {
        let instance = one_in(&mut actor.rng, 3).then(|| actor.name.clone().into());
        Self { instance, session: actor.env.plan.session, coordinator: None, actor, history }
    }

    /// Sends a request to the coordinator. Any error must be about finding it, or be `expected`.
    pub(super) async fn call<R: ApiRequest>(
        &mut self,
        version: i16,
        request: &R,
        code: fn(&R::Response) -> i16,
        expected: &[ResponseError],
    ) -> Attempt<R::Response> {
        let node = self.find_coordinator().await;
        let outcome = async {
            let reply = self.actor.client.call(node?, version, request).await?;
            ClientError::check(code(&reply), None).map(|()| reply)
        };
        let outcome = outcome.await;
        match outcome.as_ref().map_err(ClientError::code) {
            Ok(_) => {}
            Err(
                None | Some(NotCoordinator | CoordinatorNotAvailable | CoordinatorLoadInProgress),
            ) => {
                self.coordinator = None;
                self.actor.think(self.session / 8).await;
            }
            Err(Some(error)) => require!(
                Check::KnownErrors,
                expected.contains(&error),
                "request {} got {error:?}",
                R::KEY
            ),
        }
        Ok(outcome)
    }

    async fn find_coordinator(&mut self) -> Result<NodeId, ClientError> {
        if let Some(node) = self.coordinator {
            return Ok(node);
        }
        let (via, group) = (self.actor.any_broker(), GROUP.into());
        let node = self.actor.client.coordinator(via, Coordinator::Group, &group);
        Ok(*self.coordinator.insert(node.await?))
    }

    async fn send_commit(&mut self, member: &Membership, slot: Slot, offset: usize) -> Attempt<()> {
        let (name, id) = self.history.borrow().partitions[slot].clone();
        let request = commit_request(GROUP.into(), (&name, id.index), offset as i64)
            .with_member_id(member.id.clone())
            .with_generation_id_or_member_epoch(member.generation.unwrap_or(-1));
        let code = |reply: &OffsetCommitResponse| reply.topics[0].partitions[0].error_code;
        let expected = [UnknownMemberId, IllegalGeneration, RebalanceInProgress, StaleMemberEpoch];
        Ok(self.call(9, &request, code, &expected).await?.map(drop))
    }

    /// Notes the partitions that the member has been given.
    pub(super) fn own(&self, member: &Membership) -> Result<(), Violation> {
        let (mut history, generation) =
            (self.history.borrow_mut(), member.generation.unwrap_or(-1));
        self.actor.env.count("check: partition owners verified", member.slots.len());
        member.slots.iter().try_for_each(|&slot| history.grant(slot, generation, &self.actor.name))
    }

    /// Commits for one of the member's partitions. Returns true if that worked, or it has none.
    pub(super) async fn commit(&mut self, member: &Membership) -> Result<bool, Violation> {
        let Some(generation) = member.generation.filter(|_| !member.slots.is_empty()) else {
            return Ok(true);
        };
        let slot = one_of(&mut self.actor.rng, &member.slots);
        let successor = self.history.borrow().successor(slot, generation, &self.actor.name);
        let offset = self.history.borrow_mut().begin_commit(slot);
        let outcome = self.send_commit(member, slot, offset).await?;
        self.history.borrow_mut().end_commit(offset, &outcome);
        require!(
            Check::OneOwner,
            outcome.is_err() || successor.is_none(),
            "a commit of generation {generation} was taken after {successor:?} got the partition"
        );
        Ok(outcome.is_ok())
    }

    /// Pauses between requests; now and then, while faults last, for longer than a session.
    pub(super) async fn pause(&mut self) {
        let stalls = self.actor.disrupts(50);
        let pause = if stalls { self.session * 3 } else { self.session / self.actor.rng.u32(3..8) };
        self.actor.think(pause).await;
    }

    /// Whether the member's process is to end now, for another to take its place.
    pub(super) fn restarts(&mut self) -> bool {
        self.actor.disrupts(25)
    }
}
