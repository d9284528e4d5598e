//! The lines that one request adds to the audit trail.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::{self, Display, Write};
use std::rc::Rc;

use skidway_host::Instant;
use skidway_metadata::Image;

use super::AUDIT_TARGET;
use super::outcome::{Answer, Outcome};
use crate::api::handler::Call;
use crate::client::Client;
use crate::shard::Shard;

/// Of a name or a value that a client chose. Every topic's name fits.
const MAX_TEXT_BYTES: usize = 256;
/// Of a line's list of partitions or configs. A longer list goes on in another line.
const MAX_LIST_BYTES: usize = 2048;

/// Collects a request's changes, and then logs them.
pub(crate) struct Changes {
    pub(super) shard: Rc<Shard>,
    pub(super) client: Rc<Client>,
    /// The metadata when the request came.
    pub(super) before: Image,
    pub(super) started: Instant,
    /// Without a reply, the outcome of everything is unknown.
    pub(super) is_answered: bool,
    /// Clients ask for this of their own accord and keep retrying, so timeouts can flood too.
    pub(super) is_retried: bool,
    principal: String,
    client_id: String,
    lines: VecDeque<Line>,
}

struct Line {
    action: &'static str,
    name: String,
    detail: String,
    outcome: Outcome,
    answer: Answer,
}

impl Changes {
    pub(super) fn new(call: &Call) -> Self {
        Self {
            shard: Rc::clone(&call.shard),
            client: Rc::clone(&call.client),
            before: call.shard.env.image(),
            started: call.shard.env.host.now(),
            is_answered: false,
            is_retried: false,
            principal: short(&call.client.login.borrow().principal().to_string()).to_string(),
            client_id: short(&call.request.client_id()).to_string(),
            lines: VecDeque::new(),
        }
    }

    /// Adds a change to what is called `name`. `details` are what was asked of it, all or nothing.
    pub(super) fn add(
        &mut self,
        action: &'static str,
        name: &str,
        details: impl IntoIterator<Item: Display>,
        answer: Answer,
    ) {
        let outcome = if self.is_answered { Outcome::of(answer.code) } else { Outcome::Unknown };
        let is_kept =
            outcome == Outcome::Succeeded || outcome == Outcome::Unknown && !self.is_retried;
        let limit = &self.shard.audit_refusals;
        let retried = self.is_retried.then_some((name, answer.code));
        if !is_kept && !limit.admit(self.started, (&self.principal, action, outcome), retried) {
            return;
        }
        let mut details = details.into_iter().peekable();
        loop {
            let mut detail = String::new();
            while let Some(next) = details.next_if(|_| detail.len() < MAX_LIST_BYTES) {
                let _ = write!(detail, "{}{next}", if detail.is_empty() { "" } else { ", " });
            }
            let has_more = details.peek().is_some();
            if has_more && !is_kept {
                // Anyone can be refused, so the rest must cost nothing.
                let _ = write!(detail, " and {} more", details.size_hint().0);
            }
            let (name, answer) = (short(name).to_string(), answer.clone());
            self.lines.push_back(Line { action, name, detail, outcome, answer });
            if !has_more || !is_kept {
                return;
            }
        }
    }

    /// Adds a change of which there is no more to say than its name.
    pub(super) fn add_plain(&mut self, action: &'static str, name: &str, answer: Answer) {
        self.add(action, name, None::<&str>, answer);
    }

    /// Adds changes to parts of `name`, such as its partitions. Those that fare alike share a line.
    pub(super) fn add_parts<T: Display>(
        &mut self,
        action: &'static str,
        name: &str,
        parts: impl IntoIterator<Item = (T, Answer)>,
    ) {
        let mut by_code = BTreeMap::new();
        for (part, answer) in parts {
            by_code.entry(answer.code).or_insert((answer, Vec::new())).1.push(part);
        }
        for (answer, parts) in by_code.into_values() {
            self.add(action, name, parts, answer);
        }
    }

    /// Logs up to `most` lines, and says whether more are left.
    pub(super) fn log(&mut self, most: usize) -> bool {
        let (principal, client_id) = (self.principal.as_str(), self.client_id.as_str());
        let address = self.client.address;
        for line in self.lines.drain(..most.min(self.lines.len())) {
            let (error, cause) = if self.is_answered {
                (line.answer.error_name(), line.answer.message.as_deref())
            } else {
                (None, Some("no answer had come when the request ended"))
            };
            // What a client chose is only in fields, where it cannot pass for another field.
            macro_rules! log {
                ($level:ident) => {
                    tracing::$level!(
                        target: AUDIT_TARGET,
                        resource = line.name.as_str(),
                        detail = Some(line.detail.as_str()).filter(|it| !it.is_empty()),
                        outcome = line.outcome.name(),
                        error = error.as_deref(),
                        cause,
                        principal,
                        client_id,
                        %address,
                        "audit: {}",
                        line.action
                    )
                };
            }
            match line.outcome {
                Outcome::Succeeded | Outcome::Refused => log!(info),
                Outcome::Unknown | Outcome::Denied => log!(warn),
            }
        }
        !self.lines.is_empty()
    }
}

/// A client's text, cut to a length that a line can take.
pub(super) fn short(text: &str) -> impl Display {
    fmt::from_fn(move |f| {
        let start = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        write!(f, "{start}{}", if start.len() < text.len() { "..." } else { "" })
    })
}

/// `topic-index`, and then `rest`.
pub(super) fn partition(topic: &str, index: i32, rest: impl Display) -> impl Display {
    fmt::from_fn(move |f| write!(f, "{}-{index}{rest}", short(topic)))
}

/// `words`, and then `value`.
pub(super) fn phrase(words: &'static str, value: impl Display) -> impl Display {
    fmt::from_fn(move |f| write!(f, "{words}{value}"))
}
