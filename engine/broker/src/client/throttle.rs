//! Holding clients to their quotas.
//!
//! A request that goes over a quota is served all the same. Its reply says how long the client must
//! now wait, and for that long its connection is muted: nothing more is read from it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use skidway_controller::api::MutationQuota;
use skidway_host::Instant;
use skidway_metadata::{QuotaType, Quotas};
use skidway_protocol::{ApiKey, Request, ThrottleTime};
use skidway_shard::ShardEnv;

use super::Client;
use super::accounts::{Account, Accounts, Windows, digest};
use super::login::LoginStage;
use super::request_time::{TimeAccount, TurnTimer};

/// Tells a shard's connections, for the price of one load, whether there are quotas and whether
/// they have changed.
pub(crate) struct ShardQuotas {
    env: Rc<ShardEnv>,
    accounts: Arc<Accounts>,
    windows: Windows,
    version: Cell<u64>,
    has_any: Cell<bool>,
}

impl ShardQuotas {
    pub(crate) fn new(env: Rc<ShardEnv>, accounts: Arc<Accounts>) -> Self {
        let windows = Windows::of(&env.settings);
        Self { env, accounts, windows, version: Cell::new(0), has_any: Cell::new(false) }
    }

    pub(crate) fn follow(&self, earlier: &Quotas, quotas: &Quotas) {
        if quotas.changed_since(earlier) {
            self.version.update(|version| version + 1);
        }
        self.has_any.set(quotas.limits_requests());
    }
}

/// How much of its quotas a connection has used.
#[derive(Default)]
pub(crate) struct Throttle {
    /// For each type of quota that binds requests.
    bindings: RefCell<[Option<Binding>; 4]>,
    muted_until: Cell<Instant>,
    /// The quota that keeps it waiting longest.
    muted_for: Cell<Option<QuotaType>>,
    timer: TurnTimer,
    /// Until when the end of a turn has anything to do: while it is muted, or its turns are timed.
    watched_until: Cell<Instant>,
}

impl Throttle {
    /// What the connection takes along to another shard. Every shard sees the same changes of the
    /// quotas, so the versions agree.
    pub(crate) fn moved(&self) -> Self {
        Self {
            bindings: RefCell::new(self.bindings.take()),
            muted_until: self.muted_until.clone(),
            muted_for: self.muted_for.clone(),
            timer: TurnTimer::default(),
            watched_until: self.muted_until.clone(),
        }
    }

