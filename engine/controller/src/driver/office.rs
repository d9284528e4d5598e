//! The controller's rules, standing by or active.

use std::collections::VecDeque;

use bytes::Bytes;
use skidway_host::Instant;
use skidway_metadata::{ClusterId, Draft, FormatVersion, Image, Request, encode_entry};

use super::Hooks;
use super::questions::{Answer, Asker};
use crate::admin;
use crate::raft::{Question, Quorum, VoterError};
use crate::rules::Controller;

/// Answers that wait for their commit. Further askers are told to ask again.
const MAX_WAITING: usize = 4096;

pub(crate) struct Office {
    controller: Controller,
    tenure: Option<Tenure>,
}

/// One term as the active controller.
struct Tenure {
    term: u64,
    /// The metadata with every proposal applied, committed or not.
    latest: Image,
    confirmed: u64,
    waiting: VecDeque<Waiting>,
}

struct Waiting {
    asker: Asker,
    answer: Answer,
    /// An answer that changes nothing has no commit to prove that this node still leads.
    confirmation: u64,
}

impl Office {
    pub(crate) fn new(controller: Controller) -> Self {
        let tenure = None;
        Self { controller, tenure }
    }

    pub(crate) fn heals(&self) -> u64 {
        self.controller.heals()
    }

    pub(crate) fn is_active(&self) -> bool {
        self.tenure.is_some()
    }

    /// Takes or leaves office as the quorum has it, and sends the answers that now hold.
    /// `image` is the metadata at `index`, the last that the quorum had applied.
    pub(crate) fn follow(&mut self, quorum: &mut Quorum, image: &Image, index: u64, now: Instant) {
        let ended = |tenure: &mut Tenure| !quorum.is_active() || tenure.term != quorum.term();
        if let Some(tenure) = self.tenure.take_if(ended) {
            tracing::info!("no longer the active controller");
            (tenure.waiting.into_iter()).for_each(|waiting| waiting.asker.turn_away());
        }
        if let Some(Tenure {
            waiting, confirmed, ..
        }) = &mut self.tenure
        {
            let holds =
                |it: &mut Waiting| it.answer.index <= index && it.confirmation <= *confirmed;
            while let Some(Waiting { asker, answer, .. }) = waiting.pop_front_if(holds) {
                asker.answer(answer);
            }
        } else if let Some(cluster) = quorum.me().cluster.filter(|_| quorum.can_propose()) {
            self.tenure = Some(Tenure {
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
        if (self.tenure.as_ref()).is_some_and(|it| it.latest.format() < FormatVersion::NEWEST) {
            self.controller.observe_versions(quorum.versions());
            self.decide(quorum, |controller, draft| {
                admin::raise_format_automatically(controller, draft)
            });
        }
    }

    pub(crate) fn confirm(&mut self, confirmation: u64) {
        if let Some(tenure) = &mut self.tenure {
            tenure.confirmed = tenure.confirmed.max(confirmation);
        }
    }

    pub(crate) fn tick(&mut self, quorum: &mut Quorum, now: Instant) {
        self.upgrade(quorum);
        if (self.decide(quorum, |controller, draft| controller.tick(draft, now))).is_none() {
            self.controller.idle(now);
        }
    }

    /// Takes in a request that goes to every voter.
    pub(crate) fn notice(&mut self, quorum: &mut Quorum, request: &Request, now: Instant) {
        let handle =
            |controller: &mut Controller, draft: &mut Draft| controller.handle(draft, now, request);
        if self.decide(quorum, handle).is_none() {
            self.controller.observe(now, request);
        }
    }

    pub(crate) fn answer(
        &mut self,
        quorum: &mut Quorum,
        hooks: &dyn Hooks,
        (asker, question): (Asker, Question),
        now: Instant,
    ) {
        // A broker that is the last to be upgraded then registers at the new version.
        self.upgrade(quorum);
        let before = quorum.last_index();
        let has_room = |tenure: &Tenure| tenure.waiting.len() < MAX_WAITING;
        let body = (self.tenure.as_ref().is_some_and(has_room))
            .then(|| self.consider(quorum, hooks, question, now));
        let (Some(body), Some(tenure)) = (body.flatten(), &mut self.tenure) else {
            return asker.turn_away();
        };
        let index = quorum.last_index();
        tenure.waiting.push_back(Waiting {
            asker,
            answer: Answer { body, index },
            confirmation: if index == before { quorum.confirm() } else { 0 },
        });
    }

    fn consider(
        &mut self,
        quorum: &mut Quorum,
        hooks: &dyn Hooks,
        question: Question,
        now: Instant,
    ) -> Option<Bytes> {
        let outcome = |changed: Result<(), VoterError>| {
            changed.err().map(VoterError::encode).unwrap_or_default()
        };
        match question {
            Question::Broker(body) => {
                let request = Request::decode(&body).ok()?;
                let reply = self.decide(quorum, |controller, draft| {
                    controller.handle(draft, now, &request)
                });
                reply.map(|reply| reply.encode().into())
            }
            Question::Admin(body) => {
                self.controller.observe_versions(quorum.versions());
                self.decide(quorum, |controller, draft| {
                    hooks.decide(controller, draft, body)
                })
            }
            Question::Describe => Some(quorum.status(now).encode()),
            _ if !quorum.can_change_members() => None,
            Question::AddVoter(node, directory) => Some(outcome(quorum.add_voter(node, directory))),
            Question::RemoveVoter(node, directory) => {
                Some(outcome(quorum.remove_voter(node, directory)))
            }
        }
    }

    /// Proposes what `rule` drafts, unless this node is in no position to.
    fn decide<T>(
        &mut self,
        quorum: &mut Quorum,
        rule: impl FnOnce(&mut Controller, &mut Draft) -> T,
    ) -> Option<T> {
        let tenure = self.tenure.as_mut().filter(|_| quorum.can_propose())?;
        let mut draft = Draft::new(&tenure.latest);
        let outcome = rule(&mut self.controller, &mut draft);
        let (image, records) = draft.finish();
        if !records.is_empty() {
            quorum.propose(encode_entry(&records, image.format()));
            tenure.latest = image;
        }
        Some(outcome)
    }
}
