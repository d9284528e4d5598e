//! Asking brokers for reports, so that neither a slow broker nor many open pages cost much.
//!
//! All who want the same report share one request for it, and its answer while that is fresh. The
//! request is a task of its own: a page that stops waiting leaves the answer for its next poll.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, Shared, join_all};
use serde_json::{Value, json};
use skidway_broker::Node;
use skidway_protocol::ResponseError::RequestTimedOut;
use skidway_records::NodeId;
use skidway_report::{Query, ReportError, wire};
use skidway_security::acl::Caller;
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::ApiError;

/// An answer is reused for `AGE_FACTOR` times as long as it took, within these limits.
const MIN_AGE: Duration = Duration::from_secs(1);
const AGE_FACTOR: u32 = 10;
const MAX_AGE: Duration = Duration::from_secs(5);

/// The most reports that are kept. Beyond it, the one that was wanted longest ago goes.
const MAX_ENTRIES: usize = 1024;

/// The most requests that one broker has from this node at a time, and how long others queue.
const MAX_IN_FLIGHT: usize = 8;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a page waits for a report, and how long that is kept once nobody wants it.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    wait: Duration,
    /// Until a request is this old, the answer before it stands in for it.
    grace: Duration,
    keep: Duration,
}

impl Timing {
    /// For a part of a page. It is kept from one poll to the next, for rates.
    pub(super) const PART: Self = Self {
        wait: Duration::from_millis(600),
        grace: Duration::from_millis(1500),
        keep: Duration::from_secs(12),
    };
    /// For a report without which there is no page.
    pub(super) const WHOLE: Self =
        Self { wait: Duration::from_secs(6), grace: Duration::ZERO, keep: MIN_AGE };
    /// For one of the partitions whose records a page merges.
    pub(super) const MERGED: Self =
        Self { wait: Duration::from_secs(2), grace: Duration::ZERO, keep: MIN_AGE };
}

/// On whose behalf a report is asked for.
#[derive(Clone, Copy)]
pub(crate) enum Asker<'a> {
    /// No ACL applies.
    Node,
    User {
        caller: &'a Caller,
        /// Whether ACLs apply. They may name an address, so only then does the address matter.
        is_restricted: bool,
    },
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    broker: NodeId,
    user: Option<(String, Option<IpAddr>)>,
    query: Bytes,
}

/// A report, and the one before it, which together give rates.
pub(crate) struct Answer<R: ?Sized> {
    pub(crate) report: Rc<R>,
    pub(super) earlier: Option<Rc<R>>,
}

type Outcome = Result<Answer<dyn Any>, ReportError>;

struct Entry {
    wanted_at: Cell<Instant>,
    /// The request that is under way, and when it began.
    pending: RefCell<Option<(Instant, Shared<LocalBoxFuture<'static, ()>>)>>,
    latest: RefCell<Option<Outcome>>,
    fresh_until: Cell<Instant>,
}

pub(crate) struct Reports {
    node: Node,
    entries: Rc<RefCell<HashMap<Key, Rc<Entry>>>>,
    permits: RefCell<HashMap<NodeId, Rc<Semaphore>>>,
}

impl Reports {
    pub(crate) fn new(node: Node) -> Self {
        Self { node, entries: Rc::default(), permits: RefCell::default() }
    }

    /// Asks these brokers at once, and waits a moment for them.
    pub(crate) async fn ask<Q: Query + Clone>(
        &self,
        brokers: impl IntoIterator<Item = NodeId>,
        asker: Asker<'_>,
        query: Q,
    ) -> Answers<Q::Report> {
        let query = &query;
        let ask = |broker| async move {
            (broker, self.ask_one(broker, asker, query.clone(), Timing::PART).await)
        };
        let mut answers = Answers { given: BTreeMap::new(), missing: BTreeMap::new() };
        for (broker, outcome) in join_all(brokers.into_iter().map(ask)).await {
            match outcome {
                Ok(answer) => drop(answers.given.insert(broker, answer)),
                Err(error) => drop(answers.missing.insert(broker, error)),
            }
        }
        answers
    }

    pub(super) async fn ask_one<Q: Query>(
        &self,
        broker: NodeId,
        asker: Asker<'_>,
        query: Q,
        timing: Timing,
    ) -> Result<Answer<Q::Report>, ReportError> {
        let (caller, user) = match asker {
            Asker::Node => (None, None),
            Asker::User { caller, is_restricted } => {
                let user = (caller.principal.as_str().into(), is_restricted.then_some(caller.ip));
                (Some(caller.clone()), Some(user))
            }
        };
        let entry = self.entry(Key { broker, user, query: wire::encode_query(&query) }, timing);
        if entry.pending.borrow().is_none() && entry.fresh_until.get() <= Instant::now() {
            let task = spawn_local(self.request(Rc::clone(&entry), broker, caller, query));
            entry.pending.replace(Some((Instant::now(), task.map(drop).boxed_local().shared())));
        }
        let pending = entry.pending.borrow().clone();
        let late = || ReportError::new(RequestTimedOut, "it has not answered yet");
        if let Some((began, done)) = pending
            && timeout_at(began + timing.wait, done).await.is_err()
            && began.elapsed() >= timing.grace
        {
            return Err(late());
        }
        let typed = |it: &Rc<dyn Any>| Rc::clone(it).downcast().expect("its key has its name");
        match &*entry.latest.borrow() {
            Some(Ok(it)) => {
                Ok(Answer { report: typed(&it.report), earlier: it.earlier.as_ref().map(typed) })
            }
            Some(Err(error)) => Err(error.clone()),
            None => Err(late()),
        }
    }

