//! The addresses that each name had when it was last looked up.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A name is looked up for each dial, but not more often than this while it has addresses.
const MIN_LOOKUP_INTERVAL: Duration = Duration::from_secs(1);

const MAX_NAMES: usize = 4096;

/// Clones share their contents, across threads too. A name has one lookup at a time.
///
/// Addresses never expire. A successful lookup replaces them, and a failed one leaves them.
#[derive(Clone, Debug, Default)]
pub struct NameCache(Arc<Mutex<BTreeMap<Arc<str>, Entry>>>);

#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    /// In the order in which to try them. Their ports mean nothing.
    pub(crate) addresses: Vec<SocketAddr>,
    /// When the latest lookup began.
    pub(crate) started: Duration,
    pub(crate) is_pending: bool,
    /// How many lookups have ended.
    pub(crate) finished: u64,
    /// The error of the latest lookup, if it failed.
    pub(crate) failure: Option<(ErrorKind, String)>,
}

/// A lookup to carry out. Its result serves later dials, so let it run to its end even if the dial
/// that began it is given up. Dropping it counts as a failure.
#[derive(Debug)]
pub struct Lookup {
    cache: NameCache,
    name: Arc<str>,
    outcome: io::Result<Vec<SocketAddr>>,
}

/// An address that has accepted a connection. Unless it is confirmed, it is tried last from now on:
/// a server that hangs still accepts connections.
#[derive(Debug)]
pub struct Unconfirmed(Option<(NameCache, Arc<str>, SocketAddr)>);

/// The name and the port in `address`.
pub(crate) fn split(address: &str) -> io::Result<(Arc<str>, u16)> {
    let parts = address.rsplit_once(':');
    let parts = parts.and_then(|(name, port)| {
        // Brackets are left only around an IPv6 address with a zone, which a lookup understands.
        Some((name.trim_matches(['[', ']']).into(), port.parse().ok()?))
    });
    parts.ok_or_else(|| io::Error::new(ErrorKind::InvalidInput, "expected HOST:PORT"))
}

impl NameCache {
    /// A lookup to start early, so that the first dial need not wait. `None` if none is needed.
    pub fn prefetch(&self, address: &str, now: Duration) -> Option<Lookup> {
        let (name, _) = split(address).ok()?;
        if address.parse::<SocketAddr>().is_ok() || self.lock().contains_key(&name) {
            return None;
        }
        self.refresh(&name, now)
    }

    /// The lookup to start for a dial, if one is due.
    pub(crate) fn refresh(&self, name: &Arc<str>, now: Duration) -> Option<Lookup> {
        let mut names = self.lock();
        if names.len() >= MAX_NAMES && !names.contains_key(name) {
            let idle = names.iter().filter(|(_, entry)| !entry.is_pending);
            if let Some(oldest) = idle.min_by_key(|it| it.1.started).map(|it| it.0.clone()) {
                names.remove(&oldest);
            }
        }
        let entry = names.entry(Arc::clone(name)).or_default();
        if entry.is_pending
            || !entry.addresses.is_empty() && now < entry.started + MIN_LOOKUP_INTERVAL
        {
            return None;
        }
        (entry.started, entry.is_pending) = (now, true);
        Some(Lookup {
            cache: self.clone(),
            name: Arc::clone(name),
            outcome: Err(ErrorKind::Interrupted.into()),
        })
    }

    pub(crate) fn get(&self, name: &str) -> Entry {
        self.lock().get(name).cloned().unwrap_or_default()
    }

    /// Puts the address that has just accepted a connection first.
    pub(crate) fn promote(&self, name: Option<Arc<str>>, address: SocketAddr) -> Unconfirmed {
        Unconfirmed(name.map(|name| {
            self.sort(&name, |other| other.ip() != address.ip());
            (self.clone(), name, address)
        }))
    }

    fn sort(&self, name: &str, is_later: impl FnMut(&SocketAddr) -> bool) {
        if let Some(entry) = self.lock().get_mut(name) {
            entry.addresses.sort_by_key(is_later);
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Arc<str>, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lookup {
    /// The host name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Stores the resolver's result, in its order of preference.
    pub fn finish(mut self, outcome: io::Result<Vec<SocketAddr>>) {
        self.outcome = match outcome {
            Ok(none) if none.is_empty() => {
                Err(io::Error::new(ErrorKind::NotFound, "the name has no address"))
            }
            outcome => outcome,
        };
    }
}

impl Drop for Lookup {
    fn drop(&mut self) {
        let mut names = self.cache.lock();
        let entry = names.entry(Arc::clone(&self.name)).or_default();
        entry.is_pending = false;
        entry.finished += 1;
        entry.failure = self.outcome.as_ref().err().map(|it| (it.kind(), it.to_string()));
        if let Ok(found) = &self.outcome {
            // Keep the order of known addresses, which reflects the ones that have worked.
            entry.addresses.retain(|old| found.contains(old));
            for address in alternate_families(found) {
                if !entry.addresses.contains(&address) {
                    entry.addresses.push(address);
                }
            }
        }
    }
}

/// Alternates IPv6 and IPv4, so that the second attempt works if one of them is broken.
fn alternate_families(found: &[SocketAddr]) -> Vec<SocketAddr> {
    let mut seen = [0, 0];
    let mut ranked = Vec::from_iter(found.iter().map(|&address| {
        let count = &mut seen[usize::from(address.is_ipv6())];
        *count += 1;
        (*count, address)
    }));
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}

impl Unconfirmed {
    /// Call this once the other side has answered correctly.
    pub fn confirm(mut self) {
        self.0 = None;
    }
}

impl Drop for Unconfirmed {
    fn drop(&mut self) {
        if let Some((cache, name, address)) = &self.0 {
            cache.sort(name, |other| other.ip() == address.ip());
        }
    }
}