    /// What work for its latest request counts against, if another task does it.
    #[inline]
    pub(crate) fn time_account(&self) -> Option<TimeAccount> {
        self.timer.account()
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

/// Counts one request against its client's quotas.
pub(crate) struct Meter<'a> {
    shard: &'a ShardQuotas,
    throttle: &'a Throttle,
    bytes: Option<ByteAccount>,
}

struct ByteAccount {
    quota_type: QuotaType,
    account: Arc<Account>,
    /// Whether the connection has counted nothing against it yet.
    is_new: bool,
}

impl Client {
    /// For a request that begins. There is none unless the cluster has quotas.
    #[inline]
    pub(crate) fn meter<'a>(
        &'a self,
        shard: &'a ShardQuotas,
        request: &Request,
    ) -> Option<Meter<'a>> {
        if shard.has_any.get() { self.find_meter(shard, request, true) } else { None }
    }

    /// As in Kafka, the time of a produce that gets no reply does not count.
    #[inline]
    pub(crate) fn meter_produce<'a>(
        &'a self,
        shard: &'a ShardQuotas,
        request: &Request,
        acks: i16,
    ) -> Option<Meter<'a>> {
        if shard.has_any.get() { self.find_meter(shard, request, acks != 0) } else { None }
    }

    fn find_meter<'a>(
        &'a self,
        shard: &'a ShardQuotas,
        request: &Request,
        has_reply: bool,
    ) -> Option<Meter<'a>> {
        use ApiKey::{SaslAuthenticate, SaslHandshake, WriteTxnMarkers};
        let (throttle, api) = (&self.throttle, request.header().api);
        // Until it has logged in, we don't know whose quota binds it.
        if matches!(api, SaslHandshake | SaslAuthenticate | WriteTxnMarkers)
            || !matches!(self.login.borrow().stage, LoginStage::Authenticated)
        {
            throttle.timer.begin_request(None);
            return None;
        }
        let name = request.client_id();
        let client_id = (digest(&*name), &*name);
        let time = self.account(shard, QuotaType::Request, client_id).filter(|_| has_reply);
        if time.is_some() {
            throttle.watched_until.set(Instant::NEVER);
        }
        let windows = shard.windows;
        throttle.timer.begin_request(time.map(|(account, _)| TimeAccount { account, windows }));
        let quota_type = match api {
            ApiKey::Produce => Some(QuotaType::Produce),
            ApiKey::Fetch => Some(QuotaType::Fetch),
            _ => None,
        };
        let bytes = quota_type.and_then(|quota_type| {
            let (account, is_new) = self.account(shard, quota_type, client_id)?;
            Some(ByteAccount { quota_type, account, is_new })
        });
        Some(Meter { shard, throttle, bytes })
    }

    /// The controller keeps this account, so that it binds the client through every broker.
    pub(crate) fn mutation_quota(
        &self,
        shard: &ShardQuotas,
        request: &Request,
    ) -> Option<MutationQuota> {
        let name = shard.has_any.get().then(|| request.client_id())?;
        let (account, _) = self.account(shard, QuotaType::Mutation, (digest(&*name), &*name))?;
        Some(MutationQuota { account: account.key, rate: account.rate })
    }

    /// The account that binds it, and whether its last request had another.
    fn account(
        &self,
        shard: &ShardQuotas,
        quota_type: QuotaType,
        (hash, name): (u64, &str),
    ) -> Option<(Arc<Account>, bool)> {
        let slot = &mut self.throttle.bindings.borrow_mut()[quota_type as usize];
        let (version, mut is_new) = (shard.version.get(), false);
        if slot.as_ref().is_none_or(|it| (it.client_id.hash, it.version) != (hash, version)) {
            let name = Some(name).filter(|name| name.len() <= Quotas::MAX_NAME_BYTES);
            let name = name.unwrap_or_default().into();
            let binding = self.bind(shard, quota_type, ClientId { hash, name });
            is_new = !(slot.as_ref()).is_some_and(|old| old.shares_account_with(&binding));
            *slot = Some(binding);
        }
        Some((slot.as_ref()?.account.clone()?, is_new))
    }

    fn bind(&self, shard: &ShardQuotas, quota_type: QuotaType, client_id: ClientId) -> Binding {
        let (login, view) = (self.login.borrow(), shard.env.view());
        let principal = login.principal().as_str();
        let user = principal.strip_prefix("User:").unwrap_or(principal);
        let quota = view.image.quotas().binding(quota_type, user, &client_id.name);
        let account = quota.map(|(entity, rate)| {
            let sharers = (entity.user.map(|_| user), entity.client.map(|_| client_id.hash));
            // With the rate in the key, a debt does not outlive the quota that it was run up under.
            shard.accounts.open(digest((quota_type, sharers, rate.to_bits())), rate)
        });
        Binding { version: shard.version.get(), client_id, account }
    }

    /// Until when nothing is to be read from it, if that is after `now`.
    #[inline]
    pub(crate) fn muted_until(&self, shard: &ShardQuotas, now: Instant) -> Option<Instant> {
        let until = self.throttle.muted_until.get();
        (now < until && !self.unmute_if_quota_changed(shard)).then_some(until)
    }

    /// Counts the time of the turn that began at `started`, and says until when it is muted.
    #[inline]
    pub(crate) fn end_turn(&self, shard: &ShardQuotas, started: Instant) -> Option<Instant> {
        if started < self.throttle.watched_until.get() {
            self.end_watched_turn(shard, started)
        } else {
            None
        }
    }

    #[cold]
    fn end_watched_turn(&self, shard: &ShardQuotas, started: Instant) -> Option<Instant> {
        let Throttle { timer, muted_until, watched_until, .. } = &self.throttle;
        timer.end_turn(started, shard.env.host.now());
        if !shard.has_any.get() {
            timer.begin_request(None);
        }
        watched_until.set(if timer.is_running() { Instant::NEVER } else { muted_until.get() });
        self.muted_until(shard, started)
    }

    /// Unmutes it if the quota that it went over has been changed or removed.
    #[cold]
    fn unmute_if_quota_changed(&self, shard: &ShardQuotas) -> bool {
        let Some(quota_type) = self.throttle.muted_for.get() else {
            return false;
        };
        let slot = &mut self.throttle.bindings.borrow_mut()[quota_type as usize];
        let Some(old) = slot.take_if(|it| it.version != shard.version.get()) else {
            return false;
        };
        let binding = slot.insert(self.bind(shard, quota_type, old.client_id.clone()));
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
        let windows = self.shard.windows;
        self.bytes.as_ref().map_or(usize::MAX, |ByteAccount { account, is_new, .. }| {
            let is_over = *is_new && !windows.excess(account.paid_at(), now).is_zero();
            if is_over { 0 } else { (account.rate * windows.one.as_secs_f64()) as usize }
        })
    }

    /// Counts a produce or a fetch of `bytes`. Mutes the connection for as long as that puts it
    /// over, and gives that in milliseconds.
    pub(crate) fn count(self, bytes: usize, now: Instant) -> i32 {
        let wait = self.bytes.as_ref().map(|ByteAccount { quota_type, account, .. }| {
            (self.shard.windows.excess(account.spend(bytes as f64, now), now), *quota_type)
        });
        self.mute(wait, now)
    }

    /// Counts any other request, mutes the connection if that is over, and says so in `response`.
    /// A time that is there already is the controller's.
    pub(crate) fn throttle(self, response: &mut impl ThrottleTime) {
        let mut absent = 0;
        let field = response.throttle_time_ms().unwrap_or(&mut absent);
        let wait = Duration::from_millis((*field).try_into().unwrap_or(0));
        let now = self.shard.env.host.now();
        *field = self.mute(Some((wait, QuotaType::Mutation)), now);
    }

    /// Mutes it for the longer of two waits: that for its time, and the `other`.
    fn mute(self, other: Option<(Duration, QuotaType)>, now: Instant) -> i32 {
        let throttle = self.throttle;
        let for_time =
            throttle.time_account().map(|it| (it.count_request(now), QuotaType::Request));
        let longest = for_time.into_iter().chain(other).max_by_key(|&(wait, _)| wait);
        let Some((wait, quota_type)) = longest else {
            return 0;
        };
        let wait = i32::try_from(wait.as_millis()).unwrap_or(i32::MAX);
        if wait > 0 {
            let until = now + Duration::from_millis(wait as u64);
            throttle.muted_until.set(until);
            throttle.muted_for.set(Some(quota_type));
            throttle.watched_until.update(|watched| watched.max(until));
            let metrics = self.shard.env.metrics();
            metrics.throttled_requests.add(1);
            metrics.throttled_milliseconds.add(wait as usize);
        }
        wait
    }
}