    fn entry(&self, key: Key, timing: Timing) -> Rc<Entry> {
        let (now, mut entries) = (Instant::now(), self.entries.borrow_mut());
        if let Some(entry) = entries.get(&key) {
            entry.wanted_at.set(now);
            return Rc::clone(entry);
        }
        if entries.len() >= MAX_ENTRIES {
            let oldest = entries.iter().min_by_key(|(_, it)| it.wanted_at.get());
            let oldest = oldest.map(|(key, _)| key.clone()).expect("there are many");
            entries.remove(&oldest);
        }
        let entry = Rc::new(Entry {
            wanted_at: Cell::new(now),
            pending: RefCell::default(),
            latest: RefCell::default(),
            fresh_until: Cell::new(now),
        });
        entries.insert(key.clone(), Rc::clone(&entry));
        let (all, watched) = (Rc::clone(&self.entries), Rc::downgrade(&entry));
        spawn_local(async move {
            while let Some(expiry) = watched.upgrade().map(|it| it.wanted_at.get() + timing.keep) {
                if expiry <= Instant::now() {
                    let mut all = all.borrow_mut();
                    if all.get(&key).is_some_and(|it| Rc::downgrade(it).ptr_eq(&watched)) {
                        all.remove(&key);
                    }
                    break;
                }
                sleep_until(expiry).await;
            }
        });
        entry
    }

    fn request<Q: Query>(
        &self,
        entry: Rc<Entry>,
        broker: NodeId,
        caller: Option<Caller>,
        query: Q,
    ) -> impl Future<Output = ()> + use<Q> {
        let (node, mut permits) = (self.node.clone(), self.permits.borrow_mut());
        let new = || Rc::new(Semaphore::new(MAX_IN_FLIGHT));
        let permits = Rc::clone(permits.entry(broker).or_insert_with(new));
        async move {
            let began = Instant::now();
            let outcome = match timeout(QUEUE_TIMEOUT, permits.acquire()).await {
                Ok(_permit) => node.report(broker, caller, query).await,
                Err(_) => Err(ReportError::new(RequestTimedOut, "it is busy with other reports")),
            };
            let took = if outcome.is_ok() { began.elapsed() } else { Duration::ZERO };
            let age = (took * AGE_FACTOR).clamp(MIN_AGE, MAX_AGE);
            let earlier = entry.latest.take().and_then(Result::ok).map(|it| it.report);
            entry.fresh_until.set(Instant::now() + age);
            entry
                .latest
                .replace(Some(outcome.map(|it| Answer { report: Rc::new(it) as _, earlier })));
            entry.pending.take();
        }
    }
}

/// What several brokers said.
pub(crate) struct Answers<R> {
    pub(crate) given: BTreeMap<NodeId, Answer<R>>,
    pub(crate) missing: BTreeMap<NodeId, ReportError>,
}

impl<R> Answers<R> {
    pub(super) fn reports(&self) -> impl Iterator<Item = (NodeId, &R)> {
        self.given.iter().map(|(&broker, it)| (broker, &*it.report))
    }

    /// The brokers that gave no report, each with the reason.
    pub(super) fn silent(&self) -> Value {
        self.missing
            .iter()
            .map(|(id, it)| json!({ "broker": id.0, "reason": it.message }))
            .collect()
    }

    /// The report of the one broker that was asked.
    pub(super) fn only(self) -> Result<Rc<R>, ApiError> {
        if let Some((&broker, error)) = self.missing.first_key_value() {
            return Err(ApiError::from_report(broker, error));
        }
        let none = || ApiError::Unavailable("no broker is active".into());
        self.given.into_values().next().map(|it| it.report).ok_or_else(none)
    }
}

/// How fast a counter rose between two readings, each with its time in milliseconds. There is no
/// rate across a restart.
pub(super) fn rate(earlier: (i64, u64), later: (i64, u64)) -> Option<f64> {
    let (millis, rise) = (later.0 - earlier.0, later.1.checked_sub(earlier.1)?);
    (millis > 0).then(|| rise as f64 * 1000.0 / millis as f64)
}

/// The sum of the rates that are known, if any is.
pub(super) fn sum_of(rates: impl IntoIterator<Item = Option<f64>>) -> Option<f64> {
    rates.into_iter().flatten().reduce(|a, b| a + b)
}
