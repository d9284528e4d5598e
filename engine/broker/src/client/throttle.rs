//! Holding clients to their quotas.
//!
//! A request that goes over a quota is served all the same. Its reply says how long the client must
//! now wait, and for that long its connection is muted: nothing more is read from it.

use std::cell::{Cell, RefCell};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use skidway_host::Instant;
use skidway_metadata::{Flow, Quotas};
use skidway_protocol::Request;
use skidway_shard::ShardEnv;

use super::Client;
use super::accounts::{Account, Accounts};

/// Tells a shard's connections, for the price of one load, whether there are quotas and whether
/// they have changed.
pub(crate) struct ShardQuotas {
    env: Rc<ShardEnv>,
    accounts: Arc<Accounts>,
    version: Cell<u64>,
    has_any: Cell<bool>,
}

impl ShardQuotas {
    pub(crate) fn new(env: Rc<ShardEnv>, accounts: Arc<Accounts>) -> Self {
        Self { env, accounts, version: Cell::new(0), has_any: Cell::new(false) }
    }

    pub(crate) fn follow(&self, earlier: &Quotas, quotas: &Quotas) {
        if quotas.changed_since(earlier) {
            self.version.update(|version| version + 1);
        }
        self.has_any.set(quotas.count() > 0);
    }
}

/// How much of its quotas a connection has used.
#[derive(Default)]
pub(crate) struct Throttle {
    /// For each flow.
    bindings: RefCell<[Option<Binding>; 2]>,
    muted_until: Cell<Instant>,
    /// The flow that it went over its quota for.
    muted_for: Cell<Option<Flow>>,
}

impl Throttle {
    /// What the connection takes along to another shard. Every shard sees the same changes of the
    /// quotas, so the versions agree.
    pub(crate) fn moved(&self) -> Self {
        Self {
            bindings: RefCell::new(self.bindings.take()),
            muted_until: self.muted_until.clone(),
            muted_for: self.muted_for.clone(),
        }
    }
}

/// What the quotas last said of a connection.
struct Binding {
    version: u64,
    client_id: ClientId,
    account: Option<Arc<Account>>,
}

/// All that matters of a client id, which may be far too long to keep.
#[derive(Clone)]
struct ClientId {
    hash: u64,
    /// Empty if it is too long to have a quota of its own.
    name: Box<str>,
}

/// Counts one request against its client's quota.
pub(crate) struct Meter<'a> {
    shard: &'a ShardQuotas,
    throttle: &'a Throttle,
    flow: Flow,
    account: Arc<Account>,
    /// Whether it is the first that the connection counts against this account.
    is_first: bool,
}

impl Client {
    /// There is none unless a quota binds the request.
    #[inline]
    pub(crate) fn meter<'a>(
        &'a self,
        shard: &'a ShardQuotas,
        request: &Request,
        flow: Flow,
    ) -> Option<Meter<'a>> {
        if shard.has_any.get() { self.find_meter(shard, &request.client_id(), flow) } else { None }
    }

    fn find_meter<'a>(
        &'a self,
        shard: &'a ShardQuotas,
        name: &str,
        flow: Flow,
    ) -> Option<Meter<'a>> {
        let throttle = &self.throttle;
        let slot = &mut throttle.bindings.borrow_mut()[flow as usize];
        let (hash, version) = (digest(name), shard.version.get());
        let mut is_first = false;
        if slot.as_ref().is_none_or(|it| (it.client_id.hash, it.version) != (hash, version)) {
            let name = Some(name).filter(|name| name.len() <= Quotas::MAX_NAME_BYTES);
            let name = name.unwrap_or_default().into();
            let binding = self.bind(shard, flow, ClientId { hash, name });
            is_first = !(slot.as_ref()).is_some_and(|old| old.shares_account_with(&binding));
            *slot = Some(binding);
        }
        Some(Meter { account: slot.as_ref()?.account.clone()?, shard, throttle, flow, is_first })
    }

    fn bind(&self, shard: &ShardQuotas, flow: Flow, client_id: ClientId) -> Binding {
        let (login, view) = (self.login.borrow(), shard.env.view());
        let principal = login.principal().as_str();
        let user = principal.strip_prefix("User:").unwrap_or(principal);
        let quota = view.image.quotas().binding(flow, user, &client_id.name);
        let account = quota.map(|(entity, rate)| {
            let sharers = (entity.user.map(|_| user), entity.client.map(|_| client_id.hash));
            // With the rate in the key, a debt does not outlive the quota that it was run up under.
            shard.accounts.open(digest((flow, sharers, rate)), rate)
        });
        Binding { version: shard.version.get(), client_id, account }
    }

    /// Until when nothing is to be read from it, if that is after `now`.
    #[inline]
    pub(crate) fn muted_until(&self, shard: &ShardQuotas, now: Instant) -> Option<Instant> {
        let until = self.throttle.muted_until.get();
        (now < until && !self.unmute_if_quota_changed(shard)).then_some(until)
    }

    /// Unmutes it if the quota that it went over has been changed or removed.
    #[cold]
    fn unmute_if_quota_changed(&self, shard: &ShardQuotas) -> bool {
        let Some(flow) = self.throttle.muted_for.get() else {
            return false;
        };
        let slot = &mut self.throttle.bindings.borrow_mut()[flow as usize];
        let Some(old) = slot.take_if(|it| it.version != shard.version.get()) else {
            return false;
        };
        let binding = slot.insert(self.bind(shard, flow, old.client_id.clone()));
        let has_changed = !old.shares_account_with(binding);
        if has_changed {
            self.throttle.muted_until.take();
        }
        has_changed
    }
}

impl Binding {
    fn shares_account_with(&self, other: &Self) -> bool {
        self.account.as_ref().map(Arc::as_ptr) == other.account.as_ref().map(Arc::as_ptr)
    }
}

impl Meter<'_> {
    /// The most bytes that a fetch may get. A client that is over its quota gets none by connecting
    /// again; one that has waited out its throttle time is served whatever those that share its
    /// quota have done.
    pub(crate) fn allowance(&self, now: Instant) -> usize {
        if self.is_first && self.account.paid_at() - now > self.credit() {
            return 0;
        }
        let seconds = self.shard.env.settings.quota_window_seconds;
        self.account.bytes_per_second.saturating_mul(seconds) as usize
    }

    /// Mutes the connection for as long as `bytes` put it over, and gives that in milliseconds.
    pub(crate) fn count(self, bytes: usize, now: Instant) -> i32 {
        let owed = self.account.spend(bytes, now) - now;
        let wait = owed.saturating_sub(self.credit()).as_millis();
        let wait = i32::try_from(wait).unwrap_or(i32::MAX);
        if wait > 0 {
            let until = now + Duration::from_millis(wait as u64);
            self.throttle.muted_until.set(until);
            self.throttle.muted_for.set(Some(self.flow));
            let metrics = self.shard.env.metrics();
            metrics.throttled_requests.add(1);
            metrics.throttled_milliseconds.add(wait as usize);
        }
        wait
    }

    /// How far ahead of its rate a client may be, as when Kafka's windows are empty.
    fn credit(&self) -> Duration {
        let settings = &self.shard.env.settings;
        Duration::from_secs((settings.quota_windows - 1) * settings.quota_window_seconds)
    }
}

/// SipHash, so that names which differ share an account only by a chance in 2⁶⁴.
fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
