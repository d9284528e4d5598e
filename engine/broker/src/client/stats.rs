//! What one connection has done, on its way to the node's [table](super::table).
//!
//! A request only adds to the connection's own cells. The first one after a flush also looks at the
//! client id, and puts the connection among its shard's [`ActiveClients`] for the next flush.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use skidway_host::Instant;
use skidway_protocol::{ApiKey, Request};
use skidway_security::Principal;

use super::Client;
use super::login::LoginStage;
use super::table::{ClientName, ClientTable, Registration};
use super::usage::Counts;
use crate::shard::active_clients::ActiveClients;

/// Longer names are cut to these many bytes.
const MAX_NAME_BYTES: usize = 255;
const MAX_SOFTWARE_BYTES: usize = 64;

/// How long a new connection may take to say who it is, before it is listed without that.
const INTRODUCTION: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct ConnectionStats {
    stage: Cell<Stage>,
    requests: Cell<u64>,
    bytes_in: Cell<u64>,
    bytes_out: Cell<u64>,
    errors: Cell<u64>,
    throttled: Cell<Duration>,
    /// Up to when `throttled` has been counted.
    throttled_until: Cell<Instant>,
    /// When the counts began.
    since: Cell<Instant>,
    identity: RefCell<Identity>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    /// It has nothing to flush.
    #[default]
    Flushed,
    /// It is among the active clients.
    Active,
    /// And its client id has been looked at since.
    Identified,
}

#[derive(Default)]
struct Identity {
    /// There is none before the first request.
    client_id: Option<Box<str>>,
    software: Box<str>,
    /// Under those names, and this user.
    registration: Option<(Principal, Registration)>,
}

impl ConnectionStats {
    /// What the connection takes along to another shard.
    pub(crate) fn moved(&self) -> Self {
        self.stage.take();
        Self {
            stage: Cell::default(),
            requests: self.requests.take().into(),
            bytes_in: self.bytes_in.take().into(),
            bytes_out: self.bytes_out.take().into(),
            errors: self.errors.take().into(),
            throttled: self.throttled.take().into(),
            throttled_until: self.throttled_until.clone(),
            since: self.since.clone(),
            identity: self.identity.take().into(),
        }
    }

    /// The reply that has them must be counted next, or the connection closed.
    pub(crate) fn count_error(&self) {
        self.errors.update(|errors| errors + 1);
    }

    pub(crate) fn set_software(&self, name: &str, version: &str) {
        let [name, version] = [name, version].map(|it| shortened(it, MAX_SOFTWARE_BYTES));
        let (software, mut identity) = (format!("{name} {version}"), self.identity.borrow_mut());
        if *identity.software != software {
            (identity.software, identity.registration) = (software.into(), None);
        }
    }

    fn take_counts(&self) -> Counts {
        Counts {
            requests: self.requests.take(),
            bytes_in: self.bytes_in.take(),
            bytes_out: self.bytes_out.take(),
            errors: self.errors.take(),
            throttled: self.throttled.take(),
        }
    }
}

impl Client {
    #[inline]
    pub(crate) fn count_request(&self, bytes: usize) {
        self.stats.requests.update(|requests| requests + 1);
        self.stats.bytes_in.update(|sum| sum + bytes as u64);
    }

    #[inline]
    pub(crate) fn count_reply(self: &Rc<Self>, active: &ActiveClients, bytes: usize, now: Instant) {
        self.stats.bytes_out.update(|sum| sum + bytes as u64);
        self.mark_active(active, now);
    }

    /// Counts the time from `now` to `until` as throttled, but no moment twice.
    #[cold]
    pub(crate) fn count_muted(
        self: &Rc<Self>,
        active: &ActiveClients,
        now: Instant,
        until: Instant,
    ) {
        let counted = self.stats.throttled_until.get().max(now);
        self.stats.throttled.update(|sum| sum + (until - counted));
        self.stats.throttled_until.set(counted.max(until));
        self.mark_active(active, now);
    }

    /// Has its counts flushed soon.
    #[inline]
    pub(crate) fn mark_active(self: &Rc<Self>, active: &ActiveClients, now: Instant) {
        if self.stats.stage.get() == Stage::Flushed {
            self.stats.stage.set(Stage::Active);
            self.stats.since.set(now);
            active.push(self);
        }
    }

    #[inline]
    pub(crate) fn identify(
        self: &Rc<Self>,
        active: &ActiveClients,
        request: &Request,
        now: Instant,
    ) {
        if self.stats.stage.get() != Stage::Identified {
            self.mark_active(active, now);
            self.read_client_id(request);
        }
    }

    #[cold]
    fn read_client_id(&self, request: &Request) {
        let client_id = Some(shortened(&request.client_id(), MAX_NAME_BYTES));
        let mut identity = self.stats.identity.borrow_mut();
        if identity.client_id != client_id {
            (identity.client_id, identity.registration) = (client_id, None);
        }
        // Some libraries open a connection under another id than their user's.
        let api = request.header().api;
        if !matches!(api, ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate) {
            self.stats.stage.set(Stage::Identified);
        }
    }

    /// Whether it is too early to know whom its counts belong to.
    pub(crate) fn is_introducing_itself(&self, now: Instant) -> bool {
        let (stats, identity) = (&self.stats, self.stats.identity.borrow());
        let is_known = identity.client_id.is_some()
            && matches!(self.login.borrow().stage, LoginStage::Authenticated);
        !is_known && stats.stage.get() != Stage::Flushed && now - stats.since.get() < INTRODUCTION
    }

    /// Adds its counts to `table`.
    pub(crate) fn flush(&self, table: &Arc<ClientTable>, now: Instant) {
        if self.stats.stage.take() == Stage::Flushed {
            return;
        }
        let (login, since) = (self.login.borrow(), self.stats.since.get());
        let Identity { client_id, software, registration } = &mut *self.stats.identity.borrow_mut();
        registration.take_if(|(user, _)| user != login.principal());
        let (_, registration) = registration.get_or_insert_with(|| {
            let name = ClientName {
                address: Some(self.address.ip().to_canonical()),
                client_id: client_id.clone().unwrap_or_default(),
                user: shortened(login.principal().as_str(), MAX_NAME_BYTES),
                software: software.clone(),
            };
            (login.principal().clone(), table.register(name, since))
        });
        registration.add(self.stats.take_counts(), since + (now - since) / 2);
    }

    /// Flushes for the last time, and leaves `table`.
    pub(crate) fn close(&self, table: &Arc<ClientTable>, now: Instant) {
        if self.stats.stage.replace(Stage::Active) == Stage::Flushed {
            self.stats.since.set(now);
        }
        self.flush(table, now);
        self.stats.identity.take();
    }
}

fn shortened(text: &str, max_bytes: usize) -> Box<str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    format!("{}…", &text[..text.floor_char_boundary(max_bytes - '…'.len_utf8())]).into()
}
