//! The controller's rules, standing by or active.

use std::collections::VecDeque;

use bytes::Bytes;
use skidway_host::Instant;
use skidway_metadata::{ClusterId, FormatVersion, Image, MetadataDraft, Request, encode_entry};

use super::Hooks;
use super::requests::{ControlResponse, Requester};
use crate::admin::{AdminContext, raise_format_automatically};
use crate::raft::{ControlRequest, Quorum, VoterError};
use crate::rules::Controller;

/// Answers that wait for their commit. Further requesters are told to ask again.
const MAX_WAITING: usize = 4096;

pub(crate) struct ControllerRole {
    pub(crate) controller: Controller,
    active: Option<ActiveController>,
}

/// One term as the active controller.
struct ActiveController {
    term: u64,
    /// The metadata with every proposal applied, committed or not.
    latest: Image,
    confirmed: u64,
    waiting: VecDeque<Waiting>,
}

struct Waiting {
    requester: Requester,
    answer: ControlResponse,
    /// An answer that changes nothing has no commit to prove that this node still leads.
    confirmation: u64,
}

impl ControllerRole {
    pub(crate) fn new(controller: Controller) -> Self {
        Self { controller, active: None }
    }

    pub(crate) fn is_active(&self) -> bool {
        self.active.is_some()
    }

    /// Becomes active or stands by as the quorum decides, and sends the answers that now hold.
    /// `image` is the metadata at `index`, the last that the quorum had applied.
    pub(crate) fn follow(&mut self, quorum: &mut Quorum, image: &Image, index: u64, now: Instant) {
        let ended =
            |active: &mut ActiveController| !quorum.is_active() || active.term != quorum.term();
        if let Some(active) = self.active.take_if(ended) {
            tracing::info!("no longer the active controller");
            active.waiting.into_iter().for_each(|waiting| waiting.requester.reject());
        }
        if let Some(ActiveController { waiting, confirmed, .. }) = &mut self.active {
            let holds =
                |it: &mut Waiting| it.answer.index <= index && it.confirmation <= *confirmed;
            while let Some(Waiting { requester, answer, .. }) = waiting.pop_front_if(holds) {
                requester.answer(answer);
            }
        } else if let Some(cluster) = quorum.me().cluster.filter(|_| quorum.can_propose()) {
            self.active = Some(ActiveController {
                term: quorum.term(),
                latest: image.clone(),
                confirmed: 0,
                waiting: VecDeque::new(),
            });
            self.decide(quorum, |controller, draft| {
                controller.activate(draft, now, ClusterId(cluster))
            });
            self.upgrade(quorum);
        }
    }

    /// Raises the cluster's version if that has become possible.
    fn upgrade(&mut self, quorum: &mut Quorum) {
        if self.active.as_ref().is_some_and(|it| it.latest.format() < FormatVersion::NEWEST) {
            self.controller.versions = quorum.versions();
            self.decide(quorum, |controller, draft| {
                raise_format_automatically(&mut AdminContext { controller, draft })
            });
        }
    }

    pub(crate) fn confirm(&mut self, confirmation: u64) {
        if let Some(active) = &mut self.active {
            active.confirmed = active.confirmed.max(confirmation);
        }
    }

    pub(crate) fn tick(&mut self, quorum: &mut Quorum, now: Instant) {
        self.upgrade(quorum);
        if self.decide(quorum, |controller, draft| controller.tick(draft, now)).is_none() {
            self.controller.idle(now);
        }
    }

    /// Takes in a request that goes to every voter.
    pub(crate) fn notice(&mut self, quorum: &mut Quorum, request: &Request, now: Instant) {
        let handle = |controller: &mut Controller, draft: &mut MetadataDraft| {
            controller.handle(draft, now, request)
        };
        if self.decide(quorum, handle).is_none() {
            self.controller.observe(now, request);
        }
    }

    pub(crate) fn answer(
        &mut self,
        quorum: &mut Quorum,
        hooks: &dyn Hooks,
        (requester, request): (Requester, ControlRequest),
        now: Instant,
    ) {
        // A broker that is the last to be upgraded then registers at the new version.
        self.upgrade(quorum);
        let before = quorum.last_index();
        let has_room = self.active.as_ref().is_some_and(|it| it.waiting.len() < MAX_WAITING);
        let body = if has_room { self.consider(quorum, hooks, request, now) } else { None };
        let (Some(body), Some(active)) = (body, &mut self.active) else {
            return requester.reject();
        };
        let index = quorum.last_index();
        active.waiting.push_back(Waiting {
            requester,
            answer: ControlResponse { body, index },
            confirmation: if index == before { quorum.confirm() } else { 0 },
        });
    }

    fn consider(
        &mut self,
        quorum: &mut Quorum,
        hooks: &dyn Hooks,
        request: ControlRequest,
        now: Instant,
    ) -> Option<Bytes> {
        let outcome = |changed: Result<(), VoterError>| {
            Some(changed.err().map(VoterError::encode).unwrap_or_default())
        };
        match request {
            ControlRequest::Broker(body) => {
                let request = Request::decode(&body).ok()?;
                let reply = self
                    .decide(quorum, |controller, draft| controller.handle(draft, now, &request));
                reply.map(|reply| reply.encode().into())
            }
            ControlRequest::Admin(body) => {
                self.controller.mutation_quotas.advance(now);
                self.controller.versions = quorum.versions();
                self.decide(quorum, |controller, draft| hooks.decide(controller, draft, body))
            }
            ControlRequest::Describe => Some(quorum.status(now).encode()),
            _ if !quorum.can_change_members() => None,
            ControlRequest::AddVoter(node, directory) => outcome(quorum.add_voter(node, directory)),
            ControlRequest::RemoveVoter(node, directory) => {
                outcome(quorum.remove_voter(node, directory))
            }
        }
    }

    /// Proposes what `rule` drafts, unless this node is in no position to.
    fn decide<T>(
        &mut self,
        quorum: &mut Quorum,
        rule: impl FnOnce(&mut Controller, &mut MetadataDraft) -> T,
    ) -> Option<T> {
        let active = self.active.as_mut().filter(|_| quorum.can_propose())?;
        let mut draft = MetadataDraft::new(&active.latest);
        let outcome = rule(&mut self.controller, &mut draft);
        let (image, records) = draft.finish();
        if !records.is_empty() {
            quorum.propose(encode_entry(&records, image.format()));
            active.latest = image;
        }
        Some(outcome)
    }
}
